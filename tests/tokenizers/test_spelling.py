"""Token strings on the engine's path, where an unknown piece keeps its text."""

import pyarrow as pa
import pytest
import tokenizers
from support.awkward import FUZZ_TEXTS, awkward_texts, marked_texts

import tokenmill
from tokenmill.errors import InputError

UNKNOWN = ["{", "}{", " ℃", "㈠", "中", "½", "ǆ", "｛", "㍿", "℀"]
TEXTS = [
    *awkward_texts(11, FUZZ_TEXTS // 2, UNKNOWN),
    *marked_texts(11, FUZZ_TEXTS // 2),
    "龘",
    "",
    "龘 龘",
    "a{b} {",
    " \u0e33\u0345",
]


@pytest.mark.parametrize("unit", ["char", "byte", "none"])
@pytest.mark.parametrize("kind", ["hf_tokenizer", "spm"])
def test_unknown_pieces_are_spelled_as_the_library_does(hub_file, kind, unit):
    file = hub_file("google-t5/t5-small", "spiece.model" if kind == "spm" else "tokenizer.json")
    fast, library = (tokenmill.create(kind, file, engine=engine) for engine in (True, False))
    column = pa.array(["skipped {", *TEXTS])[1:]
    assert fast.path_used == "engine"
    assert fast.encode_arrow(column, unit, tokens=True) == library.encode_arrow(column, unit, tokens=True)


def test_unknown_text_keeps_its_string_under_dropout(make):
    tokens = make("yttm", bpe_dropout=0.5).encode_arrow(["the mill 龘 of the river 靐 turns"] * 20, tokens=True)
    assert {"".join(row) for row in tokens["tokens"].to_pylist()} == {"▁the▁mill▁龘▁of▁the▁river▁靐▁turns"}


def test_only_the_word_around_a_normalised_unknown_piece_needs_to_fit_the_library(hub_file, monkeypatch):
    tokenizer = tokenmill.load(hub_file("google-t5/t5-small", "spiece.model"))
    monkeypatch.setattr(type(tokenizer), "_library_limit", 20)
    found = tokenizer.encode_arrow(["mill " * 20 + "｛", "mill" * 20 + "龘"], tokens=True)["tokens"]
    assert [row[-1].as_py() for row in found] == ["{", "龘"]
    with pytest.raises(InputError, match=r"row 1: .* limit of 20 bytes"):
        tokenizer.encode_arrow(["龘", "mill" * 20 + "｛"], tokens=True)


def test_added_tokens_keep_the_text_that_they_matched(sample_tokenizer):
    library = tokenizers.Tokenizer.from_file(str(sample_tokenizer))
    library.normalizer = tokenizers.normalizers.Lowercase()
    library.add_tokens(["plain", "Upper", tokenizers.AddedToken("<left>", lstrip=True), "a b"])
    texts = ["plain UPPER x  <left> a b", "<left>", "none"]
    found = tokenmill.wrap(library).encode_arrow(texts, tokens=True)["tokens"].to_pylist()
    assert found == [library.encode(text).tokens for text in texts]
