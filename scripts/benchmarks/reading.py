"""Reading in one thread, each format beside a bare loop, and a plan of many files."""

import csv
import gzip
import io
import json
import pickle
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import MB, Bench, Table
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import plan_chunks
from tokenmill.formats.reading.read import read_chunk


class Record(msgspec.Struct):
    text: str


def ours(path: Path, **options: object) -> int:
    """Plan and read, with every check, to Arrow batches."""
    plan = plan_chunks(path, ReadOptions.from_mapping(options))
    return sum(len(batch.records) for chunk in plan.chunks for batch in read_chunk(chunk, plan.reading))


def msgspec_loop(path: Path) -> int:
    """Parse each line to a Python string and drop it."""
    decode, count = msgspec.json.Decoder(Record).decode, 0
    with pa.input_stream(path) if path.suffix != ".jsonl" else path.open("rb", buffering=0) as stream:
        for line in io.BufferedReader(stream, 1 << 20):
            decode(line)
            count += 1
    return count


def msgspec_whole(path: Path) -> int:
    return len(msgspec.json.decode(path.read_bytes(), type=list[Record]))


def arrow_csv(path: Path) -> int:
    reader = pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(use_threads=False, block_size=4 << 20),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(include_columns=["text"], column_types={"text": pa.string()}),
    )
    return sum(map(len, reader))


def line_loop(path: Path) -> int:
    with path.open(newline="\n", encoding="utf-8") as file:
        return sum(1 for line in file if line.strip(" \t\r\n"))


def parquet_loop(path: Path) -> int:
    return sum(map(len, pq.ParquetFile(path).iter_batches(1000, columns=["text"], use_threads=False)))


def checked_parquet_loop(path: Path) -> int:
    """The same work as ours: Parquet's reader passes on strings that are not UTF-8."""
    count = 0
    for batch in pq.ParquetFile(path).iter_batches(1000, columns=["text"], use_threads=False):
        batch.validate(full=True)
        count += len(batch)
    return count


def best(read: Callable[[], int], repeats: int) -> tuple[float, int]:
    """The least CPU time of several runs, so that loading compiled code is left out; and the records read."""
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        count = read()
        seconds.append(time.process_time() - started)
    return min(seconds), count


def other_formats(bench: Bench, sample: Path, texts: list[str]) -> list[tuple[str, Path, str, Callable[[Path], int]]]:
    base = bench.scratch / "en"
    base.with_suffix(".jsonl.gz").write_bytes(gzip.compress(sample.read_bytes(), 1))
    base.with_suffix(".jsonl.zst").write_bytes(pa.compress(sample.read_bytes(), "zstd", asbytes=True))
    base.with_suffix(".json").write_bytes(msgspec.json.encode([Record(text) for text in texts]))
    base.with_suffix(".txt").write_bytes("\n".join(texts).encode())
    pq.write_table(pa.table({"text": texts}), base.with_suffix(".parquet"), row_group_size=500)
    with base.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    return [
        ("JSON Lines, gzip", base.with_suffix(".jsonl.gz"), "pyarrow and msgspec", msgspec_loop),
        ("JSON Lines, zstd", base.with_suffix(".jsonl.zst"), "pyarrow and msgspec", msgspec_loop),
        ("JSON array", base.with_suffix(".json"), "msgspec, all in memory", msgspec_whole),
        ("text", base.with_suffix(".txt"), "loop over lines", line_loop),
        ("CSV", base.with_suffix(".csv"), "pyarrow.csv", arrow_csv),
        ("Parquet", base.with_suffix(".parquet"), "pyarrow, with no check of the text", parquet_loop),
        ("Parquet", base.with_suffix(".parquet"), "pyarrow, checking UTF-8", checked_parquet_loop),
    ]


def run(bench: Bench) -> None:
    megabytes, repeats, files = (10, 2, 2000) if bench.quick else (100, 3, 100_000)
    table = Table("Reading, in MB of JSON Lines per CPU-second")

    def compare(case: str, path: Path, size: int, peer: str, read: Callable[[Path], int], **options: object) -> None:
        our_seconds, our_count = best(partial(ours, path, **options), repeats)
        seconds, count = best(partial(read, path), repeats)
        assert our_count == count, f"{case}: {our_count} records against {count}"
        target = {".jsonl": 0.8, ".csv": 2, ".parquet": 1}.get(path.suffix)
        table.compare(case, size / MB / our_seconds, peer, size / MB / seconds, target=target)

    samples = {corpus: bench.sample(corpus, megabytes) for corpus in ("en", "code", "multi", "zh")}
    samples["zh, escaped"] = bench.scratch / "escaped.jsonl"
    samples["zh, escaped"].write_text(
        "".join(json.dumps({"text": text}) + "\n" for text in bench.texts("zh", megabytes))
    )
    samples["10-byte texts"] = bench.scratch / "short.jsonl"
    samples["10-byte texts"].write_text("".join(f'{{"text":"{row:010d}"}}\n' for row in range(megabytes * 40_000)))
    for name, path in samples.items():
        compare(f"JSON Lines, {name}", path, path.stat().st_size, "msgspec loop", msgspec_loop)
    size = samples["en"].stat().st_size
    compare("JSON Lines, en, --keep id", samples["en"], size, "msgspec loop", msgspec_loop, keep="id")
    for case, path, peer, read in other_formats(bench, samples["en"], bench.texts("en", megabytes)):
        compare(f"{case}, en", path, size, peer, read)
    many_files(bench, files)


def many_files(bench: Bench, count: int) -> None:
    folder = bench.new_folder()
    for number in range(count):
        (folder / f"{number:06d}.jsonl").write_text('{"text": "one small document"}\n')
    table = Table(f"{count:,} files of one document each")
    started = time.perf_counter()
    plan = plan_chunks(folder, ReadOptions())
    table.measure("list and plan", time.perf_counter() - started, unit="s")
    table.measure(f"the plan, pickled ({len(plan.chunks)} chunks)", len(pickle.dumps(plan)) / MB, unit="MB")
    started = time.perf_counter()
    records = sum(batch.counts.records for chunk in plan.chunks for batch in read_chunk(chunk, plan.reading))
    table.measure("read", records / (time.perf_counter() - started), unit="files/s")
