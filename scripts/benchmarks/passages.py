"""Passages beside chonkie and semchunk, on one core: their speed, and how full they are.

The peers count no markers, so their budget is ours less the markers. chonkie runs twice: with the reference library,
and with tokie, its own tokenizer. To use a Python that has the peers already, name it in PASSAGES_PYTHON.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import MB, Bench, Table, peer_python

MODELS = {"MiniLM": "sentence-transformers/all-MiniLM-L6-v2", "GPT-2": "openai-community/gpt2"}
CORPORA = ("en", "multi", "zh", "code")
MAX_TOKENS = 256
SLOW_SHARE = 8  # the slow peers are timed on every eighth text
ONE_CORE = {"TOKENIZERS_PARALLELISM": "false", "RAYON_NUM_THREADS": "1"}


def _peers(corpus: str, model: str, room: str) -> None:
    """Runs in the peers' Python, and prints each one's MB/s and its passages of every eighth text."""
    import chonkie
    import semchunk
    import tokenizers
    import tokie

    texts = [json.loads(line)["text"] for line in Path(corpus).read_bytes().splitlines()]
    reference, found = tokenizers.Tokenizer.from_file(model), {}
    reference.no_truncation(), reference.no_padding()
    for name, chunker, step in [
        ("chonkie", chonkie.RecursiveChunker(reference, int(room)), SLOW_SHARE),
        ("semchunk", semchunk.chunkerify(reference, int(room)), SLOW_SHARE),
        ("chonkie with tokie", chonkie.RecursiveChunker(tokie.Tokenizer.from_json(model), int(room)), 1),
    ]:
        chunker("Loads what it needs. " * 500)
        started = time.process_time()
        chunks = [chunker(text) for text in texts[::step]]
        seconds = time.process_time() - started
        passages = [getattr(chunk, "text", chunk) for some in chunks[:: SLOW_SHARE // step] for chunk in some]
        found[name] = sum(len(text.encode()) for text in texts[::step]) / MB / seconds, passages
    print(json.dumps(found))


def run(bench: Bench) -> None:
    import pyarrow as pa
    from huggingface_hub import hf_hub_download

    import tokenmill
    from tokenmill.rows.tables import regroup

    python = os.environ.get("PASSAGES_PYTHON") or peer_python("passages", "chonkie", "semchunk", "tokenizers")
    environment = {**os.environ, **ONE_CORE, "PYTHONPATH": str(Path(__file__).parents[1])}
    megabytes = 6 if bench.quick else 60
    for name, repo in MODELS.items():
        model, table = hf_hub_download(repo, "tokenizer.json"), Table(f"Passages of {MAX_TOKENS} tokens, {name}")
        for corpus in CORPORA:
            # A tokenizer of its own for each corpus, so that it has seen none of the words.
            tokenizer, texts = tokenmill.load(model), bench.texts(corpus, megabytes)
            tokenizer.passages("Loads what it needs: é 磨坊. " * 100_000, MAX_TOKENS)
            markers = len(tokenizer.markers.single.before + tokenizer.markers.single.after)
            builder = tokenmill.ExampleBuilder.from_keywords(tokenizer, max_tokens=MAX_TOKENS)
            batches = list(regroup(pa.table({"text": texts}).to_batches(100)))
            started = time.process_time()
            sum(map(len, builder.build(batches)))
            speed = sum(len(text.encode()) for text in texts) / MB / (time.process_time() - started)

            arguments = [bench.sample(corpus, megabytes), model, str(MAX_TOKENS - markers)]
            command = [python, "-m", "benchmarks.passages", *arguments]
            theirs = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)
            for peer in (max(("chonkie", "semchunk"), key=lambda peer: theirs[peer][0]), "chonkie with tokie"):
                table.compare(f"{corpus}, speed", speed, peer, theirs[peer][0], target=10)

            # White space at the ends of a peer's passages is not counted as filling them.
            for fill, peers in ((False, ("semchunk", "chonkie")), (True, ("chonkie",))):
                found = tokenizer.passages(texts[::SLOW_SHARE], MAX_TOKENS, fill=fill)
                ours = [passage.token_count for passages in found for passage in passages]
                for peer in peers:
                    sizes = [len(ids) + markers for ids in tokenizer.encode(list(map(str.strip, theirs[peer][1])), int)]
                    fills = (100 * sum(counts) / len(counts) / MAX_TOKENS for counts in (ours, sizes))
                    case = f"{corpus}, how full{' with --fill' * fill}"
                    table.compare(case, next(fills), peer, next(fills), unit="%", target=1)


if __name__ == "__main__":
    _peers(*sys.argv[1:])
