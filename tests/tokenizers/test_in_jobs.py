"""Every tokenizer through the command line, a config file and the Beam transform."""

import json

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from support.models import sample_texts

import tokenmill
from tokenmill.cli.main import run
from tokenmill.transforms import Tokenize

TEXTS = [*sample_texts()[::8], "", "我爱云磨坊 </s> 🦊"]
NUMBERS = [[0, 5, 99], [], [7]]


def write_corpus(folder, values):
    (folder / "in.jsonl").write_text("".join(json.dumps({"text": value}) + "\n" for value in values))
    return str(folder / "in.jsonl")


def assert_holds(folder, expected):
    assert pq.read_table(folder, columns=expected.schema.names).to_pydict() == expected.to_pydict()


def through_beam(tokenizer, elements, expected):
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = pipeline | beam.Create(elements) | Tokenize(tokenizer, add_special_tokens=False)
        names = expected.schema.names
        found = rows | beam.FlatMap(lambda out: out.to_pylist() if isinstance(out, pa.RecordBatch) else [out])
        assert_that(found | beam.Map(lambda row: {name: row[name] for name in names}), equal_to(expected.to_pylist()))


@pytest.mark.parametrize("name", tokenmill.list_all())
def test_the_command_line_and_beam_give_what_encode_arrow_does(name, make, models, tmp_path):
    values, (file, options) = NUMBERS if name == "mt3_vocab" else TEXTS, models[name]
    tokenizer = make(name)
    expected = tokenizer.encode_arrow(values)
    flags = [f"--tokenizer-option={key}={json.dumps(value)}" for key, value in options.items()]
    flags += ["--tokenizer", file or name, "--tokenizer-kind", name, "--no-add-special-tokens", "--quiet"]
    assert run(["tokenize", write_corpus(tmp_path, values), "--output", str(tmp_path / "out"), *flags]) == 0
    assert_holds(tmp_path / "out", expected)
    through_beam(tokenizer, [{"text": value} for value in values], expected)


def test_a_config_file_gives_options_and_a_seed_to_worker_processes(make, models, tmp_path):
    config = {
        "job": "tokenize",
        "inputs": write_corpus(tmp_path, TEXTS * 3),
        "output": str(tmp_path / "out"),
        "tokenizer": models["yttm"][0],
        "tokenizer_option": {"bpe_dropout": 0.2},
        "sampling_seed": 5,
        "workers": 2,
        "chunk_size": "1KB",
    }
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(config))
    assert run(["run", str(tmp_path / "job.yaml"), "--quiet"]) == 0
    assert_holds(tmp_path / "out", make("yttm", bpe_dropout=0.2, seed=5, engine=False).encode_arrow(TEXTS * 3))


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        ("mt3_vocab:100", NUMBERS),
        ("mt3_vocab:100", [NUMBERS, [], [[1]]]),
        ("whitespace", [["a b", ""], [], ["é"]]),
        ("unicode_char", [[["aé"], []], [["b", "c"]]]),
        ("whitespace_bytes", [[b"a\xff b"], [b"", b"\xe2\x82"]]),
        ("unicode_decode:shift-jis", ["水車 a".encode("shift-jis"), b"\x81"]),
    ],
)
def test_lists_and_bytes_are_input_too(spec, values, tmp_path):
    records, tokenizer = pa.record_batch({"text": values}), tokenmill.load(spec)
    expected = tokenizer.encode_arrow(records["text"])
    pq.write_table(pa.table(records), tmp_path / "in.parquet")
    flags = ["--tokenizer", spec, "--output", str(tmp_path / "out"), "--quiet"]
    assert run(["tokenize", str(tmp_path / "in.parquet"), *flags]) == 0
    assert_holds(tmp_path / "out", expected)
    through_beam(tokenizer, [records], expected)


def test_a_wrapped_function_runs_in_a_pipeline():
    tokenizer = tokenmill.wrap(lambda text: text.split("e"))
    through_beam(tokenizer, TEXTS, tokenizer.encode_arrow(TEXTS))


def test_a_text_over_the_limit_is_a_bad_record_with_its_place(tmp_path, capsys):
    command = ["tokenize", write_corpus(tmp_path, ["a", "far too long", "b"]), "--tokenizer", "whitespace"]
    command += ["--tokenizer-option", "max_text_bytes=5", "--output", str(tmp_path / "out")]
    assert run(command) != 0
    message = capsys.readouterr().err
    assert all(part in message for part in ("in.jsonl", "line 2", "limit of 5"))
    assert run([*command, "--on-error", "skip", "--overwrite"]) == 0
    assert pq.read_table(tmp_path / "out")["tokens"].to_pylist() == [["a"], ["b"]]
