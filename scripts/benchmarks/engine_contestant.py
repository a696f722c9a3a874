"""Time one library on one model, in that library's own environment: engine_contestant.py NAME MODEL_JSON CORPUS...

Prints the rate on each corpus in MB per CPU-second. Each corpus gets a new tokenizer, so
a cold cache. Every library is called in its fastest batch form, on one thread.
"""

import json
import os
import sys
import time

os.environ.update(RAYON_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", FASTOKENS_BPE_THREADS="1")

BATCH_DOCUMENTS = 1000
PATIENCE_SECONDS = 2.0  # a library that is this slow on a corpus is rated on the part that it finished


def as_arrow(texts):
    import pyarrow as pa

    return pa.array(texts)


def ours(offsets):
    def load(model):
        import tokenmill

        tokenizer = tokenmill.load(model["spec"])
        assert tokenizer.path_used == "engine"
        tokenizer.encode("a")  # loads the library behind it, as no side's loading is timed
        return as_arrow, lambda batch: tokenizer.encode_arrow(batch, offsets=offsets)

    return load


def gigatoken(model):
    from gigatoken import Tokenizer

    tokenizer = Tokenizer(model["json"])
    return (lambda texts: [text.encode() for text in texts]), lambda batch: tokenizer.encode_batch(
        batch, parallel=False
    )


def fastokens(model):
    from fastokens import Tokenizer

    return list, Tokenizer.from_file(model["json"]).encode_batch_flat


def tokie(model):
    from tokie import Tokenizer

    tokenizer = Tokenizer.from_json(model["json"])
    return list, lambda batch: tokenizer.encode_batch_flat(batch, add_special_tokens=False)


def iree(model):
    from iree.tokenizer import Tokenizer

    return list, Tokenizer.from_file(model["json"]).encode_batch_to_array


def tokenizers(model):
    import tokenizers

    tokenizers.set_max_threads(1)
    tokenizer = tokenizers.Tokenizer.from_file(model["json"]).compile()
    return list, lambda batch: tokenizer.encode_batch(batch, add_special_tokens=False)


def sentencepiece(model):
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_file=model["model"])
    return list, lambda batch: processor.encode(batch, num_threads=1)


def tiktoken(model):
    from tiktoken import Encoding
    from tiktoken.load import load_tiktoken_bpe

    ranks = load_tiktoken_bpe(model["ranks"])
    encoding = Encoding("model", pat_str=model["pattern"], mergeable_ranks=ranks, special_tokens={})
    return list, lambda batch: [encoding.encode_to_numpy(text, disallowed_special=()) for text in batch]


def pyarrow(model):
    from pyarrow.compute import utf8_split_whitespace

    return as_arrow, utf8_split_whitespace


def jieba(model):
    from jieba import Tokenizer

    tokenizer = Tokenizer()
    return list, lambda batch: [tokenizer.lcut(text) for text in batch]


def rjieba(model):
    from rjieba import cut

    return list, lambda batch: [cut(text) for text in batch]


def sacremoses(model):
    from sacremoses import MosesTokenizer

    tokenizer = MosesTokenizer("en")
    return list, lambda batch: [tokenizer.tokenize(text) for text in batch]


PEERS = (gigatoken, fastokens, tokie, iree, tokenizers, sentencepiece, tiktoken, pyarrow, jieba, rjieba, sacremoses)
LOADERS = {"offsets": ours("char"), "ids": ours("none"), **{load.__name__: load for load in PEERS}}


def rate(load, model, corpus):
    with open(corpus, "rb") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    prepare, encode = load(model)
    encode(prepare(["Warm up 分词 " + "x" * 300]))
    seconds = size = 0
    for first in range(0, len(texts), BATCH_DOCUMENTS):
        part = texts[first : first + BATCH_DOCUMENTS]
        size += sum(len(text.encode()) for text in part)
        batch = prepare(part)
        started = time.process_time()
        encode(batch)
        seconds += time.process_time() - started
        if seconds > PATIENCE_SECONDS and load in PEERS:
            break
    return size / seconds / 1e6


if __name__ == "__main__":
    load, model = LOADERS[sys.argv[1]], json.loads(sys.argv[2])
    print(json.dumps([rate(load, model, corpus) for corpus in sys.argv[3:]]))
