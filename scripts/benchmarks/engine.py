"""`encode_arrow` with offsets beside each peer's ids alone: one thread, cold cache. Draws docs/speed.svg."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.chart import Bar, draw
from benchmarks.harness import ROOT, Bench, peer_python
from benchmarks.models import CORPORA, MODELS

CONTESTANT = Path(__file__).with_name("engine_contestant.py")
PEERS = (
    "gigatoken",
    "fastokens",
    "tokie",
    "iree-tokenizer",
    "tokenizers>=1",
    "sentencepiece",
    "tiktoken",
    "rjieba",
    "numpy",
)
IN_OUR_ENVIRONMENT = ("offsets", "ids", "pyarrow", "jieba", "sacremoses")
FROM_JSON = ("gigatoken", "fastokens", "tokie", "iree", "tokenizers")


class Case(NamedTuple):
    model: str
    peers: tuple[str, ...]
    target: float
    corpora: tuple[str, ...] = CORPORA
    megabytes: float | None = None


CASES = [
    Case("GPT-2", FROM_JSON, 1.3),
    Case("Llama 3", (*FROM_JSON, "tiktoken"), 1.3),
    *(Case(f"BERT {name}", FROM_JSON, 2) for name in ("uncased", "cased", "multilingual")),
    *(
        Case(f"{name} {form}", (*FROM_JSON, "sentencepiece"), 2)
        for name in ("T5", "XLM-R")
        for form in (".json", ".model")
    ),
    Case("Mistral .model", (*FROM_JSON, "sentencepiece"), 5),
    Case("White space", ("pyarrow",), 1),
    Case("jieba", ("jieba",), 10, ("zh",)),
    Case("jieba", ("rjieba",), 2, ("zh",)),
    Case("Moses", ("sacremoses",), 4, megabytes=20),
]


def run(bench: Bench) -> None:
    peers_python, measured, bars = peer_python("engine", *PEERS), {}, []

    def rates(name: str, case: Case) -> list[float] | None:
        """None if the library refuses the model."""
        model, corpora = (
            MODELS[case.model](),
            [bench.sample(c, 0.2 if bench.quick else case.megabytes) for c in case.corpora],
        )
        key = name, model["spec"] if name in IN_OUR_ENVIRONMENT else model.get("json")
        if key not in measured:
            python = sys.executable if name in IN_OUR_ENVIRONMENT else peers_python
            done = subprocess.run(
                [python, CONTESTANT, name, json.dumps(model), *corpora], capture_output=True, text=True
            )
            if done.returncode:
                print(f"{name} cannot run {case.model}: {done.stderr.strip().splitlines()[-1][:150]}", file=sys.stderr)
            measured[key] = None if done.returncode else json.loads(done.stdout)
        return measured[key]

    print("\n### The engine, in MB per CPU-second\n")
    print("| Model | Corpus | With offsets | Ids only | Fastest peer | Its rate | Ratio | Target | Met |")
    print("|---|---|---:|---:|---|---:|---:|---:|---|")
    for case in CASES:
        with_offsets, ids_only = rates("offsets", case), rates("ids", case)
        peers = {name: found for name in case.peers if (found := rates(name, case))}
        for number, corpus in enumerate(case.corpora):
            theirs, peer = max((found[number], name) for name, found in peers.items())
            ours, met = with_offsets[number], with_offsets[number] >= case.target * theirs
            cells = case.model, corpus, f"{ours:.0f}", f"{ids_only[number]:.0f}", peer, f"{theirs:.3g}"
            print(
                f"| {' | '.join(cells)} | {ours / theirs:.2f}x | {case.target}x | {'yes' if met else '**no**'} |",
                flush=True,
            )
            if number == 0 and case.peers != ("jieba",):
                bars.append(Bar(f"{case.model} ({corpus})", ours, peer, theirs))
    if not bench.quick:
        (ROOT / "docs" / "speed.svg").write_text(draw(bars))
