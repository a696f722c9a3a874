"""Counting, the vocab job and training, beside pyarrow, plain Beam and other trainers."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sentencepiece
import tokenizers

import tokenmill
from benchmarks.harness import MB, TOKENMILL, Bench, Table, Timing, peer_python, time_command
from tokenmill.counting.counters import TokenCounter, count_column
from tokenmill.counting.tally import Tally

WORKERS = 2
THREADS = {"RAYON_NUM_THREADS": str(WORKERS), "TOKENIZERS_PARALLELISM": "true"}

# Each peer is a whole program too. Its arguments are the vocabulary size, a folder for its output, and the files.
START = """
import json, sys
size, output, files = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
texts = (json.loads(line)["text"] for file in files for line in open(file, "rb"))
"""
BEAM = """
import apache_beam as beam
with beam.Pipeline("FnApiRunner", beam.options.pipeline_options.PipelineOptions([])) as pipeline:
    lines = pipeline | beam.Create(files) | beam.io.ReadAllFromText()
    counts = lines | beam.FlatMap(lambda line: json.loads(line)["text"].split()) | beam.combiners.Count.PerElement()
    counts | beam.io.WriteToText(output + "/counts")
"""
TOKENIZERS = """
import tokenizers
model = tokenizers.ByteLevelBPETokenizer()
model.train_from_iterator(texts, size, min_frequency=0, special_tokens=["<|endoftext|>"], show_progress=False)
model.save(output + "/tokenizer.json")
"""
GIGATOKEN = """
import gigatoken
gigatoken.train_bpe(gigatoken.JsonlFileSource(files), size, ["<|endoftext|>"])
"""
RUSTBPE = r"""
import rustbpe
pattern = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
rustbpe.Tokenizer().train_from_iterator(texts, size, pattern=pattern)
"""
SENTENCEPIECE = """
import sentencepiece
lines = (line for text in texts for line in text.splitlines())
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=lines, model_prefix=output + "/model", vocab_size=size, model_type="bpe", byte_fallback=True,
    normalization_rule_name="identity", remove_extra_whitespaces=False, split_digits=True, num_threads=2, minloglevel=2,
)
"""
SCIKIT_LEARN = """
from sklearn.feature_extraction.text import CountVectorizer
CountVectorizer(tokenizer=str.split, token_pattern=None, ngram_range=(1, 2), min_df=2).fit(texts)
"""


def run(bench: Bench) -> None:
    _counting(bench)
    _vocab_job(bench)
    _byte_bpe(bench)
    _other_jobs(bench)
    _compression(bench)
    _long_tail(bench)


def _counting(bench: Bench) -> None:
    table, counter = Table("White-space counting in memory, one core"), TokenCounter(tokenmill.create("whitespace"))

    def ours(batches: list[pa.Array]) -> int:
        tally = Tally(False)
        for batch in batches:
            count_column(counter, tally, batch, print)
        return tally.counts().rows

    def arrow(batches: list[pa.Array]) -> int:
        return len(pc.value_counts(pc.list_flatten(pc.utf8_split_whitespace(pa.chunked_array(batches)))))

    for corpus in ("en", "code"):
        column = pa.array(bench.texts(corpus, 1 if bench.quick else 60))
        batches = [column[start : start + 1000] for start in range(0, len(column), 1000)]
        ours([column[:1]])  # loads the kernels
        rates = [column.nbytes / MB / min(_cpu_seconds(count, batches) for _ in range(2)) for count in (ours, arrow)]
        table.compare(corpus, rates[0], "pyarrow split, value_counts", rates[1], target=2)


def _vocab_job(bench: Bench) -> None:
    table = Table(f"The whole vocab job on en + code, start-up included, {WORKERS} workers")
    whole, part = _files(bench, None), _files(bench, 25)
    _ours(bench, "vocab", _files(bench, 0.1), "--tokenizer", "whitespace")  # compiles
    ours = _rate(whole, _ours(bench, "vocab", whole, "--tokenizer", "whitespace")[0])
    beam = _rate(part, _peer(bench, sys.executable, BEAM, part)[0])
    table.compare("white space", ours, f"Beam Count.PerElement, one process, on {_size(part)}", beam, target=20)
    gpt2 = _ours(bench, "vocab", whole, "--tokenizer", "openai-community/gpt2")[0]
    table.measure("GPT-2", _rate(whole, gpt2), unit="MB/s")


def _byte_bpe(bench: Bench) -> None:
    size, whole = 1000 if bench.quick else 32000, _files(bench, None)
    table = Table(f"Training a byte BPE of {size:,} tokens on en + code, start-up included, {WORKERS} cores")
    _ours(bench, "train", _files(bench, 0.1), "--vocab-size", 300)  # compiles
    timing, output = _ours(bench, "train", whole, "--vocab-size", size)
    theirs, reference = _peer(bench, sys.executable, TOKENIZERS, whole, size)
    ours, case = _rate(whole, timing), _size(whole)
    table.compare(case, ours, "tokenizers", _rate(whole, theirs), target=5)
    python = peer_python("trainers", "gigatoken", "rustbpe")
    for name, program in (("gigatoken", GIGATOKEN), ("rustbpe", RUSTBPE)):
        table.compare(case, ours, name, _rate(whole, _peer(bench, python, program, whole, size)[0]), target=3)
    merges = [json.loads((folder / "tokenizer.json").read_bytes())["model"]["merges"] for folder in (output, reference)]
    differing = sum(left != right for left, right in zip(*merges, strict=True))
    table.measure("merges that differ from tokenizers'", differing, unit="merges", at_most=0)


def _other_jobs(bench: Bench) -> None:
    size = 2000 if bench.quick else 32000
    table = Table(f"Extending, byte fallback and n-grams, start-up included, {WORKERS} cores")
    whole, part, small = _files(bench, None), _files(bench, 25), _files(bench, 0.1)
    python = peer_python("trainers", "gigatoken", "rustbpe")

    def rate(command: str, files: list[Path], *flags: object) -> float:
        return _rate(files, _ours(bench, command, files, *flags)[0])

    # No peer here continues a BPE, so the yardstick is the fastest one learning as many tokens afresh.
    base, added = ["--base", "openai-community/gpt2", "--add-tokens"], size // 4
    rate("train", small, *base, 10)  # compiles
    afresh = _rate(whole, _peer(bench, python, GIGATOKEN, whole, 257 + added)[0])
    table.compare(f"{added:,} tokens added to GPT-2", rate("train", whole, *base, added), "gigatoken, afresh", afresh)

    fallback = ["--algorithm", "bpe", "--byte-fallback", "--vocab-size"]
    rate("train", small, *fallback, 300)
    theirs = _rate(part, _peer(bench, sys.executable, SENTENCEPIECE, part, size)[0])
    table.compare(
        f"byte fallback, {_size(part)}", rate("train", part, *fallback, size), "sentencepiece", theirs, target=3
    )

    bigrams = ["--tokenizer", "whitespace", "--lowercase", "--ngrams", 2, "--min-documents", 2]
    rate("vocab", small, *bigrams)
    theirs = _rate(part, _peer(bench, peer_python("scikit-learn", "scikit-learn"), SCIKIT_LEARN, part)[0])
    table.compare(f"1-2-grams, {_size(part)}", rate("vocab", part, *bigrams), "CountVectorizer", theirs, target=2)


def _compression(bench: Bench) -> None:
    size = 500 if bench.quick else 8000
    table = Table(f"Tokens for a kB of unseen text, with {size:,} tokens trained on every other document of a sample")
    texts = [text for corpus in ("en", "code") for text in bench.texts(corpus, 0.2 if bench.quick else 4)]
    seen, unseen, file = texts[::2], texts[1::2], bench.scratch / "seen.jsonl"
    file.write_text("".join(json.dumps({"text": text}) + "\n" for text in seen))
    kilobytes = sum(len(text.encode()) for text in unseen) / 1000

    def density(model: tokenizers.Tokenizer) -> float:
        return sum(map(len, model.encode_batch(unseen, add_special_tokens=False))) / kilobytes

    def trained(algorithm: str) -> Path:
        return _ours(bench, "train", [file], "--algorithm", algorithm, "--vocab-size", size)[1]

    goal = {"unit": "tokens", "target": 0.99, "lower_is_better": True}
    libraries = {"bpe": tokenizers.CharBPETokenizer(), "wordpiece": tokenizers.BertWordPieceTokenizer(lowercase=False)}
    for algorithm, library in libraries.items():
        library.train_from_iterator(seen, size, min_frequency=0, limit_alphabet=size, show_progress=False)
        ours = tokenizers.Tokenizer.from_file(str(trained(algorithm) / "tokenizer.json"))
        table.compare(algorithm, density(ours), "tokenizers on the raw text", density(library), **goal)
    lines = (line for text in seen for line in text.split("\n"))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines,
        model_prefix=bench.scratch / "raw",
        vocab_size=size,
        character_coverage=1,
        minloglevel=2,
    )
    ours_rate, their_rate = (
        sum(map(len, sentencepiece.SentencePieceProcessor(str(path)).encode(unseen))) / kilobytes
        for path in (trained("unigram") / "tokenizer.model", bench.scratch / "raw.model")
    )
    table.compare("unigram", ours_rate, "sentencepiece on the raw text", their_rate, **goal)


def _long_tail(bench: Bench) -> None:
    distinct, file = 100_000 if bench.quick else 30_000_000, bench.scratch / "distinct.txt"
    with file.open("wb") as lines:
        for first in range(0, distinct, 100_000):
            # An odd multiplier permutes 48-bit numbers, so the words of twelve letters are all different.
            numbers = np.arange(first, first + 100_000, dtype=np.uint64) * np.uint64(0x9E3779B97F4B)
            words = (numbers[:, None] >> np.arange(0, 52, 4, dtype=np.uint64)).astype(np.uint8) % 16 + ord("a")
            words[:, -1] = ord(" ")
            words[99::100, -1] = ord("\n")
            lines.write(words.tobytes())
    timing, output = _ours(bench, "vocab", [file], "--tokenizer", "whitespace")
    found = json.loads((output / "__meta__" / "summary.json").read_bytes())["result"]["distinct_tokens"]
    table = Table(f"The vocab job on {distinct:,} distinct words, {WORKERS} workers")
    table.measure("words lost or repeated", abs(found - distinct), unit="words", at_most=0)
    table.measure("peak memory of the largest process", timing.peak_mib, unit="MiB", at_most=2048)
    table.measure("time", timing.seconds, unit="s")


def _files(bench: Bench, megabytes: float | None) -> list[Path]:
    return [bench.sample(corpus, min(megabytes or 1, 0.5) if bench.quick else megabytes) for corpus in ("en", "code")]


def _ours(bench: Bench, command: str, files: list[Path], *flags: object) -> tuple[Timing, Path]:
    output = bench.new_folder()
    return time_command([*TOKENMILL, command, *files, "--output", output, "--workers", WORKERS, *flags]), output


def _peer(bench: Bench, python: object, program: str, files: list[Path], size: int = 0) -> tuple[Timing, Path]:
    output = bench.new_folder()
    return time_command([python, "-c", START + program, size, output, *files], THREADS), output


def _rate(files: list[Path], timing: Timing) -> float:
    return sum(file.stat().st_size for file in files) / MB / timing.seconds


def _size(files: list[Path]) -> str:
    return f"{sum(file.stat().st_size for file in files) / MB:.0f} MB"


def _cpu_seconds(count: Callable[[list[pa.Array]], int], batches: list[pa.Array]) -> float:
    started = time.process_time()
    count(batches)
    return time.process_time() - started
