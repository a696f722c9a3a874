"""`tokenmill count` with one tokenizer, beside a script that only adds up gigatoken's tokens."""

import json
import shutil

from huggingface_hub import hf_hub_download

from benchmarks.harness import MB, TOKENMILL, Bench, Table, peer_python, time_command

FILE_MB = 35
GIGATOKEN = """
import sys
from multiprocessing import get_context
import awkward, gigatoken

def count(path):
    return int(awkward.count(tokenizer.encode_files(gigatoken.JsonlFileSource([path]), parallel=False)))

tokenizer = gigatoken.Tokenizer(sys.argv[1])
with get_context("fork").Pool(2) as pool:
    print(sum(pool.map(count, sys.argv[2:], 1)))
"""


def run(bench: Bench) -> None:
    gpt2, folder = hf_hub_download("openai-community/gpt2", "tokenizer.json"), bench.new_folder()
    for name in ("en", "code", "multi", "unseen"):
        with bench.sample(name, 5 if bench.quick else None).open("rb") as lines:
            while content := lines.read(FILE_MB * MB) + lines.readline():
                (folder / f"{len(list(folder.iterdir())):03}.jsonl").write_bytes(content)
    files = sorted(folder.iterdir())
    size = sum(file.stat().st_size for file in files) / MB
    ours = [*TOKENMILL, "count", folder, "--tokenizer", gpt2, "--workers", 2, "--json", "--match-special-tokens"]
    theirs = [peer_python("gigatoken", "gigatoken", "pyarrow", "numpy"), "-c", GIGATOKEN, gpt2, *files]
    rounds = [(time_command(ours), time_command(theirs)) for _ in range(3)]
    assert json.loads(rounds[0][0].stdout)["tokenizers"][0]["total"]["tokens"] == int(rounds[0][1].stdout)
    best, peer = (min(timing.seconds for timing in side) for side in zip(*rounds, strict=True))
    table = Table("Counting tokens: GPT-2, two workers, start-up included, the best of three")
    table.compare(f"{size:.0f} MB, every figure", size / best, "gigatoken, the total alone", size / peer, target=1)
    shutil.rmtree(folder)
