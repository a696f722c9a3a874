import numpy as np
import pytest
from support.awkward import awkward_texts

import tokenmill
from tokenmill.reports.figures import Lengths, Reason, by_reason
from tokenmill.reports.marking import Decoder, mark
from tokenmill.reports.wording import visible

TEXTS = awkward_texts(5, 60)


@pytest.mark.parametrize("spec", ["openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_pieces_hold_all_the_text_and_every_token_once(spec, hub_folder):
    tokenizer = tokenmill.load(hub_folder(spec))
    for text in TEXTS:
        marked = mark(tokenizer, text, add_special_tokens=True)
        pieces = list(marked.pieces())
        assert "".join(piece.text for piece in pieces) == text
        assert [token for piece in pieces for token in piece.tokens] == marked.tokens


def test_decoding_byte_tokens_gives_back_the_text_and_its_offsets(sample_tokenizer):
    tokenizer = tokenmill.load(sample_tokenizer)
    for text in TEXTS:
        if "\ufffd" not in text:  # which looks like a part of a character
            expected = mark(tokenizer, text)
            assert Decoder(tokenizer).mark([token.id for token in expected.tokens]) == expected


def test_visible_escapes_what_hides_or_acts_and_leaves_scripts_alone():
    assert visible("a\x1b[2J\n\u202e\x9b\xa0\udc80") == r"a\x1b[2J\n\u202e\x9b\xa0\udc80"
    assert visible("水 é नमस्ते 👩\u200d🌾") == "水 é नमस्ते 👩\u200d🌾"


@pytest.mark.parametrize("seed", range(20))
def test_each_length_is_in_exactly_its_bin(seed):
    generator = np.random.default_rng(seed)
    lengths = generator.lognormal(generator.uniform(0, 8), generator.uniform(0, 3), 1 + seed * 50).astype(np.int64)
    found = Lengths.of("row", *np.unique(lengths, return_counts=True))
    assert [one.count for one in found.bins] == [
        ((one.least <= lengths) & (lengths <= one.most)).sum() for one in found.bins
    ]
    assert sum(one.count for one in found.bins) == len(lengths)
    assert found.median == np.sort(lengths)[(len(lengths) - 1) // 2]


def test_reasons_are_grouped_without_their_numbers_and_none_is_lost():
    assert by_reason(["bad UTF-8 at byte 7", "bad UTF-8 at byte 1,200"]) == [Reason("bad UTF-8 at byte N", 2)]
    assert sum(reason.count for reason in by_reason("abcdefghijklmnopqrstuvwxyz")) == 26
