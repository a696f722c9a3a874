"""A stream with late rows, and what a runner must make of it."""

from collections import Counter

import apache_beam as beam
from apache_beam.coders import StrUtf8Coder
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms import trigger, window

import tokenmill
from support.jobs import SAMPLE_TOKENIZER, reference_ids
from tokenmill.cli.main import run
from tokenmill.transforms import CountTokens, Tokenize, WriteShards

FIRST, SECOND = "19700101T000000Z-19700101T000010Z", "19700101T000010Z-19700101T000020Z"
TEXTS = {FIRST: ["the mill", "the river", "late flour"], SECOND: ["the wheel", "水车 wheel"]}


def at(second, text):
    return window.TimestampedValue(text, second)


def add_late_stream(pipeline, output):
    stream = Stream(StrUtf8Coder())  # a Java runner decodes the elements itself
    stream = stream.add_elements([at(1, "the mill"), at(12, "the wheel")]).add_elements([at(3, "the river")])
    stream = stream.advance_watermark_to(11).add_elements([at(13, "水车 wheel")]).advance_watermark_to(15)
    stream = stream.add_elements([at(2, "late flour")]).advance_watermark_to_infinity()
    windows = beam.WindowInto(
        window.FixedWindows(10),
        trigger=trigger.AfterWatermark(late=trigger.AfterCount(1)),
        accumulation_mode=trigger.AccumulationMode.DISCARDING,
        allowed_lateness=100,
    )
    texts = pipeline | stream.with_output_types(str) | windows
    texts | CountTokens("whitespace") | "WriteCounts" >> WriteShards(output / "counts")
    return texts | Tokenize(SAMPLE_TOKENIZER) | WriteShards(output / "shards")


def check_late_stream(output):
    for kind in ("shards", "counts"):
        assert sorted(path.name for path in (output / kind).iterdir()) == [FIRST, SECOND]
    for name, texts in TEXTS.items():
        rows = tokenmill.read_output(output / "shards" / name).read_all().to_pylist()
        assert sorted((row["text"], row["input_ids"]) for row in rows) == sorted(
            zip(texts, reference_ids(texts), strict=True)
        )
        counts = Counter()
        for row in tokenmill.read_output(output / "counts" / name).read_all().to_pylist():
            counts[row["token"]] += row["count"]
        assert counts == Counter(" ".join(texts).split())
        assert run(["verify", str(output / "shards" / name)]) == 0
