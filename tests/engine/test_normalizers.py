"""Normalizers that run on whole texts, against the library's, character by character."""

import json
import random
import unicodedata

import numpy as np
import pytest
from support.awkward import FUZZ_TEXTS, awkward_texts, marked_texts
from support.differential import assert_engine_agrees
from tokenizers import AddedToken, Regex, Tokenizer, models, processors
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

import tokenmill
from tokenmill.arrays.batch import Texts, Wanted
from tokenmill.tokenizers.huggingface.library import Library

CLUSTERS = [
    "™",
    "\u0301",
    "\u200d",
    "👁",
    "\u0958",
    "क",
    "\u094d",
    "\u0600",
    "ﬁ",
    "\x01",
    "\x0b",
    "\r\n",
    "e",
    "…",
    "\u0344",
]
TEXTS = [
    *awkward_texts(seed=21, count=FUZZ_TEXTS // 2, extra=["``", "''"]),
    *marked_texts(seed=22, count=FUZZ_TEXTS),
    *("".join(random.Random(seed).choices(CLUSTERS, k=2 + seed % 5)) for seed in range(FUZZ_TEXTS // 2)),
    "👁\u200d™\u0301 क\u094d\u0958\u0301 a\u200d™\u0301",
    "a" + "\u0301\u0323\u0316" * 300,
    "\ufdfa" * 100,
]
COLLAPSE, QUOTES = n.Replace(Regex(" {2,}"), " "), [n.Replace("``", '"'), n.Replace("''", '"')]
PRECOMPILED = "T5's rules"
CHAINS = {
    **{name: [getattr(n, name)()] for name in ("NFC", "NFD", "NFKC", "NFKD", "BertNormalizer", "Strip")},
    "T5": [PRECOMPILED],
    "DeBERTa-v3": [n.Strip(), PRECOMPILED, COLLAPSE],
    "DeBERTa-v3 without rules": [n.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "), n.NFC(), n.Strip(left=False)],
    "XLNet": [*QUOTES, n.NFKD(), n.StripAccents(), n.Lowercase(), PRECOMPILED, COLLAPSE],
    "CLIP": [n.NFC(), n.Replace(Regex(r"\s+"), " "), n.Lowercase()],
    "converted": [PRECOMPILED, n.Strip(left=False), n.Replace(Regex(" {2,}"), "▁")],
    "trimmed": [PRECOMPILED, n.Replace(Regex(r"\A +| +\z"), ""), COLLAPSE, n.Replace(" ", "▁")],
    "padded": [n.BertNormalizer(), n.Strip()],
    "counted": [n.Prepend("ab"), n.Replace(Regex(r"\p{L}{2,3}|\.|\d{2}"), "<>"), n.Replace("'", "")],
    "any pattern": [n.Replace(Regex(r"(?<=a)\s|[.,](?!\s)|'s"), "é "), n.Nmt()],
}


@pytest.fixture(scope="module")
def t5(hub_file):
    return json.loads(hub_file("google-t5/t5-small").read_bytes())


def chain(name, t5):
    rules = Tokenizer.from_str(json.dumps({"normalizer": t5["normalizer"], "model": {"vocab": {}, "merges": []}}))
    return n.Sequence([rules.normalizer if step is PRECOMPILED else step for step in CHAINS[name]])


def single_bytes(normalizer=None, prefix=False, merges=(), processor=None):
    """Each byte of the normalised text is a token, so every character and where it came from shows."""
    tokens = [*sorted(p.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(tokens)}, list(merges)))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, p.ByteLevel(add_prefix_space=prefix)
    tokenizer.post_processor = processor
    return tokenizer


def load(tokenizer, tmp_path, **options):
    tokenizer.save(str(tmp_path / "model.json"))
    return tokenmill.load(tmp_path / "model.json", **options)


def on_both_paths(tokenizer, text):
    texts = Texts.from_strings([text])
    assert tokenizer.path_used == "engine"
    found = [run(texts, Wanted("char")) for run in (tokenizer.encode_flat, tokenizer.encode_with_library)]
    engine, library = (list(zip(one.starts.tolist(), one.ends.tolist(), strict=True)) for one in found)
    assert engine == library
    return engine


@pytest.mark.parametrize("name", CHAINS)
def test_chains_of_normalizers_around_added_tokens(name, t5, tmp_path):
    tokenizer = single_bytes(chain(name, t5))
    tokenizer.add_tokens([AddedToken("<s>", lstrip=True, normalized=False), AddedToken("É", normalized=True)])
    assert_engine_agrees(load(tokenizer, tmp_path), TEXTS, [Wanted("char")])


@pytest.mark.parametrize(
    ("name", "scheme"), [("DeBERTa-v3", "first"), ("XLNet", "always"), ("converted", "first"), ("padded", "first")]
)
def test_chains_before_unigram(name, scheme, t5, tmp_path):
    tokenizer = Tokenizer.from_str(json.dumps(t5))
    tokenizer.normalizer, tokenizer.pre_tokenizer = chain(name, t5), p.Metaspace(prepend_scheme=scheme)
    assert_engine_agrees(load(tokenizer, tmp_path), TEXTS[::2])


@pytest.mark.parametrize("form", ["NFC", "NFKC"])
def test_every_character_that_decomposes_whole_and_in_parts(form, tmp_path):
    unusual = [c for c in map(chr, range(0x30000)) if unicodedata.combining(c) or unicodedata.decomposition(c)]
    text = "".join(f"{c}{unicodedata.normalize('NFD', c)}\u0323 " for c in [*unusual, *"가각힣"])
    assert_engine_agrees(load(single_bytes(getattr(n, form)()), tmp_path), [text], [Wanted("char")])


@pytest.mark.parametrize("name", ["NFC", "T5"])
def test_marks_and_added_tokens_need_no_library(name, t5, tmp_path, monkeypatch):
    tokenizer = single_bytes(chain(name, t5))
    tokenizer.add_tokens(["<k>", AddedToken("\n", normalized=False)])
    loaded = load(tokenizer, tmp_path)
    monkeypatch.delattr(Library, "encode")
    assert len(loaded.encode_arrow([*TEXTS, "<k>"])) == len(TEXTS) + 1


def test_ill_formed_bytes_stay_in_bounds(t5, tmp_path):
    rng = random.Random(23)
    data = np.frombuffer(bytes(rng.choices(b"ae  \n`\x01\x80\x81\xa6\xbf\xcc\xc3\xe2\xe1\xf0\xff", k=20_000)), np.uint8)
    texts = Texts(data, np.array([0, *sorted(rng.sample(range(len(data)), 2000)), len(data)]))
    found = load(single_bytes(chain("XLNet", t5)), tmp_path).encode_flat(texts, Wanted("byte"))
    assert (found.ends <= np.repeat(np.diff(texts.bounds), np.diff(found.row_splits))).all()


RED = [("Ġ", "r"), ("Ġr", "e"), ("Ġre", "d"), ("Ġ", "Ċ"), ("Ġ", "Ì")]


@pytest.mark.parametrize(
    ("text", "spares_first", "expected"),
    [
        ("<k>red red", True, [(0, 3), (3, 6), (7, 10)]),
        ("<k> red", True, [(0, 3), (4, 7)]),
        ("red", False, [(0, 3)]),
        (" red", False, [(1, 4)]),
        ("<k>\nred", False, [(0, 3), (3, 3), (3, 4), (4, 5), (5, 6), (6, 7)]),
        ("<k>x", True, [(0, 3), (3, 3), (3, 4)]),
        ("Ġk", True, [(0, 2)]),
        ("redĠk", True, [(0, 3), (3, 5)]),
    ],
)
def test_trimming_a_space_that_was_added_takes_nothing(text, spares_first, expected, tmp_path):
    trimming = processors.RobertaProcessing(("a", 0), ("b", 1), trim_offsets=True, add_prefix_space=spares_first)
    tokenizer = single_bytes(prefix=True, merges=RED[:3], processor=trimming)
    tokenizer.add_tokens(["<k>", "Ġk"])
    assert on_both_paths(load(tokenizer, tmp_path), text) == expected


def test_trimming_keeps_an_added_token_that_the_normalizer_puts_spaces_around(tmp_path):
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "a": 1}))
    tokenizer.normalizer, tokenizer.pre_tokenizer = n.BertNormalizer(), p.BertPreTokenizer()
    tokenizer.post_processor = processors.RobertaProcessing(("a", 1), ("a", 1), add_prefix_space=False)
    tokenizer.add_tokens(["中"])
    assert on_both_paths(load(tokenizer, tmp_path), "a中a") == [(0, 1), (1, 2), (2, 3)]


def test_trimming_takes_a_space_that_a_normalizer_made_only_from_another_space(tmp_path):
    tokenizer = load(single_bytes(n.NFKC(), merges=RED, processor=processors.ByteLevel(trim_offsets=True)), tmp_path)
    assert on_both_paths(tokenizer, "a\xa0red") == [(0, 1), (2, 5)]
    assert on_both_paths(tokenizer, "a¨") == [(0, 1), (1, 2), (1, 2)]  # it becomes a space and a mark
    assert_engine_agrees(tokenizer, TEXTS, [Wanted("char"), Wanted("byte")])


@pytest.mark.parametrize(
    ("text", "expected"), [("s\x0b<mask>", (1, 8)), ("\x0b<mask>", (0, 7)), ("\x01\x0b<mask>", (1, 8))]
)
def test_an_added_token_keeps_white_space_that_the_normalizer_would_delete(text, expected, t5, tmp_path):
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0.0), ("▁s", -1.0)], unk_id=0))
    tokenizer.normalizer, tokenizer.pre_tokenizer = chain("T5", t5), p.Metaspace()
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True, normalized=False)])
    assert on_both_paths(load(tokenizer, tmp_path, match_special_tokens=True), text)[-1] == expected


def test_only_models_whose_offsets_were_corrected_get_a_new_fingerprint(tmp_path):
    tokenizer = single_bytes(prefix=True, processor=processors.ByteLevel(trim_offsets=True))
    assert load(tokenizer, tmp_path)._revision == 0
    tokenizer.add_tokens(["<k>"])
    corrected = load(tokenizer, tmp_path)
    fingerprint, corrected._revision = corrected.fingerprint, 0
    assert corrected.fingerprint != fingerprint
