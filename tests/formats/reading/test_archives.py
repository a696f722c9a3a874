"""Files that are not what their names say, and compressed files that workers share."""

import gzip
import io
import random
import tarfile

import pyarrow as pa
import pytest
from support.reading import json_lines, read, save

from tokenmill.errors import InputError
from tokenmill.formats.reading import compression, parts, tar
from tokenmill.formats.reading.chunks import Chunk
from tokenmill.formats.reading.read import read_chunk


def archive(members, mode="w"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as packed:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            packed.addfile(entry, io.BytesIO(data))
    return content.getvalue()


@pytest.mark.parametrize("chosen", ["auto", "text"])
@pytest.mark.parametrize(
    ("name", "mode"), [("a.xz", "w:xz"), ("a.tar.gz", "w:gz"), ("a.tgz", "w:gz"), ("a.tar", "w"), ("a.txt", "w")]
)
def test_the_members_of_a_tar_archive_are_read(tmp_path, name, mode, chosen):
    members = {"./d/1.txt": b"one\ntwo", "d/._1.txt": b"\0\5", "README": b"no", "d/2.txt": b"three"}
    path = save(tmp_path / name, archive(members, mode))
    result = read(path, input_format=chosen, text_unit="file", chunk_size="50")
    assert (result.texts, result.values("source_file")) == (
        ["one\ntwo", "three"],
        [f"{path}/d/1.txt", f"{path}/d/2.txt"],
    )
    [chunk] = result.plan.chunks
    assert name == "a.txt" or chunk.identity != Chunk(0, (chunk.pieces[0]._replace(form=""),)).identity


@pytest.mark.parametrize("in_memory", [0, 1000])
def test_archives_nested_and_joined(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(tar, "_LARGEST_IN_MEMORY", in_memory)
    inner = archive({"a.jsonl.gz": gzip.compress(json_lines({"text": "a", "n": 1}, {"text": 5}))}, "w:xz")
    path = save(tmp_path / "a.tar", archive({"in.xz": inner}) + archive({"b.csv": b"text\nb\n"}))
    result = read(path, keep=("n",), on_error="skip")
    assert (result.texts, result.values("n")) == (["a", "b"], [1, None])
    assert [(reject.file, reject.line) for reject in result.rejects] == [(f"{path}/in.xz/a.jsonl.gz", 2)]


@pytest.mark.parametrize("damage", [lambda x: x[:1024], lambda x: x[:1536], lambda x: x[:1024] + b"?" + x[1025:]])
def test_a_damaged_archive_is_an_error(tmp_path, damage):
    with pytest.raises(InputError, match="tar archive is cut short or corrupt"):
        read(save(tmp_path / "a.tar", damage(archive({"a.txt": b"a", "b.txt": b"b"}))), on_error="skip")


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"train.txt": b"a", "test.txt": b"b"}, "several splits"),
        ({"a.txt": b"old", "./a.txt": b"new"}, "two versions"),
        ({"a.png": b"a"}, r"a\.png: its name does not say"),
    ],
)
def test_an_archive_is_held_to_the_rules_of_a_folder(tmp_path, members, cause):
    with pytest.raises(InputError, match=cause):
        read(save(tmp_path / "a.tar", archive(members)))


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.jsonl.zst", "a.tfrecord", "a.csv", "a.tar.gz"])
def test_a_git_lfs_pointer_is_called_one(tmp_path, name):
    with pytest.raises(InputError, match="Git LFS pointer"):
        read(save(tmp_path / name, "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n"))


@pytest.mark.parametrize(("content", "what"), [(b"<!DOCTYPE html><p>", "a web page"), (json_lines("a"), "but JSON")])
def test_something_else_named_parquet_is_called_what_it_is(tmp_path, content, what):
    with pytest.raises(InputError, match=what):
        read(save(tmp_path / "a.parquet", content))


@pytest.mark.parametrize("seed", range(12))
def test_a_compressed_file_in_pieces_is_unpacked_once(tmp_path, monkeypatch, seed):
    chooser = random.Random(seed)
    monkeypatch.setattr(parts, "_SCAN_BYTES", 50)
    monkeypatch.setattr(parts, "_KEPT_BYTES", 1000 if seed % 2 else 60)
    monkeypatch.setattr("tokenmill.formats.reading.source._UNPACKED_AT_ONCE", 100)
    texts = [chooser.randbytes(chooser.randrange(1, 200)).hex() for _ in range(100)]
    suffix, packing = chooser.choice([("gz", "gzip"), ("zst", "zstd")])
    path = save(tmp_path / f"a.jsonl.{suffix}", pa.compress(json_lines(*texts), packing, asbytes=True))
    if packing == "gzip":  # the size is only a guess
        monkeypatch.setattr("tokenmill.formats.reading.source._SAMPLED_BYTES", 5000)
    result = read(path, chunk_size="500")
    assert result.table.equals(read(path).table) and result.texts == texts and len(result.plan.chunks) > 4

    opened, start = [], compression._open
    monkeypatch.setattr(compression, "_open", lambda *given: opened.append(1) or start(*given))
    rows = [sum(len(batch.records) for batch in read_chunk(chunk, result.plan.reading)) for chunk in result.plan.chunks]
    assert len(opened) == 1 or seed % 2 == 0
    for number in chooser.sample(range(len(rows)), len(rows)):
        assert (
            sum(len(batch.records) for batch in read_chunk(result.plan.chunks[number], result.plan.reading))
            == rows[number]
        )
    with pytest.raises(InputError, match="cut short"):
        read(save(path, path.read_bytes()[:-3]), chunk_size="500")
