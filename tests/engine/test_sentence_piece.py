"""The engine against the sentencepiece library."""

import random

import pytest
import sentencepiece
from support.awkward import FUZZ_TEXTS, awkward_texts
from support.differential import assert_engine_agrees
from support.models import sample_texts

import tokenmill

TEXTS = awkward_texts(seed=6, count=FUZZ_TEXTS, extra=["<b>", "▁▁"])
PUBLISHED = [("google-t5/t5-small", "spiece.model"), ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")]
AS_WRITTEN = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
SETTINGS = {
    "default": {},
    "fallback": {"byte_fallback": True},
    "no-prefix": {"add_dummy_prefix": False, "normalization_rule_name": "nmt_nfkc_cf"},
    "identity": {"normalization_rule_name": "identity", "split_by_unicode_script": False},
    "spaces-kept": {"remove_extra_whitespaces": False, "normalization_rule_name": "nfkc", "byte_fallback": True},
    "own-symbols": {**AS_WRITTEN, "byte_fallback": True, "user_defined_symbols": ["\n", "a"]},
}
ONLY_BPE = {
    "mistral": {**AS_WRITTEN, "byte_fallback": True, "split_digits": True, "allow_whitespace_only_pieces": True},
    "gemma": {
        **AS_WRITTEN,
        "byte_fallback": True,
        "add_dummy_prefix": False,
        "user_defined_symbols": ["▁▁", "▁▁▁", "<b>", "\n\n"],
    },
    "across-spaces": {"split_by_whitespace": False, "byte_fallback": True},
}
CASES = [("unigram", name) for name in SETTINGS] + [("bpe", name) for name in SETTINGS | ONLY_BPE]


def train(tmp_path, model_type, **settings):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(awkward_texts(seed=7, count=600)),
        model_prefix=str(tmp_path / "small"),
        model_type=model_type,
        vocab_size=1200,
        character_coverage=0.98,
        hard_vocab_limit=False,
        minloglevel=2,
        num_threads=1,
        **settings,
    )
    return tmp_path / "small.model"


@pytest.mark.parametrize(("model_type", "name"), CASES)
def test_small_models(model_type, name, tmp_path):
    assert_engine_agrees(tokenmill.create("spm", train(tmp_path, model_type, **(SETTINGS | ONLY_BPE)[name])), TEXTS)


def test_lowercasing(tmp_path):
    assert_engine_agrees(tokenmill.create("spm", train(tmp_path, "bpe"), lowercase=True), TEXTS)


@pytest.mark.parametrize("file", PUBLISHED)
def test_published_models_with_ties_that_the_running_score_decides(file, hub_file):
    rng = random.Random(8)
    words = " ".join(sample_texts()).split() + [mark * width for mark in "-=*.01" for width in range(3, 25)] * 9
    long_texts = [" ".join(rng.choices(words, k=size)) for size in (100, 3000, 40_000)] + ["-" * 9000 + "\u0e00" * 9000]
    assert_engine_agrees(tokenmill.create("spm", hub_file(*file)), TEXTS + long_texts)
