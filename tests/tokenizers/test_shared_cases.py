"""The cases kept beside the repository, each run through the public names."""

import builtins
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tokenmill
from tokenmill import Vocab
from tokenmill.tokenizers import mt3

FILE = Path(__file__).parents[3] / "shared" / "cases" / "tokenizers.json"
CASES = json.loads(FILE.read_bytes()) if FILE.is_file() else []
BYTE_SYSTEMS = ("unicode_decode", "unicode_char", "whitespace_bytes")
HUB_FILES = {"hf_tokenizer": "tokenizer.json", "hf_bpe": "merges.txt", "hf_bytebpe": "merges.txt"}
RESULT_KEYS = {
    "decode_with_offsets": ("codepoints", "starts"),
    "tokenize_with_offsets": ("tokens", "starts", "ends"),
}


def build_vocab(options):
    options = dict(options)
    tokens = Counter(options.pop("counts")) if "counts" in options else options.pop("tokens")
    return Vocab(tokens, **options)


def model_file(case, hub_file):
    model, system = case["model"], case["system"]
    if model.startswith("models/"):
        return FILE.parent / model
    if system in ("spm", "t5"):
        return hub_file(model, "spiece.model" if "t5" in model else "sentencepiece.bpe.model")
    return hub_file(model, HUB_FILES.get(system, "vocab.txt"))


def build(case, hub_file):
    system, options = case["system"], dict(case["options"])
    files = [model_file(case, hub_file)] if case["model"] else []
    if system == "vocab":
        return Vocab.load(*files) if files else build_vocab(options)
    if system == "mt3_codec":
        return mt3.Codec(**options) if "event_ranges" in options else mt3.build_codec(**options)
    if isinstance(options.get("vocab"), str):
        options["vocab"] = FILE.parent / options["vocab"]
    elif isinstance(options.get("vocab"), dict):
        options["vocab"] = build_vocab(options["vocab"])
    elif system in ("hf_bpe", "hf_bytebpe"):
        files.append(hub_file(case["model"], "vocab.json"))
    elif case["op"] == "split_words":
        options["vocab"] = []
    return tokenmill.create(system, *files, **options)


def encode_every_way(tokenizer, text, keys):
    ways = {
        "tokens": lambda: tokenizer.encode(text),
        "ids": lambda: tokenizer.encode(text, int),
        "offsets": lambda: tokenizer.encode_with_offsets(text)[1],
        "text_from_tokens": lambda: tokenizer.decode(tokenizer.encode(text)),
        "text_from_ids": lambda: tokenizer.decode(tokenizer.encode(text, int)),
    }
    return {key: ways[key]() for key in keys}


def run_velocity(op, values, options):
    if op == "bin_round_trip":
        return run_velocity("velocity_to_bin", run_velocity("bin_to_velocity", values, options), options)
    return [getattr(mt3, op)(value, **options) for value in values]


def run(case, hub_file):
    system, op, given = case["system"], case["op"], case["input"]
    if system == "mt3_velocity":
        return run_velocity(op, given, case["options"])
    subject = build(case, hub_file)
    given = as_bytes(given) if system in BYTE_SYSTEMS else given
    if op == "encode" and system != "mt3_vocab":
        return encode_every_way(subject, given, case["expected"])
    if op == "tokenize" and system == "ort_wordpiece":
        return subject.tokenize(given)._asdict()
    if op == "tokenize":
        return {"tokens": subject.tokenize(given), "ids": subject.has_ids and subject.encode(given, int)}
    if op in RESULT_KEYS:
        return dict(zip(RESULT_KEYS[op], getattr(subject, op)(given), strict=True))
    vocab = subject if system == "vocab" else getattr(subject, "vocab", None)
    spelled_otherwise = {
        "encode_ids": lambda: subject.encode(given, int),
        "to_tokens": lambda: vocab.to_tokens(given),
        "lookup": lambda: vocab[given],
        "to_json": lambda: json.loads(vocab.to_json()),
        "tokens_to_ids": lambda: subject.convert_tokens_to_ids(given),
        "encode_array": lambda: subject.encode_array(np.array(given)),
        "decode_array": lambda: subject.decode_array(np.array(given)),
        "encode_array_dtype": lambda: subject.encode_array(np.array(given["values"], given["dtype"])).dtype.name,
    }
    if op in spelled_otherwise:
        return spelled_otherwise[op]()
    member = getattr(subject, op)
    if not callable(member):
        return member
    return [member(item) for item in given] if system == "mt3_codec" else member(given)


def as_bytes(value):
    if isinstance(value, dict):
        return bytes.fromhex(value["hex"]) if "hex" in value else {key: as_bytes(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_bytes(item) for item in value]
    return value.encode() if isinstance(value, str) else value


def as_lists(value):
    if isinstance(value, dict):
        return {key: as_lists(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.tolist()
    return [as_lists(item) for item in value] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("case", CASES or [None], ids=lambda case: case and case["id"])
def test_case(case, shared_cases, hub_file):
    expected = case["expected"]
    if isinstance(expected, dict) and "error" in expected:
        with pytest.raises(getattr(builtins, expected["error"])):
            run(case, hub_file)
        return
    result = as_lists(run(case, hub_file))
    if isinstance(expected, dict) and case["op"] != "to_json":
        result = {key: result[key] for key in expected}
    assert result == (as_bytes(expected) if case["system"] in BYTE_SYSTEMS else expected)
