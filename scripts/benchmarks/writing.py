"""The shard writers beside pyarrow and Beam, and what each format and the shuffle cost a whole job."""

import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import tokenmill
from benchmarks.harness import MB, TOKENMILL, Bench, Table, Timing, time_command
from tokenmill.formats.tfrecord.examples import Example
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.shards import ShardWriter
from tokenmill.storage.files import Storage

GPT2 = "openai-community/gpt2"
RATE = "M tokens/s"
TUNED = {"input_ids": "BYTE_STREAM_SPLIT", "token_starts": "DELTA_BINARY_PACKED", "token_ends": "DELTA_BINARY_PACKED"}

# Globals, since Beam pickles whatever else a function refers to.
_BEAM_INPUT: list[pa.RecordBatch] = []
_BEAM_SECONDS: list[float] = []

Write = Callable[[pa.Table, Path], float | None]
"""Writes rows to a folder. One that times itself returns its seconds."""


def run(bench: Bench) -> None:
    tokenizer = tokenmill.load(GPT2)
    tables = {
        corpus: pa.table(tokenizer.encode_arrow(pa.array(bench.texts(corpus, 1 if bench.quick else 30))))
        for corpus in (["en"] if bench.quick else ["en", "code", "multi"])
    }
    _parquet(bench, tables)
    _tfrecord(bench, tables["en"])
    _jobs(bench)


def _parquet(bench: Bench, tables: dict[str, pa.Table]) -> None:
    table = Table("Writing Parquet: GPT-2 tokens, one thread")
    for corpus, rows in tables.items():
        for case, columns in ((f"{corpus}, ids and offsets", rows), (f"{corpus}, ids", rows.select(["input_ids"]))):
            rate, size = _measure(bench, _ours(), columns)
            peers = {"pyarrow, tuned": _tuned_pyarrow} | ({"pyarrow, defaults": _pyarrow} if corpus == "en" else {})
            for peer, write in peers.items():
                their_rate, their_size = _measure(bench, write, columns)
                table.compare(case, rate, peer, their_rate, unit=RATE, target=2)
                table.compare(f"{case}, size", size, peer, their_size, unit="bytes/token", lower_is_better=True)


def _tfrecord(bench: Bench, rows: pa.Table) -> None:
    table = Table("Writing TFRecord: GPT-2 tokens of en, one thread; Beam's start-up is left out")
    for case, columns in (("ids and offsets", rows), ("ids", rows.select(["input_ids"]))):
        for compression in ("none", "gzip"):
            ours, _ = _measure(bench, _ours(format="tfrecord", compression=compression), columns)
            theirs, _ = _measure(bench, partial(_beam, compression), columns, repeats=1)
            name = f"{case}, gzip" if compression == "gzip" else case
            table.compare(name, ours, "Example messages to WriteToTFRecord", theirs, unit=RATE, target=10)


def _jobs(bench: Bench) -> None:
    inputs = [bench.sample(corpus, 1 if bench.quick else None) for corpus in ("en", "code")]
    megabytes = sum(path.stat().st_size for path in inputs) / MB
    table = Table(f"Whole jobs on en and code ({megabytes:.0f} MB), two workers, start-up included")

    def job(*flags: object, inputs: list[Path] = inputs, repeats: int = 2) -> Timing:
        timings = []
        for _ in range(1 if bench.quick else repeats):
            out = bench.new_folder()
            command = [*TOKENMILL, "tokenize", *inputs, "--tokenizer", GPT2, "--output", out, "--workers", 2, *flags]
            timings.append(time_command(command))
            shutil.rmtree(out)
        return min(timings, key=lambda timing: timing.seconds)

    plain, shuffled = job(), job("--shuffle", 1)
    rate = megabytes / plain.seconds
    table.compare("--shuffle", megabytes / shuffled.seconds, "Parquet, in order", rate, target=0.5)
    table.measure("--shuffle, peak memory", shuffled.peak_mib, unit="MiB", at_most=1024)
    if bench.quick:
        return
    small = job("--shuffle", 1, inputs=[bench.sample(corpus, megabytes / 20) for corpus in ("en", "code")], repeats=1)
    table.measure("--shuffle, peak memory on a tenth of the input", small.peak_mib, unit="MiB")
    for flags in (
        ["--format", "tfrecord"],
        ["--format", "tfrecord", "--compression", "gzip"],
        ["--format", "megatron"],
        ["--format", "bin", "--shards", "1"],
        ["--compression", "none"],
    ):
        table.compare(" ".join(flags), megabytes / job(*flags).seconds, "Parquet", rate)


def _measure(bench: Bench, write: Write, rows: pa.Table, repeats: int = 2) -> tuple[float, float]:
    """The best rate after a warm-up on some of the rows, and the bytes that a token takes."""
    tokens = len(rows["input_ids"].combine_chunks().flatten())
    seconds = []
    for part in [rows[: len(rows) // 10], *[rows] * repeats]:
        folder = bench.new_folder()
        started = time.perf_counter()
        seconds.append(write(part, folder) or time.perf_counter() - started)
        size = sum(path.stat().st_size for path in folder.iterdir())
        shutil.rmtree(folder)
    return tokens / min(seconds[1:]) / 1e6, size / tokens


def _ours(**options: str) -> Write:
    def write(rows: pa.Table, folder: Path) -> None:
        # The peers do not wait for the disk either. The whole jobs below do.
        writer = ShardWriter(WriteOptions(**options), rows.schema, storage=Storage(durable=False))
        writer.write(str(folder), 0, rows.to_batches(max_chunksize=1000))

    return write


def _pyarrow(rows: pa.Table, folder: Path, **options: object) -> None:
    pq.write_table(rows, folder / "part.parquet", **options)


def _tuned_pyarrow(rows: pa.Table, folder: Path) -> None:
    encodings = {f"{name}.list.element": TUNED[name] for name in rows.column_names}
    settings = {"compression": "zstd", "compression_level": 1, "use_dictionary": False, "write_statistics": False}
    _pyarrow(rows, folder, column_encoding=encodings, **settings)


def _beam(compression: str, rows: pa.Table, folder: Path) -> float:
    import apache_beam as beam

    _BEAM_INPUT[:] = rows.to_batches(max_chunksize=1000)
    with beam.Pipeline("FnApiRunner", argv=[]) as pipeline:
        records = pipeline | beam.Create([None]) | beam.FlatMap(_examples)
        records | beam.io.WriteToTFRecord(str(folder / "part"), file_name_suffix=".gz" * (compression == "gzip"))
    return _BEAM_SECONDS.pop()


def _examples(_: None) -> Iterator[bytes]:
    """Beam fuses this step with the writing, so each record is written before the next is asked for."""
    started = time.perf_counter()
    for batch in _BEAM_INPUT:
        for row in batch.to_pylist():
            example = Example()
            for name, values in row.items():
                example.features.feature[name].int64_list.value.extend(values)
            yield example.SerializeToString()
    _BEAM_SECONDS.append(time.perf_counter() - started)
