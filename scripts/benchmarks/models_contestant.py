"""Time one library on one tokenizer.json: models_contestant.py NAME FILE COMPARED_BYTES CORPUS...

The model is loaded once. Each pass over a corpus then gets a fork of that process, and so an empty cache; the best
of up to three passes counts, as the first can spend most of its time waiting for a virtual machine's memory.

Prints the CPU seconds for loading, and for each corpus the rate in MB per CPU-second and a digest of the ids and
offsets of each document in its first COMPARED_BYTES. Only tokenmill and the library that it must match give digests.
"""

import json
import os
import signal
import sys
import time
import zlib
from itertools import accumulate, pairwise

from engine_contestant import LOADERS

BATCH_BYTES = 2_000_000
PATIENCE_SECONDS = 0.25  # a peer that is this slow gets no third pass, and is rated on the part that it finished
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


def _measure(name, prepare, encode, digests, texts, compared_bytes):
    ends = list(accumulate(len(text.encode()) for text in texts))
    compared = sum(end <= compared_bytes for end in ends) or 1
    if name == "library":
        texts, ends = texts[:compared], ends[:compared]
    firsts = [row for row, (a, b) in enumerate(pairwise(ends), 1) if a // BATCH_BYTES != b // BATCH_BYTES]
    seconds, found = 0.0, []
    for first, stop in pairwise([0, *firsts, len(texts)]):
        batch = prepare(texts[first:stop])
        started = time.process_time()
        result = encode(batch)
        seconds += time.process_time() - started
        if digests and first < compared:
            found += digests(result[: compared - first])
        del result
        if not digests and seconds > PATIENCE_SECONDS:
            break
    return {"rate": ends[stop - 1] / seconds / 1e6, "seconds": seconds, "digests": found}


def _in_fork(work):
    """None if the fork fails or hangs, as one may whose library had started threads."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            signal.alarm(120)
            with open(writer, "w") as pipe:
                json.dump(work(), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        printed = pipe.read()
    os.waitpid(child, 0)
    return json.loads(printed) if printed else None


def _best_pass(contestant, corpus, compared_bytes):
    with open(corpus, "rb") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    best = _in_fork(lambda: _measure(*contestant, texts, compared_bytes))
    if best and contestant[0] != "library":
        for _ in range(2 if best["seconds"] < PATIENCE_SECONDS else 1):
            again = _in_fork(lambda: _measure(*contestant, texts, 0)) or best
            best["rate"] = max(best["rate"], again["rate"])
    return best


def main(name, path, compared_bytes, *corpora):
    started = time.process_time()
    prepare, encode, *digests = {"tokenmill": tokenmill, "library": library, **LOADERS}[name]({"json": path})
    encode(prepare([WARM_UP]))
    loading, contestant = time.process_time() - started, (name, prepare, encode, digests[0] if digests else None)
    cells = [_best_pass(contestant, corpus, int(compared_bytes)) for corpus in corpora]
    print(json.dumps({"loading": loading, "cells": cells}))


if __name__ == "__main__":
    main(*sys.argv[1:])
