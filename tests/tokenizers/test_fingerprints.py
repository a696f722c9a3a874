"""A stored output is resumed only under the fingerprint that it was started with."""

import base64
import importlib
import json
import pickle
import subprocess
import sys

import pytest
from sentencepiece import sentencepiece_model_pb2

import tokenmill
from tokenmill.tokenizers.byte_alphabet import ALPHABET
from tokenmill.tokenizers.conventions import Conventions
from tokenmill.tokenizers.whitespace import WhitespaceTokenizer

# The start of what release 0.2.0 gives. Change one only together with the ids or offsets of that tokenizer.
RELEASED = [
    ("whitespace", {}, "5591b346c645"),
    ("whitespace_bytes", {}, "5591b346c645"),
    ("moses:en", {}, "e0d82cec0475"),
    ("jieba", {}, "0c4d582dee62"),
    ("spacy:en", {}, "8252f2a47665"),
    ("bert_basic", {}, "842cdad5933f"),
    ("unicode_char", {}, "0a320b3b111b"),
    ("unicode_decode", {}, "8233aea59586"),
    ("mt3_vocab:10", {}, "ee06f01d31da"),
    ("spiece.model", {}, "0b7a701368d5"),
    ("t5:spiece.model", {}, "963993c1e76a"),
    ("yttm:yttm", {}, "d4048b048da1"),
    ("subword_nmt:merges.txt", {}, "09319ccf7025"),
    ("bert_wordpiece:vocab.txt", {}, "f3605a180543"),
    ("ort_wordpiece:vocab.txt", {}, "5653622e0a1b"),
    ("words.json", {}, "937e91970c24"),
    ("fast", {}, "9445f5f00119"),
    ("fast/tokenizer.json", {}, "9445f5f00119"),
    ("bert", {}, "8a8cc64b3f8c"),
    ("bare", {}, "0b7a701368d5"),
    ("whitespace", {"vocab": "vocab.json"}, "3fb7137fcb25"),
    ("words.json", {"match_special_tokens": True}, "55459274a9af"),
    ("yttm:yttm", {"bpe_dropout": 0.1, "seed": 1}, "ca526f38985e"),
    ("bert_full:vocab.txt", {"do_lower_case": True}, "21b251ab30dc"),
    ("hf_wordpiece:vocab.txt", {"lowercase": False}, "1f545189851d"),
    ("hf_bpe:merges.txt", {}, "b67c8f57ff2f"),
    ("hf_bytebpe:merges.txt", {}, "9c59eceba442"),
    ("ranks", {"pattern": "gpt2"}, "13cbb47820a5"),
    ("ranks", {"pattern": "cl100k"}, "69704d12e932"),
    ("ranks", {"pattern": "llama3"}, "663b60ca9627"),
    ("ranks", {"pattern": "qwen"}, "4668f3f4d0f0"),
    ("ranks", {"pattern": "o200k"}, "efe7ecd132f3"),
]


def write_models(folder):
    """Written out by hand, since trainers do not give the same file twice."""
    model = sentencepiece_model_pb2.ModelProto()
    for piece, kind in [("<unk>", 2), ("<s>", 3), ("</s>", 3), ("▁", 1), ("a", 1), ("b", 1), ("ab", 1)]:
        model.pieces.add(piece=piece, score=-1.0, type=kind)
    model.trainer_spec.model_type, model.normalizer_spec.name = 1, "identity"
    word_level = {"type": "WordLevel", "vocab": {"<unk>": 0, "</s>": 1, "a": 2}, "unk_token": "<unk>"}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    saved = json.dumps({"added_tokens": [{"id": 1, "content": "</s>", **flags}], "model": word_level})
    wordpieces = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n##b\n"
    files = {
        "spiece.model": model.SerializeToString(),
        "vocab.txt": wordpieces,
        "vocab.json": json.dumps({token: at for at, token in enumerate([*ALPHABET, "ab", "<unk>"])}),
        "merges.txt": "#version: 0.2\na b\n",
        "ranks": "".join(f"{base64.b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256)),
        "yttm": "3 1\n9601 4\n97 5\n98 6\n5 6 7\n1 0 2 3\n",
        "words.json": saved,
        "fast/tokenizer.json": saved,
        "fast/tokenizer_config.json": json.dumps({"eos_token": "</s>", "padding_side": "left", "chat_template": "x"}),
        "bert/vocab.txt": wordpieces,
        "bert/tokenizer_config.json": json.dumps({"do_lower_case": True, "tokenizer_class": "BertTokenizer"}),
        "bare/tokenizer.model": model.SerializeToString(),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize(("spec", "options", "start"), RELEASED)
def test_fingerprints_are_those_of_the_last_release(tmp_path, monkeypatch, spec, options, start):
    write_models(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert tokenmill.load(spec, **options).fingerprint[:12] == start


def test_conventions_and_a_new_attribute_at_its_default_change_no_fingerprint(monkeypatch):
    expected = tokenmill.load("whitespace").fingerprint
    monkeypatch.setattr(WhitespaceTokenizer, "novelty", 0, raising=False)
    tokenizer = tokenmill.load("whitespace")
    tokenizer.conventions, tokenizer.novelty = Conventions({"default": "x"}, {}, "left"), 0
    assert tokenizer.fingerprint == expected
    assert pickle.loads(pickle.dumps(tokenizer)).padding_side == "left"
    tokenizer.novelty = 1
    assert tokenizer.fingerprint != expected


CELL = """
import functools, re, threading, tokenmill
SEPARATOR, STOP, LOCK, UNUSED = ";", {"x", "y", "z"}, threading.Lock(), 1
FIND = re.compile("[a-z]").findall

@functools.cache
def tidy(token, ends="."):
    return token.strip(ends)

class Base(tokenmill.WordTokenizer):
    limit = 5
    @property
    def first(self):
        return 0

class Fields(Base):
    def find_tokens(self, text):
        with LOCK:
            fields = text.split(SEPARATOR)[self.first : self.limit]
        return [tidy(field) for field in fields if field not in STOP and FIND(field)]
"""


def run_cell(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return names


@pytest.mark.parametrize(
    "edit",
    [
        *[('";"', '","'), ('"z"', '"q"'), ("a-z", "a-y"), ("strip", "lstrip"), ('"."', '"!"')],
        *[("= 5", "= 6"), ("return 0", "return 1"), ("not in", "in")],
    ],
)
def test_a_class_without_source_is_told_by_its_code_and_what_it_uses(edit):
    before = run_cell(CELL)["Fields"]().fingerprint
    assert run_cell(CELL.replace("Lock(), 1", "Lock(), 2\n\n"))["Fields"]().fingerprint == before
    assert run_cell(CELL.replace(*edit))["Fields"]().fingerprint != before


def test_a_constant_can_change_under_a_tokenizer_that_is_in_use():
    names = run_cell(CELL)
    tokenizer = names["Fields"]()
    before = tokenizer.fingerprint
    names["SEPARATOR"] = ","
    assert tokenizer.fingerprint != before


def test_a_class_has_the_same_fingerprint_in_another_process():
    printed = subprocess.check_output([sys.executable, "-c", CELL + "print(Fields().fingerprint)"], text=True)
    assert printed.strip() == run_cell(CELL)["Fields"]().fingerprint


MODULE = """import tokenmill
SEPARATOR = ";"
class Plain(tokenmill.WordTokenizer):
    def find_tokens(self, text):
        return text.split(";")
def split(text):
    return text.split(SEPARATOR)
"""


def test_code_in_a_module(tmp_path, monkeypatch):
    (tmp_path / "own_fields.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("own_fields")
    assert module.Plain().fingerprint[:12] == "c9f671d57441"  # as in 0.2.0
    before = tokenmill.wrap(module.split).fingerprint
    module.SEPARATOR = ","
    assert tokenmill.wrap(module.split).fingerprint != before
