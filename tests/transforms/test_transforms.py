import bz2
import json
import random
import re
import runpy
import zlib
from base64 import b64decode
from contextlib import suppress
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import window
from support.jobs import SAMPLE_TOKENIZER, documents, reference, reference_ids, tokenize, write_jsonl

import tokenmill
from tokenmill.cli.main import run
from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.pending import Destination
from tokenmill.storage.files import Storage
from tokenmill.transforms import (
    BuildVocab,
    CountTokens,
    ReadCorpus,
    Tokenize,
    TokenizeFiles,
    TokenizeFn,
    WriteShards,
    WriteVocab,
    elements,
)
from tokenmill.transforms.write_shards import WriteShardsFn

TEXTS = documents(300)


class Record(NamedTuple):
    id: int
    text: str


def pipeline(workers=1):
    return beam.Pipeline("FnApiRunner", PipelineOptions([], direct_num_workers=workers))


def expected_fields(text):
    [encoding] = reference([text])
    starts, ends = [start for start, _ in encoding.offsets], [end for _, end in encoding.offsets]
    return {"text": text, "input_ids": encoding.ids, "token_starts": starts, "token_ends": ends}


@pytest.fixture
def corpus(tmp_path):
    write_jsonl(tmp_path / "in" / "a.jsonl", TEXTS[:200])
    write_jsonl(tmp_path / "in" / "b.jsonl", TEXTS[200:])
    return tmp_path / "in"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(elements, "_BATCH_ELEMENTS", 7)


def test_the_three_transforms_write_the_rows_of_the_job_in_its_order(corpus, tmp_path):
    assert tokenize(corpus, tmp_path / "job", "--chunk-size", "4kB", "--keep", "id") == 0
    with pipeline(workers=3) as p:
        batches = p | ReadCorpus(corpus, chunk_size="4kB", keep=["id"])
        batches | Tokenize(tokenmill.load(SAMPLE_TOKENIZER)) | WriteShards(tmp_path / "out")
    assert pq.read_table(tmp_path / "out").equals(pq.read_table(tmp_path / "job"))
    assert run(["verify", str(tmp_path / "out")]) == 0


def test_packed_batches_keep_their_order_and_do_not_depend_on_the_workers(corpus, tmp_path):
    for workers in (1, 3):
        with pipeline(workers) as p:
            rows = p | ReadCorpus(corpus, chunk_size="4kB") | Tokenize(SAMPLE_TOKENIZER, pack=64)
            rows | WriteShards(tmp_path / str(workers))
    rows = pq.read_table(tmp_path / "3")
    assert rows.equals(pq.read_table(tmp_path / "1"))
    ids = [index for row in rows["input_ids"].to_pylist() for index in row]
    assert ids == [index for row in reference_ids(TEXTS) for index in (*row, 0)]


def test_chats_are_read_and_tokenized_as_in_the_job(tmp_path):
    chats = [[{"role": "user", "content": text}, {"role": "assistant", "content": "red"}] for text in TEXTS[:20]]
    (source := tmp_path / "in.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    (template := tmp_path / "chat.jinja").write_text(
        "{% for m in messages %}{{ m.role }}:{{ m.content }}<|endoftext|>{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    assert tokenize(source, tmp_path / "job", "--chat-column", "messages", "--chat-template", template) == 0
    expected = pq.read_table(tmp_path / "job")
    step = Tokenize(SAMPLE_TOKENIZER, chat_column="messages", chat_template=template)
    with pipeline() as p:
        p | ReadCorpus(source, columns_for=step) | step | WriteShards(tmp_path / "out")
        single = p | beam.Create([{"messages": chat} for chat in chats]) | "Single" >> step
        assert_that(single | beam.Map(lambda row: row["labels"]), equal_to(expected["labels"].to_pylist()))
    assert pq.read_table(tmp_path / "out").equals(expected)


def test_rows_packed_whole_name_their_own_elements():
    records = [{"id": id, "text": " ".join([str(id)] * (1 + id * 7 % 6))} for id in range(40)]
    step = Tokenize("whitespace", pack=8, pack_whole=True, eos_token="$", keep=["id"])
    with pipeline() as p:
        rows = p | beam.Create(records, reshuffle=False) | step
        pairs = rows | beam.FlatMap(lambda row: [(id, row["tokens"].count(str(id))) for id in row["id"]])
        assert_that(pairs, equal_to([(record["id"], len(record["text"].split())) for record in records]))


def test_failed_repeated_and_twice_delivered_bundles_write_each_row_once(tmp_path):
    destination = Destination(OutputFolder(str(tmp_path), Storage()), WriteOptions(), False, "run")
    fn = WriteShardsFn(destination, None)

    def bundle(columns, fails=False):
        fn.start_bundle()
        fn.process(batch := pa.record_batch(columns), window.GlobalWindows.windowed_value(batch))
        return [] if fails else [one.value for one in fn.finish_bundle()]

    bundle({"text": ["a", "b"]}, fails=True)
    bundle({"text": ["a", "b"]})  # whose output the runner drops
    written = bundle({"text": ["a", "b"]}) + bundle({"text": ["c"], "new": [1]}) * 2
    for _ in range(2):
        destination.commit(written, pa.schema([]))
    assert sorted(tokenmill.read_output(tmp_path).read_all()["text"].to_pylist()) == ["a", "b", "c"]
    assert run(["verify", str(tmp_path)]) == 0


def test_no_secret_is_in_the_graph(corpus, tmp_path):
    def opened(content):
        """The bytes, and all that Beam and ReadCorpus have packed inside them."""
        yield content
        packed = [(b64decode(run + b"=="), bz2.BZ2Decompressor) for run in re.findall(rb"QlpoO[\w+/]+", content)]
        packed += [(content[found.start() :], zlib.decompressobj) for found in re.finditer(rb"x\x9c", content)]
        for blob, kind in packed:
            with suppress(OSError, zlib.error):
                yield from opened(kind().decompress(blob))

    settings = {"storage_option": {"secret": "hunter2", "endpoint_url": "http://me:hunter2@127.0.0.1:1/visible"}}
    p = beam.Pipeline("BundleBasedDirectRunner")
    rows, _ = p | ReadCorpus(corpus, **settings).with_rejects()
    rows | Tokenize(SAMPLE_TOKENIZER) | WriteShards(tmp_path / "out", **settings)
    rows | CountTokens("whitespace") | BuildVocab() | WriteVocab(tmp_path / "vocab", **settings)
    p | TokenizeFiles(tokenmill.TokenizeJob(inputs=corpus, tokenizer="whitespace", output=tmp_path / "job", **settings))
    graph = b"".join(opened(p.to_runner_api().SerializeToString()))
    assert b"127.0.0.1:1/visible" in graph
    assert b"hunter2" not in graph


def test_strings_dictionaries_and_rows_come_back_one_by_one():
    texts = TEXTS[:20]
    with pipeline() as p:
        strings = p | "s" >> beam.Create(texts) | "S" >> beam.ParDo(TokenizeFn(SAMPLE_TOKENIZER))
        assert_that(strings, equal_to([expected_fields(text) for text in texts]), label="strings")

        records = [{"body": text, "mixed": [index, "x"]} for index, text in enumerate(texts)]
        dictionaries = (
            p | "d" >> beam.Create(records) | "D" >> Tokenize(SAMPLE_TOKENIZER, text_column="body", offsets=None)
        )
        expected = [record | {"input_ids": ids} for record, ids in zip(records, reference_ids(texts), strict=True)]
        assert_that(dictionaries, equal_to(expected), label="dictionaries")

        rows = p | "r" >> beam.Create([Record(*pair) for pair in enumerate(texts)]).with_output_types(Record)
        rows = rows | "R" >> Tokenize(SAMPLE_TOKENIZER) | beam.Reshuffle() | beam.Map(lambda row: row._asdict())
        assert_that(rows, equal_to([{"id": id, **expected_fields(text)} for id, text in enumerate(texts)]))


def test_a_step_with_type_hints_can_follow_the_dofn():
    def ids(row: dict) -> list:
        return row["input_ids"]

    with pipeline() as p:
        rows = p | beam.Create(["red"]) | beam.ParDo(TokenizeFn(SAMPLE_TOKENIZER))
        assert_that(rows | beam.Map(ids), equal_to(reference_ids(["red"])))


def test_a_field_to_keep_that_is_not_there_is_named():
    with pytest.raises(Exception, match="has no 'ID' to keep"), pipeline() as p:
        p | beam.Create([{"id": 1, "text": "a"}]) | Tokenize(SAMPLE_TOKENIZER, keep=["ID"])
    with pytest.raises(ConfigError, match="no field 'ID' to keep"):
        pipeline() | beam.Create([Record(1, "a")]).with_output_types(Record) | Tokenize(SAMPLE_TOKENIZER, keep=["ID"])


@pytest.mark.parametrize("transform", [Tokenize, CountTokens])
def test_the_model_is_in_the_graph_unless_the_workers_are_in_memory(transform):
    def graph_bytes(runner, *flags):
        p = beam.Pipeline(runner, PipelineOptions(flags))
        p | beam.Create(["a"]) | transform(tokenmill.wrap(lambda text: text.split(ballast)))
        return p.to_runner_api().ByteSize()

    ballast = random.Random(0).randbytes(100_000).hex()
    assert graph_bytes("FnApiRunner") < 100_000
    assert graph_bytes("FnApiRunner", "--direct_running_mode=multi_processing") > 100_000
    assert graph_bytes("BundleBasedDirectRunner") > 100_000


def test_a_slice_crosses_a_shuffle_without_its_parent():
    batch = pa.record_batch({"text": TEXTS * 100}, metadata={"note": "kept"})[5:7]
    coder = beam.coders.registry.get_coder(pa.RecordBatch)
    assert len(encoded := coder.encode(batch)) < 5000
    assert coder.decode(encoded).equals(batch, check_metadata=True)


def test_results_keep_their_timestamps_and_windows():
    def stamped(row, at=beam.DoFn.TimestampParam, within=beam.DoFn.WindowParam):
        return row["text"], int(at), int(within.start)

    with pipeline() as p:
        texts = p | beam.Create(range(20)) | beam.Map(lambda at: window.TimestampedValue(f"text {at}", at))
        rows = texts | beam.WindowInto(window.SlidingWindows(10, 5)) | Tokenize(SAMPLE_TOKENIZER) | beam.Map(stamped)
        assert_that(rows, equal_to([(f"text {at}", at, at // 5 * 5 - back) for at in range(20) for back in (0, 5)]))


def test_packing_single_elements_loses_no_token(tmp_path):
    with pipeline() as p:
        records = p | beam.Create([{"id": id, "text": text} for id, text in enumerate(TEXTS)], reshuffle=False)
        records | Tokenize(SAMPLE_TOKENIZER, pack=50, keep=["id"]) | WriteShards(tmp_path / "out")
    rows = tokenmill.read_output(tmp_path / "out").read_all().to_pydict()
    assert [id for row in rows["input_ids"] for id in row] == [id for ids in reference_ids(TEXTS) for id in (*ids, 0)]
    assert {id for ids in rows["id"] for id in ids} == set(range(len(TEXTS)))


def test_packed_rows_name_their_own_elements_among_rejects():
    records = [{"id": id, "text": None if id % 5 == 0 else text} for id, text in enumerate(TEXTS)]
    good = [record for record in records if record["text"] is not None]
    ids = reference_ids(record["text"] for record in good)
    owners = [record["id"] for record, tokens in zip(good, ids, strict=True) for _ in range(len(tokens) + 1)]
    with pipeline() as p:
        source = p | beam.Create(records, reshuffle=False)
        rows, _ = source | Tokenize(SAMPLE_TOKENIZER, pack=9, keep=["id"]).with_rejects()
        expected = [sorted(set(owners[start : start + 9])) for start in range(0, len(owners), 9)]
        assert_that(rows | beam.Map(lambda row: row["id"]), equal_to(expected))


def test_packing_keeps_overlapping_windows_apart():
    def stamped(row, within=beam.DoFn.WindowParam):
        return int(within.start), sorted(row["id"])

    with pipeline() as p:
        records = p | beam.Create([1, 7]) | beam.Map(lambda at: window.TimestampedValue({"id": at, "text": "a"}, at))
        rows = records | beam.WindowInto(window.SlidingWindows(10, 5)) | Tokenize(SAMPLE_TOKENIZER, pack=8, keep=["id"])
        assert_that(rows | beam.Map(stamped), equal_to([(-5, [1]), (0, [1, 7]), (5, [7])]))


def test_bad_records_fail_the_pipeline_or_are_an_output(tmp_path):
    given = ["red", None, b"a\xffb", {"text": 5}, {"other": "x"}, "fox"]
    with pipeline() as p:
        rows, rejects = p | beam.Create([0]) | beam.FlatMap(lambda _: given) | Tokenize(SAMPLE_TOKENIZER).with_rejects()
        assert_that(rows, equal_to([expected_fields("red"), expected_fields("fox")]), label="rows")
        assert_that(rejects | beam.Map(lambda bad: bad.element), equal_to(given[1:-1]))
    with pytest.raises(Exception, match="the element None: 'text' is missing"), pipeline() as p:
        p | beam.Create(["red", None]) | Tokenize(SAMPLE_TOKENIZER)

    (tmp_path / "a.jsonl").write_text('{"text": "red"}\n{broken\n{"text": "a text that is too long"}\n')
    with pipeline() as p:
        batches, unread = p | ReadCorpus(tmp_path / "a.jsonl").with_rejects()
        rows, refused = batches | Tokenize(SAMPLE_TOKENIZER, tokenizer_option={"max_text_bytes": 10}).with_rejects()
        assert_that(rows | beam.FlatMap(lambda batch: batch["input_ids"].to_pylist()), equal_to(reference_ids(["red"])))
        places = (unread, refused) | beam.Flatten() | beam.Map(lambda bad: bad.position)
        assert_that(places, equal_to([16, 24]), label="places")
    with pytest.raises(ConfigError, match="with_rejects"):
        ReadCorpus(tmp_path, on_error="skip")


def test_writing_again_is_refused_or_leaves_no_old_shard(corpus, tmp_path):
    def write(chunk_size, **options):
        with pipeline() as p:
            p | ReadCorpus(corpus, chunk_size=chunk_size) | WriteShards(tmp_path / "out", **options)

    write("4kB")
    with pytest.raises(OutputError, match="overwrite=True"):
        write("1MB")
    write("1MB", overwrite=True)
    assert [path.name for path in (tmp_path / "out").glob("part-*")] == ["part-00000-000.parquet"]
    assert pq.read_table(tmp_path / "out")["text"].to_pylist() == TEXTS


def test_a_failed_pipeline_leaves_no_shard_and_the_next_cleans_up(corpus, tmp_path):
    def write():
        with pipeline() as p:
            p | ReadCorpus(corpus, chunk_size="4kB") | WriteShards(tmp_path / "out")

    (corpus / "c.jsonl").write_text('{"text": "red"}\n{broken\n')
    with pytest.raises(Exception, match="line 2"):
        write()
    assert not list((tmp_path / "out").glob("part-*"))
    (corpus / "c.jsonl").unlink()
    write()
    assert pq.read_table(tmp_path / "out")["text"].to_pylist() == TEXTS
    assert not (tmp_path / "out" / "__meta__" / "work").exists()


def test_rows_of_two_schemas_are_refused_and_no_rows_give_an_empty_output(tmp_path):
    batches = [pa.record_batch({"a": [1]}), pa.record_batch({"a": ["x"]})]
    with pytest.raises(Exception, match="one schema"), pipeline() as p:
        p | beam.Create([0, 1]) | beam.Map(lambda index: batches[index]) | WriteShards(tmp_path / "mixed")
    with pipeline() as p:
        p | beam.Create([]) | WriteShards(tmp_path / "empty")
    assert pq.read_table(tmp_path / "empty").num_rows == 0


def test_the_example_beam_job(repo_root, sample_corpus, tmp_path):
    main = runpy.run_path(str(repo_root / "pipelines" / "filter_and_tokenize.py"))["main"]
    write_jsonl(tmp_path / "in.jsonl", TEXTS)
    main([str(tmp_path / "in.jsonl"), "--tokenizer", str(SAMPLE_TOKENIZER), "--output", str(tmp_path / "out")])
    assert pq.read_table(tmp_path / "out")["input_ids"].to_pylist() == reference_ids(t for t in TEXTS if len(t) >= 80)


def test_the_example_beam_yaml_job(repo_root, tmp_path, monkeypatch):
    from apache_beam.yaml import main

    (tmp_path / "samples").symlink_to(repo_root / "samples")
    monkeypatch.chdir(tmp_path)
    main.run(["--yaml_pipeline_file", str(repo_root / "pipelines" / "tokenize_corpus.yaml"), "--runner", "FnApiRunner"])
    assert tokenize("samples/corpus", "job", "--keep", "id", "--append-eos") == 0
    assert pq.read_table("out/beam-yaml").equals(pq.read_table("job"))


@pytest.mark.parametrize("records", [["the mill"], [Record(1, "the mill")]])
def test_tokenizing_records_again_leaves_no_field_about_the_old_tokens(records):
    with pipeline() as p:
        rows = p | beam.Create(records) | "Old" >> Tokenize("whitespace") | Tokenize(SAMPLE_TOKENIZER, offsets="none")
        names = rows | beam.Map(lambda row: [*(row if isinstance(row, dict) else row._asdict())][-2:])
        assert_that(names, equal_to([["text", "input_ids"]]))
