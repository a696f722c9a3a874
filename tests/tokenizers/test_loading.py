import json
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

import tokenmill
from tokenmill.errors import ConfigError, InputError, ModelError, TokenmillError
from tokenmill.kernels import store
from tokenmill.tokenizers import registry
from tokenmill.tokenizers.options import TokenizerOptions, make_tokenizer

WITH_FILES = ["hf_tokenizer", "spm", "yttm", "tiktoken", "subword_nmt", "hf_bpe", "hf_wordpiece"]


def test_the_test_models_cover_every_name(models):
    assert sorted(models) == tokenmill.list_all()


@pytest.mark.parametrize("name", ["hf_tokenizer", "spm", "yttm", "tiktoken"])
def test_a_file_is_recognised_by_its_content(models, make, tmp_path, name):
    file, options = models[name]
    assert tokenmill.load(shutil.copy(file, tmp_path / "x.bin"), **options).fingerprint == make(name).fingerprint


@pytest.mark.parametrize("name", ["hf_tokenizer", "yttm", "tiktoken", "subword_nmt", "hf_bpe", "hf_wordpiece"])
def test_a_file_saved_on_windows_is_the_same_model(models, make, tmp_path, name):
    file, options = models[name]
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + Path(file).read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    tokenizer = tokenmill.load(tmp_path / "saved", kind=name, **options)
    assert tokenizer.vocab == make(name).vocab
    assert tokenizer.encode("the river turns") == make(name).encode("the river turns")


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("nmt.codes", {}, "--tokenizer-kind .* subword_nmt, hf_bpe or hf_bytebpe"),
        ("bert-vocab.txt", {}, "--tokenizer-kind .* hf_wordpiece"),
        ("bert-vocab.txt", {"kind": "hf_wordpiece"}, "whether its model is cased"),
        ("bert-vocab.txt", {"kind": "hf_wordpiece", "lowercase": True, "unk_token": "?!"}, "has no '\\?!'"),
        ("byte-vocab.json", {}, "name its merges file"),
        ("byte-merges.txt", {"kind": "hf_bytebpe"}, "option vocab_file"),
        ("missing.json", {}, "no tokenizer file"),
        ("bpe.model", {"revision": "v1"}, "applies to a Hub"),
        ("bpe.model", {"lowercas": True}, "did you mean lowercase"),
        ("bpe.model", {"lowercase": "false"}, "true or false"),
        ("bpe.model", {"nbest": -1, "alpha": 2}, "between 0 and 1"),
        ("bpe.model", {"kind": "sentencepiece"}, "unknown kind"),
        ("", {}, "holds no tokenizer"),
    ],
)
def test_what_a_file_does_not_settle_is_asked_for(models, model_folder, file, options, message):
    with pytest.raises(TokenmillError, match=message):
        tokenmill.load(model_folder / file, **options)


def test_unknown_names_and_languages():
    with pytest.raises(KeyError, match="did you mean moses"):
        tokenmill.create("mosses")
    for spec in ("moses:xx", "spacy:zz"):
        with pytest.raises(ConfigError, match=f"language '{spec[-2:]}'"):
            tokenmill.load(spec)


@pytest.mark.parametrize("kind", [name for name in WITH_FILES if name != "hf_wordpiece"] + ["jieba", "bert_full"])
def test_a_file_of_another_kind_is_named(models, kind):
    others = ["spm", "hf_tokenizer", "yttm" if kind in ("spm", "hf_tokenizer") else "spm"]
    for file in {models[other][0] for other in others if other != kind}:
        with pytest.raises(ModelError, match=re.escape(file)):
            tokenmill.create(kind, file, **models[kind][1])


@pytest.mark.parametrize("name", ["hf_tokenizer", "spm", "yttm"])
def test_a_cut_file_is_refused_wherever_it_is_cut(models, tmp_path, name):
    content = Path(models[name][0]).read_bytes().rstrip()
    for size in [*range(60), *range(0, len(content), len(content) // 40), len(content) - 1]:
        (tmp_path / "cut").write_bytes(content[:size])
        with pytest.raises(ModelError, match="cut"):
            tokenmill.create(name, tmp_path / "cut")


@pytest.mark.parametrize("name", WITH_FILES)
def test_a_damaged_file_gives_a_tokenizer_or_a_clear_error(models, tmp_path, name):
    file, options = models[name]
    rng, refused = random.Random(name), 0
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 40))):
        content = bytearray(Path(file).read_bytes())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(rng.choice([40, 900, len(content)])) % len(content)
            content[at : at + rng.randint(0, 3)] = rng.choice([b"", b"\xff", b"-1", b"99999999999", b" ", b"\n", b"7"])
        (tmp_path / "damaged").write_bytes(content)
        try:
            tokenizer = tokenmill.load(tmp_path / "damaged", kind=name, engine=False, **options)
        except TokenmillError:
            refused += 1
        else:
            assert tokenizer.encode_arrow(["the mill"]).num_rows == 1
            assert len(tokenizer.vocab)
    assert refused


def test_a_bert_folder_without_a_tokenizer_json_says_its_casing(models, tmp_path):
    shutil.copy(models["hf_wordpiece"][0], tmp_path / "vocab.txt")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": True}))
    assert tokenmill.load(tmp_path).encode("Thé") == ["the"]


def test_a_cached_hub_name_needs_neither_the_hub_client_nor_numba(hub_file):
    hub_file("openai-community/gpt2")
    tokenmill.load("openai-community/gpt2")
    program = (
        "import sys, tokenmill; ids = tokenmill.load('openai-community/gpt2').encode('red', int);"
        "print(ids, {'huggingface_hub', 'numba', 'pandas', 'apache_beam'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[445] set()"


def test_a_revision_picks_its_snapshot(sample_tokenizer, tmp_path, monkeypatch):
    repository = tmp_path / "models--someone--model"
    (repository / "snapshots" / "c0ffee").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "v1").write_text("c0ffee")
    shutil.copy(sample_tokenizer, repository / "snapshots" / "c0ffee")
    for name in ("tokenizer_config", "config", "special_tokens_map", "added_tokens"):
        (repository / "snapshots" / "c0ffee" / f"{name}.json").write_text("{}")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert tokenmill.load("someone/model", revision="v1").fingerprint == tokenmill.load(sample_tokenizer).fingerprint


def test_job_options_reach_the_tokenizer(models):
    options = TokenizerOptions(
        tokenizer=f"subword_nmt:{models['subword_nmt'][0]}",
        tokenizer_option=("suffix=_", "bpe-dropout=0.5"),
        sampling_seed=3,
    )
    tokenizer = make_tokenizer(options)
    assert (tokenizer.suffix, tokenizer.bpe_dropout, tokenizer.seed) == ("_", 0.5, 3)


def test_a_registered_class_needs_one_method(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})

    @tokenmill.register("fields")
    class Fields(tokenmill.WordTokenizer):
        def __init__(self, separator, **common):
            super().__init__(**common)
            self.separator = separator

        def find_tokens(self, text):
            return text.split(self.separator)

    tokenizer = tokenmill.load("fields:;", vocab=tokenmill.Vocab(["b"]))
    assert tokenizer.encode_arrow(["é;b"], "byte").to_pylist() == [
        {"input_ids": [1, 0], "token_starts": [0, 3], "token_ends": [2, 4]}
    ]
    assert "fields" in tokenmill.list_all()


def test_a_wrapped_function_gets_offsets_or_says_why_not():
    assert tokenmill.wrap(lambda text: re.findall(r"\d+", text)).encode_with_offsets("a 12 b 1")[1] == [(2, 4), (7, 8)]
    assert tokenmill.wrap(lambda text: (["X"], [(0, 1)])).encode_with_offsets("ab") == (["X"], [(0, 1)])
    lowering = tokenmill.wrap(lambda text: text.lower().split())
    assert lowering.encode_arrow(["A b"], "none").to_pylist() == [{"tokens": ["a", "b"]}]
    with pytest.raises(InputError, match="'a' is not in the text"):
        lowering.encode_arrow(["A b"])
    with pytest.raises(InputError, match="list of token strings"):
        tokenmill.wrap(len).encode("a")


def test_a_wrapped_transformers_tokenizer_ignores_limits_set_on_it(sample_tokenizer):
    source = transformers.PreTrainedTokenizerFast(tokenizer_file=str(sample_tokenizer), pad_token="<pad>")
    expected = source("the mill turns all day")["input_ids"]
    source("the mill", truncation=True, max_length=2)
    tokenizer = tokenmill.wrap(source)
    assert (tokenizer.encode("the mill turns all day", int), tokenizer.pad_id) == (expected, source.pad_token_id)


def test_an_installed_package_can_offer_a_tokenizer(tmp_path, monkeypatch):
    (tmp_path / "offered.py").write_text("import tokenmill\ndef make(): return tokenmill.wrap(list)\n")
    (tmp_path / "offered-1.dist-info").mkdir()
    (tmp_path / "offered-1.dist-info" / "METADATA").write_text("Name: offered\nVersion: 1\n")
    (tmp_path / "offered-1.dist-info" / "entry_points.txt").write_text(
        "[tokenmill.tokenizers]\nletters = offered:make\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(registry, "_plugins", registry._plugins.__wrapped__)
    assert tokenmill.load("letters").encode("ab") == ["a", "b"]


def test_a_mistyped_name_gets_a_suggestion(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for spec, meant in [("mosses", "moses"), ("mosses:de", "moses:de")]:
        with pytest.raises(ModelError, match=f"did you mean {meant}\\?"):
            tokenmill.load(spec)


@pytest.mark.parametrize("name", ["hf_tokenizer", "spm", "t5", "tiktoken"])
def test_a_model_that_was_seen_before_is_not_parsed_again(name, make, monkeypatch):
    def describe(tokenizer):
        encoded = tokenizer.encode_arrow(["the mill"])
        return encoded, tokenizer.markers, tokenizer.max_id, tokenizer.eos_id, tokenizer.special_tokens

    expected = describe(make(name))
    monkeypatch.setattr(store, "_WORTH_KEEPING", -1)
    describe(make(name))
    again = make(name)
    assert describe(again) == expected
    assert not {"library", "model", "_saved"} & vars(again).keys()
