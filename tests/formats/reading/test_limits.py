import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.reading import json_lines, read, save

from tokenmill.errors import InputError

CAPPED_READ = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
from support.reading import read
from tokenmill.errors import InputError
try:
    print(read(sys.argv[1], on_error=sys.argv[2]).table.column(0).nbytes)
except InputError as error:
    print(error)
"""


def read_within_2_gib(repo_root, path, on_error="fail"):
    command = [sys.executable, "-c", CAPPED_READ, path, on_error]
    return subprocess.run(command, cwd=repo_root / "tests", capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("size", [2000, 9_000_000])
@pytest.mark.parametrize("name", ["a.jsonl", "a.txt", "a.parquet"])
def test_an_oversized_record_is_one_reject(tmp_path, name, size):
    texts, path = ["a", "x" * size, "b"], tmp_path / name
    if name == "a.parquet":
        pq.write_table(pa.table({"text": texts}), path)
    else:
        save(path, json_lines(*texts) if name == "a.jsonl" else "\n".join(texts))
    with pytest.raises(InputError, match=r"(line|record) 2.*larger than 1kB.*--max-record-size"):
        read(path, max_record_size="1kB")
    for chunk_size in ("3MB", "1GB"):
        result = read(path, max_record_size="1kB", on_error="skip", chunk_size=chunk_size)
        assert (result.texts, result.counts.rejected) == (["a", "b"], 1)
        assert 0 < len(result.rejects[0].raw) <= 65536


@pytest.mark.parametrize(("name", "head"), [("a.json", '[{"text": "'), ("a.csv", 'text\n"')])
def test_a_string_that_never_ends_is_refused_at_the_limit(tmp_path, name, head):
    with pytest.raises(InputError, match="larger than 1kB"):
        read(save(tmp_path / name, head + "x" * 9_000_000), max_record_size="1kB", on_error="skip")


def test_a_file_with_no_line_ends(repo_root, tmp_path):
    with (path := tmp_path / "a.jsonl").open("wb") as file:
        file.write(b'{"text": "' + b"x" * 100)
        file.truncate(50 << 30)  # sparse
    assert "line 1 (byte 0): the record is larger than 256MB" in read_within_2_gib(repo_root, path)


@pytest.mark.parametrize("filler", [b"x", b"\n"])
def test_a_decompression_bomb(repo_root, tmp_path, filler):
    path = save(tmp_path / "a.jsonl.zst", pa.compress(filler * 10_000_000, "zstd", asbytes=True) * 10_000)
    assert "decompression bomb" in read_within_2_gib(repo_root, path, "skip")


def test_a_100_mb_document(repo_root, tmp_path):
    path = save(tmp_path / "a.jsonl", json.dumps({"text": "a line\n" * 15_000_000}))
    assert int(read_within_2_gib(repo_root, path)) == pytest.approx(105_000_000, abs=16)
