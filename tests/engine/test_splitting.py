"""Compiled splits, and the cuts derived from them, against the library's pre-tokenizers."""

import base64
import itertools
import json
import random

import numpy as np
import pytest
import tiktoken
from support.awkward import FUZZ_TEXTS, awkward_texts
from support.splits import CHAINS, CHARACTERS, random_chain, random_pattern, random_texts, split
from tokenizers import pre_tokenizers

from tokenmill.arrays.batch import Texts
from tokenmill.engine.crossings import NO_CROSSINGS, build_crossings
from tokenmill.engine.cut import OPENS_TEXT, Cutter, Sections
from tokenmill.engine.splitting.rules import derive_rules
from tokenmill.engine.splitting.splitter import build_splitter, compile_steps
from tokenmill.engine.unsupported import Unsupported
from tokenmill.errors import ConfigError
from tokenmill.tokenizers.huggingface.pre_tokenizers import read_steps
from tokenmill.tokenizers.tiktoken_ranks import TiktokenTokenizer

NOTHING_CROSSES = build_crossings([])


def compiled(chain):
    return compile_steps(read_steps([json.loads(step.__getstate__()) for step in chain]))


def ranges(words):
    return list(zip(words.starts.tolist(), words.ends.tolist(), strict=True))


def library_ranges(chain, strings, texts):
    library, found = pre_tokenizers.Sequence(chain), []
    for string, first in zip(strings, texts.bounds.tolist(), strict=False):
        places = list(itertools.accumulate((len(character.encode()) for character in string), initial=first))
        found += [(places[start], places[end]) for _, (start, end) in library.pre_tokenize_str(string)]
    return found


def spans_of(texts, rules):
    sections = Sections(texts.bounds, np.full(texts.rows, OPENS_TEXT, np.uint8), np.zeros(texts.rows, np.int32))
    blocks = Cutter(rules, in_bytes=True).blocks(texts.data, sections)
    edges = [len(texts.data) - len(block.data) + block.edges[1:].astype(np.int64) for block in blocks]
    return Texts(texts.data, np.concatenate([[0], *edges]))


def check(chain, strings):
    """Returns how many spans there are for each piece."""
    classes, machine = compiled(chain)
    splitter, texts = build_splitter(classes, machine), Texts.from_strings(strings)
    expected = library_ranges(chain, strings, texts)
    assert ranges(splitter.split(texts)) == expected, chain
    rules = derive_rules(classes, machine, NOTHING_CROSSES)
    spans = spans_of(texts, rules._replace(crossings=NO_CROSSINGS))
    assert ranges(splitter.split(spans)) == expected, chain
    # Where no token can cross, a cut may part a piece, and must do nothing else.
    finer = spans_of(texts, rules)
    cuts = set(finer.bounds.tolist())
    parted = [[start, *sorted(cuts.intersection(range(start + 1, end))), end] for start, end in expected]
    assert ranges(splitter.split(finer)) == [part for edges in parted for part in itertools.pairwise(edges)], chain
    return spans.rows / max(len(expected), 1)


@pytest.mark.parametrize("name", [name for name in CHAINS if name != "falcon"])
def test_the_splits_of_known_models(name):
    strings = awkward_texts(seed=1, count=FUZZ_TEXTS, extra=["<|endoftext|>"]) + random_texts(random.Random(1), 500)
    assert check(CHAINS[name], strings) > 0.3


def test_generated_chains():
    rng, understood, count = random.Random(2), 0, FUZZ_TEXTS // 50
    for _ in range(count):
        try:
            check(random_chain(rng), random_texts(rng, 300))
            understood += 1
        except Unsupported:
            continue
    assert understood > count // 2


def write_ranks(folder):
    """Any two bytes are a token, so the ids show nearly every wrong split."""
    used = sorted(set(CHARACTERS.encode()))
    tokens = [bytes([byte]) for byte in range(256)] + list(map(bytes, itertools.product(used, used)))
    ranks, path = {token: rank for rank, token in enumerate(tokens)}, folder / "pairs.tiktoken"
    path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items()))
    return ranks, path


def test_a_rank_files_pattern_is_read_as_tiktoken_reads_it(tmp_path):
    (ranks, path), rng, compared = write_ranks(tmp_path), random.Random(3), 0
    published = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\pL\pN]?+\pL++|\pN{1,3}+| ?[^\s\pL\pN]++[\r\n]*+|\s++$|\s*[\r\n]|\s"
    for pattern in [published, r"\w+\b", *(f"(?:{random_pattern(rng, 1)})." for _ in range(FUZZ_TEXTS // 200))]:
        try:
            tokenizer = TiktokenTokenizer(path, pattern)
        except ConfigError:
            continue
        reference = tiktoken.Encoding("pairs", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
        strings = random_texts(rng, 200)
        found = tokenizer.encode_arrow(strings)["input_ids"].to_pylist()
        assert found == [reference.encode_ordinary(string) for string in strings], pattern
        compared += tokenizer.path_used == "engine"
    assert compared > FUZZ_TEXTS // 400


def test_the_summary_names_what_was_not_understood(tmp_path):
    tokenizer = TiktokenTokenizer(write_ranks(tmp_path)[1], r"(.)\1|.")
    assert tokenizer.path_used == r"library (the engine does not cover \1 in the split pattern)"


def test_classes_reach_the_far_planes():
    strings = ["a\U000e0001b\U000f0001\U00050000\U00050001\U0010ffff\U000e0100"]
    for pattern in (r"\p{Co}|\p{Cf}|\p{M}", r"\p{Cn}", r"\x{50001}"):
        check([split(pattern)], strings)


@pytest.mark.parametrize(
    ("pattern", "named"),
    [
        (r"(a)\1", r"\\1 in"),
        (r"(?<=ab)c", r"look-behind \(\?<=ab\)"),
        (r"(?m:.)", r"\(\?m"),
        (r"(?i:'st)", "case-insensitive st"),
        (r"(?i)[\p{Lu}]", "case-insensitive"),
        (r"(?:a?)*", "can be empty"),
        (r"[ab]{12}a", "states"),
    ],
)
def test_what_is_not_understood_is_named(pattern, named):
    with pytest.raises(Unsupported, match=named):
        compiled([split(pattern)])
