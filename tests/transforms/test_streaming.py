import time

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import window
from support.streams import FIRST, SECOND, add_late_stream, at, check_late_stream

import tokenmill
from tokenmill.cli.main import run
from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.window_folder import WindowFolders
from tokenmill.storage.files import Storage
from tokenmill.transforms import Tokenize, WriteShards

TEN_SECONDS = window.FixedWindows(10)


def pipeline():
    return beam.Pipeline(BundleBasedDirectRunner(), PipelineOptions([], streaming=True, allow_unsafe_triggers=True))


def shard_texts(folder):
    return [pq.read_table(path)["text"].to_pylist() for path in sorted(folder.glob("part-*"))]


def texts(folder):
    return tokenmill.read_output(folder).read_all()["text"].to_pylist()


def test_each_window_gets_its_shards_and_counts_late_rows_included(tmp_path):
    with pipeline() as p:
        add_late_stream(p, tmp_path)
    check_late_stream(tmp_path)
    assert shard_texts(tmp_path / "shards" / FIRST) == [["the mill", "the river"], ["late flour"]]


def test_a_row_past_the_allowed_lateness_is_still_written_and_names_keep_their_window(tmp_path):
    stream = Stream().add_elements([at(1, "a")]).advance_watermark_to(500).add_elements([at(2, "b"), at(11, "c")])
    with pipeline() as p:
        names = p | stream.advance_watermark_to_infinity() | beam.WindowInto(TEN_SECONDS) | WriteShards(tmp_path)
        seen = names | beam.Map(lambda name, span=beam.DoFn.WindowParam: f"{int(span.start)} {name}\n")
        seen | beam.Map(lambda line: (tmp_path / f".{line.replace('/', ' ').strip()}").touch())
    assert (texts(tmp_path / FIRST), texts(tmp_path / SECOND)) == (["a", "b"], ["c"])
    assert sorted(path.name for path in tmp_path.glob(".*")) == [
        f".0 {FIRST} part-00000-000.parquet",
        f".0 {FIRST} part-00001-000.parquet",
        f".10 {SECOND} part-00000-000.parquet",
    ]


def test_tokenize_keeps_timestamps_and_windows_and_holds_nothing_back():
    def stamped(row, when=beam.DoFn.TimestampParam, span=beam.DoFn.WindowParam):
        return row["tokens"], int(when), int(span.start)

    stream = Stream().add_elements([at(1, "a b"), at(12, "c")]).advance_watermark_to(30).add_elements([at(31, "d")])
    with pipeline() as p:
        rows = p | stream.advance_watermark_to_infinity() | beam.WindowInto(TEN_SECONDS) | Tokenize("whitespace")
        assert_that(rows | beam.Map(stamped), equal_to([(["a", "b"], 1, 0), (["c"], 12, 10), (["d"], 31, 30)]))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"flush_seconds": 1e6}, [["a", "b"]]),
        ({"flush_seconds": 60}, [["a"], ["b"]]),
        ({"flush_seconds": 1e6, "shard_size": "200B"}, [["a"], ["b"]]),
    ],
)
def test_an_open_window_is_flushed_on_time_and_on_size(tmp_path, options, expected):
    # A test stream's clock starts at zero.
    stream = (
        Stream().add_elements([at(1, "a")]).advance_processing_time(int(time.time()) + 3600).advance_watermark_to(2)
    )
    with pipeline() as p:
        p | stream.add_elements([at(3, "b")]).advance_watermark_to_infinity() | WriteShards(tmp_path, **options)
    assert shard_texts(tmp_path) == expected


def test_a_used_folder_and_merging_windows_are_refused(tmp_path):
    def write(text, windows=TEN_SECONDS, **options):
        stream = Stream().add_elements([at(1, text)]).advance_watermark_to_infinity()
        with pipeline() as p:
            p | stream | beam.WindowInto(windows) | WriteShards(tmp_path, **options)

    write("a")
    with pytest.raises(OutputError, match="overwrite=True"):
        write("b")
    with pytest.raises(OutputError, match="would mix"):
        write("b", window.GlobalWindows(), overwrite=True)
    with pytest.raises(ConfigError, match="merge"):
        write("b", window.Sessions(5), overwrite=True)
    write("b", overwrite=True)
    assert texts(tmp_path / FIRST) == ["b"]


def test_going_back_to_a_checkpoint_repeats_no_row(tmp_path):
    folders = WindowFolders(OutputFolder(str(tmp_path), Storage()), WriteOptions())
    for number, rows in [(0, "a"), (1, "b"), (2, "c"), (3, "d"), (1, "bcd"), (1, "bcd")]:
        folders.add("w", number, [pa.record_batch({"text": list(rows)})])
    assert shard_texts(tmp_path / "w") == [["a"], ["b", "c", "d"]]
    assert run(["verify", str(tmp_path / "w")]) == 0


def test_a_window_gains_columns_and_types_late_and_can_still_go_back(tmp_path):
    folders = WindowFolders(OutputFolder(str(tmp_path), Storage()), WriteOptions())
    folders.add("w", 0, [pa.record_batch({"text": [None]})])
    folders.add("w", 1, [pa.record_batch({"text": [None]}), pa.record_batch({"text": ["a"]})])
    for text in "bc":
        folders.add("w", 2, [pa.record_batch({"text": [text], "more": [1]})])
    rows = pq.read_table(tmp_path / "w").to_pydict()
    assert rows == {"text": [None, None, "a", "c"], "more": [None, None, None, 1]}
    assert run(["verify", str(tmp_path / "w")]) == 0
    with pytest.raises(OutputError, match="one schema"):
        folders.add("w", 3, [pa.record_batch({"text": [1]})])
