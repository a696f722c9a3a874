"""Each tokenizer through each interface, and each reader, writer and option through the command, as whole processes.

Reads `unseen.jsonl`: text that nothing was tuned on.
"""

import shutil
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import tokenmill
from benchmarks.harness import MB, TOKENMILL, Bench, time_command
from benchmarks.models import MODELS

NAMES = (
    "GPT-2",
    "Llama 3",
    "BERT uncased",
    "T5 .model",
    "XLM-R .json",
    "Mistral .model",
    "White space",
    "jieba",
    "Moses",
)
PROGRAMS = {
    "Python": """
import pyarrow as pa
for batch in pa.ipc.open_stream(arrow): tok.encode_arrow(batch["text"])""",
    "datasets": """
import datasets, os
os.link(arrow, output + "/data.arrow")  # its cache files are written beside it
tokenmill.tokenize_dataset(datasets.Dataset.from_file(output + "/data.arrow"), tok)""",
    "Beam": """
import apache_beam as beam
from tokenmill.transforms import ReadCorpus, Tokenize, WriteShards
with beam.Pipeline("FnApiRunner") as p: p | ReadCorpus(jsonl) | Tokenize(tok) | WriteShards(output)""",
}
PREAMBLE = "import sys, tokenmill; spec, jsonl, arrow, output = sys.argv[1:]; tok = tokenmill.load(spec)"
OPTIONS = [
    "--offsets none",
    "--offsets byte",
    "--tokens",
    "--word-ids",
    "--keep id",
    "--max-length 512 --overlap 64",
    "--pack 2048",
    "--shuffle 1",
    "--format megatron",
    "--format tfrecord",
    "--format tfrecord --compression gzip",
]


def _forms(bench: Bench, megabytes: float) -> dict[str, Path]:
    """The same documents in each input format."""
    folder, table = bench.new_folder(), pa.table({"text": bench.texts("unseen", megabytes)})
    forms = {
        suffix: folder / f"text.{suffix}"
        for suffix in ("jsonl.zst", "jsonl.gz", "json", "csv", "txt", "parquet", "arrow")
    }
    jsonl = bench.sample("unseen", megabytes)
    for suffix in ("jsonl.zst", "jsonl.gz"):
        with pa.output_stream(forms[suffix]) as file:
            file.write(jsonl.read_bytes())
    forms["json"].write_bytes(b"[" + b",".join(jsonl.read_bytes().splitlines()) + b"]")
    forms["txt"].write_bytes("\n".join(table["text"].to_pylist()).encode())
    pyarrow.csv.write_csv(table, forms["csv"])
    pyarrow.parquet.write_table(table, forms["parquet"], row_group_size=5000)
    with pa.ipc.new_stream(forms["arrow"], table.schema) as file:
        file.write_table(table, max_chunksize=1000)
    return {"jsonl": jsonl, **forms}


def _seconds(bench: Bench, command: list[object]) -> float:
    seconds = time_command([*command, output := bench.new_folder()]).seconds
    shutil.rmtree(output)
    return seconds


def _command(bench: Bench, source: Path, spec: str, options: str = "") -> float:
    return _seconds(bench, [*TOKENMILL, "tokenize", source, "--tokenizer", spec, *options.split(), "--output"])


def _cell(megabytes: float, small: float, large: float) -> str:
    return f"{small:.1f} s, {megabytes / large:.0f} MB/s"


def _library_rate(spec: str, texts: list[str]) -> float:
    tokenizer = tokenmill.load(spec, engine=False)
    tokenizer.encode_arrow(texts[:1])
    started = time.perf_counter()
    tokenizer.encode_arrow(texts)
    return sum(len(text.encode()) for text in texts) / MB / (time.perf_counter() - started)


def _per_string(name: str, spec: str, lines: list[str]) -> None:
    tokenizer = tokenmill.load(spec)
    library, ids = tokenizer.library, tokenizer.encode(lines, int)
    encode = (
        library.encode
        if spec.endswith(("model", "v1"))
        else lambda line: library.encode(line, add_special_tokens=False).ids
    )
    calls = (
        (lambda line: tokenizer.encode(line, int), lines),
        (encode, lines),
        (tokenizer.decode, ids),
        (library.decode, ids),
    )

    def microseconds(call, items) -> float:
        started = time.perf_counter()
        for item in items:
            call(item)
        return (time.perf_counter() - started) / len(items) * 1e6

    print(
        f"| {name} | {' | '.join(f'{min(microseconds(*call) for _ in range(3)):.1f}' for call in calls)} |", flush=True
    )


def run(bench: Bench) -> None:
    sizes = [_forms(bench, megabytes) for megabytes in ((0.1, 1) if bench.quick else (1, 250))]
    megabytes, specs = sizes[1]["jsonl"].stat().st_size / MB, {name: MODELS[name]()["spec"] for name in NAMES}
    print(f"\n### Each interface: seconds for 1 MB, and the rate on {megabytes:.0f} MB, start-up included\n")
    print(f"| Tokenizer | Command | {' | '.join(PROGRAMS)} | Library alone |\n|---|{'---:|' * 5}")
    for name, spec in specs.items():
        _command(bench, bench.sample("unseen", 10), spec)  # compiles
        cells = [_cell(megabytes, *(_command(bench, forms["jsonl"], spec) for forms in sizes))]
        for program in PROGRAMS.values():
            commands = (
                [sys.executable, "-c", PREAMBLE + program, spec, forms["jsonl"], forms["arrow"]] for forms in sizes
            )
            cells.append(_cell(megabytes, *(_seconds(bench, command) for command in commands)))
        print(
            f"| {name} | {' | '.join(cells)} | {_library_rate(spec, bench.texts('unseen', 1)):.1f} MB/s |", flush=True
        )

    print("\n### The command with GPT-2, by input and option\n\n| Case | Time and rate |\n|---|---:|")
    for suffix, options in [*((suffix, "") for suffix in sizes[0]), *(("jsonl", options) for options in OPTIONS)]:
        times = [_command(bench, forms[suffix], specs["GPT-2"], options) for forms in sizes]
        print(f"| `{options or '.' + suffix}` | {_cell(megabytes, *times)} |", flush=True)

    print("\n### Microseconds for one line\n\n| Tokenizer | `encode` | The library's | `decode` | The library's |")
    print("|---|---:|---:|---:|---:|")
    lines = [line for text in bench.texts("unseen", 0.3) for line in text.splitlines() if line.strip()]
    for name in NAMES[:6]:
        _per_string(name, specs[name], lines)
