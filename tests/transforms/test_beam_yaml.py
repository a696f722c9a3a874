from pathlib import Path

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
import yaml
from apache_beam.yaml import main
from support.jobs import reference_ids

from tokenmill import Vocab, transforms
from tokenmill.cli.main import run
from tokenmill.transforms import beam_yaml


@pytest.fixture(autouse=True)
def working_folder(repo_root, tmp_path, monkeypatch):
    for name in ("samples", "pipelines", "transforms"):
        (tmp_path / name).symlink_to(repo_root / name)
    monkeypatch.chdir(tmp_path)


def run_yaml(path):
    main.run(["--yaml_pipeline_file", path, "--runner", "FnApiRunner"])


def test_the_listing_has_every_public_transform():
    [provider] = yaml.safe_load(Path("transforms/providers.yaml").read_text())
    public = [name for name in transforms.__all__ if issubclass(getattr(transforms, name), beam.PTransform)]
    assert provider["transforms"].keys() == set(public)


def test_the_vocabulary_job():
    run_yaml("pipelines/build_vocab.yaml")
    words = ["samples/corpus", "--tokenizer", "whitespace"]
    assert run(["vocab", *words, "--min-count", "2", "--output", "vocab"]) == 0
    assert run(["tokenize", *words, "--vocab", "vocab/vocab.json", "--output", "ids"]) == 0
    assert Vocab.load("out/beam-yaml-vocab/vocab.json") == Vocab.load("vocab/vocab.json")
    assert pq.read_table("out/beam-yaml-ids")["input_ids"].equals(pq.read_table("ids")["input_ids"])
    with pytest.raises(ValueError, match="overwrite=True"):
        run_yaml("pipelines/build_vocab.yaml")


def test_the_training_job():
    run_yaml("pipelines/train_tokenizer.yaml")
    assert run(["train", "samples/corpus", "--algorithm", "byte-bpe", "--vocab-size", "400", "--output", "job"]) == 0
    assert Path("out/beam-yaml-tokenizer/tokenizer.json").read_bytes() == Path("job/tokenizer.json").read_bytes()


def test_rows_pass_between_beams_own_transforms_and_ours():
    steps = {
        "Create": {"elements": [{"id": 1, "text": "the mill by the river"}, {"id": 2, "text": "a"}]},
        "Tokenize": {"tokenizer": "samples/tokenizer.json"},
        "Filter": {"language": "python", "keep": "len(input_ids) > 1"},
        "WriteShards": {"output": "out"},
    }
    chain = {"type": "chain", "transforms": [{"type": name, "config": config} for name, config in steps.items()]}
    Path("job.yaml").write_text(yaml.dump({"pipeline": chain, "providers": [{"include": "transforms/providers.yaml"}]}))
    run_yaml("job.yaml")
    assert pq.read_table("out")["input_ids"].to_pylist() == reference_ids(["the mill by the river"])


def run_steps(*steps):
    job = {"pipeline": {"transforms": list(steps)}, "providers": [{"include": beam_yaml.PROVIDERS}]}
    Path("job.yaml").write_text(yaml.safe_dump(job))
    run_yaml("job.yaml")


def step(kind, source=None, name=None, **config):
    return {"type": kind, "name": name or kind, "config": config} | ({"input": source} if source else {})


def test_a_whole_job_and_batches_as_rows():
    model = {"tokenizer": "samples/tokenizer.json"}
    run_steps(
        step("TokenizeFiles", inputs=["samples/corpus"], output="job", **model) | {"input": {}},
        step("ReadCorpus", inputs="samples/corpus"),
        step("Tokenize", "ReadCorpus", **model),
        step("ToRows", "Tokenize"),
        step("MapToFields", "ToRows", language="python", fields={"length": "len(input_ids)"}),
        step("WriteShards", "MapToFields", output="out"),
    )
    assert pq.read_table("out")["length"].to_pylist() == list(map(len, pq.read_table("job")["input_ids"].to_pylist()))


def test_spans_keep_the_schema_and_a_bad_row_comes_back_whole():
    good, bad = ({"text": "a mill", "spans": [{"start": 2, "end": end, "label": "LOC"}]} for end in (6, 60))
    tagging = {"span_column": "spans", "labels": ["LOC"], "error_handling": {"output": "bad"}}
    run_steps(
        step("Create", elements=[good, bad]),
        step("Tokenize", "Create", tokenizer="whitespace", **tagging),
        step("MapToFields", "Tokenize", language="python", fields={"labels": "labels"}),
        step("WriteShards", "MapToFields", output="out"),
        step("WriteShards", "Tokenize.bad", "Bad", output="bad"),
    )
    assert pq.read_table("out").to_pylist() == [{"labels": [0, 1]}]
    assert pq.read_table("bad")["element"].to_pylist() == [bad]


def test_error_handling_gives_bad_records_as_rows():
    Path("in.jsonl").write_bytes(b'{"text": "red"}\n{\xff\n{"text": "a text that is too long"}\n')
    errors = {"error_handling": {"output": "bad"}}
    short = {"tokenizer": "samples/tokenizer.json", "tokenizer_option": {"max_text_bytes": 10}}
    steps = [
        {"type": "ReadCorpus", "config": {"inputs": "in.jsonl", **errors}},
        {"type": "Tokenize", "input": "ReadCorpus", "config": short | errors},
        {"type": "WriteShards", "input": "Tokenize", "config": {"output": "out"}},
        {
            "type": "WriteShards",
            "name": "Bad",
            "input": ["ReadCorpus.bad", "Tokenize.bad"],
            "config": {"output": "bad"},
        },
    ]
    run_steps(*steps)
    assert pq.read_table("out")["input_ids"].to_pylist() == reference_ids(["red"])
    bad = pq.read_table("bad").to_pylist()
    assert sorted((row["position"], row["element"].strip()) for row in bad) == [
        (16, "{\\xff"),
        (19, "a text that is too long"),
    ]
