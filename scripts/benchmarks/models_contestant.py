"""Time one library on one tokenizer.json: models_contestant.py NAME FILE COMPARED_BYTES PASSES CORPUS...

All corpora first go through one tokenizer, for a rough rate. Then each gets PASSES passes, every one with a new
tokenizer and so an empty cache, and the best of those counts.

Prints the CPU seconds of the first loading, and for each corpus the rate in MB per CPU-second and a digest of the ids
and offsets of each document in its first COMPARED_BYTES. Only tokenmill and the library that it must match give those.
"""

import json
import sys
import time
import zlib
from itertools import accumulate, pairwise

from engine_contestant import LOADERS

BATCH_BYTES = 2_000_000
PATIENCE_SECONDS = 0.25  # a peer that is this slow on a corpus is rated on the part that it finished
# Something for each of the engine's steps, so that loading their compiled code counts as loading.
WARM_UP = " ".join(
    ["Warm  up\n\n分词， e\u0301 <think> [unused1]", "x" * 300, "ก" * 100, *(f"zq{n:x}" for n in range(2000))]
)


def _digest(*columns):
    return zlib.crc32(repr([list(column) for column in columns]).encode())


def tokenmill(model):
    from tokenmill import load
    from tokenmill.arrays.batch import Texts

    tokenizer = load(model["json"])
    if tokenizer.path_used != "engine":
        sys.exit(f"it runs on the {tokenizer.path_used}")

    def digests(found):
        return [_digest(row["input_ids"], row["token_starts"], row["token_ends"]) for row in found.to_pylist()]

    return lambda texts: Texts.from_strings(texts).to_arrow(), tokenizer.encode_arrow, digests


def library(model):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(model["json"])
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True

    def digests(found):
        return [_digest(row.ids, *(zip(*row.offsets, strict=True) if row.ids else ([], []))) for row in found]

    return list, lambda batch: [tokenizer.encode(text, add_special_tokens=False) for text in batch], digests


def _load(name, path):
    prepare, encode, *digests = {"tokenmill": tokenmill, "library": library, **LOADERS}[name]({"json": path})
    encode(prepare([WARM_UP]))
    return prepare, encode, digests[0] if digests else None


def _measure(contestant, texts, compared_bytes):
    prepare, encode, digests = contestant
    ends = list(accumulate(len(text.encode()) for text in texts))
    compared = sum(end <= compared_bytes for end in ends)
    firsts = [row for row, (a, b) in enumerate(pairwise(ends), 1) if a // BATCH_BYTES != b // BATCH_BYTES]
    seconds, found = 0.0, []
    for first, stop in pairwise([0, *firsts, len(texts)]):
        batch = prepare(texts[first:stop])
        started = time.process_time()
        result = encode(batch)
        seconds += time.process_time() - started
        if first < compared:
            found += digests(result[: compared - first])
        del result
        if not digests and seconds > PATIENCE_SECONDS:
            break
    return {"rate": ends[stop - 1] / seconds / 1e6, "digests": found}


def _read(corpus, most_bytes):
    with open(corpus, "rb") as lines:
        return [json.loads(line)["text"] for line in lines.readlines(most_bytes)]


def main(name, path, compared_bytes, passes, *corpora):
    samples = [_read(corpus, int(compared_bytes) * 2 if name == "library" else -1) for corpus in corpora]
    started = time.process_time()
    contestant = _load(name, path)
    loading = time.process_time() - started
    cells = [_measure(contestant, texts, int(compared_bytes)) for texts in samples]
    del contestant
    for cell, texts in zip(cells, samples, strict=True):
        rates = (_measure(_load(name, path), texts, 0)["rate"] for _ in range(int(passes)))
        cell["rate"] = max(rates, default=cell["rate"])
    print(json.dumps({"loading": loading, "cells": cells}))


if __name__ == "__main__":
    main(*sys.argv[1:])
