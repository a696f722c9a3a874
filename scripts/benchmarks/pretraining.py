"""A pretraining mix, with a budget, a split, packing and a shuffle, beside the plain job and datatrove."""

import json
import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.harness import MB, TOKENMILL, Bench, Table, Timing, peer_python, time_command

WEIGHTS = {"en": 2, "code": 3}
PEER_MB = 20
DATATROVE = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger

if __name__ == "__main__":
    tokenizer, inputs, out = sys.argv[1:]
    write = DocumentTokenizer(f"{out}/parts", tokenizer_name_or_path=tokenizer, eos_token="<|endoftext|>")
    LocalPipelineExecutor([JsonlReader(inputs), write], tasks=2, workers=2, logging_dir=f"{out}/log1").run()
    merge = DocumentTokenizerMerger(f"{out}/parts", f"{out}/merged", "mix", shuffle=True)
    LocalPipelineExecutor([merge], tasks=1, logging_dir=f"{out}/log2").run()
"""


def run(bench: Bench) -> None:
    gpt2 = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    table = Table("A pretraining mix: GPT-2, two workers, start-up included")
    _mix(bench, _copies(bench, 1, 5), gpt2, "bin", None)  # compiles

    inputs = _copies(bench, 1 if bench.quick else 4, 20 if bench.quick else None)
    size = _megabytes(inputs)
    for format in ("parquet", "bin"):
        plain, totals = _job(bench, inputs, gpt2, format=format)
        table.measure(f"Plain job, {format}, {size:.0f} MB", size / plain.seconds, unit="MB/s")
        most = min(source["tokens"] * sum(WEIGHTS.values()) / WEIGHTS[source["name"]] for source in totals)
        for case, budget in (("no budget", None), ("a budget of most of it", int(0.9 * most))):
            mixed = _mix(bench, inputs, gpt2, format, budget)
            table.compare(f"Mix, {format}, {case}", size / mixed.seconds, "plain job", size / plain.seconds, target=0.5)

    small, sample = _copies(bench, 1, 0.5), _copies(bench, 1, (4 if bench.quick else PEER_MB) / 2)
    shorter, longer = (_datatrove(bench, folders, gpt2) for folders in (small, sample))
    theirs = shorter + (longer - shorter) * (size - _megabytes(small)) / (_megabytes(sample) - _megabytes(small))
    table.compare("The last of those", size / mixed.seconds, "datatrove, with its merger", size / theirs, target=20)
    table.measure(f"Largest process, {size:.0f} MB", mixed.peak_mib, unit="MiB")
    if not bench.quick:
        inputs = _copies(bench, 40, None)
        large = _mix(bench, inputs, gpt2, "bin", 10 * budget)
        table.measure(f"Largest process, {_megabytes(inputs):.0f} MB", large.peak_mib, unit="MiB")
    print(
        "\nThe mix has two sources, a validation split, rows of 2,048 tokens and a shuffle. The input is en and code "
        "several times over. datatrove has no budget, split or packing; its time is the line through two smaller runs."
    )


def _copies(bench: Bench, times: int, megabytes: float | None) -> Path:
    folder = bench.new_folder()
    for name in WEIGHTS:
        for number in range(times):
            shutil.copy(bench.sample(name, megabytes), folder / f"{name}-{number:02}.jsonl")
    return folder


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.iterdir()) / MB


def _job(bench: Bench, inputs: Path, tokenizer: str, **options: object) -> tuple[Timing, list[dict]]:
    folder = bench.new_folder()
    sources = [{"name": name, "inputs": f"{inputs}/{name}-*", "weight": weight} for name, weight in WEIGHTS.items()]
    config = {"tokenizer": tokenizer, "sources": sources, "output": str(folder / "out"), "workers": 2, **options}
    (folder / "job.yaml").write_text(json.dumps(config))
    timing = time_command([*TOKENMILL, "run", folder / "job.yaml"])
    totals = json.loads(max(folder.rglob("manifest.json")).read_text())["sources"]
    shutil.rmtree(folder)
    return timing, totals


def _mix(bench: Bench, inputs: Path, tokenizer: str, format: str, budget: int | None) -> Timing:
    options = {"split": {"validation": 0.02}, "pack": 2048, "shuffle": 1, "token_budget": budget}
    return _job(bench, inputs, tokenizer, format=format, **options)[0]


def _datatrove(bench: Bench, inputs: Path, tokenizer: str) -> float:
    python = peer_python("datatrove", "datatrove", "tokenizers<1", "orjson", "regex", "xxhash")
    (script := bench.new_folder() / "peer.py").write_text(DATATROVE)
    return time_command([python, script, tokenizer, inputs, script.parent]).seconds
