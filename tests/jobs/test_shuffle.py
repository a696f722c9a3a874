from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from support.jobs import documents, tokenize, write_jsonl
from support.shards import in_random_batches, token_table

import tokenmill
from tokenmill.errors import OutputError
from tokenmill.jobs import tokenize_run
from tokenmill.jobs.shuffle import KeyRange, Shuffle
from tokenmill.output.output_folder import OutputFolder
from tokenmill.storage.files import Storage


def shuffle_in(folder, seed, schema, **limits):
    return Shuffle(OutputFolder(str(folder), Storage()), seed, schema, **limits)


def spill_chunks(shuffle, table, chunks=3, batch_seed=0):
    parts = [table[len(table) * number // chunks : len(table) * (number + 1) // chunks] for number in range(chunks)]
    return [
        spill
        for number, part in enumerate(parts)
        for spill in shuffle.spill(shuffle.folder, number, in_random_batches(part, batch_seed))
    ]


def gather(shuffle, spills):
    buckets = shuffle.buckets([KeyRange(tuple(spills))])
    assert [bucket.number for bucket in buckets] == list(range(len(buckets)))
    return pa.Table.from_batches([batch for bucket in buckets for batch in shuffle.read(bucket)], shuffle.schema)


def shuffled(folder, table, seed=0, batch_seed=0, **limits):
    shuffle = shuffle_in(folder, seed, table.schema, **limits)
    return gather(shuffle, spill_chunks(shuffle, table, batch_seed=batch_seed))


@pytest.mark.parametrize("rows", [0, 1, 2000])
@pytest.mark.parametrize("null_share", [0, 0.1])
def test_every_row_comes_out_once_and_whole(tmp_path, rows, null_share):
    table = token_table(0, rows, null_share=null_share)
    table = table.append_column("tokens", pa.array([[str(row)] for row in range(rows)], pa.list_(pa.string())))
    table = table.append_column("gaps", pa.array([[row, None] for row in range(rows)], pa.list_(pa.int16())))
    assert shuffled(tmp_path, table).sort_by("source_position").equals(table)


def test_the_order_depends_on_the_seed_but_not_on_batches_or_memory(tmp_path):
    table = token_table(0, 3000)
    expected = shuffled(tmp_path, table, seed=7)
    assert shuffled(tmp_path, table, seed=7, batch_seed=1, spill_bytes=200_000).equals(expected)
    assert not shuffled(tmp_path, table, seed=8).equals(expected)


def test_a_seed_gives_the_same_order_in_every_release(tmp_path):
    keys = np.concatenate([np.random.PCG64([chunk, 1]).random_raw(4) for chunk in range(3)])
    order = shuffled(tmp_path, pa.table({"row": range(12)}), seed=1)["row"].to_pylist()
    assert order == np.argsort(keys).tolist() == [7, 10, 4, 6, 1, 5, 2, 9, 0, 8, 3, 11]


def test_rows_mix_evenly_across_the_whole_output(tmp_path):
    rows, parts = 30_000, 10
    order = shuffled(tmp_path, pa.table({"row": range(rows)}))["row"].to_numpy()
    for first, second in [(np.arange(rows), order), (order[:-1], order[1:])]:
        counts, _, _ = np.histogram2d(first, second, parts)
        chi_square = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
        assert 40 < chi_square < 140  # 81 degrees of freedom


def test_too_large_cells_are_spread_first(tmp_path, monkeypatch):
    corpus, flags = (
        write_jsonl(tmp_path / "in.jsonl", documents(2000)),
        ("--shuffle", 0, "--no-trace", "--offsets", "none"),
    )
    assert tokenize(corpus, tmp_path / "direct", *flags) == 0
    spread = []
    monkeypatch.setattr(tokenize_run, "Shuffle", partial(Shuffle, range_bytes=300_000))
    monkeypatch.setattr(Shuffle, "respill", lambda *given, respill=Shuffle.respill: spread.append(1) or respill(*given))
    assert tokenize(corpus, tmp_path / "spread", *flags) == 0
    assert len(spread) >= 256
    assert (
        tokenmill.read_output(tmp_path / "spread").read_all() == tokenmill.read_output(tmp_path / "direct").read_all()
    )


def test_no_step_holds_much_more_than_a_spill(tmp_path):
    table = token_table(0, 6000, 100)
    shuffle = shuffle_in(tmp_path, 0, table.schema, spill_bytes=table.nbytes // 8)
    spills = spill_chunks(shuffle, table, chunks=1)
    assert len(spills) >= 8
    assert max(batch.nbytes for batch in gather(shuffle, spills).to_batches()) < shuffle.spill_bytes


def test_a_damaged_spill_is_named(tmp_path):
    table = token_table(0, 100)
    shuffle = shuffle_in(tmp_path, 0, table.schema)
    spills = spill_chunks(shuffle, table)
    (tmp_path / spills[1].name).write_bytes(b"ARROW1")
    with pytest.raises(OutputError, match=r"00001-000\.arrow"):
        gather(shuffle, spills)
