"""Chats through each interface, and through `show` and `inspect`."""

import json
import random
from datetime import date
from pathlib import Path

import apache_beam as beam
import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from support.chats import generate_chats
from support.jobs import SAMPLE_TOKENIZER, tokenize
from transformers import PreTrainedTokenizerFast

import tokenmill
from tokenmill.cli.main import run
from tokenmill.transforms import Tokenize

SAMPLES = Path(__file__).parents[2] / "samples" / "chats"
TEMPLATE = SAMPLES / "template.jinja"
OPTIONS = {"chat_column": "messages", "chat_template": str(TEMPLATE)}
FLAGS = ["--chat-column", "messages", "--chat-template", str(TEMPLATE)]
CHATS = [chat for number, chat in enumerate(generate_chats(random.Random(0), 90)) if number % 6 in (0, 2)]


@pytest.fixture(scope="module")
def wanted():
    reference = PreTrainedTokenizerFast(tokenizer_file=str(SAMPLE_TOKENIZER), eos_token="<|endoftext|>")
    options = {"chat_template": TEMPLATE.read_text(), "return_dict": False}
    return [reference.apply_chat_template(chat["messages"], tools=chat.get("tools"), **options) for chat in CHATS]


def save(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def table_of(folder):
    table = pa.concat_tables(map(pq.read_table, sorted(folder.glob("*.parquet"))))
    return table.select([name for name in table.schema.names if not name.startswith("source_")])


def test_every_interface_gives_the_same_rows(wanted, tmp_path):
    records = [{"tools": None, **chat} for chat in CHATS]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "in.parquet")
    for source in (save(tmp_path / "in.jsonl", CHATS), tmp_path / "in.parquet"):
        assert tokenize(source, tmp_path / source.suffix[1:], *FLAGS) == 0
    table = table_of(tmp_path / "jsonl")
    assert table == table_of(tmp_path / "parquet")
    assert (table.schema.names, table["input_ids"].to_pylist()) == (["input_ids", "labels", "attention_mask"], wanted)
    labels = table["labels"].to_pylist()

    tokenizer, data = tokenmill.load(SAMPLE_TOKENIZER), datasets.Dataset.from_list(records)
    loaded = datasets.load_dataset("json", data_files=str(tmp_path / "in.jsonl"), split="train", cache_dir=tmp_path)
    for rows in (
        *(tokenmill.tokenize_dataset(one, tokenizer, **OPTIONS) for one in (data, loaded, data.to_iterable_dataset())),
        data.map(tokenmill.Mapper(tokenizer, **OPTIONS), batched=True, remove_columns=data.column_names),
    ):
        assert [row["labels"] for row in rows] == labels
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = pipeline | beam.Create(CHATS) | Tokenize(tokenizer, **OPTIONS)
        assert_that(rows | beam.Map(lambda row: list(row["labels"])), equal_to(labels))


def test_packed_bytes_do_not_depend_on_the_workers(wanted, tmp_path, capsys):
    source = save(tmp_path / "in.jsonl", CHATS)
    flags = [*FLAGS, "--pack", 2048, "--pack-whole", "--chunk-size", "8kB"]
    for workers in (1, 2):
        assert tokenize(source, tmp_path / str(workers), *flags, "--workers", workers) == 0
    one, two = ([path.read_bytes() for path in sorted((tmp_path / name).glob("*.parquet"))] for name in "12")
    assert one == two
    rows = table_of(tmp_path / "1")["seq_lengths"].to_pylist()
    assert sorted(length for row in rows for length in row) == sorted(map(len, wanted))
    assert len(rows) <= sum(map(len, wanted)) / 2048 * 1.05 + 1
    assert run(["verify", str(tmp_path / "1"), "--sample", "5"]) == 0


def test_a_bad_chat_is_named_by_its_place(tmp_path, capsys):
    source = save(tmp_path / "in.jsonl", [CHATS[0], {"messages": [{"role": "narrator", "content": "a"}]}])
    assert tokenize(source, tmp_path / "out", *FLAGS) != 0
    message = capsys.readouterr().err
    assert "in.jsonl" in message and "line 2" in message and "unknown role 'narrator'" in message


def test_show_and_inspect_mark_the_trained_tokens(tmp_path, capsys):
    marked = "assistant:\\n\n⟦Falling water.⟨<|endoftext|>⟩⟧\\n\nuser:"
    source = SAMPLES / "chats.jsonl"
    line = source.read_text().splitlines()[0]
    for given in (str(source), line, json.dumps(json.loads(line)["messages"])):
        assert run(["show", "--tokenizer", str(SAMPLE_TOKENIZER), *FLAGS, given]) == 0
        assert marked in capsys.readouterr().out
    (template := tmp_path / "moved.jinja").write_text(TEMPLATE.read_text())
    assert tokenize(source, tmp_path / "out", *FLAGS[:3], template) == 0
    template.unlink()
    assert run(["inspect", str(tmp_path / "out"), "--html", str(tmp_path / "page.html")]) == 0
    assert marked in capsys.readouterr().out
    assert 'class="trained special"' in (tmp_path / "page.html").read_text()


def test_inspect_shows_both_ends_of_long_stretches_in_preference_rows(tmp_path, capsys):
    record = {"prompt": "first " + "river " * 2000 + "last", "chosen": "yes", "rejected": "<b>no"}
    flags = [*FLAGS[2:], "--chat-column", "chosen", "--pair-column", "rejected"]
    assert tokenize(save(tmp_path / "in.jsonl", [record]), tmp_path / "out", *flags) == 0
    assert run(["inspect", str(tmp_path / "out"), "--html", str(tmp_path / "page.html")]) == 0
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("first river", "more tokens …]", "river last", "⟦yes⟨", "⟦<b>no⟨"))
    assert "<b>no" not in (tmp_path / "page.html").read_text()
    assert run(["verify", str(tmp_path / "out"), "--sample", "1"]) == 0


def test_a_job_that_goes_on_another_day_keeps_its_date(tmp_path, monkeypatch):
    (template := tmp_path / "dated.jinja").write_text("{{ strftime_now('%Y-%m-%d') }}" + TEMPLATE.read_text())
    source, flags = save(tmp_path / "in.jsonl", CHATS), [*FLAGS[:3], template, "--chunk-size", "8kB"]

    class LongAgo(date):
        @classmethod
        def today(cls):
            return cls(2001, 2, 3)

    with monkeypatch.context() as patch:
        patch.setattr("tokenmill.jobs.tokenize_run.date", LongAgo)
        assert tokenize(source, tmp_path / "out", *flags, "--task", "0/2") == 0
    assert tokenize(source, tmp_path / "out", *flags) == 0
    texts = tokenmill.load(SAMPLE_TOKENIZER).decode(table_of(tmp_path / "out")["input_ids"].to_pylist())
    assert [text[:10] for text in texts] == ["2001-02-03"] * len(CHATS)


@pytest.mark.parametrize("more", [[], ["--pair-column", "other"]])
def test_a_dry_run_marks_the_trained_tokens(more, tmp_path, capsys):
    chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Water."}]
    source = save(tmp_path / "in.jsonl", [{"messages": chat, "other": chat}])
    assert tokenize(source, tmp_path / "out", *FLAGS, *more, "--dry-run") == 0
    asked, _, answered = capsys.readouterr().out.partition("position 0")[2].partition("⟦")
    assert "Why?" in asked and "Water." in answered.partition("⟧")[0]
