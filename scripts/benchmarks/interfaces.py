"""Each tokenizer through each interface, and each reader, writer and option, as whole processes.

Reads `unseen.jsonl`: text that no kernel was tuned on.
"""

import json
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import tokenmill
from benchmarks.harness import MB, TOKENMILL, Bench, time_command
from benchmarks.models import every_kind

SUBWORD_MODELS = ("GPT-2", "Llama 3", "BERT uncased", "T5 .model", "XLM-R .json", "Mistral .model")
WORD_MODELS = ("GPT-1", "White space", "jieba", "Moses")
PREAMBLE = """
import json, sys, tokenmill
spec, options, source, reading, rows, writing = json.loads(sys.argv[1])
tok, output = tokenmill.load(spec, **options), sys.argv[2]
"""
PROGRAMS = {
    "Python": """
import pyarrow as pa
for batch in pa.ipc.open_stream(source): tok.encode_arrow(batch["text"])""",
    "datasets": """
import datasets, os
os.link(source, output + "/data.arrow")  # its cache files are written beside it
tokenmill.tokenize_dataset(datasets.Dataset.from_file(output + "/data.arrow"), tok, **rows)""",
    "Beam": """
import apache_beam as beam
from tokenmill.transforms import ReadCorpus
from tokenmill.transforms import Tokenize
from tokenmill.transforms import WriteShards
with beam.Pipeline("FnApiRunner") as p:
    p | ReadCorpus(source, **reading) | Tokenize(tok, **rows) | WriteShards(output, **writing)""",
}
ROW_OPTIONS = [
    {"offsets": "none"},
    {"offsets": "byte"},
    {"tokens": True},
    {"word_ids": True},
    {"max_length": 512, "overlap": 64},
    {"pack": 2048},
]


class Case(NamedTuple):
    spec: str
    options: Mapping[str, object]
    suffix: str = "jsonl"
    reading: Mapping[str, object] = {}
    rows: Mapping[str, object] = {}
    writing: Mapping[str, object] = {}

    def flags(self) -> Iterator[str]:
        for key, value in {**self.reading, **self.rows, **self.writing}.items():
            flag = f"--{key.replace('_', '-')}"
            items = value if isinstance(value, list) else [value]
            yield from (flag if item is True else f"{flag}={item}" for item in items)

    def command(self, interface: str, forms: Mapping[str, Path]) -> list[object]:
        """It takes the output folder as one more argument."""
        if interface in PROGRAMS:
            source = str(forms[self.suffix if interface == "Beam" else "arrow"])
            return [sys.executable, "-c", PREAMBLE + PROGRAMS[interface], json.dumps(self._replace(suffix=source))]
        options = (f"--tokenizer-option={key}={value}" for key, value in self.options.items())
        return [
            *TOKENMILL,
            interface,
            forms[self.suffix],
            "--tokenizer",
            self.spec,
            *options,
            *self.flags(),
            "--output",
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


def _library_rate(case: Case, texts: list[str]) -> float:
    tokenizer = tokenmill.load(case.spec, engine=False, **case.options)
    tokenizer.encode_arrow(texts[:1])
    started = time.perf_counter()
    tokenizer.encode_arrow(texts)
    return sum(len(text.encode()) for text in texts) / MB / (time.perf_counter() - started)


def _per_string(spec: str, texts: list[str]) -> Iterator[str]:
    """Each side sees the first half of the texts, and is timed on the second."""
    tokenizer = tokenmill.load(spec)
    library, ids = tokenizer.library, tokenmill.load(spec).encode(texts, int)
    is_sentencepiece = not hasattr(library, "to_str")
    calls = (
        (lambda text: tokenizer.encode(text, int), texts),
        (
            library.encode if is_sentencepiece else lambda text: library.encode(text, add_special_tokens=False).ids,
            texts,
        ),
        (tokenizer.decode, ids),
        (library.decode, ids),
    )
    for call, items in calls:
        for half in (items[: len(items) // 2], items[len(items) // 2 :]):
            started = time.perf_counter()
            for item in half:
                call(item)
        yield f"{(time.perf_counter() - started) / len(half) * 1e6:,.1f}"


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _print_heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|---|{'---:|' * (len(columns) - 1)}")


class Timer:
    def __init__(self, bench: Bench) -> None:
        sizes = (0.1, 1, 1) if bench.quick else (1, 25, 250)
        self._bench, (self.small, self._medium, self._large) = bench, (_forms(bench, size) for size in sizes)

    def cell(self, case: Case, interface: str) -> str:
        large = self._medium if case.spec == "spacy" else self._large
        # The first run may have to compile, or to work out the model's tables.
        inputs = (self.small, self.small, large)
        _, short, long = (_seconds(self._bench, case.command(interface, forms)) for forms in inputs)
        return f"{short:.1f} s, {large['jsonl'].stat().st_size / MB / long:.3g}"


def by_tokenizer(bench: Bench, timer: Timer, cases: Mapping[str, Case]) -> None:
    title = "Seconds for 1 MB, and MB/s on 250 MB (for spaCy, 25), start-up included"
    _print_heading(title, "Tokenizer", "`tokenize`", "`vocab`", *PROGRAMS, "Library alone")
    for name, case in cases.items():
        cells = [timer.cell(case, interface) for interface in ("tokenize", "vocab", *PROGRAMS)]
        _print_row(name, *cells, f"{_library_rate(case, bench.texts('unseen', 1)):.1f}")


def by_option(timer: Timer, gpt2: Case) -> None:
    _print_heading("The same with GPT-2, by input and option", "Case", "`tokenize`", "Beam", "datasets")
    both = ("tokenize", "Beam")
    variants = [
        *((gpt2._replace(suffix=suffix), both) for suffix in timer.small),
        (gpt2._replace(reading={"keep": ["id"]}), both),
        *((gpt2._replace(rows=options), (*both, "datasets")) for options in ROW_OPTIONS),
        (gpt2._replace(rows={"offsets": "none"}, writing={"format": "megatron"}), both),
        (gpt2._replace(writing={"format": "tfrecord"}), both),
        (gpt2._replace(writing={"format": "tfrecord", "compression": "gzip"}), both),
        (gpt2._replace(writing={"shuffle": 1}), ("tokenize",)),
    ]
    for case, interfaces in variants:
        cells = (timer.cell(case, interface) if interface in interfaces else "" for interface in (*both, "datasets"))
        _print_row(f"`{' '.join(case.flags()).replace('=', ' ') or '.' + case.suffix}`", *cells)


def by_call(bench: Bench, cases: Mapping[str, Case]) -> None:
    documents = bench.texts("unseen", 0.3 if bench.quick else 10)
    lines = [line for text in documents[: len(documents) // 4] for line in text.splitlines() if line.strip()]
    _print_heading("Microseconds for one call", "Tokenizer", "`encode`", "The library's", "`decode`", "The library's")
    for unit, texts in (("line", lines), ("document", documents)):
        for name in SUBWORD_MODELS:
            _print_row(f"{name}, a {unit}", *_per_string(cases[name].spec, texts))


def run(bench: Bench) -> None:
    cases = {name: Case(*model) for name, model in every_kind(bench, SUBWORD_MODELS + WORD_MODELS).items()}
    timer = Timer(bench)
    by_tokenizer(bench, timer, cases)
    by_option(timer, cases["GPT-2"])
    by_call(bench, cases)
