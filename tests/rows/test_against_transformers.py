"""Markers, truncation, pairs, windows and padding equal those of transformers."""

import random
from functools import cache

import numpy as np
import pytest
from support.examples import build_rows

from tokenmill import tokenize_dataset

BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
WORDS = ["the", "mill", "unbelievably", "Straße", "river,", "12.5", "磨坊", "🦊", "it's", "a", "(wheel)", "naïve"]

pytestmark = pytest.mark.parametrize("repo", [BERT, ROBERTA])


@pytest.fixture(scope="module")
def reference(hub_folder):
    transformers = pytest.importorskip("transformers")
    return cache(lambda repo, **sides: transformers.AutoTokenizer.from_pretrained(hub_folder(repo), **sides))


def sentences(seed, longest, count=120):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, longest))) for _ in range(count)]


def assert_same(ours, theirs):
    for name in ("input_ids", "attention_mask", "token_type_ids"):
        assert ours[name] == theirs[name], name
    assert ours["offset_mapping"] == [[list(span) for span in row] for row in theirs["offset_mapping"]]
    assert ours["special_tokens_mask"] == theirs["special_tokens_mask"]
    rows = range(len(ours["input_ids"]))
    assert ours["tokens"] == [theirs.tokens(row) for row in rows]
    assert ours["word_ids"] == [[-1 if word is None else word for word in theirs.word_ids(row)] for row in rows]
    if "sequence_ids" in ours:
        assert ours["sequence_ids"] == [[-1 if s is None else s for s in theirs.sequence_ids(row)] for row in rows]


OURS = dict.fromkeys(["attention_mask", "token_type_ids", "offset_mapping", "tokens", "word_ids"], True)
OURS["special_tokens_mask"] = True
THEIRS = dict.fromkeys(["return_attention_mask", "return_token_type_ids", "return_offsets_mapping"], True)
THEIRS["return_special_tokens_mask"] = True


@pytest.mark.parametrize("markers", [True, False])
@pytest.mark.parametrize("side", ["right", "left"])
def test_truncation_and_padding(repo, model, reference, side, markers):
    texts = ["", *sentences(1, 14)]
    common = {"max_length": 16, "add_special_tokens": markers}
    ours = build_rows(model(repo), texts, pad=True, truncation_side=side, padding_side=side, **common, **OURS)
    theirs = reference(repo, truncation_side=side, padding_side=side)
    assert_same(ours, theirs(texts, truncation=True, padding="max_length", **common, **THEIRS))


@pytest.mark.parametrize("max_length", [None, 9, 20, 21])
def test_pairs_cut_longest_first(repo, model, reference, max_length):
    first, second = sentences(2, 10), sentences(3, 10)
    ours = build_rows(model(repo), {"text": first, "b": second}, pair_column="b", max_length=max_length, **OURS)
    assert_same(ours, reference(repo)(first, second, truncation=bool(max_length), max_length=max_length, **THEIRS))


@pytest.mark.parametrize("overlap", [None, 0, 3])
@pytest.mark.parametrize("truncation", ["only_first", "only_second"])
def test_pairs_cut_or_windowed_on_one_side(repo, model, reference, truncation, overlap):
    first, second = (sentences(4, 2), sentences(5, 40))[:: 1 if truncation == "only_second" else -1]
    columns = {"text": first, "b": second, "id": range(len(first))}
    common = {"max_length": 28, "truncation": truncation}
    ours = build_rows(model(repo), columns, pair_column="b", overlap=overlap, pad=True, **common, **OURS)
    windows = {} if overlap is None else {"stride": overlap, "return_overflowing_tokens": True}
    theirs = reference(repo)(first, second, padding="max_length", **common, **windows, **THEIRS)
    if overlap is not None:
        assert ours["id"] == theirs["overflow_to_sample_mapping"]
        assert len(ours["id"]) > len(first)
    assert_same(ours, theirs)


@pytest.mark.parametrize(("max_length", "overlap"), [(3, 0), (12, 0), (12, 4), (12, 9)])
def test_windows(repo, model, reference, max_length, overlap):
    texts = ["", *sentences(6, 25, 40)]
    ours = build_rows(model(repo), {"text": texts, "id": range(41)}, max_length=max_length, overlap=overlap, **OURS)
    theirs = reference(repo)(
        texts, truncation=True, max_length=max_length, stride=overlap, return_overflowing_tokens=True, **THEIRS
    )
    assert ours["id"] == theirs["overflow_to_sample_mapping"]
    assert_same(ours, theirs)


def test_a_collator_takes_the_rows(repo, model, reference):
    from datasets import Dataset
    from transformers import DataCollatorForTokenClassification, DataCollatorWithPadding

    texts = ["Ada runs the mill", "Go"]
    spans = [[{"start": 0, "end": 3, "label": "PER"}], []]
    options = {"offsets": "none", "attention_mask": True, "token_type_ids": True, "keep": []}
    dataset = Dataset.from_dict({"text": texts, "spans": spans})
    batch = DataCollatorWithPadding(reference(repo), return_tensors="np")(
        list(tokenize_dataset(dataset, model(repo), **options))
    )
    expected = reference(repo)(texts, padding=True, return_token_type_ids=True, return_tensors="np")
    assert {name: rows.tolist() for name, rows in batch.items()} == {n: r.tolist() for n, r in expected.items()}

    tagged = tokenize_dataset(dataset, model(repo), span_column="spans", labels=["PER"], **options)
    batch = DataCollatorForTokenClassification(reference(repo), return_tensors="np")(list(tagged))
    assert batch["labels"].shape == batch["input_ids"].shape
    assert np.array_equal(batch["labels"][:, 1], [1, 0])
