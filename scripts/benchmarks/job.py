"""The whole `tokenmill tokenize` command, start-up included, beside what people run instead."""

import shutil
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import pyarrow as pa
from huggingface_hub import hf_hub_download

from benchmarks.harness import MB, TOKENMILL, Bench, Table, Timing, peer_python, time_command
from tokenmill.config import TokenizeJob
from tokenmill.formats.reading.read import read_chunk
from tokenmill.formats.writing import shards
from tokenmill.jobs.tokenize_run import TokenizeRun

PEERS_SCRIPT = Path(__file__).with_name("job_peers.py")
PEER_REQUIREMENTS = {
    "datatrove": ("datatrove", "tokenizers<1", "orjson", "regex", "xxhash"),
    "gigatoken": ("gigatoken", "pyarrow", "numpy"),
}
SLOW_PEER_MB = 20
FILE_MB = 35


def run(bench: Bench) -> None:
    gpt2 = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    corpus = [bench.sample(name, 2 if bench.quick else None) for name in ("en", "code")]
    files = _in_files(bench, corpus, FILE_MB)
    large = _repeated(bench, files, 1 if bench.quick else 4)
    small = _in_files(bench, [bench.sample("en", 0.1 if bench.quick else 1)], FILE_MB)
    _ours(bench, [bench.sample("en", 20)], gpt2)  # compiles

    table = Table("The whole command: GPT-2, two workers")
    with_offsets = _ours(bench, files, gpt2)
    peer_small = {}
    for peer, does, target in (
        ("datasets", "datasets.map, same columns", 20),
        ("datatrove", "datatrove, ids only", 15),
    ):
        seconds, peer_small[peer] = _slow_peer_seconds(bench, peer, gpt2, small, _megabytes(files))
        case = f"en + code, {_megabytes(files):.0f} MB, offsets"
        table.compare(case, _rate(files, with_offsets), does, _megabytes(files) / seconds, target=target)
    ids_only = _ours(bench, large, gpt2, "--offsets", "none")
    _peer(bench, "gigatoken", gpt2, small)
    theirs = _rate(large, _peer(bench, "gigatoken", gpt2, large))
    table.compare(f"{_megabytes(large):.0f} MB, ids only", _rate(large, ids_only), "gigatoken script", theirs, target=1)
    seconds = min(_ours(bench, small, gpt2).seconds for _ in range(2))
    case = f"{_megabytes(small):.1f} MB, offsets"
    table.compare(case, seconds, "datatrove", peer_small["datatrove"], unit="s", target=1, lower_is_better=True)
    table.measure("`tokenize --help`", time_command([*TOKENMILL, "tokenize", "--help"]).seconds, unit="s")
    large_with_offsets = _ours(bench, large, gpt2)
    for inputs, timing in ((files[:3], _ours(bench, files[:3], gpt2)), (large, large_with_offsets)):
        case = f"Largest process, {_megabytes(inputs):.0f} MB, offsets"
        table.measure(case, timing.peak_mib, unit="MiB", at_most=1024)
    table.measure(
        "CPU for checksums, counts and receipts", _cost_of_checks(bench, files[:1], gpt2), unit="%", at_most=5
    )
    print(
        f"\nThe {_megabytes(large):.0f} MB input is en + code {len(large) // len(files)} times over, so word caches on "
        f"both sides remember it. datasets.map and datatrove ran on {_megabytes(small):.1f} MB and on a sample; their "
        "time for the whole input is the line through those two points, so their start-up is counted once."
    )

    table = Table("Two workers against one, with offsets")
    _compare_workers(table, "gpt2", files, with_offsets, _ours(bench, files, gpt2, workers=1))
    if not bench.quick:
        _compare_workers(table, "gpt2", large, large_with_offsets, _ours(bench, large, gpt2, workers=1))
    # Each input keeps one worker busy for some ten seconds, so that start-up is not most of the result.
    half = large[: len(large) // 2]
    others = {
        "google-bert/bert-base-uncased": half,
        "google-t5/t5-small": half,
        "whitespace": half,
        "jieba": [bench.sample("zh"), bench.sample("multi")],
        "moses:en": files[:2],
    }
    for name, inputs in ({"moses:en": small} if bench.quick else others).items():
        spec = hf_hub_download(name, "tokenizer.json") if "/" in name else name
        _ours(bench, small, spec)  # compiles
        _compare_workers(table, name, inputs, _ours(bench, inputs, spec), _ours(bench, inputs, spec, workers=1))


def _compare_workers(table: Table, name: str, inputs: Sequence[Path], two: Timing, one: Timing) -> None:
    case = f"{name}, {_megabytes(inputs):.0f} MB"
    table.compare(case, _rate(inputs, two), "one worker", _rate(inputs, one), target=1.7)


def _ours(bench: Bench, inputs: Sequence[Path], tokenizer: str, *flags: str, workers: int = 2) -> Timing:
    command = [*TOKENMILL, "tokenize", *inputs, "--tokenizer", tokenizer, "--workers", workers, *flags]
    return _in_new_folder(bench, lambda output: time_command([*command, "--output", output]))


def _peer(bench: Bench, peer: str, tokenizer: str, inputs: Sequence[Path]) -> Timing:
    python = peer_python(peer, *PEER_REQUIREMENTS[peer]) if peer in PEER_REQUIREMENTS else sys.executable
    command = [python, "-P", PEERS_SCRIPT, peer, tokenizer]
    return _in_new_folder(bench, lambda output: time_command([*command, output, *inputs]))


def _in_new_folder(bench: Bench, command: Callable[[Path], Timing]) -> Timing:
    timing = command(output := bench.new_folder())
    shutil.rmtree(output)
    return timing


def _slow_peer_seconds(
    bench: Bench, peer: str, tokenizer: str, small: Sequence[Path], megabytes: float
) -> tuple[float, float]:
    """Its time for `megabytes`, worked out from two smaller runs; and its time for `small`."""
    halves = [bench.sample(name, (2 if bench.quick else SLOW_PEER_MB) / 2) for name in ("en", "code")]
    sample = _in_files(bench, halves, FILE_MB)
    longer = _peer(bench, peer, tokenizer, sample).seconds
    shorter = min(_peer(bench, peer, tokenizer, small).seconds for _ in range(2))
    per_megabyte = (longer - shorter) / (_megabytes(sample) - _megabytes(small))
    return shorter + per_megabyte * (megabytes - _megabytes(small)), shorter


def _cost_of_checks(bench: Bench, inputs: Sequence[Path], tokenizer: str) -> float:
    """The job's work on its chunks, against a bare loop over the same reader, tokenizer and writer."""
    job = TokenizeRun(TokenizeJob(inputs=inputs, tokenizer=tokenizer, output=bench.new_folder(), trace=False))
    task, chunks = job.plan([job.files])

    def checked() -> None:
        for chunk in chunks:
            task(chunk, lambda *_: None)

    def encode(texts: pa.Array) -> pa.RecordBatch:
        task.builder.tokenizer.count_special_text(texts)  # for the summary, and not one of the checks
        return task.builder.tokenizer.encode_arrow(texts)

    def bare() -> None:
        no_hash = mock.Mock(update=len, hexdigest=str)
        with mock.patch.object(shards.xxhash, "xxh3_128", lambda: no_hash):
            for chunk in chunks:
                texts = (batch.records["text"] for batch in read_chunk(chunk, task.reading))
                task.writer.write(task.folder.url, chunk.number, map(encode, texts))

    def cpu_seconds(work: Callable[[], None]) -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    rounds = [(cpu_seconds(checked), cpu_seconds(bare)) for _ in range(5)]
    return 100 * (min(ours for ours, _ in rounds) / min(theirs for _, theirs in rounds) - 1)


def _in_files(bench: Bench, sources: Sequence[Path], megabytes: float) -> list[Path]:
    """The sources cut into files in a folder of their own, since the peers share out whole files."""
    folder, files = bench.new_folder(), []
    for source in sources:
        with source.open("rb") as lines:
            while content := lines.read(int(megabytes * MB)) + lines.readline():
                files.append(folder / f"{len(files):03d}.jsonl")
                files[-1].write_bytes(content)
    return files


def _repeated(bench: Bench, files: Sequence[Path], times: int) -> list[Path]:
    folder = bench.new_folder()
    for index, file in enumerate([*files] * times):
        shutil.copy(file, folder / f"{index:03d}.jsonl")
    return sorted(folder.iterdir())


def _megabytes(files: Sequence[Path]) -> float:
    return sum(file.stat().st_size for file in files) / MB


def _rate(files: Sequence[Path], timing: Timing) -> float:
    return _megabytes(files) / timing.seconds
