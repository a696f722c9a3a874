import base64
import gzip
import json
import os
import shutil
import threading
import time

import fsspec
import pyarrow.parquet as pq
import pytest
from support.jobs import (
    SAMPLE_TOKENIZER,
    checksums,
    documents,
    manifest,
    reference_ids,
    shard_stamps,
    tokenize,
    write_jsonl,
)

import tokenmill
from tokenmill.cli.main import run
from tokenmill.errors import OutputError
from tokenmill.formats.reading import blocks, read, schema
from tokenmill.jobs import records, shard_sizes
from tokenmill.jobs.shuffle import Shuffle
from tokenmill.output import lock
from tokenmill.output.output_folder import OutputFolder
from tokenmill.storage.files import Storage

A, B, C = (documents(60, seed) for seed in range(3))
SMALL = ("--chunk-size", "4kB")


@pytest.fixture(autouse=True)
def shards_as_in_a_large_job(monkeypatch):
    monkeypatch.setattr(shard_sizes, "SMALL_SHARD_BYTES", 0)


@pytest.fixture
def corpus(tmp_path):
    write_jsonl(tmp_path / "in" / "b.jsonl", B)
    write_jsonl(tmp_path / "in" / "c.jsonl", C)
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def ids(output):
    return pq.read_table(output)["input_ids"].to_pylist()


def spoil(path, line, content=b'{"text": "a\xffb"}'):
    lines = path.read_bytes().split(b"\n")
    lines[line - 1] = content
    path.write_bytes(b"\n".join(lines))


@pytest.mark.parametrize("flags", [[], ["--shuffle", "3"]])
def test_running_again_does_only_what_is_missing(corpus, out, flags):
    assert tokenize(corpus, out, *SMALL, *flags) == 0
    before, stamps = checksums(out), shard_stamps(out)
    assert tokenize(corpus, out, *SMALL, *flags, "--workers", "1", "--no-engine", "--on-error", "skip") == 0
    assert shard_stamps(out) == stamps
    lost = min(stamps)
    (out / lost).write_bytes(b"cut")
    assert tokenize(corpus, out, *SMALL, *flags) == 0
    assert checksums(out) == before
    if not flags:
        assert {name for name, stamp in shard_stamps(out).items() if stamp != stamps[name]} == {lost}


def test_new_files_come_last_whatever_their_names(corpus, out):
    assert tokenize(corpus, out) == 0
    stamps = shard_stamps(out)
    write_jsonl(corpus / "a.jsonl", A)
    for _ in range(2):
        assert tokenize(corpus, out) == 0
        assert ids(out) == reference_ids(B + C + A)
        assert stamps.items() < shard_stamps(out).items()


def test_new_files_are_refused_under_shuffle(corpus, out, capsys):
    assert tokenize(corpus, out, "--shuffle", "0") == 0
    before = checksums(out)
    write_jsonl(corpus / "a.jsonl", A)
    assert tokenize(corpus, out, "--shuffle", "0") == 5
    assert "a.jsonl cannot be added" in capsys.readouterr().err and checksums(out) == before


def test_a_changed_file_is_done_again_and_leaves_no_old_rows(corpus, out, capsys):
    assert tokenize(corpus, out, *SMALL) == 0
    of_c = [shard["files"][0]["name"] for shard in manifest(out)["shards"] if "c.jsonl" in shard["sources"][0]["file"]]
    stamps = shard_stamps(out)
    write_jsonl(corpus / "b.jsonl", A[:5])
    assert tokenize(corpus, out, *SMALL) == 0
    assert "b.jsonl changed since the last run" in capsys.readouterr().err
    assert ids(out) == reference_ids(A[:5] + C)
    assert of_c and all(shard_stamps(out)[name] == stamps[name] for name in of_c)
    write_jsonl(corpus / "b.jsonl", A + B)
    assert tokenize(corpus, out, *SMALL) == 0
    assert ids(out) == reference_ids(A + B + C)


def test_the_rows_of_a_removed_file_are_not_dropped_unasked(corpus, out, capsys):
    assert tokenize(corpus, out, *SMALL) == 0
    (corpus / "b.jsonl").unlink()
    assert tokenize(corpus, out, *SMALL) == 5
    assert "b.jsonl, which is no longer among the inputs" in capsys.readouterr().err
    assert ids(out) == reference_ids(B + C)
    assert tokenize(corpus, out, *SMALL, "--drop-missing-inputs") == tokenize(corpus, out, *SMALL) == 0
    assert ids(out) == reference_ids(C)


def test_a_changed_option_or_tokenizer_is_refused_by_name(corpus, out, tmp_path, capsys):
    moved = shutil.copy(SAMPLE_TOKENIZER, tmp_path / "moved.json")
    assert tokenize(corpus, out, "--tokenizer", moved) == 0
    before = checksums(out)
    assert tokenize(corpus, out) == 0, "the same content at another path is the same tokenizer"
    assert tokenize(corpus, out, "--tokenizer", moved, "--offsets", "byte") == 5
    assert '--offsets was the default and is now "byte"' in capsys.readouterr().err
    assert tokenize(corpus, out, "--tokenizer", moved, "--match-special-tokens") == 5
    model = json.loads(moved.read_text())
    model["model"]["merges"].pop()
    moved.write_text(json.dumps(model))
    assert tokenize(corpus, out, "--tokenizer", moved) == 5
    assert "content of the tokenizer" in capsys.readouterr().err
    assert checksums(out) == before


def test_a_bad_record_stops_the_job_and_finished_shards_serve_the_next_run(corpus, out, capsys):
    write_jsonl(corpus / "a.jsonl", A[:3])
    spoil(corpus / "a.jsonl", 2)
    assert tokenize(corpus, out, *SMALL) == 3
    assert "a.jsonl, line 2" in capsys.readouterr().err
    assert not (out / "__meta__" / "manifest.json").exists()
    stamps = shard_stamps(out, "__meta__/work/*/")
    assert stamps

    assert tokenize(corpus, out, *SMALL, "--on-error", "skip") == 0
    assert "123 read = 122 tokenized + 1 rejected" in capsys.readouterr().out
    assert ids(out) == reference_ids([A[0], A[2], *B, *C])
    [reject] = [json.loads(path.read_text()) for path in (out / "__meta__" / "rejects").iterdir()]
    assert (reject["file"], reject["line"]) == (str(corpus / "a.jsonl"), 2) and "UTF-8" in reject["reason"]
    assert base64.b64decode(reject["raw_base64"]).strip() == b'{"text": "a\xffb"}'

    assert tokenize(corpus, out, *SMALL) == 3, "shards made by skipping do not pass for clean ones"
    (corpus / "a.jsonl").unlink()
    assert tokenize(corpus, out, *SMALL, "--drop-missing-inputs") == 0
    assert ids(out) == reference_ids(B + C)
    assert stamps.items() <= shard_stamps(out).items() and not (out / "__meta__" / "rejects").exists()


def test_a_record_that_the_tokenizer_refuses_is_a_bad_record(tmp_path, out, capsys):
    path = write_jsonl(tmp_path / "a.jsonl", ["red", "a text that is too long", "fox"])
    limit = ("--tokenizer-option", "max_text_bytes=10")
    assert tokenize(path, out, *limit) == 3
    assert "a.jsonl, line 2 (byte 25)" in capsys.readouterr().err
    assert tokenize(path, out, *limit, "--on-error", "skip") == 0
    assert ids(out) == reference_ids(["red", "fox"])
    assert json.loads((out / "__meta__" / "rejects" / "00000.jsonl").read_text())["raw"] == "a text that is too long"
    assert tokenize(path, out, "--on-error", "skip") == 0
    assert len(ids(out)) == 3


def test_too_large_a_share_of_rejects_fails_the_job(tmp_path, out, capsys):
    path = write_jsonl(tmp_path / "a.jsonl", ["red", None, None])
    assert tokenize(path, out, "--on-error", "skip") == 3
    assert "2 of 3 records are bad" in capsys.readouterr().err
    assert not (out / "__meta__" / "manifest.json").exists()
    assert tokenize(path, out, "--on-error", "skip", "--max-rejected", "0.9") == 0
    assert tokenize(path, out, "--on-error", "skip") == 3


def test_overwrite_removes_our_files_and_no_others(corpus, out, capsys):
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    assert tokenize(corpus, out) == 5
    assert "notes.txt" in capsys.readouterr().err and [path.name for path in out.iterdir()] == ["notes.txt"]
    assert tokenize(corpus, out, *SMALL, "--overwrite") == 0
    (out / "__meta__" / "mine.json").write_text("mine")
    assert tokenize(corpus, out, "--overwrite", "--format", "megatron") == 0
    assert sorted(path.suffix for path in out.iterdir()) == ["", ".bin", ".idx", ".txt"]
    assert (out / "notes.txt").read_text() == (out / "__meta__" / "mine.json").read_text() == "mine"


def test_another_tools_shards_and_a_file_are_never_overwritten(corpus, out):
    out.mkdir()
    (out / "part-00000-000.parquet").write_text("theirs")
    assert tokenize(corpus, out, "--overwrite") == 5
    assert tokenize(corpus, out / "part-00000-000.parquet", "--overwrite") == 5
    assert checksums(out).keys() == {"part-00000-000.parquet"}


def test_a_mistake_with_overwrite_costs_nothing(corpus, out):
    assert tokenize(corpus, out) == 0
    before = checksums(out)
    assert tokenize(corpus, out, "--overwrite", "--text-column", "txet") == 3
    assert checksums(out) == before


def test_the_old_output_stays_until_overwrite_has_replaced_it_and_finished_chunks_count(corpus, out, capsys):
    assert tokenize(corpus, out, *SMALL) == 0
    spoil(write_jsonl(corpus / "a.jsonl", A[:2]), 1)
    assert tokenize(corpus, out, *SMALL, "--append-eos", "--overwrite") == 3
    assert run(["verify", str(out)]) == 0 and ids(out) == reference_ids(B + C)
    write_jsonl(corpus / "a.jsonl", A[:2])
    assert tokenize(corpus, out, *SMALL, "--append-eos", "--overwrite") == 0
    assert "chunks already done" in capsys.readouterr().out
    assert [row[:-1] for row in ids(out)] == reference_ids(A[:2] + B + C)
    assert tokenize(corpus, out, *SMALL, "--append-eos", "--overwrite") == 0
    assert "already done" not in capsys.readouterr().out


@pytest.mark.parametrize("flags", [[], ["--overwrite", "--format", "megatron"]])
def test_files_that_only_look_like_ours_are_kept(corpus, out, flags):
    assert tokenize(corpus, out) == 0
    (out / "__meta__" / "rejects").mkdir()
    theirs = [out / name for name in ("part-2024-001.parquet", "part-00007-000.parquet", "__meta__/rejects/seen.jsonl")]
    for path in theirs:
        path.write_text("mine")
    write_jsonl(corpus / "a.jsonl", A)
    assert tokenize(corpus, out, *flags) == 0
    assert [path.read_text() for path in theirs] == ["mine"] * 3


def test_a_file_of_theirs_is_not_replaced_by_a_new_shard(corpus, out, capsys):
    assert tokenize(corpus, out) == 0
    (theirs := out / "part-00001-000.parquet").write_text("mine")
    write_jsonl(corpus / "a.jsonl", A)
    assert tokenize(corpus, out) == 5
    assert "did not write" in capsys.readouterr().err and theirs.read_text() == "mine"


@pytest.mark.parametrize("finished", [True, False])
def test_a_project_that_is_moved_resumes_and_is_sampled(tmp_path, finished, capsys):
    def job(project, *flags):
        return tokenize(project / "in", project / "out", *SMALL, "--tokenizer", project / "model.json", *flags)

    write_jsonl((old := tmp_path / "old") / "in" / "b.jsonl", B)
    shutil.copy(SAMPLE_TOKENIZER, old / "model.json")
    assert job(old, *([] if finished else ["--task", "0/2"])) == 0
    for place in ("new", "newer"):
        old = old.rename(tmp_path / place)
        assert not finished or run(["verify", str(old / "out"), "--sample", "20"]) == 0
        assert job(old) == 0
        assert "already done" in (printed := capsys.readouterr()).out and "changed" not in printed.err
    write_jsonl(old / "in" / "a.jsonl", A)
    assert job(old) == run(["verify", str(old / "out"), "--sample", "200"]) == 0
    assert ids(old / "out") == reference_ids(B + A)


def test_output_inside_the_input_is_not_read_back(corpus, capsys):
    for name in ("out", "out", "other"):
        assert tokenize(corpus, corpus / name) == 0
        assert ids(corpus / name) == reference_ids(B + C)
    assert tokenize(corpus, corpus, "--overwrite") == 2
    assert "holds the input" in capsys.readouterr().err


def test_a_second_job_on_one_folder_is_refused(corpus, out, capsys):
    with lock.locked(str(out), Storage()):
        assert tokenize(corpus, out, "--overwrite") == 5
    assert "another job" in capsys.readouterr().err
    assert tokenize(corpus, out) == 0


@pytest.fixture
def bucket(tmp_path):
    yield f"memory://{tmp_path.name}/out"
    fsspec.filesystem("memory").store.clear()


def test_a_lease_holds_remote_storage_until_it_expires(corpus, bucket, monkeypatch):
    with lock.locked(bucket, Storage()) as check:
        assert tokenize(corpus, bucket) == 5
        check()
        later = time.time() + lock.LEASE_SECONDS + 1
        monkeypatch.setattr(time, "time", lambda: later)
        assert tokenize(corpus, bucket) == 0
        with pytest.raises(OutputError, match="took over"):
            check()
    assert tokenmill.read_output(bucket).read_all()["input_ids"].to_pylist() == reference_ids(B + C)
    assert tokenize(corpus, bucket) == run(["verify", bucket]) == 0


def test_credentials_reach_no_file_and_no_message(bucket, out, capsys):
    storage, source = Storage(), "memory://user:hunter2@host/in.jsonl"
    storage.write(source, b'{"text": "red"}\n{"text": "fox"}\n{broken\n')
    secret = ("--storage-option", "s3:secret=hunter2")
    assert tokenize(source, out, *secret) == 3
    assert tokenize(source, out, *secret, "--on-error", "skip") == 0
    assert tokenize(source, out, *secret, "--append-eos") == 5
    assert tokenize(source + ".missing", out, *secret) == 3
    assert tokenize(source, out, "--storage-optoin", "secret=hunter2") == 2
    assert "hunter2" not in str(capsys.readouterr()) + str(pq.read_table(out).to_pylist())
    assert not any(b"hunter2" in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_a_finished_job_leaves_shards_that_were_put_beside_its_own(corpus, out):
    assert tokenize(corpus, out) == 0
    shutil.copy(out / "part-00000-000.parquet", added := out / "part-90000-000.parquet")
    assert tokenize(corpus, out) == 0
    assert added.exists()


def test_declaring_the_type_that_a_column_had_keeps_the_shards(corpus, out, capsys):
    assert tokenize(corpus, out, "--keep", "id") == 0
    before = shard_stamps(out)
    assert tokenize(corpus, out, "--keep", "id", "--keep-type", "id=int64") == 0
    assert shard_stamps(out) == before
    assert tokenize(corpus, out, "--keep", "id", "--keep-type", "id=string") == 0
    assert pq.read_table(out)["id"].to_pylist() == [str(number) for number in range(60)] * 2
    assert tokenize(corpus, out, "--keep", "id", "--keep-type", "id=json") == 5
    assert "--keep-type was" in capsys.readouterr().err


def test_an_output_that_cannot_be_written_has_the_status_of_bad_output(corpus, tmp_path):
    assert tokenize(corpus, write_jsonl(tmp_path / "file.jsonl", A) / "out") == 5


def test_only_new_files_are_searched_for_the_types_of_kept_columns(corpus, out, monkeypatch):
    assert tokenize(corpus, out, "--keep", "id") == 0
    (corpus / "a.jsonl").write_text('{"id": 0.5, "text": "a"}\n')
    searched, search = [], schema._columns_of_chunk
    monkeypatch.setattr(schema, "_columns_of_chunk", lambda *given: searched.extend(given[2].pieces) or search(*given))
    assert tokenize(corpus, out, "--keep", "id", "--workers", "1") == 0
    assert [piece.file.name for piece in searched] == [str(corpus / "a.jsonl")]
    assert pq.read_table(out)["id"].to_pylist() == [*range(60), *range(60), 0.5]


def test_workers_find_the_types_of_a_large_input(corpus, out, monkeypatch):
    monkeypatch.setattr(schema, "_BYTES_SURVEYED_HERE", 1)
    monkeypatch.setattr("tokenmill.runners.pool.SMALL_JOB_BYTES", 0)
    with (corpus / "c.jsonl").open("a") as file:
        file.write('{"id": 0.5, "text": "a"}\n')
    assert tokenize(corpus, out, "--keep", "id", "--workers", "2", *SMALL) == 0
    assert pq.read_table(out)["id"].to_pylist() == [*range(60), *range(60), 0.5]


def test_shards_are_never_overwritten_as_their_own_input_through_a_link(corpus, out, tmp_path, capsys):
    assert tokenize(corpus, out, "--keep", "text") == 0
    before = checksums(out)
    (link := tmp_path / "link").symlink_to(out)
    assert tokenize(link / "*.parquet", out, "--overwrite") == tokenize(out / "*.parquet", link, "--overwrite") == 2
    assert "holds the input" in capsys.readouterr().err
    assert checksums(out) == before


def test_an_option_that_an_ascii_locale_could_not_decode_is_refused(corpus, out, capsys):
    assert tokenize(corpus, out, "--keep", "é".encode().decode("ascii", "surrogateescape")) == 2
    assert "not text in this locale" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [[], ["--format", "megatron"], ["--shuffle", "3"]])
@pytest.mark.parametrize("finished", [True, False])
def test_a_power_cut_never_leaves_wrong_bytes_that_pass_for_done(corpus, out, monkeypatch, flags, finished):
    """Every file that was not flushed keeps its size and loses its bytes, but for the receipts, which do most harm."""
    spoil(corpus / "b.jsonl", 2)
    flags = [*SMALL, *flags, "--on-error", "skip", "--workers", "1"]
    assert tokenize(corpus, clean := out.with_name("clean"), *flags) == 0
    flushed = set()

    def stamp(status):
        return status.st_ino, status.st_size, status.st_mtime_ns

    def cut_off(*_):
        raise OutputError("no power")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda fd: flushed.add(stamp(os.fstat(fd))))
        if not finished:
            patch.setattr(Shuffle, "buckets", cut_off)
            patch.setattr(OutputFolder, "commit", cut_off)
        assert tokenize(corpus, out, *flags) == (0 if finished else 5)
    for path in out.rglob("*"):
        if (
            path.is_file()
            and not (path.suffix == ".json" and path.parent.name in ("receipts", "work"))
            and stamp(path.stat()) not in flushed
        ):
            path.write_bytes(bytes(path.stat().st_size))
    assert tokenize(corpus, out, *flags) == 0
    assert checksums(out) == checksums(clean)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.txt"])
def test_records_that_the_tokenizer_refuses_have_their_lines(tmp_path, out, name):
    texts = ["far too long a text" if line % 7 == 0 else "red" for line in range(1, 100)]
    content = "\n".join(texts if "txt" in name else (json.dumps({"text": text}) for text in texts)).encode()
    for copy in "12":
        (tmp_path / f"{copy}{name}").write_bytes(gzip.compress(content) if "gz" in name else content)
    for chunk_size in ("200", "1MB"):
        flags = ("--tokenizer-option", "max_text_bytes=10", "--on-error", "skip", "--chunk-size", chunk_size)
        assert tokenize(tmp_path / f"?{name}", out, *flags, "--overwrite") == 0
        files = sorted((out / "__meta__" / "rejects").iterdir())
        lines = [json.loads(line)["line"] for path in files for line in path.read_text().splitlines()]
        assert lines == [*range(7, 100, 7)] * 2


def test_a_file_that_is_worked_on_in_threads_gives_the_same_output(corpus, out, monkeypatch, capsys):
    monkeypatch.setattr(blocks, "BATCH_BYTES", 500)
    monkeypatch.setattr(read, "BATCH_BYTES", 500)
    spoil(corpus / "c.jsonl", 50)
    flags = ("--workers", "1", "--pack", "16", "--tokenizer-option", "max_text_bytes=180")
    assert tokenize(corpus, plain := out.with_name("plain"), *flags, "--on-error", "skip") == 0
    monkeypatch.setattr(records, "_BYTES_WORTH_THREADS", 0)
    assert tokenize(corpus, out, *flags, "--on-error", "skip") == 0
    assert checksums(out) == checksums(plain) and manifest(out)["totals"]["records"]["rejected"] > 1
    assert tokenize(corpus, out, "--workers", "1", "--overwrite") == 3
    assert "c.jsonl, line 50" in capsys.readouterr().err
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("tokenmill_")]
