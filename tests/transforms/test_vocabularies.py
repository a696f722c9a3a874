from collections import Counter

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import trigger, window
from support.counting import count_words, prose

from tokenmill import Vocab
from tokenmill.errors import ConfigError
from tokenmill.transforms import ApplyVocab, BuildVocab, CountTokens, Tokenize, TrainTokenizer

TEXTS = prose(4, 60)


def pipeline(workers=1):
    return beam.Pipeline("FnApiRunner", PipelineOptions([], direct_num_workers=workers))


def rows(batch):
    return [tuple(row.values()) for row in batch.to_pylist()]


def rows_with_window(batch, span=beam.DoFn.WindowParam):
    return [(int(span.start), *row) for row in rows(batch)]


@pytest.mark.parametrize("form", [str, lambda text: {"text": text}, lambda text: pa.record_batch({"text": [text]})])
@pytest.mark.parametrize("spills", [False, True])
def test_counts_equal_a_counter(form, spills, tmp_path):
    frequency = Counter(word for text in TEXTS for word in set(text.split()))
    options = {"spill_folder": tmp_path, "count_memory": "20kB"} if spills else {}
    with pipeline(3) as p:
        counts = p | beam.Create(map(form, TEXTS)) | CountTokens("whitespace", document_frequency=True, **options)
        expected = [(word, count, frequency[word]) for word, count in count_words(TEXTS).items()]
        assert_that(counts | beam.FlatMap(rows), equal_to(expected))
    assert bool(list(tmp_path.iterdir())) == spills


def test_a_stream_is_counted_per_window_with_late_data():
    def at(second, text):
        return [window.TimestampedValue(text, second)]

    stream = Stream().add_elements(at(1, "a b a") + at(12, "a c") + at(3, "b")).advance_watermark_to(11)
    stream = stream.add_elements(at(2, "a late")).advance_watermark_to_infinity()
    windows = beam.WindowInto(
        window.FixedWindows(10),
        trigger=trigger.AfterWatermark(late=trigger.AfterCount(1)),
        accumulation_mode=trigger.AccumulationMode.DISCARDING,
        allowed_lateness=100,
    )
    with beam.Pipeline(BundleBasedDirectRunner(), PipelineOptions([], streaming=True, allow_unsafe_triggers=True)) as p:
        counts = p | stream | windows | CountTokens("whitespace") | beam.FlatMap(rows_with_window)
        on_time, late = [(0, "a", 2), (0, "b", 2), (10, "a", 1), (10, "c", 1)], [(0, "a", 1), (0, "late", 1)]
        assert_that(counts, equal_to(on_time + late))


@pytest.mark.parametrize(
    ("windows", "expected"),
    [
        (window.SlidingWindows(10, 5), [(-5, "a", 1), (0, "a", 2), (5, "a", 1), (45, "a", 1), (50, "a", 1)]),
        (window.Sessions(10), [(1, "a", 2), (50, "a", 1)]),
    ],
)
def test_overlapping_and_merging_windows(windows, expected):
    with pipeline() as p:
        texts = p | beam.Create([1, 7, 50]) | beam.Map(lambda second: window.TimestampedValue("a", second))
        counts = texts | beam.WindowInto(windows) | CountTokens("whitespace")
        assert_that(counts | beam.FlatMap(rows_with_window), equal_to(expected))


def test_each_window_builds_and_applies_its_own_vocabulary():
    with pipeline() as p:
        texts = (
            p
            | beam.Create([(1, "a a b"), (15, "b b a")])
            | beam.MapTuple(lambda at, text: window.TimestampedValue(text, at))
        )
        words = texts | beam.WindowInto(window.FixedWindows(10)) | Tokenize("whitespace")
        ids = words | ApplyVocab(words | CountTokens() | BuildVocab(min_count=2))
        assert_that(ids | beam.Map(lambda row: row["input_ids"]), equal_to([[0, 0, 1], [0, 0, 1]]))


def test_counts_from_several_sources_build_one_vocabulary():
    with pipeline(2) as p:
        counted = p | beam.Create(TEXTS) | CountTokens("whitespace")
        earlier = p | "Earlier" >> beam.Create([pa.table({"token": ["old", "a"], "count": [10**10, 7]})])
        vocab = (counted, earlier) | beam.Flatten() | BuildVocab(max_size=20)
        assert_that(vocab, equal_to([Vocab(count_words(TEXTS) + Counter(old=10**10, a=7), 20)]))


def test_a_fixed_vocabulary_is_applied_to_batches():
    with pipeline() as p:
        batches = p | beam.Create([pa.record_batch({"tokens": [["b", "z"], None, []]})])
        ids = batches | ApplyVocab(Vocab(["a", "b"])) | beam.Map(lambda batch: batch["input_ids"].to_pylist())
        assert_that(ids, equal_to([[[1, 2], None, []]]))


@pytest.mark.parametrize(
    ("elements", "step", "message"),
    [
        ([], lambda: CountTokens("whitespace") | BuildVocab(), "holds no tokens"),
        ([""], lambda: TrainTokenizer(vocab_size=300), "holds no tokens"),
        ([{"body": "a"}], lambda: CountTokens("whitespace"), "nothing to count in 'text'"),
        ([{"text": ["a", 5]}], lambda: CountTokens("whitespace"), "not valid text"),
        (["a"], CountTokens, "nothing to count in 'tokens'"),
        (["a"], lambda: ApplyVocab(Vocab(["a"])), "needs a list of 'tokens'"),
    ],
)
def test_bad_input_fails_the_pipeline(elements, step, message):
    with pytest.raises(Exception, match=message), pipeline() as p:
        p | beam.Create(range(len(elements))) | beam.Map(elements.__getitem__) | step()


def test_bad_options_fail_at_construction():
    with pytest.raises(ConfigError, match="smaller than the alphabet"):
        TrainTokenizer(vocab_size=100)


def test_keywords_are_checked_and_converted_as_a_config_is():
    for transform in (CountTokens, BuildVocab, TrainTokenizer):
        with pytest.raises(ConfigError, match="unknown option 'min_cuont'"):
            transform(min_cuont=2)
    with beam.Pipeline("FnApiRunner") as p:
        counts = p | beam.Create(["a <s>"]) | CountTokens("whitespace", engine=False)
        vocab = counts | BuildVocab(reserved_token="<s>", special_token={"pad": "<pad>"})
        assert_that(vocab | beam.Map(lambda vocab: ("<s>" in vocab, "s" in vocab)), equal_to([(True, False)]))
