"""`Tokenize` on plain strings, beside a DoFn that calls the tokenizers library."""

from benchmarks.harness import Bench, Table, time_command
from benchmarks.runners import CONTESTANT


def run(bench: Bench) -> None:
    from huggingface_hub import hf_hub_download

    model = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    table = Table("`Tokenize` on plain strings: GPT-2 ids and offsets, one in-memory worker")
    sizes = {"ours": 1, "peer": 0.3} if bench.quick else {"ours": 30, "peer": 4}
    for case, corpus, length in (("en", "en", 0), ("code", "code", 0), ("en, cut to 200 characters", "en", 200)):
        ours, theirs = (
            float(time_command([*CONTESTANT, "strings", side, model, bench.sample(corpus, megabytes), length]).stdout)
            for side, megabytes in sizes.items()
        )
        peer = f"a DoFn that calls tokenizers, on {sizes['peer']} MB"
        table.compare(f"{case}, {sizes['ours']} MB", ours, peer, theirs, target=15)
