"""Ids, token strings and offsets from the engine beside the library's, on every document. Takes over an hour."""

import sys
from collections.abc import Callable
from functools import partial

import tokenmill
from benchmarks.harness import Bench
from benchmarks.models import CORPORA, MODELS, nmt_codes

BATCH_DOCUMENTS = 500


def differing(model: dict[str, str], texts: list[str]) -> int:
    engine, library = (tokenmill.load(model["spec"], kind=model.get("kind"), engine=on) for on in (True, False))
    if engine.path_used != "engine":
        sys.exit(f"{engine.name} does not run on the engine")
    count = 0
    for first in range(0, len(texts), BATCH_DOCUMENTS):
        batch = texts[first : first + BATCH_DOCUMENTS]
        ours, theirs = engine.encode_arrow(batch), library.encode_arrow(batch)
        if not ours.equals(theirs):
            count += sum(not ours.slice(row, 1).equals(theirs.slice(row, 1)) for row in range(len(batch)))
    return count


def every_model(bench: Bench) -> dict[str, Callable[[], dict[str, str]]]:
    by_name = {name: partial(dict, spec=name) for name in ("unicode_char", "whitespace_bytes", "bert_basic")}
    return {**MODELS, "subword-nmt": partial(nmt_codes, bench), **by_name}


def run(bench: Bench) -> None:
    corpora = [bench.texts(corpus, 0.05 if bench.quick else None) for corpus in CORPORA]
    print(f"\n### Documents that differ from the library\n\n| Model | {' | '.join(CORPORA)} |\n|---|{'---:|' * 4}")
    total = 0
    for name, model in every_model(bench).items():
        files = model()
        counts = [differing(files, texts) for texts in corpora]
        cells = (f"{count} of {len(texts):,}" for count, texts in zip(counts, corpora, strict=True))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        total += sum(counts)
    if total:
        sys.exit(f"{total} documents differ")
