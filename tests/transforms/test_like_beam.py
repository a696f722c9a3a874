"""The transforms take what Beam's own take, and work with what Beam offers for any DoFn."""

import inspect
import random
import runpy
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import window
from apache_beam.typehints.schemas import named_fields_from_element_type
from support.jobs import SAMPLE_TOKENIZER, documents, reference_ids, tokenize, write_jsonl

import tokenmill
from tokenmill import Vocab, keywords
from tokenmill.errors import InputError
from tokenmill.formats.tfrecord.examples import feature_values, parse_features
from tokenmill.transforms import (
    ApplyVocab,
    BuildVocab,
    CountTokens,
    ReadCorpus,
    ToDicts,
    Tokenize,
    TokenizeFn,
    ToRows,
    ToTFExamples,
    WriteShards,
    elements,
)

TEXTS = documents(120)
WORDS = {"tokenizer": "whitespace", "offsets": "none"}


@dataclass
class Note:
    id: int
    text: str


class Span(NamedTuple):
    start: int
    end: int
    label: str


class Old(NamedTuple):
    text: str
    input_ids: list[int]
    labels: list[int]


class Tagged(NamedTuple):
    text: str
    spans: list[Span]


def pipeline(workers=1):
    return beam.Pipeline("FnApiRunner", PipelineOptions([], direct_num_workers=workers))


def given(p, values):
    """In order, in one bundle, and with no type."""
    return p | beam.Impulse() | "Given" >> beam.FlatMap(lambda _: values).with_output_types(object)


def read(folder):
    return tokenmill.read_output(folder).read_all()


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(elements, "_BATCH_ELEMENTS", 7)


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "in" / "a.jsonl", TEXTS)


def test_the_dofn_can_be_called_in_a_unit_test():
    fn = TokenizeFn(**WORDS)
    assert list(fn.process("a b")) == [{"text": "a b", "tokens": ["a", "b"]}]
    assert [rows.to_pydict() for rows in fn.process(pa.record_batch({"text": ["c"]}))] == [{"tokens": [["c"]]}]
    with pytest.raises(InputError, match="missing or null"):
        fn.process(None)


@pytest.mark.parametrize("settings", [{}, {"timeout": 60}])
def test_only_bad_records_become_dead_letters(settings):
    with pipeline() as p:
        step = beam.ParDo(TokenizeFn(**WORDS)).with_exception_handling(**settings)
        good, bad = given(p, ["a", None, {"text": "b"}, 5]) | step
        assert_that(good | beam.Map(lambda row: row["tokens"]), equal_to([["a"], ["b"]]), label="good")
        assert_that(bad | beam.Keys(), equal_to([None, 5]), label="bad")


def test_catching_an_error_from_a_shared_batch_loses_nothing_in_silence():
    step = beam.ParDo(TokenizeFn(**WORDS)).with_exception_handling(allow_unsafe_userstate_in_process=True)
    with pytest.raises(Exception, match="use with_rejects"), pipeline() as p:
        given(p, [None, *"abcdefghij"]) | step


def test_pairs_dataclasses_and_nested_fields_keep_their_form():
    nested = {"translation": {"en": "a"}}
    cases = [
        (("k", "a"), "text", ("k", {"text": "a", "tokens": ["a"]})),
        ((1, Note(2, "a")), "text", (1, beam.Row(id=2, text="a", tokens=["a"]))),
        (Note(2, "a"), "text", beam.Row(id=2, text="a", tokens=["a"])),
        (nested, "translation.en", nested | {"tokens": ["a"]}),
        (beam.Row(note=Note(2, "a")), "note.text", beam.Row(note=Note(2, "a"), tokens=["a"])),
    ]
    for element, column, expected in cases:
        assert TokenizeFn(**WORDS, text_column=column).process(element) == [expected]
    [(key, rows)] = TokenizeFn(**WORDS, text_column="translation.en").process((7, pa.RecordBatch.from_pylist([nested])))
    assert (key, rows["tokens"].to_pylist()) == (7, [["a"]])
    with pytest.raises(ValueError, match="different keys"):
        TokenizeFn(SAMPLE_TOKENIZER, pack=8).process(("k", "a"))
    with pipeline() as p:
        grouped = p | beam.Create([("k", "a"), ("k", "b c")]) | Tokenize(**WORDS) | beam.GroupByKey()
        assert_that(grouped | beam.MapTuple(lambda k, rows: (k, len(list(rows)))), equal_to([("k", 2)]))


def test_a_reject_can_be_tried_again():
    batch = pa.record_batch({"id": [1, 2, 3], "text": ["a", None, "far too long"]})
    strict = Tokenize(SAMPLE_TOKENIZER, tokenizer_option={"max_text_bytes": 5})
    with pipeline() as p:
        rows, rejects = given(p, [batch]) | strict.with_rejects()
        again, still = rejects | beam.Map(lambda bad: bad.element) | "Again" >> Tokenize(**WORDS).with_rejects()
        ids = (rows, again) | beam.Flatten() | ToDicts() | beam.Map(lambda row: row["id"])
        assert_that(ids, equal_to([1, 3]), label="rows")
        assert_that(still | beam.Map(lambda bad: bad.element.to_pylist()), equal_to([[{"id": 2, "text": None}]]))


def test_labels_of_earlier_tokens_are_dropped():
    old = {"text": "a b", "input_ids": [1, 2, 3], "labels": [1, 2, 3]}
    assert list(TokenizeFn(SAMPLE_TOKENIZER, offsets="none").process(old)[0]) == ["text", "input_ids"]
    with pipeline() as p:
        rows = p | beam.Create([Old(**old)]) | Tokenize(SAMPLE_TOKENIZER, offsets="none")
        assert [name for name, _ in named_fields_from_element_type(rows.element_type)] == ["text", "input_ids"]
        assert_that(rows | beam.Reshuffle() | beam.Map(lambda row: row.input_ids), equal_to(reference_ids(["a b"])))


@pytest.mark.parametrize(
    ("options", "column", "expected"),
    [
        ({"span_column": "spans", "labels": ["LOC"]}, "labels", [0, 1]),
        ({"pack": 4, "eos_token": "$", "keep": ["text"]}, "text", ["a mill"]),
    ],
)
def test_rows_keep_a_schema(options, column, expected):
    with pipeline() as p:
        rows = p | beam.Create([Tagged("a mill", [Span(2, 6, "LOC")])]) | Tokenize("whitespace", **options)
        assert column in dict(named_fields_from_element_type(rows.element_type))
        assert_that(rows | beam.Reshuffle() | beam.Map(lambda row: list(getattr(row, column))), equal_to([expected]))


BETWEEN = {
    "rebuilt": lambda: beam.Map(lambda batch: pa.record_batch({"text": batch["text"]})),
    "shuffled": beam.Reshuffle,
    "single": lambda: ToDicts() | beam.Map(lambda row: row["text"]),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_rows_keep_their_order_through_the_users_steps(corpus, tmp_path, between):
    with pipeline(3) as p:
        texts = p | ReadCorpus(corpus, chunk_size="2kB") | BETWEEN[between]()
        texts | Tokenize(SAMPLE_TOKENIZER, keep=[]) | WriteShards(tmp_path / "out")
    assert read(tmp_path / "out")["input_ids"].to_pylist() == reference_ids(TEXTS)


def test_shuffled_single_rows_do_not_each_get_a_shard(corpus, tmp_path):
    with pipeline() as p:
        p | ReadCorpus(corpus, chunk_size="2kB") | ToDicts() | beam.Reshuffle() | WriteShards(tmp_path / "out")
    assert len(list((tmp_path / "out").glob("part-*"))) == 1


@pytest.mark.parametrize("seed", range(3))
def test_fields_and_types_may_first_appear_in_any_row(tmp_path, seed):
    late = {"note": "x", "tags": ["a"], "score": 0.5, "meta": {"a": 1, "b": "x"}}
    early = {"note": None, "tags": [], "score": 1, "meta": {"a": 1}}
    starts = {name: random.Random(f"{seed}{name}").randrange(60) for name in [*late, "new"]}
    records = [{"id": id} | {name: (late if id >= starts[name] else early)[name] for name in late} for id in range(60)]
    records[starts["new"]]["new"] = True
    with pipeline(2) as p:
        given(p, records) | beam.Reshuffle() | WriteShards(tmp_path)
    expected = [{"new": None} | record | {"meta": {"b": None} | record["meta"]} for record in records]
    assert read(tmp_path).sort_by("id").to_pylist() == expected


def test_megatron_takes_the_options_of_the_job_and_refuses_to_lose_labels(corpus, tmp_path):
    with pipeline() as p:
        rows = p | ReadCorpus(corpus) | Tokenize(SAMPLE_TOKENIZER, append_eos=True)
        rows | WriteShards(tmp_path / "out", format="megatron")
    assert tokenize(corpus, tmp_path / "job", "--append-eos", "--format", "megatron") == 0
    ours, theirs = ([path.read_bytes() for path in sorted(tmp_path.glob(f"{name}/part-*"))] for name in ("out", "job"))
    assert len(ours) == 2 and ours == theirs
    with pytest.raises(Exception, match="would lose labels"), pipeline() as p:
        given(p, [{"input_ids": [1], "labels": [1]}]) | WriteShards(tmp_path / "labels", format="megatron")


def test_batches_become_rows_with_a_schema_and_examples(corpus):
    def ids_in(example):
        return list(feature_values(parse_features(example), "input_ids"))

    with pipeline() as p:
        batches = p | ReadCorpus(corpus, keep=["id"]) | Tokenize(SAMPLE_TOKENIZER)
        rows = batches | ToRows()
        assert {"input_ids", "id"} < dict(named_fields_from_element_type(rows.element_type)).keys()
        pairs = rows | beam.Reshuffle() | beam.Map(lambda row: (row.id, list(row.input_ids)))
        assert_that(pairs, equal_to(list(enumerate(reference_ids(TEXTS)))), label="rows")
        for name, source in {"batches": batches, "single": rows}.items():
            ids = source | name >> ToTFExamples() | f"Parse {name}" >> beam.Map(ids_in)
            assert_that(ids, equal_to(reference_ids(TEXTS)), label=f"Check {name}")


def test_examples_keep_their_windows():
    def seen(example, within=beam.DoFn.WindowParam):
        return feature_values(parse_features(example), "at")[0], int(within.start)

    with pipeline() as p:
        rows = given(p, range(20)) | beam.Map(lambda at: window.TimestampedValue({"at": at}, at))
        examples = rows | beam.WindowInto(window.SlidingWindows(10, 5)) | ToTFExamples() | beam.Map(seen)
        assert_that(examples, equal_to([(at, at // 5 * 5 - back) for at in range(20) for back in (0, 5)]))


@pytest.mark.parametrize("form", [str, lambda text: pa.record_batch({"text": [text]})])
@pytest.mark.parametrize("shape", [{"max_length": 5, "overlap": 1}, {"pack": 4}])
def test_markers_padding_and_overlap_are_not_counted_and_get_their_own_ids(form, shape, tmp_path):
    texts = ["a b c d e a b", "a </s>", ""]
    markers = {"prepend_bos": True, "bos_token": "<s>", "append_eos": True, "eos_token": "</s>"}
    with pipeline() as p:
        rows = given(p, list(map(form, texts))) | Tokenize(**WORDS, **markers, **shape, pad=True, pad_token="<pad>")
        counts = rows | CountTokens()
        counted = counts | ToDicts() | beam.Map(lambda row: (row["token"], row["count"]))
        assert_that(counted, equal_to(list(Counter(" ".join(texts).split()).items())))
        vocab = counts | BuildVocab() | beam.Map(lambda vocab: vocab.save(tmp_path / "vocab.json") or vocab)
        rows | ApplyVocab(vocab) | WriteShards(tmp_path / "out")
    assert "token_kinds" not in read(tmp_path / "out").schema.names
    assert Vocab.load(tmp_path / "vocab.json").roles["eos_token"] == "</s>"
    direct = TokenizeFn(**WORDS, **markers, **shape, pad=True, vocab=tmp_path / "vocab.json")
    batches = direct.process(pa.record_batch({"text": texts}))
    assert read(tmp_path / "out")["input_ids"].to_pylist() == [i for b in batches for i in b["input_ids"].to_pylist()]


def test_a_vocabulary_that_lacks_a_marker_is_refused():
    with pytest.raises(Exception, match="lacks the marker '</s>'"), pipeline() as p:
        given(p, ["a"]) | Tokenize(**WORDS, append_eos=True, eos_token="</s>") | ApplyVocab(Vocab(["a"]))


def test_the_transforms_import_without_fcntl():
    code = "import sys, apache_beam; sys.modules['fcntl'] = None; import tokenmill.transforms"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_signatures_name_and_type_every_option(repo_root):
    script = runpy.run_path(str(repo_root / "scripts" / "make-keywords"))
    assert inspect.getsource(keywords) == script["source"](), "an option has changed: run scripts/make-keywords"
    for transform, name, default in [(Tokenize, "append_eos", False), (WriteShards, "format", "parquet")]:
        parameter = inspect.signature(transform).parameters[name]
        assert parameter.default == default and parameter.annotation is not parameter.empty
