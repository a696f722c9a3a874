"""What each use of Numba's private parts gains, found by going without it."""

import json
import sys
import time

from benchmarks.harness import MB, Bench, Table, time_command

GPT2 = "openai-community/gpt2"
VARIANTS = {
    "refcounts": "with reference counting",
    "optsize": "without optimising for size",
    "cache": "with Numba's own cache",
    "public": "with the public interface alone",
}
FIGURES = {"first": ("First use", "CPU s"), "start": ("Start of a later process", "CPU s"), "rate": ("Rate", "MB/s")}


def run(bench: Bench) -> None:
    corpus = bench.sample("en", 2 if bench.quick else 30)

    def measure(variant: str) -> dict[str, float]:
        command = [sys.executable, "-m", "benchmarks.kernels", variant, corpus]
        settings = {"NUMBA_CACHE_DIR": str(bench.new_folder()), "PYTHONPATH": ":".join(sys.path)}
        first, later = (json.loads(time_command(command, settings).stdout) for _ in range(2))
        return {"first": first["start"], **later}

    variants = ["public"] if bench.quick else list(VARIANTS)
    # In turns, so that a slow spell of the machine falls on all alike.
    rounds = [{variant: measure(variant) for variant in ["all", *variants]} for _ in range(1 if bench.quick else 3)]
    table = Table("Numba's private parts: the engine with GPT-2 and offsets, one thread")
    for variant in variants:
        for key, (case, unit) in FIGURES.items():
            best = max if key == "rate" else min
            ours, theirs = (best(figures[name][key] for figures in rounds) for name in ("all", variant))
            table.compare(case, ours, VARIANTS[variant], theirs, unit=unit, lower_is_better=best is min)


def _go_without(variant: str) -> None:
    if variant == "public":
        sys.modules["tokenmill.kernels.numba_internals"] = None
        return
    from tokenmill.kernels import numba_internals as internals

    njit = internals._njit
    left_out = {"refcounts": "_nrt", "optsize": "pipeline_class"}.get(variant)
    internals._njit = lambda **options: njit(**{name: value for name, value in options.items() if name != left_out})

    def cached_by_numba(function: object, options: dict, allocates: bool, compact: bool) -> object:
        pipeline = {"pipeline_class": internals._CompactCompiler} if compact else {}
        return njit(cache=True, _nrt=allocates, no_cfunc_wrapper=True, **options, **pipeline)(function)

    if variant == "cache":
        internals.stored_kernel = cached_by_numba


def _contest(variant: str, corpus: str) -> None:
    _go_without(variant)
    import pyarrow as pa

    import tokenmill

    tokenizer = tokenmill.load(GPT2)
    tokenizer.encode_arrow(["The miller's wheel turns, " + "wheel" * 50])
    start = time.process_time()
    with open(corpus, "rb") as lines:
        texts = pa.array([json.loads(line)["text"] for line in lines])
    seconds = []
    for _ in range(4):
        started = time.process_time()
        for row in range(0, len(texts), 500):
            tokenizer.encode_arrow(texts[row : row + 500])
        seconds.append(time.process_time() - started)
    print(json.dumps({"start": start, "rate": texts.nbytes / MB / min(seconds)}))


if __name__ == "__main__":
    _contest(*sys.argv[1:])
