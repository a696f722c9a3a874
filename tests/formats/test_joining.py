from dataclasses import replace
from itertools import pairwise

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from support.shards import KINDS, ids_table, rows_for

from tokenmill.errors import OutputError
from tokenmill.formats.writing import id_shards, shards
from tokenmill.formats.writing.joining import Piece, can_fill, divide, fill, join_shards
from tokenmill.formats.writing.options import ID_TYPES, WriteOptions
from tokenmill.formats.writing.shards import ShardWriter, checksum

each_kind = pytest.mark.parametrize(("format", "compression"), KINDS)
each_ids_format = pytest.mark.parametrize("format", ID_TYPES)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(shards, "_GROUP_WEIGHT", 30_000)
    monkeypatch.setattr(id_shards, "BLOCK_BYTES", 800)


def write_pieces(folder, table, cuts, **options):
    writer = ShardWriter(WriteOptions(**options), table.schema, max_id=50_000)
    parts = [table[start:stop].to_batches() for start, stop in pairwise([0, *cuts, len(table)])]
    written = [shard for number, part in enumerate(parts) for shard in writer.write(str(folder), number, part)]
    return writer, [Piece.whole(str(folder), shard) for shard in written]


def rows_in(writer, folder, joined):
    batches = [batch for shard in joined for batch in writer.read(str(folder), shard)]
    return pa.Table.from_batches(batches, writer.format.schema)


@each_kind
@pytest.mark.parametrize("count", [1, 2, 7])
def test_any_number_of_equal_shards_holds_every_row_in_order(tmp_path, format, compression, count):
    table = rows_for(format, 2000)
    writer, pieces = write_pieces(tmp_path / "in", table, [3, 4, 700, 1900], format=format, compression=compression)
    joined = [join_shards(writer, str(tmp_path), n, run) for n, run in enumerate(divide(writer, pieces, count))]
    assert len(joined) == count
    assert rows_in(writer, tmp_path, joined).equals(table)
    assert max(shard.tokens for shard in joined) < 1.3 * min(shard.tokens for shard in joined)
    for shard in joined:
        rows = rows_in(writer, tmp_path, [shard])
        assert (shard.rows, shard.tokens) == (len(rows), len(rows["input_ids"].combine_chunks().flatten()))
        for file in shard.files:
            with (tmp_path / file.name).open("rb") as content:
                assert (checksum(content), content.tell()) == (file.checksum, file.size)
    if format == "parquet":
        assert duckdb.read_parquet(f"{tmp_path}/*.parquet").to_arrow_table().to_pylist() == table.to_pylist()


def test_a_fraction_gives_full_shards_and_then_the_rest(tmp_path):
    writer, pieces = write_pieces(tmp_path, ids_table([[7] * 10] * 230), [60, 150], format="bin")
    assert [sum(piece.rows for piece in run) for run in divide(writer, pieces, 2.3)] == [100, 100, 30]


@each_kind
def test_shards_are_joined_behind_a_url(tmp_path, format, compression):
    table, url = rows_for(format, 100), f"memory://{tmp_path.name}"
    writer, pieces = write_pieces(f"{url}/in", table, [10, 90], format=format, compression=compression)
    joined = [join_shards(writer, url, n, run) for n, run in enumerate(divide(writer, pieces, 2))]
    assert rows_in(writer, url, joined).equals(table)
    assert not can_fill(writer, url)


@pytest.mark.parametrize("format", ["parquet", "megatron", "llmc"])
@pytest.mark.parametrize("seed", range(8))
def test_empty_and_very_long_rows_still_give_each_shard_a_row(tmp_path, format, seed):
    random = np.random.default_rng(seed)
    table = ids_table([[row] * length for row, length in enumerate(random.choice([0, 0, 1, 5, 3000], 12))])
    writer, pieces = write_pieces(tmp_path / "in", table, sorted(random.integers(0, 12, 4)), format=format)
    count = int(random.integers(1, 13))
    joined = [join_shards(writer, str(tmp_path), n, run) for n, run in enumerate(divide(writer, pieces, count))]
    assert len(joined) == count
    assert all(shard.rows for shard in joined)
    assert rows_in(writer, tmp_path, joined).equals(table)
    with pytest.raises(OutputError, match="cannot make 13 shards of 12 rows"):
        divide(writer, pieces, 13)


@each_ids_format
def test_joined_and_filled_files_are_those_written_at_once(tmp_path, format):
    table = pa.concat_tables([ids_table([[], []]), rows_for(format, 900)])
    writer, pieces = write_pieces(tmp_path / "in", table, [2, 300, 301, 600], format=format)
    [expected] = writer.write(str(tmp_path / "once"), 0, table.to_batches())
    assert join_shards(writer, str(tmp_path / "joined"), 0, pieces) == expected

    draft, folder = tmp_path / "work" / "draft", str(tmp_path / "filled")
    assert can_fill(writer, folder)
    for numbers in (range(3, 5), range(2), range(2, 3), range(2)):
        fill(writer, str(draft), pieces, numbers)
    header = writer.format.header_size
    assert draft.read_bytes()[header:] == (tmp_path / "once" / expected.files[0].name).read_bytes()[header:]
    for _ in range(2):  # then as after a crash, with a draft that a late worker began again
        assert join_shards(writer, folder, 0, pieces, str(draft)) == expected
        for file in expected.files:
            assert (tmp_path / "filled" / file.name).read_bytes() == (tmp_path / "once" / file.name).read_bytes()
        assert not draft.exists()
        fill(writer, str(draft), pieces, range(3, 4))

    for run in divide(writer, pieces, 2):
        fill(writer, str(draft), run, range(len(run)))
        assert join_shards(writer, folder, 0, run, str(draft)) == join_shards(writer, str(tmp_path / "cut"), 0, run)


@each_kind
def test_a_damaged_shard_is_not_copied(tmp_path, format, compression):
    writer, pieces = write_pieces(tmp_path / "in", rows_for(format, 99), [50], format=format, compression=compression)
    path = tmp_path / "in" / pieces[1].shard.files[0].name
    content = path.read_bytes()
    path.write_bytes(content[:-40] + bytes([content[-40] ^ 1]) + content[-39:])
    if can_fill(writer, str(tmp_path)):
        fill(writer, str(tmp_path / "draft"), pieces, range(2))
    for draft in (None, str(tmp_path / "draft")):
        with pytest.raises(OutputError, match=f"{path.name} has changed since it was written"):
            join_shards(writer, str(tmp_path / "out"), 0, pieces, draft)
    assert not list((tmp_path / "out").iterdir())


def test_more_tokens_than_llmc_can_count_are_refused_before_copying(tmp_path):
    writer, [piece] = write_pieces(tmp_path / "in", ids_table([[1]]), [], format="llmc")
    with pytest.raises(OutputError, match="ask for more shards"):
        join_shards(writer, str(tmp_path), 0, [replace(piece, tokens=2**30)] * 2)
