import sys

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.jobs import SAMPLE_TOKENIZER, documents, manifest, reference_ids, tokenize, write_jsonl

import tokenmill
from tokenmill.cli.main import run
from tokenmill.errors import ConfigError, InputError, OutputError
from tokenmill.runners import pool

TEXTS = documents(200)
MODULE = """
import pyarrow.compute as pc
LEAST = {}
def late(batch):
    return batch.filter(pc.greater_equal(batch["id"], LEAST)).drop_columns("id")
"""


@pytest.fixture
def job(tmp_path):
    def start(*steps, **options):
        options = {"chunk_size": "4kB", "workers": 1, "output": tmp_path / "out", **options}
        inputs = tmp_path / "in.jsonl"
        return tokenmill.run_tokenize(
            tokenmill.TokenizeJob(inputs=inputs, tokenizer=SAMPLE_TOKENIZER, steps=steps, **options)
        )

    write_jsonl(tmp_path / "in.jsonl", TEXTS)
    return start


def test_steps_drop_change_and_add_and_the_records_balance(job, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "SMALL_JOB_BYTES", 0)

    def shout(batch):
        rows = [row | {"text": row["text"].upper(), "half": row["id"] / 2} for row in batch.to_pylist()]
        return pa.Table.from_pylist(rows)

    outcome = job(lambda batch: batch.filter(pc.greater(batch["id"], 149)), shout, keep="id", workers=2)
    records, rows = outcome.manifest.totals.records, tokenmill.read_output(tmp_path / "out").read_all()
    assert (records.read, records.filtered, records.tokenized) == (200, 150, 50)
    assert rows["input_ids"].to_pylist() == reference_ids([text.upper() for text in TEXTS[150:]])
    assert rows["half"].to_pylist() == [number / 2 for number in range(150, 200)]
    twice = job(lambda batch: pa.concat_batches([batch, batch]), output=tmp_path / "twice").manifest.totals.records
    assert (twice.added, twice.tokenized) == (200, 400)


def test_a_step_by_name_resumes_and_a_changed_one_is_another_job(job, tmp_path, monkeypatch, capsys):
    def with_module(least, *command):
        (tmp_path / "my_steps.py").write_text(MODULE.format(least))
        try:
            return command[0](*command[1:])
        finally:
            sys.modules.pop("my_steps", None)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    command = (tokenize, "in.jsonl", "out", "--step", "my_steps:late", "--keep", "id", "--format", "megatron")
    assert with_module(20, *command) == with_module(20, *command) == 0
    assert "180 tokenized + 20 dropped by steps" in (shown := capsys.readouterr().out) and "already done" in shown
    assert manifest(tmp_path / "out")["options"]["steps"] == ["my_steps:late"]
    assert with_module(20, run, ["verify", "out", "--sample", "9"]) == 2, "a manifest cannot make verify import code"
    assert with_module(20, run, ["verify", "out", "--sample", "9", "--step", "my_steps.py:late"]) == 0
    assert with_module(100, *command) == 5
    assert "the code of a step has changed" in capsys.readouterr().err


def test_a_value_that_a_step_holds_is_part_of_the_job(job):
    def first(count):
        return lambda batch: batch[:count]

    job(first(3))
    assert job(first(3)).chunks_done == 0
    with pytest.raises(OutputError, match="different job"):
        job(first(4))


def fails_late(batch):
    return batch if batch["id"][0].as_py() == 0 else 1 / 0


@pytest.mark.parametrize(
    ("step", "error", "words"),
    [
        (
            fails_late,
            InputError,
            r"fails_late failed on records of \S+in.jsonl: ZeroDivisionError.*test_steps.py, line",
        ),
        (lambda batch: batch["lang"], InputError, "--keep reads another column"),
        (lambda batch: None, InputError, "must return a RecordBatch or a Table, not NoneType"),
        (lambda batch: batch.append_column(f"c{batch['id'][0]}", batch["id"]), InputError, "same columns"),
        (lambda batch: batch.select(["text"]), ConfigError, "drop the column 'source_file'.*--no-trace"),
        (lambda batch: batch.set_column(0, "text", pa.nulls(len(batch))), InputError, "in.jsonl, line .*null"),
        ("no_such_module:step", ConfigError, "cannot be loaded: ModuleNotFoundError"),
    ],
)
def test_a_faulty_step_is_named(job, step, error, words):
    with pytest.raises(error, match=words):
        job(step, keep="id")
