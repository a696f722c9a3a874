"""Each runner beside the pool, and a job of very many files."""

import importlib.util
import json
import subprocess
import sys

from benchmarks.harness import MB, ROOT, Bench, Table, time_command

RUNNERS = ["dask", "prism", "flink", "spark"]
CONTESTANT = [sys.executable, "-m", "benchmarks.runners_contestant"]
TIME_LIMIT = 600


def run(bench: Bench) -> None:
    from huggingface_hub import hf_hub_download

    model = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    _runners(bench, model)
    _many_files(bench, model)


def _runners(bench: Bench, model: str) -> None:
    """Start-up is the time of the same job on a few kilobytes, with the engine already up and warm."""
    corpus = [bench.sample(name, 2 if bench.quick else None) for name in ("en", "code")]
    megabytes = sum(path.stat().st_size for path in corpus) / MB
    small = [bench.sample(name, 0.01) for name in ("en", "code")]
    names = ["local", *(name for name in RUNNERS[: 1 if bench.quick else None] if _is_fetched(name))]
    table, rates = Table(f"Runners: GPT-2 with offsets, {megabytes:.0f} MB to Parquet, two workers"), {}
    for name in names:
        command = [*CONTESTANT, "runner", name, model, bench.new_folder(), *small, *corpus]
        isolated = [ROOT / "scripts" / "isolated", "timeout", TIME_LIMIT, *command]
        seconds = json.loads(time_command(isolated).stdout)
        rates[name] = megabytes / (seconds["whole"] - seconds["start-up"])
        table.measure(f"{name}: start the engine and run a first job", seconds["first"], unit="s")
        table.measure(f"{name}: start-up of each job", seconds["start-up"], unit="s")
        table.measure(f"{name}: the whole job", seconds["whole"], unit="s")
        if name != "local":
            table.compare(f"{name}: past start-up", rates[name], "local", rates["local"], target=0.7)


def _is_fetched(name: str) -> bool:
    if name == "dask":
        return importlib.util.find_spec("distributed") is not None
    fetched = subprocess.run([ROOT / "scripts" / "fetch-runners", name], stdout=sys.stderr).returncode == 0
    if not fetched:
        print(f"{name} could not be fetched, and is left out", file=sys.stderr)
    return fetched


def _many_files(bench: Bench, model: str) -> None:
    count = 1000 if bench.quick else 100_000
    table, folder = Table(f"{count:,} files of one line each"), bench.new_folder()
    for number in range(count):
        path = folder / f"{number // 1000:03d}" / f"document-{number:06d}.jsonl"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f'{{"text": "This is document {number}."}}\n')
    timing = time_command([*CONTESTANT, "files", model, folder, bench.new_folder()])
    for case, (figure, unit) in json.loads(timing.stdout).items():
        table.measure(case, figure, unit=unit)
