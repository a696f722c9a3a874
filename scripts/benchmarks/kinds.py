"""Each kind of row through each interface, as whole processes, on text that no kernel was tuned on."""

import json
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import MB, TOKENMILL, Bench, time_command

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KINDS = {
    "Plain": {},
    "Chats": {"chat_column": "messages"},
    "Chats, packed whole": {"chat_column": "messages", "pack": 4096, "pack_whole": True},
    "Passages": {"max_tokens": 256},
    "Completions": {"text_column": "prompt", "target_column": "answer"},
    "Words with tags": {"words_column": "words", "tags_column": "tags"},
    "Lengths only": {"lengths_only": True},
}
PREAMBLE = """
import json, sys, tokenmill
model, source, options, output = sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4]
"""
PROGRAMS = {
    "Python": """
import pyarrow as pa
builder = tokenmill.ExampleBuilder.from_keywords(model, keep=[], **options)
for rows in builder.build(pa.ipc.open_stream(source + ".arrow")): pass""",
    "datasets": """
import datasets, os
os.link(source + ".arrow", output + "/data.arrow")  # its cache files are written beside it
tokenmill.tokenize_dataset(datasets.Dataset.from_file(output + "/data.arrow"), model, keep=[], **options)""",
    "Beam": """
import apache_beam as beam
from tokenmill.transforms import ReadCorpus, Tokenize, WriteShards
step = Tokenize(model, **options)
with beam.Pipeline("FnApiRunner") as p:
    p | ReadCorpus(source + ".parquet", columns_for=step) | step | WriteShards(output)""",
}


def run(bench: Bench) -> None:
    small, large = (_write(bench, megabytes) for megabytes in ((0.1, 1) if bench.quick else (1, 100)))
    print(f"\n### Seconds for {small[1]:.0f} MB of text, and MB/s on {large[1]:.0f} MB, start-up included\n")
    print(f"| Kind | Command | {' | '.join(PROGRAMS)} |\n|---|{'---:|' * (len(PROGRAMS) + 1)}")
    for name, options in KINDS.items():
        _seconds(bench, "Python", large[0], options)  # compiles
        cells = [
            f"{_seconds(bench, way, small[0], options):.1f} s, {large[1] / _seconds(bench, way, large[0], options):.0f}"
            for way in ("Command", *PROGRAMS)
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _write(bench: Bench, megabytes: float) -> tuple[Path, float]:
    """Each text whole, in halves, as a chat of those halves, and as words."""
    texts = bench.texts("unseen", megabytes)
    halves = [(text[: len(text) // 2], text[len(text) // 2 :]) for text in texts]
    words = [text.split() for text in texts]
    chats = [[{"role": "user", "content": one}, {"role": "assistant", "content": other}] for one, other in halves]
    columns = {"text": texts, "prompt": [one for one, _ in halves], "answer": [other for _, other in halves]}
    table = pa.table({**columns, "messages": chats, "words": words, "tags": [[0] * len(row) for row in words]})
    stem = bench.new_folder() / "data"
    pq.write_table(table, stem.with_suffix(".parquet"), row_group_size=2000)
    with pa.ipc.new_stream(stem.with_suffix(".arrow"), table.schema) as file:
        file.write_table(table, max_chunksize=1000)
    return stem, sum(len(text.encode()) for text in texts) / MB


def _seconds(bench: Bench, way: str, stem: Path, options: dict[str, object]) -> float:
    if way in PROGRAMS:
        command = [sys.executable, "-c", PREAMBLE + PROGRAMS[way], MODEL, stem, json.dumps(options)]
    else:
        flags = [f"--{key.replace('_', '-')}{'' if value is True else f'={value}'}" for key, value in options.items()]
        command = [*TOKENMILL, "tokenize", f"{stem}.parquet", "--tokenizer", MODEL, *flags, "--output"]
    seconds = time_command([*command, output := bench.new_folder()]).seconds
    shutil.rmtree(output)
    return seconds
