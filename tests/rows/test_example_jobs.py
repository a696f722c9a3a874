"""The example configs and Beam jobs run as they are, and agree with each other and with `tokenize_dataset`."""

import json
import re
import runpy

import datasets
import pytest
import yaml

import tokenmill
from tokenmill.cli.main import run
from tokenmill.rows.predictions import spans_from_positions, spans_from_tags


@pytest.fixture
def run_job(repo_root, tmp_path, monkeypatch):
    """The rows of a job's config, and its input records, once the other two interfaces have given the same."""
    monkeypatch.chdir(repo_root)
    monkeypatch.syspath_prepend(repo_root / "pipelines")

    def run_three_ways(name):
        assert not run(["run", f"configs/{name}.yaml", "--output", str(tmp_path / "config"), "--quiet"])
        rows = tokenmill.read_output(tmp_path / "config").read_all()
        runpy.run_path(f"pipelines/{name}.py")["main"](["--output", str(tmp_path / "beam")])
        on_beam = tokenmill.read_output(tmp_path / "beam").read_all().to_pydict()
        assert {name: on_beam[name] for name in on_beam if not name.endswith("token_kinds")} == rows.to_pydict()

        config = yaml.safe_load((repo_root / "configs" / f"{name}.yaml").read_text())
        source, spec, _, _ = map(config.pop, ("inputs", "tokenizer", "job", "output"))
        files = sorted((repo_root / source).glob("*.jsonl")) or [repo_root / source]
        records = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
        mapped = tokenmill.tokenize_dataset(datasets.Dataset.from_list(records), tokenmill.load(spec), **config)
        shared = [column for column in rows.schema.names if not column.startswith("source_")]
        assert mapped.select_columns(shared).to_dict() == rows.select(shared).to_pydict()
        return rows, records

    return run_three_ways


def test_language_model_packing(run_job, tok):
    rows, records = run_job("pack_language_model")
    blocks = rows["input_ids"].to_pylist()
    assert {len(block) for block in blocks[:-1]} == {128}
    joined = [token for record in records for token in (*tok.encode(record["text"], int), tok.eos_id)]
    assert [token for block in blocks for token in block] == joined


def test_entity_tagging(run_job):
    rows, records = run_job("tag_entities")
    found = spans_from_tags(rows, rows["labels"], ["PER", "LOC", "ORG"], texts=[record["text"] for record in records])
    assert found.to_pylist() == [record["entities"] for record in records]


def test_question_answering(run_job):
    rows, records = run_job("answer_questions")
    assert rows.num_rows > len(records)
    contexts = [next(r["context"] for r in records if r["id"] == id) for id in rows["id"].to_pylist()]
    spans = spans_from_positions(rows, rows["start_positions"], rows["end_positions"], texts=contexts).to_pylist()
    found = {
        (id, context[span["start"] : span["end"]])
        for id, context, span in zip(rows["id"].to_pylist(), contexts, spans, strict=True)
        if span
    }
    assert found == {(record["id"], text) for record in records for text in record["answers"]["text"]}


def test_translation_pairs(run_job):
    rows, records = run_job("translation_pairs")
    assert rows["tokens"][5].as_py() == ["Bread", "&amp;", "salt", "are", "on", "the", "table", ".", "</s>"]
    assert rows["zh_tokens"][0].as_py() == ["磨坊", "在", "河边", "。", "</s>"]
    assert ["".join(tokens[:-1]) for tokens in rows["zh_tokens"].to_pylist()] == [record["zh"] for record in records]


def test_a_job_rejects_a_wrong_span_with_its_place(sample_tokenizer, tmp_path, capsys):
    records = [{"text": "a b", "spans": [{"start": 2, "end": end, "label": "B"}]} for end in (3, 9, 3)]
    source = tmp_path / "in.jsonl"
    source.write_text("".join(json.dumps(record) + "\n" for record in records))
    command = ["tokenize", str(source), "--tokenizer", str(sample_tokenizer), "--span-column", "spans"]
    command += ["--labels", "A,B", "--quiet", "--output"]
    assert run([*command, str(tmp_path / "failed")])
    assert re.search(r"in\.jsonl, line 2.*span \(2, 9\)", capsys.readouterr().err)
    assert not run([*command, str(tmp_path / "out"), "--on-error", "skip", "--max-rejected", "0.5"])
    assert tokenmill.read_output(tmp_path / "out").read_all()["labels"].to_pylist() == [[0, 3], [0, 3]]


def test_a_job_over_lists_of_texts_balances(tok, sample_tokenizer, tmp_path):
    source, output = tmp_path / "in.jsonl", tmp_path / "out"
    source.write_text('{"text": ["a b", "c"]}\n')
    assert not run(["tokenize", str(source), "--tokenizer", str(sample_tokenizer), "--output", str(output), "--quiet"])
    assert tokenmill.read_output(output).read_all()["input_ids"].to_pylist() == [tok.encode(["a b", "c"], int)]


def test_jobs_for_words_targets_and_lengths_agree_with_datasets(sample_tokenizer, tmp_path):
    records = [{"text": f"a {n}", "de": " b" * n, "words": ["x"] * n, "tags": ["B-X"] * n} for n in range(1, 9)]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    for number, options in enumerate(
        [
            {"words_column": "words", "tags_column": "tags", "labels": ["O,B-X"]},
            {"target_column": "de", "prefix": "q: "},
            {"target_column": "de", "target_style": "labels", "append_eos": True},
            {"lengths_only": True},
        ]
    ):
        output = tmp_path / str(number)
        job = tokenmill.TokenizeJob(inputs=tmp_path / "in.jsonl", tokenizer=sample_tokenizer, output=output, **options)
        tokenmill.run_tokenize(job)
        mapped = tokenmill.tokenize_dataset(datasets.Dataset.from_list(records), sample_tokenizer, keep=[], **options)
        assert tokenmill.read_output(output).read_all().select(mapped.column_names).to_pydict() == mapped.to_dict()
        assert not run(["verify", str(output)])
