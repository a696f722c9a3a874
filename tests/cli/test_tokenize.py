import gzip
import json
import os
import pty
import subprocess
import sys
import termios
from contextlib import suppress

import pyarrow.parquet as pq
import pytest
from support.jobs import SAMPLE_TOKENIZER, checksums, documents, manifest, reference, tokenize, write_jsonl

import tokenmill
from tokenmill.cli.main import run
from tokenmill.errors import ConfigError
from tokenmill.runners import pool

TEXTS = documents(400)


@pytest.fixture
def corpus(tmp_path):
    write_jsonl(tmp_path / "in" / "a.jsonl", TEXTS[:300])
    plain = write_jsonl(tmp_path / "b.jsonl", TEXTS[300:])
    (tmp_path / "in" / "b.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    return tmp_path / "in"


def test_rows_are_the_librarys_in_input_order_and_lead_back_to_their_records(corpus, tmp_path, capsys):
    assert tokenize(corpus, tmp_path / "out", "--chunk-size", "5kB", "--keep", "id") == 0
    rows = pq.read_table(tmp_path / "out").to_pylist()
    found = [(row["input_ids"], list(zip(row["token_starts"], row["token_ends"], strict=True))) for row in rows]
    assert found == [(encoding.ids, encoding.offsets) for encoding in reference(TEXTS)]
    with open(rows[250]["source_file"], "rb") as file:
        file.seek(rows[250]["source_position"])
        assert json.loads(file.readline()) == {"id": 250, "text": TEXTS[250]}

    tokens = sum(len(ids) for ids, _ in found)
    written = manifest(tmp_path / "out")
    assert written["chunks"] > 5
    assert written["totals"]["tokens"]["made"] == sum(shard["tokens"] for shard in written["shards"]) == tokens
    assert written["tokenizer"]["fingerprint"] == tokenmill.load(SAMPLE_TOKENIZER).fingerprint
    shown = capsys.readouterr()
    assert "400 read = 400 tokenized + 0 rejected" in shown.out and f"{tokens:,} written" in shown.out
    assert "through the engine" in shown.out


def test_datasets_loads_the_folder(corpus, tmp_path):
    import datasets

    assert tokenize(corpus, tmp_path / "out", "--chunk-size", "20kB") == 0
    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert list(loaded) == ["train"] and list(loaded["train"]["input_ids"]) == [one.ids for one in reference(TEXTS)]


@pytest.mark.parametrize("flags", [[], ["--pack", "32", "--shuffle", "0"]])
def test_the_bytes_do_not_depend_on_workers_or_runner(corpus, tmp_path, monkeypatch, flags):
    monkeypatch.setattr(pool, "SMALL_JOB_BYTES", 0)
    ways = {"one": ["--workers", 1], "three": ["--workers", 3], "beam": ["--runner", "FnApiRunner"]}
    for name, way in ways.items():
        assert tokenize(corpus, tmp_path / name, "--chunk-size", "5kB", *flags, *way) == 0
    assert checksums(tmp_path / "one") == checksums(tmp_path / "three") == checksums(tmp_path / "beam")


def test_the_summary_shows_what_was_added_cut_and_kept_as_text(tmp_path, capsys):
    path = write_jsonl(tmp_path / "a.jsonl", ["a<|endoftext|>b", "", "the mill"])
    assert tokenize(path, tmp_path / "out", "--append-eos", "--max-length", "4") == 0
    lengths = [len(encoding.ids) for encoding in reference(["a<|endoftext|>b", "the mill"])]
    cut = sum(max(length - 3, 0) for length in lengths)
    out = capsys.readouterr().out
    assert f"{sum(lengths)} made + 3 markers = {sum(lengths) + 3 - cut} written + {cut} truncated" in out
    assert "in 1 document were kept as text; --match-special-tokens" in out


def test_an_empty_corpus_gives_an_empty_table(tmp_path):
    assert tokenize(write_jsonl(tmp_path / "a.jsonl", []), tmp_path / "out") == 0
    assert pq.read_table(tmp_path / "out").num_rows == 0
    assert run(["verify", str(tmp_path / "out")]) == 0


@pytest.mark.parametrize(
    ("inputs", "flags", "status", "words"),
    [
        ("nothing.jsonl", [], 3, "nothing.jsonl: no such file"),
        ("in/*.csv", [], 3, "no file matches"),
        ("in", ["--text-column", "body"], 3, "'body'"),
        ("in", ["--keep", "url"], 3, "'url'"),
        ("in", ["--tokenizer", "./nothing.json"], 4, "nothing.json"),
        ("in", ["--overlap", "3"], 2, "max_length"),
        ("in", ["--format", "megatron", "--offsets", "char"], 2, "token_starts"),
        ("in", ["--max-lenght", "3"], 2, "did you mean '--max-length'"),
        ("in", ["--workers", "0"], 2, "at least 1"),
        ("in", ["--runner", "nonsense"], 2, "nonsense"),
        ("in", ["--", "--streaming"], 2, "--runner"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(corpus, tmp_path, capsys, inputs, flags, status, words):
    assert tokenize(tmp_path / inputs, tmp_path / "out", *flags) == status
    shown = capsys.readouterr()
    assert words in shown.err and len(shown.err.splitlines()) <= 3 and not shown.out
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("runner", ["local", "FnApiRunner"])
def test_a_cut_archive_leaves_no_manifest(corpus, tmp_path, capsys, runner):
    archive = corpus / "b.jsonl.gz"
    archive.write_bytes(archive.read_bytes()[:-200])
    assert tokenize(corpus, tmp_path / "out", "--on-error", "skip", "--runner", runner) == 3
    assert "b.jsonl.gz" in capsys.readouterr().err
    assert not (tmp_path / "out" / "__meta__" / "manifest.json").exists()


def test_a_files_name_cannot_drive_the_terminal(tmp_path, capsys):
    assert tokenize(tmp_path / "\x1b[2J.jsonl", tmp_path / "out") == 3
    assert "\\x1b[2J.jsonl" in capsys.readouterr().err


def test_python_builds_the_same_job_as_flags(corpus, tmp_path):
    job = tokenmill.TokenizeJob(inputs=corpus, tokenizer=SAMPLE_TOKENIZER, output=tmp_path / "python", keep=["id"])
    assert tokenmill.run_tokenize(job).manifest.totals.records.tokenized == len(TEXTS)
    assert tokenize(corpus, tmp_path / "flags", "--keep", "id") == 0
    assert checksums(tmp_path / "python") == checksums(tmp_path / "flags")
    with pytest.raises(ConfigError, match="pack has the wrong type"):
        tokenmill.TokenizeJob(inputs=corpus, output="out", pack="many")


def test_help_is_light():
    code = (
        "import sys; from tokenmill.cli.main import COMMANDS, run\n"
        "assert [run([*name, '--help']) for name in [[], *zip(COMMANDS)]] == [0] * (len(COMMANDS) + 1)\n"
        "sys.exit(' '.join({'apache_beam', 'numba', 'pyarrow', 'numpy', 'datasets'} & set(sys.modules)) or None)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "--no-add-special-tokens" in done.stdout


def command(corpus, output):
    return [sys.executable, "-m", "tokenmill", "tokenize", corpus, "--tokenizer", SAMPLE_TOKENIZER, "--output", output]


def test_a_piped_run_says_nothing_on_stderr_but_an_error(corpus, tmp_path):
    assert tokenize(corpus, tmp_path / "compiled") == 0
    done = subprocess.run([*command(corpus, tmp_path / "out"), "--workers", "2"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and "400 tokenized" in done.stdout

    (corpus / "c.jsonl").write_text('{"text": "red"}\n{broken\n')
    done = subprocess.run([*command(corpus, tmp_path / "bad"), "--workers", "2"], capture_output=True, text=True)
    assert done.returncode == 3 and "c.jsonl, line 2" in done.stderr and len(done.stderr.splitlines()) == 2


def test_a_file_that_is_read_under_one_of_its_names_is_named_on_stderr(corpus, tmp_path):
    (corpus / "latest\x1b[0m.jsonl").symlink_to("a.jsonl")
    done = subprocess.run([*command(corpus, tmp_path / "out"), "--workers", "1"], capture_output=True, text=True)
    assert done.returncode == 0 and "400 tokenized" in done.stdout
    assert f"latest\\x1b[0m.jsonl is another name for {corpus}/a.jsonl" in done.stderr


def test_a_first_run_on_a_terminal_says_it_is_compiling_and_shows_a_bar(tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", documents(1000) * 30)  # a small job would not compile
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    process = subprocess.Popen([*command(corpus, tmp_path / "out"), "--workers", "2"], stderr=theirs, env=env)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while more := os.read(ours, 4096):
            shown += more
    os.close(ours)
    assert process.wait() == 0
    assert shown.count(b"compiling") == 1
    assert all(word in shown for word in (b"Tokenizing", b"tokens", b"B/s", b"left"))


def test_closed_standard_streams_are_no_error(tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", ["a b"])
    job = ["tokenize", corpus, "--tokenizer", "whitespace", "--output", tmp_path / "out", "--workers", "2"]
    command = ["sh", "-c", '"$@" <&- >&- 2>&-', "sh", sys.executable, "-m", "tokenmill", *job]
    assert subprocess.run(command, timeout=120).returncode == 0
    assert run(["verify", str(tmp_path / "out")]) == 0
