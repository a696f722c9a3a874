"""Inputs that defeat a cache or expose a quadratic loop."""

import base64
import json
import random
import string
import sys
import time
from pathlib import Path

from benchmarks.harness import MB, Bench, time_command
from benchmarks.models import MODELS

NAMES = ("GPT-2", "BERT uncased", "XLM-R .json", "T5 .model", "Mistral .model", "White space", "jieba", "Moses")
LIBRARY_BYTES = 200_000  # the library's rate comes from an input of this size


def _documents(text: str) -> list[str]:
    return [text[first : first + 4000] for first in range(0, len(text), 4000)]


def _letters(rng: random.Random, size: int) -> bytes:
    return rng.randbytes(size).translate((string.ascii_lowercase.encode() * 10)[:256])


def _new_words(rng: random.Random, size: int, _: Path) -> list[str]:
    letters = bytearray(_letters(rng, size))
    letters[::10] = b" " * len(letters[::10])
    return _documents(letters.decode())


def _prose(size: int, corpus: Path) -> str:
    with corpus.open("rb") as lines:
        return "".join(json.loads(line)["text"] for line in lines.readlines(int(size * 1.1)))[:size]


def _tiny_documents(_: random.Random, size: int, corpus: Path) -> list[str]:
    text = _prose(size, corpus)
    return [text[first : first + 10] for first in range(0, len(text), 10)]


INPUTS = {
    "random Latin-1": (10, lambda rng, size, _: _documents(rng.randbytes(size * 2 // 3).decode("latin-1"))),
    "base64": (10, lambda rng, size, _: _documents(base64.b64encode(rng.randbytes(size * 3 // 4)).decode())),
    "one word": (10, lambda rng, size, _: [_letters(rng, size).decode()]),
    "spaces": (10, lambda rng, size, _: [" " * size]),
    "one document": (100, lambda rng, size, corpus: [_prose(size, corpus)]),
    "10-byte documents": (100, _tiny_documents),
    "no word repeats": (30, _new_words),
}


def prepare(bench: Bench, name: str) -> list[Path]:
    """The input at three sizes, as Arrow files in batches of about 4 MB."""
    import pyarrow as pa

    megabytes, make = INPUTS[name]
    size, paths = megabytes * MB // (100 if bench.quick else 1), []
    for part in (LIBRARY_BYTES, size // 10, size):
        table = pa.table({"text": make(random.Random(part), part, bench.sample("en"))})
        paths.append(bench.scratch / f"{name}-{len(paths)}.arrow")
        with pa.ipc.new_file(paths[-1], table.schema) as file:
            file.write_table(table, max_chunksize=max(1, len(table) * 4 * MB // part))
    return paths


def run(bench: Bench) -> None:
    print("\n### Hard inputs\n")
    print("MB per CPU-second (times the library's), cost per byte against a tenth of the size, peak MiB.\n")
    print(f"| Input | {' | '.join(NAMES)} |\n|---|{'---|' * len(NAMES)}")
    for name, (megabytes, _) in INPUTS.items():
        paths, cells = prepare(bench, name), []
        for model in NAMES:
            timing = time_command([sys.executable, "-m", __name__, MODELS[model]()["spec"], *paths])
            library, tenth, whole = json.loads(timing.stdout)
            cells.append(f"{whole:.3g} ({whole / library:.1f}x), {tenth / whole:.1f}x, {timing.peak_mib:.0f}")
        print(f"| {name}, {megabytes} MB | {' | '.join(cells)} |", flush=True)


def _rate(spec: str, path: str, engine: bool) -> float:
    import pyarrow as pa

    import tokenmill

    tokenizer, column = tokenmill.load(spec, engine=engine), pa.ipc.open_file(path).read_all()["text"]
    tokenizer.encode_arrow(["Warm up " + "x" * 300])
    started = time.process_time()
    for chunk in column.chunks:
        tokenizer.encode_arrow(chunk)
    return (column.nbytes - 4 * len(column)) / MB / (time.process_time() - started)


if __name__ == "__main__":
    print(json.dumps([_rate(sys.argv[1], path, engine=number > 0) for number, path in enumerate(sys.argv[2:])]))
