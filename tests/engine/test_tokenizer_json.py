"""The engine against the tokenizers library, on published models and on small ones trained on awkward text."""

import json

import pytest
from support.awkward import FUZZ_TEXTS, awkward_texts, marked_texts
from support.differential import assert_engine_agrees
from support.splits import CHAINS
from tokenizers import AddedToken, Regex, Tokenizer, models, processors, trainers
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

import tokenmill

ADDED = ["<tool>", "<tool>s", "to", "中文", "<s>x"]
TEXTS = awkward_texts(seed=3, count=FUZZ_TEXTS) + marked_texts(seed=3, count=FUZZ_TEXTS)
TEXTS_WITH_ADDED = awkward_texts(seed=4, count=FUZZ_TEXTS, extra=[*ADDED, "<s>"])
HUB_MODELS = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "openai-community/openai-gpt",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]
BYTE_NAMES = [f"<0x{byte:02X}>" for byte in range(256)]
MARK_SPACES, COLLAPSE = n.Replace(" ", "▁"), n.Replace(Regex(" {2,}"), " ")


def train(model, trainer, splitter=None, normalizer=None, **options):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    settings = trainer(vocab_size=1500, special_tokens=["<unk>", "<s>"], show_progress=False, **options)
    tokenizer.train_from_iterator(awkward_texts(seed=5, count=600), settings)
    return tokenizer


def byte_bpe(splitter=None, normalizer=None, processor=None, **options):
    """Trained without splitting, so that merges would cross any wrong split and hide no missing one."""
    unsplit, alphabet = p.ByteLevel(add_prefix_space=False, use_regex=False), p.ByteLevel.alphabet()
    tokenizer = train(models.BPE(**options), trainers.BpeTrainer, unsplit, initial_alphabet=alphabet)
    tokenizer.pre_tokenizer = splitter or p.ByteLevel(add_prefix_space=False)
    tokenizer.normalizer, tokenizer.post_processor = normalizer, processor
    return tokenizer


def suffixed_byte_bpe():
    """As CLIP's."""
    options = {"end_of_word_suffix": "</w>", "initial_alphabet": p.ByteLevel.alphabet()}
    saved = json.loads(train(models.BPE(), trainers.BpeTrainer, p.Sequence(CHAINS["clip"]), **options).to_str())
    vocab = saved["model"]["vocab"]
    for spelled in p.ByteLevel.alphabet():
        vocab.setdefault(spelled + "</w>", len(vocab))
    return Tokenizer.from_str(json.dumps(saved))


def after(splitter):
    return p.Sequence([splitter, p.ByteLevel(add_prefix_space=False, use_regex=isinstance(splitter, p.Digits))])


def wordpiece(normalizer, splitter=None):
    model = models.WordPiece(unk_token="<unk>", max_input_chars_per_word=20)
    return train(model, trainers.WordPieceTrainer, splitter or p.BertPreTokenizer(), normalizer)


def char_bpe(splitter, normalizer=None, suffix="", **options):
    model = models.BPE(**options)
    return train(model, trainers.BpeTrainer, splitter, normalizer, end_of_word_suffix=suffix, limit_alphabet=150)


def spaced_bpe(splitter, normalizer, trained_on=None):
    tokenizer = char_bpe(trained_on or p.Metaspace(), unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    saved = json.loads(tokenizer.to_str())
    vocab = saved["model"]["vocab"]
    for byte, name in enumerate(BYTE_NAMES):
        if byte != 9 or "\t" not in vocab:  # as in Gemma 1
            vocab.setdefault(name, len(vocab))
    return Tokenizer.from_str(json.dumps(saved))


def unigram(splitter, normalizer=None):
    return train(models.Unigram(), trainers.UnigramTrainer, splitter, normalizer, unk_token="<unk>")


def unigram_with_bytes():
    saved = json.loads(unigram(p.Metaspace(prepend_scheme="first")).to_str())
    saved["model"]["vocab"] += [[name, -50.0] for name in BYTE_NAMES]
    saved["model"]["byte_fallback"] = True
    return Tokenizer.from_str(json.dumps(saved))


SMALL_MODELS = {
    "gpt2": byte_bpe,
    "prefix-space": lambda: byte_bpe(p.ByteLevel(add_prefix_space=True)),
    "trimmed": lambda: byte_bpe(processor=processors.ByteLevel(trim_offsets=True, add_prefix_space=False)),
    "prefix-trimmed": lambda: byte_bpe(p.ByteLevel(), processor=processors.ByteLevel(trim_offsets=True)),
    "digits": lambda: byte_bpe(after(p.Digits(individual_digits=True))),
    "lowercase": lambda: byte_bpe(normalizer=n.Lowercase()),
    "nfkc": lambda: byte_bpe(normalizer=n.NFKC()),
    "nfc": lambda: byte_bpe(normalizer=n.NFC()),
    **{
        name: lambda name=name: byte_bpe(
            p.Sequence(CHAINS[name]), n.NFC() if "qwen" in name else None, ignore_merges=name != "falcon"
        )
        for name in ("llama3", "qwen3.5", "o200k", "kimi", "deepseek", "clip", "falcon")
    },
    "suffix": suffixed_byte_bpe,
    "bert": lambda: wordpiece(n.BertNormalizer()),
    "bert-unclean": lambda: wordpiece(n.BertNormalizer(False, False, strip_accents=False)),
    "stripped": lambda: wordpiece(n.Sequence([n.NFD(), n.Lowercase(), n.StripAccents()]), p.WhitespaceSplit()),
    "nfkc-wordpiece": lambda: wordpiece(n.Sequence([n.NFKC(), n.BertNormalizer(lowercase=False)])),
    "suffix-bpe": lambda: char_bpe(p.BertPreTokenizer(), n.BertNormalizer(), "</w>", unk_token="<unk>"),
    "skipping-bpe": lambda: char_bpe(p.WhitespaceSplit()),
    "fusing-bpe": lambda: char_bpe(p.Metaspace(), n.NFKC(), unk_token="<unk>", fuse_unk=True),
    "llama2": lambda: spaced_bpe(None, n.Sequence([n.Prepend("▁"), MARK_SPACES])),
    "mistral": lambda: spaced_bpe(p.Metaspace(prepend_scheme="first", split=False), None),
    "gemma": lambda: spaced_bpe(p.Split(" ", "merged_with_previous"), MARK_SPACES),
    "by-script": lambda: spaced_bpe(None, MARK_SPACES, p.Sequence([p.Metaspace(), p.Whitespace(), p.Digits(True)])),
    "across-spaces": lambda: spaced_bpe(None, MARK_SPACES, p.Metaspace(split=False)),
    "whitespace-wordpiece": lambda: wordpiece(n.BertNormalizer(), p.Whitespace()),
    "word-level": lambda: train(models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer, p.Whitespace()),
    "unigram-bytes": unigram_with_bytes,
    "unigram": lambda: unigram(p.Metaspace()),
    "unigram-words": lambda: unigram(p.Sequence([p.WhitespaceSplit(), p.Metaspace()])),
    "unigram-nfkc": lambda: unigram(p.Metaspace(), n.Sequence([n.Nmt(), n.NFKC(), COLLAPSE])),
    "unigram-never": lambda: unigram(p.Metaspace(prepend_scheme="never"), n.Lowercase()),
}


def load(tokenizer, tmp_path, **options):
    tokenizer.save(str(tmp_path / "model.json"))
    return tokenmill.load(tmp_path / "model.json", **options)


@pytest.mark.parametrize("name", HUB_MODELS)
def test_published_models(name, hub_file):
    assert_engine_agrees(tokenmill.load(hub_file(name)), TEXTS)


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "google-bert/bert-base-cased", "google-t5/t5-small"])
def test_published_models_matching_special_tokens(name, hub_file):
    assert_engine_agrees(tokenmill.load(hub_file(name), match_special_tokens=True), TEXTS)


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_small_models_with_and_without_added_tokens(name, tmp_path):
    tokenizer = SMALL_MODELS[name]()
    assert_engine_agrees(load(tokenizer, tmp_path), TEXTS)
    takes_space = (0,) if tokenizer.normalizer else (0, 2, 4)  # BERT puts spaces around Chinese tokens
    tokenizer.add_tokens(
        [
            AddedToken(text, lstrip=at == 0, rstrip=at in takes_space, normalized=at > 1, single_word=at == 2)
            for at, text in enumerate(ADDED)
        ]
    )
    assert_engine_agrees(load(tokenizer, tmp_path), TEXTS_WITH_ADDED)


def test_runs_of_white_space_as_added_tokens_under_nfc(tmp_path):
    tokenizer = byte_bpe(normalizer=n.NFC())
    tokenizer.add_tokens([" " * width for width in range(2, 6)])
    assert_engine_agrees(load(tokenizer, tmp_path), TEXTS)


@pytest.mark.parametrize(
    "make",
    [
        lambda: byte_bpe(after(p.Split(Regex(r"(\w)\1"), "isolated"))),
        lambda: byte_bpe(normalizer=n.Replace(Regex("^"), "x")),
        lambda: unigram(p.Metaspace(split=False)),
    ],
)
def test_other_configurations_go_through_the_library(make, tmp_path):
    assert load(make(), tmp_path).path_used.startswith("library")


def test_a_span_that_the_library_refuses_names_its_own_row(tmp_path):
    tokenizer = Tokenizer(models.Unigram([("▁", -1.0), ("a", -1.0)], unk_id=None))
    tokenizer.pre_tokenizer = p.Metaspace()
    loaded = load(tokenizer, tmp_path)
    assert loaded.path_used == "engine"
    with pytest.raises(ValueError, match="row 2: from byte 1, "):
        loaded.encode_arrow(["a a", "aa", "a b", "a"])


def test_only_what_goes_to_the_library_is_held_to_its_limit(tmp_path, monkeypatch):
    bert, wordless = (load(SMALL_MODELS[name](), tmp_path) for name in ("bert", "llama2"))
    monkeypatch.setattr(type(bert), "_library_limit", 50)
    long, kept_mark = "the mill " * 20, "\u302e"
    assert len(bert.encode_arrow([long, f"{long}e{kept_mark}"])) == len(wordless.encode_arrow([long, long])) == 2
    with pytest.raises(ValueError, match=r"row 1: from byte 179, a text of 92 bytes .* limit of 50 bytes"):
        bert.encode_arrow([long, f"{long}e{kept_mark * 30}", long])
    with pytest.raises(ValueError, match=r"row 1: a text of 180 bytes .* limit of 50 bytes"):
        wordless.encode_arrow(["mill", long], word_ids=True)
