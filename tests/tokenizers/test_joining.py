"""Decoding ids from a table of their texts, against the library's decoders."""

import random

import pytest
import tokenizers
from tokenizers import decoders

import tokenmill


def rows_of(tokens):
    """Every id, then short rows of those whose text is most likely to depend on their neighbours."""
    rng = random.Random(0)
    awkward = [index for index, token in enumerate(tokens) if not token.strip("▁#Ġ.,'?nts") or token[0] in "<["]
    pools = (rng.sample(awkward, 4) + rng.sample(range(len(tokens)), 2) + [0, 1, 2, 3] for _ in range(4000))
    return [[], list(range(len(tokens))), *(rng.choices(pool, k=rng.randrange(1, 6)) for pool in pools)]


def assert_decodes_as(library):
    rows = rows_of([library.id_to_token(index) for index in range(library.get_vocab_size())])
    assert tokenmill.wrap(library).decode(rows) == [library.decode(row) for row in rows]


def test_byte_level(sample_tokenizer):
    library = tokenizers.Tokenizer.from_file(str(sample_tokenizer))
    library.add_tokens(["two words", "café", "<磨坊>"])
    assert_decodes_as(library)


@pytest.mark.parametrize(
    "decoder",
    [
        decoders.WordPiece(),
        decoders.WordPiece(cleanup=False),
        decoders.Metaspace(),
        decoders.Metaspace(prepend_scheme="never"),
        decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]),
        decoders.BPEDecoder("s"),
    ],
    ids=str,
)
def test_tokenizer_json(decoder):
    words = ["<s>", "▁", "▁▁", "##", "▁a▁", "a", "##s", "▁mill", ".", "'", "n't", "'s", "<0xC3>", "<0xA9>", "<0x20>"]
    library = tokenizers.Tokenizer(tokenizers.models.BPE({word: index for index, word in enumerate(words)}, []))
    library.add_special_tokens(["<s>"])
    library.decoder = decoder
    assert_decodes_as(library)
