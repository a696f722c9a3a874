import json
import pickle
from collections import Counter

import pytest

from tokenmill import Vocab, load_vocab
from tokenmill.errors import ModelError


def test_counts_are_ordered_and_cut_before_special_tokens_are_added():
    vocab = Vocab(Counter(a=2, b=2, c=3, d=1, e=2), 3, 2, pad_token="<pad>", bos_token="c", eos_token=None)
    assert vocab.all_tokens == ["c", "e", "b", "<unk>", "<pad>"]
    assert (vocab.special_tokens, vocab.non_special_tokens) == (["c", "<unk>", "<pad>"], ["e", "b"])
    assert (vocab.bos_id, vocab.pad_token, vocab[["b", "?"]], hasattr(vocab, "eos_id")) == (0, "<pad>", [2, 3], False)


def test_every_token_reloads_with_its_id(tmp_path):
    vocab = Vocab(["\n", "\r", "", " a ", "\u2028", '"', "\ufeff", "all_tokens"], unk_token=None, pad_token="\r\n")
    vocab.save(tmp_path / "vocab.txt")
    assert load_vocab(tmp_path / "vocab.txt") == pickle.loads(pickle.dumps(vocab)) == vocab
    assert not load_vocab(tmp_path / "vocab.txt").has_unk


@pytest.mark.parametrize(
    ("content", "tokens"),
    [
        (json.dumps({"b": 1, "all_tokens": 0}), ["all_tokens", "b"]),
        (json.dumps({"a": 0, "c": 2}), ["a", "<no token 1>", "c"]),
        ("\ufeff{\r\n a\u2028b \r\n\r\n}\r\n\r\n", ["{", "a\u2028b", "", "}"]),
        ("a\nb\na\n", ["<no token 0>", "b", "a"]),
        ("[PAD]\n1", ["[PAD]", "1"]),
    ],
)
def test_the_layout_is_told_by_content(tmp_path, content, tokens):
    (tmp_path / "file").write_bytes(content.encode())
    assert Vocab.load(tmp_path / "file").all_tokens == tokens
    assert Vocab.load(tmp_path / "file", unk_token="?").unk_id == len(tokens)


@pytest.mark.parametrize("content", [b"", b'{"all_tokens": ["a", "b', b'{"a": 0, "b": 0}', b'{"a": "b"}', b"\xff\n"])
def test_a_broken_file_is_named(tmp_path, content):
    (tmp_path / "broken").write_bytes(content)
    with pytest.raises(ModelError, match="broken is not a vocabulary"):
        Vocab.load(tmp_path / "broken")


@pytest.mark.parametrize("index", [-1, 2])
def test_an_id_out_of_range_is_named(index):
    with pytest.raises(IndexError, match=f"id {index} is out of range: expected 0 to 1"):
        Vocab(["a"]).to_tokens([0, index])
