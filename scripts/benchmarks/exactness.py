"""Ids, token strings and offsets from the engine beside the library's, on every document. Takes several hours."""

import sys

import tokenmill
from benchmarks.harness import Bench
from benchmarks.models import CORPORA, MODELS, every_kind

BATCH_DOCUMENTS = 500


def differing(spec: str, options: dict[str, object], texts: list[str]) -> int:
    engine, library = (tokenmill.load(spec, engine=on, **options) for on in (True, False))
    if engine.path_used != "engine":
        sys.exit(f"{engine.name} does not run on the engine")
    count = 0
    for first in range(0, len(texts), BATCH_DOCUMENTS):
        batch = texts[first : first + BATCH_DOCUMENTS]
        ours, theirs = engine.encode_arrow(batch, tokens=True), library.encode_arrow(batch, tokens=True)
        if not ours.equals(theirs):
            count += sum(not ours.slice(row, 1).equals(theirs.slice(row, 1)) for row in range(len(batch)))
    return count


def run(bench: Bench) -> None:
    corpora = [bench.texts(corpus, 0.05 if bench.quick else None) for corpus in CORPORA]
    print(f"\n### Documents that differ from the library\n\n| Model | {' | '.join(CORPORA)} |\n|---|{'---:|' * 4}")
    total = 0
    for name, model in every_kind(bench, MODELS).items():
        counts = [differing(*model, texts) for texts in corpora]
        cells = (f"{count} of {len(texts):,}" for count, texts in zip(counts, corpora, strict=True))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        total += sum(counts)
    if total:
        sys.exit(f"{total} documents differ")
