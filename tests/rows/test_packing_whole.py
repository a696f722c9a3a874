import random

import numpy as np
import pyarrow as pa
import pytest

import tokenmill
from tokenmill.rows import packing_whole
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.packing_whole import best_fit


@pytest.mark.parametrize("seed", range(20))
def test_best_fit_agrees_with_trying_every_row(seed):
    rng = random.Random(seed)
    room = rng.choice([7, 50, 1000])
    lengths = [rng.randint(1, rng.choice([room, room // 3])) for _ in range(200)]
    filled = []
    for length in sorted(lengths, reverse=True):
        if fits := [used for used in filled if used + length <= room]:
            filled.remove(max(fits))
        filled.append(max(fits, default=0) + length)
    assert sorted(np.bincount(best_fit(np.array(lengths), room), lengths)) == sorted(filled)


@pytest.fixture
def packing(sample_tokenizer, monkeypatch):
    """A builder with small windows, some records, and the ids of each."""
    for name, value in (("_WINDOW_ROWS", 40), ("_LEAST_WINDOW", 1), ("_FEW_DOCUMENTS", 10)):
        monkeypatch.setattr(packing_whole, name, value)
    tokenizer, rng = tokenmill.load(sample_tokenizer, engine=False), random.Random(0)
    texts = [" ".join(rng.choices(["the", "mill", "river"], k=rng.choice([2, 5, 9, 14, 50]))) for _ in range(300)]
    ids = [[*tokenizer.encode(text, int), tokenizer.eos_id] for text in texts]

    def builder(**options):
        return ExampleBuilder.from_keywords(tokenizer, pack=32, pack_whole=True, **options)

    return builder, pa.table({"text": texts, "id": range(300)}), ids


def rows_of(batches):
    return [row for batch in batches for row in batch.to_pylist()]


def pieces_of(rows):
    return sorted(
        (id, row["input_ids"][stop - length : stop])
        for row in rows
        for id, length, stop in zip(row["id"], row["seq_lengths"], np.cumsum(row["seq_lengths"]), strict=False)
    )


def test_only_a_long_document_is_cut_and_batches_do_not_matter(packing):
    builder, records, ids = packing
    rows = rows_of(builder().build(records.to_batches(7)))
    assert rows == rows_of(builder().build(records.to_batches()))
    assert pieces_of(rows) == sorted(
        (id, doc[at : at + 32]) for id, doc in enumerate(ids) for at in range(0, len(doc), 32)
    )
    assert max(len(row["input_ids"]) for row in rows) == 32


def test_padding_is_a_piece_of_its_own(packing):
    builder, records, _ = packing
    plain = rows_of(builder().build(records.to_batches()))
    padded = rows_of(builder(pad=True, pad_token="<|endoftext|>").build(records.to_batches()))
    assert pieces_of(padded) == pieces_of(plain)
    assert {(len(row["input_ids"]), sum(row["seq_lengths"])) for row in padded} == {(32, 32)}
    assert [sum(row["attention_mask"]) for row in padded] == [len(row["input_ids"]) for row in plain]


def test_tails_and_saved_runs_lose_nothing(packing):
    builder, records, _ = packing
    wanted = rows_of(builder().build(records.to_batches()))
    joiner, rows = builder().start(), []
    for batch in records.to_batches(37):
        run = builder().start()
        rows += rows_of(run.build([batch], flush=False))
        if (tail := run.take_tail()) is not None:
            rows += rows_of(joiner.add_tail(tail))
        rows += rows_of(run.flush())
    assert pieces_of(rows + rows_of(joiner.flush())) == pieces_of(wanted)

    first, second = builder().start(), builder().start()
    rows = rows_of(first.build(records[:100].to_batches(), flush=False))
    second.restore(first.save())
    assert rows + rows_of(second.build(records[100:].to_batches())) == wanted
