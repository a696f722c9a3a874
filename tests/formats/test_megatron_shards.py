import io
import struct

import numpy as np
import pyarrow as pa
import pytest
from support.shards import IDS, ids_table, read, write

from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.writing.megatron_shards import MegatronFormat


def files_for(folder, rows, **options):
    write(folder, ids_table(rows), format="megatron", **options)
    return [(folder / f"part-00000-000.{suffix}").read_bytes() for suffix in ("bin", "idx")]


def test_the_layout_is_megatrons(tmp_path):
    data, index = files_for(tmp_path, [[5, 6, 7], [8, 9]], max_id=9)
    assert data == struct.pack("<5H", 5, 6, 7, 8, 9)
    assert index == b"MMIDIDX\0\0" + struct.pack("<QBQQ2i2q3q", 1, 8, 2, 3, 3, 2, 0, 6, 0, 1, 2)


def test_an_empty_document_has_no_sequence_but_is_read_back(tmp_path):
    table = ids_table([[], [5], [], [8, 9], []])
    shards = write(tmp_path, table, format="megatron")
    assert (tmp_path / "part-00000-000.idx").read_bytes()[17:] == struct.pack(
        "<BQQ2i2q6q", 4, 2, 6, 1, 2, 0, 4, 0, 0, 1, 1, 2, 2
    )
    assert read(tmp_path, shards, table.schema, "megatron").equals(table)


def test_rows_with_no_ids_at_all_are_counted_but_make_no_empty_pair(tmp_path):
    [shard] = write(tmp_path, ids_table([[], []]), format="megatron")
    assert (shard.rows, shard.tokens, shard.files) == (2, 0, ())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("max_id", "id_type", "stored"),
    [
        (65_498, "auto", "<u2"),
        (65_499, "auto", "<i4"),
        (124_604, "auto", "<i4"),
        (65_535, "uint16", "<u2"),
        (9, "int32", "<i4"),
    ],
)
def test_the_width_follows_the_highest_id(tmp_path, max_id, id_type, stored):
    data, index = files_for(tmp_path, [[max_id]], max_id=max_id, id_type=id_type)
    assert (np.frombuffer(data, stored).tolist(), index[17]) == ([max_id], {"<u2": 8, "<i4": 4}[stored])


def test_too_narrow_a_type_is_refused_before_writing(tmp_path):
    with pytest.raises(ConfigError, match="uint16 cannot hold this tokenizer's highest id, 250001"):
        files_for(tmp_path, [], max_id=250_001, id_type="uint16")


@pytest.mark.parametrize(("row", "message"), [([124_604], "124604"), ([-1], "-1"), ([None], "null"), (None, "null")])
def test_a_value_that_does_not_fit_is_an_error(tmp_path, row, message):
    with pytest.raises(OutputError, match=f"cannot hold .*{message}"):
        files_for(tmp_path, [[1], row], max_id=100)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"input_ids": IDS, "url": pa.string()}, "would lose url"),
        ({"tokens": pa.list_(pa.string())}, "needs a list of ids"),
    ],
)
def test_other_columns_are_refused(tmp_path, fields, message):
    with pytest.raises(ConfigError, match=message):
        write(tmp_path, pa.schema(fields).empty_table(), format="megatron")


def test_a_file_cut_anywhere_is_an_error(tmp_path):
    data, index = files_for(tmp_path, [[5, 6, 7], [8, 9]])
    cuts = [(data[:end], index) for end in range(len(data))] + [(data, index[:end]) for end in range(len(index))]
    for pair in cuts:
        with pytest.raises(ValueError, match=r"damaged|shorter"):
            list(MegatronFormat.read([io.BytesIO(part) for part in pair], [], ids_table([]).schema))
