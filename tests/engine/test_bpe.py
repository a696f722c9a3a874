import itertools
import random

import numpy as np
import pytest
from support.differential import assert_engine_agrees
from tokenizers import Tokenizer, models, pre_tokenizers

from tokenmill.engine.models.merge import merge
from tokenmill.engine.models.merges import ABSORBED, UNMERGEABLE, build_merges
from tokenmill.tokenizers.huggingface.tokenizer import HuggingFaceTokenizer


def merged(rules, words, **options):
    pairs, outcomes = zip(*rules.items(), strict=True)
    ranks, results = zip(*outcomes, strict=True)
    merges = build_merges(*zip(*pairs, strict=True), results, ranks)
    symbols = np.array([symbol for word in words for symbol in word], np.int32)
    splits = np.cumsum([0, *map(len, words)])
    merge(merges, symbols, splits, **options)
    return [[s for s in symbols[start:end].tolist() if s != ABSORBED] for start, end in itertools.pairwise(splits)]


def slowly(rules, word):
    word = list(word)
    while found := [(rules[pair][0], at) for at, pair in enumerate(itertools.pairwise(word)) if pair in rules]:
        at = min(found)[1]
        word[at : at + 2] = [rules[word[at], word[at + 1]][1]]
    return word


@pytest.mark.parametrize("seed", range(3))
def test_merging_agrees_with_a_plain_loop_at_every_length(seed):
    rng = random.Random(seed)
    rules = {(rng.randrange(9), rng.randrange(9)): (rng.randrange(12), rng.randrange(9)) for _ in range(45)}
    lengths = [*range(70), *range(124, 131), *range(252, 259), 700, *[5] * 600]
    words = [rng.choices([0, 1, 2, 3, 4, UNMERGEABLE], k=length) for length in lengths]
    assert merged(rules, words) == [slowly(rules, word) for word in words]


def test_dropout_passes_over_candidates_at_its_rate_and_repeats_with_the_seed():
    words, seeds = [[0, 1, 0, 1]] * 4000, np.arange(4000, dtype=np.uint64)
    first = merged({(0, 1): (0, 2)}, words, dropout=0.3, seeds=seeds)
    assert first == merged({(0, 1): (0, 2)}, words, dropout=0.3, seeds=seeds)
    assert first.count([0, 1, 0, 1]) / 4000 == pytest.approx(0.3 * 0.3, abs=0.02)
    assert first.count([2, 2]) / 4000 == pytest.approx((1 - 0.3 * 0.3) * 0.7, abs=0.03)


@pytest.mark.parametrize("seed", range(12))
def test_starting_from_whole_characters_changes_nothing(seed):
    """Rules join any bytes that meet in a text, so many take part of a character, and some rank out of order."""
    rng, spell = random.Random(seed), pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    texts = ["".join(rng.choices("a éжกาไ中丮🦊", k=rng.randrange(1, 30))) for _ in range(300)]
    words = [list(spell.pre_tokenize_str(text)[0][0]) for text in texts[:40]]
    ids, merges = {byte: id_ for id_, byte in enumerate(sorted(spell.alphabet()))}, []
    for _ in range(120):
        word = rng.choice([word for word in words if len(word) > 1])
        at = min(rng.choices(range(len(word) - 1), k=3), key=lambda at: len(word[at] + word[at + 1]))
        merges.insert(rng.randrange(len(merges) + 1) if rng.random() < 0.1 else len(merges), (word[at], word[at + 1]))
        word[at : at + 2] = [word[at] + word[at + 1]]
        ids.setdefault(word[at], len(ids))
    library = Tokenizer(models.BPE(ids, merges, ignore_merges=seed % 2 == 0))
    library.pre_tokenizer = spell
    assert_engine_agrees(HuggingFaceTokenizer.from_content(library.to_str().encode(), "random"), texts)
