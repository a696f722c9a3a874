import numpy as np
import pyarrow as pa
import pytest

import tokenmill
from tokenmill.errors import InputError
from tokenmill.tokenizers import mt3

VOCABULARY = tokenmill.load("mt3_vocab:10", extra_ids=2)


def test_arrays_decode_each_row_as_the_list_form_does_and_keep_their_shape():
    ids = np.random.default_rng(0).integers(-2, 17, (4, 5, 6), np.int32)
    decoded = VOCABULARY.decode_array(ids)
    expected = [(VOCABULARY.decode(row) + [-1] * 6)[:6] for row in ids.reshape(-1, 6).tolist()]
    assert (decoded.dtype, decoded.shape, decoded.reshape(-1, 6).tolist()) == (np.int32, ids.shape, expected)
    nested = pa.array(ids.tolist(), pa.list_(pa.list_(pa.int32(), 6)))
    assert VOCABULARY.decode_array(nested) == pa.array(decoded.tolist(), nested.type)


def test_narrow_integers_do_not_wrap():
    assert tokenmill.create("mt3_vocab", 300).encode_array(np.array([255], np.uint8)).tolist() == [258]
    assert mt3.velocity_to_bin(np.array([0, 127], np.uint8), 127).tolist() == [0, 127]


def test_a_column_of_lists_gives_ids_alone():
    found = VOCABULARY.encode_arrow(pa.chunked_array([[[0, 9], None], [[]]]))
    assert found == pa.record_batch({"input_ids": pa.array([[3, 12], None, []], pa.list_(pa.int32()))})
    for bad, message in [([[0], [1, 10]], "row 1: the value 10"), ([[[0]], [[1], [None]]], "row 1: a value is null")]:
        with pytest.raises(InputError, match=message):
            VOCABULARY.encode_arrow(pa.array(bad))
    for wrong_type in (["text"], [[0.5]]):
        with pytest.raises(InputError, match="integer"):
            VOCABULARY.encode_arrow(pa.array(wrong_type))


def test_every_bin_survives_a_round_trip():
    for bins in range(1, 128):
        numbers = np.arange(bins + 1)
        assert mt3.velocity_to_bin(mt3.bin_to_velocity(numbers, bins), bins).tolist() == numbers.tolist()


def test_the_codec_numbers_each_event_once():
    codec = mt3.build_codec()
    assert [codec.encode_event(codec.decode_event_index(index)) for index in range(1514)] == list(range(1514))
    assert mt3.vocabulary_from_codec(codec).vocab_size == 3 + 1514 + 100
    with pytest.raises(ValueError, match="type of its own"):
        mt3.Codec(10, 100, [("shift", 0, 1)])


def test_an_event_value_is_not_rounded():
    with pytest.raises(ValueError, match="whole number"):
        mt3.build_codec().encode_event(("shift", 1.5))
