import struct

import numpy as np
import pytest
from support.shards import ids_table, read, write

from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.shards import ShardWriter

ROWS = ids_table([[5, 6, 7], [], [65_535, 9]])
ENDS = struct.pack("<3Q", 3, 3, 5)


def files_in(folder):
    return {path.name.removeprefix("part-00000-000"): path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("max_id", "letter"), [(65_535, "H"), (65_536, "I"), (None, "I")])
def test_bin_is_bare_ids_of_the_smallest_type(tmp_path, max_id, letter):
    shards = write(tmp_path, ROWS, format="bin", max_id=max_id)
    assert files_in(tmp_path) == {".bin": struct.pack(f"<5{letter}", 5, 6, 7, 65_535, 9), ".bin.index": ENDS}
    assert read(tmp_path, shards, ROWS.schema, "bin").equals(ROWS)


@pytest.mark.parametrize(("id_type", "magic", "version"), [("uint16", 20240520, 1), ("uint32", 20240801, 7)])
def test_llmc_has_its_header(tmp_path, id_type, magic, version):
    write(tmp_path, ROWS, format="llmc", id_type=id_type)
    data = files_in(tmp_path)[".bin"]
    assert np.frombuffer(data, "<i4", 256).tolist() == [magic, version, 5] + [0] * 253
    assert np.frombuffer(data, id_type, offset=1024).tolist() == [5, 6, 7, 65_535, 9]


@pytest.mark.parametrize(("given", "stored"), [("org/model", "org/model"), ("a|b/tokenizer.json", "a_b")])
def test_nanotron_names_a_tokenizer_that_it_can_load(tmp_path, given, stored):
    writer = ShardWriter(WriteOptions(format="nanotron"), ROWS.schema, max_id=65_535, tokenizer_name=given)
    writer.write(str(tmp_path), 0, ROWS.to_batches())
    assert files_in(tmp_path) == {
        ".ds": struct.pack("<5H", 5, 6, 7, 65_535, 9),
        ".ds.index": ENDS,
        ".ds.metadata": f"{stored}|2\n5\n5 tokens".encode(),
    }


def test_ids_are_never_cut_to_fit(tmp_path):
    with pytest.raises(ConfigError, match="uint16 cannot hold this tokenizer's highest id, 65536"):
        write(tmp_path, ROWS, format="bin", id_type="uint16", max_id=65_536)
    with pytest.raises(OutputError, match="cannot hold the id 65536"):
        write(tmp_path, ids_table([[65_536]]), format="bin", id_type="uint16")


@pytest.mark.parametrize("suffix", [".bin", ".bin.index"])
def test_a_file_cut_short_is_an_error(tmp_path, suffix):
    shards = write(tmp_path, ROWS, format="bin", max_id=65_535)
    path = tmp_path / f"part-00000-000{suffix}"
    content = path.read_bytes()
    for end in range(len(content)):
        path.write_bytes(content[:end])
        with pytest.raises(OutputError, match=r"cannot read .*part-00000-000.bin: .*index"):
            read(tmp_path, shards, ROWS.schema, "bin")
