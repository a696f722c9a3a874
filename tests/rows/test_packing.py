import random
from itertools import chain

import pytest
from support.examples import END, build_rows, run_builder


@pytest.mark.parametrize("batch_rows", [1, 2, 3, 7, 10])
def test_no_tail_is_lost_at_any_batch_size(tok, batch_rows):
    document = [*tok.encode("a b", int), tok.eos_id]
    rows, counts = run_builder(tok, ["a b"] * 10, pack=4, batch_rows=batch_rows)
    assert rows["input_ids"].to_pylist() == [(document * 10)[start : start + 4] for start in range(0, 30, 4)]
    assert (counts.made, counts.markers, counts.written, counts.dropped) == (20, 10, 30, 0)
    rows, counts = run_builder(tok, ["a b"] * 10, pack=4, batch_rows=batch_rows, drop_remainder=True)
    assert (rows.num_rows, counts.written, counts.dropped) == (7, 28, 2)


@pytest.mark.parametrize("seed", range(20))
def test_documents_can_be_put_together_again(tok, seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices("ab é", k=rng.choice([0, 2, 9, 60]))) for _ in range(25)]
    length = rng.choice([1, 2, 7, 16, 5000])
    columns = {"text": texts, "id": range(25)}
    rows = build_rows(tok, columns, pack=length, offsets="char", batch_rows=rng.randint(1, 12))
    assert {len(row) for row in rows["input_ids"][:-1]} <= {length}
    assert [sum(lengths) for lengths in rows["document_lengths"]] == [len(row) for row in rows["input_ids"]]
    assert 0 not in chain(*rows["document_lengths"])
    pieces = zip(chain(*rows["id"]), chain(*rows["document_lengths"]), strict=True)
    owners = [document for document, size in pieces for _ in range(size)]
    found = zip(owners, chain(*rows["input_ids"]), chain(*rows["token_ends"]), strict=True)
    expected = []
    for document, text in enumerate(texts):
        ids, offsets = tok.encode_with_offsets(text, int)
        expected += [(document, id, end) for id, (_, end) in zip(ids, offsets, strict=True)]
        expected.append((document, tok.eos_id, 0))
    assert list(found) == expected


def test_a_short_last_row_can_be_padded(tok):
    rows, counts = run_builder(tok, ["a b", "a"], pack=4, pad=True, pad_token=END, offset_mapping=True)
    assert rows["attention_mask"].to_pylist() == [[1, 1, 1, 1], [1, 0, 0, 0]]
    assert rows["document_lengths"].to_pylist() == [[3, 1], [1]]
    assert rows["offset_mapping"][1].as_py() == [[0, 0]] * 4
    assert (counts.padding, counts.written) == (3, 8)


def test_a_null_text_cannot_vanish_into_a_packed_row(tok):
    rejects = {}
    assert build_rows(tok, ["a", None, ""], pack=9, rejects=rejects)["document_lengths"] == [[2, 1]]
    assert rejects == {1: "'text' is null"}
