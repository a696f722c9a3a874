"""`tokenize_dataset` and `Mapper` beside `map` with a transformers tokenizer, and what each example option costs."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import MB, TOKENMILL, Bench, Table, Timing, time_command

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"

# Our clock starts before the tokenizer is loaded. The peer's starts after, as it is timed on a smaller sample.
OURS = """
import time; started = time.perf_counter()
import tokenmill
tok = tokenmill.load(sys.argv[2])
"""
THEIRS = """
import time, transformers
tok = transformers.AutoTokenizer.from_pretrained(sys.argv[2])
started = time.perf_counter()
"""
STORED = "datasets.Dataset.from_file(sys.argv[1])"
STREAM = "datasets.load_dataset('parquet', data_files=sys.argv[1], split='train', streaming=True)"
USUAL = "data.map(lambda batch: tok(batch['text']), batched=True)"
WITH_OFFSETS = "data.map(lambda batch: tok(batch['text'], return_offsets_mapping=True), batched=True)"


def run(bench: Bench) -> None:
    from huggingface_hub import snapshot_download

    files = ["tokenizer*.json", "config.json"]
    models = {repo: snapshot_download(repo, allow_patterns=files, ignore_patterns="*/*") for repo in (GPT2, BERT)}
    _datasets(bench, models)
    _options(bench, models[GPT2])
    _kinds(bench, models[GPT2])


class Sample:
    """English and code in equal parts, as an Arrow file and as Parquet."""

    def __init__(self, bench: Bench, megabytes: float) -> None:
        texts = pa.array(bench.texts("en", megabytes / 2) + bench.texts("code", megabytes / 2))
        table = pa.table({"text": texts})
        self.megabytes = texts.nbytes / MB
        self.folder = bench.new_folder()
        with pa.ipc.new_stream(self.folder / "data.arrow", table.schema) as writer:
            writer.write_table(table, 1000)
        pq.write_table(table, self.folder / "data.parquet", row_group_size=1000)

    def time(self, source: str, setup: str, model: str, work: str) -> Timing:
        code = f"import sys, datasets\ndata = {source}\n{setup}\n{work}\nprint(time.perf_counter() - started)"
        path = self.folder / ("data.arrow" if source == STORED else "data.parquet")
        timing = time_command([sys.executable, "-c", code, path, model], {"HF_DATASETS_OFFLINE": "1"})
        for cached in self.folder.glob("cache-*"):
            cached.unlink()
        return timing

    def rate(self, source: str, setup: str, model: str, work: str) -> float:
        return self.megabytes / float(self.time(source, setup, model, work).stdout)


def _datasets(bench: Bench, models: dict[str, str]) -> None:
    small = Sample(bench, 0.1 if bench.quick else 1)
    large, peer = (small, small) if bench.quick else (Sample(bench, 270), Sample(bench, 10))
    ours, gpt2 = "tokenmill.tokenize_dataset(data, tok)", models[GPT2]
    table = Table(f"datasets, with offsets: {large.megabytes:.0f} MB, and {peer.megabytes:.0f} MB for transformers")
    for repo, model in list(models.items())[: 1 if bench.quick else None]:
        name = repo.partition("/")[2]
        small.time(STORED, OURS, model, ours)  # kernels are compiled once for each machine
        usual = peer.rate(STORED, THEIRS, model, USUAL)
        rate = large.rate(STORED, OURS, model, ours)
        table.compare(f"`tokenize_dataset`, {name}", rate, "`map`, no offsets", usual, target=30)
        if repo == GPT2 and not bench.quick:
            same = peer.rate(STORED, THEIRS, model, WITH_OFFSETS)
            table.compare(f"`tokenize_dataset`, {name}", rate, "`map`, with offsets", same, target=30)
            rate = large.rate(STORED, OURS, model, "data.with_format('arrow').map(tokenmill.Mapper(tok), batched=True)")
            table.compare("`Mapper`, Arrow format", rate, "`map`, no offsets", usual)
            rate = large.rate(STORED, OURS, model, "data.map(tokenmill.Mapper(tok), batched=True)")
            table.compare("`Mapper`, Python format", rate, "`map`, no offsets", usual)
        seconds = small.time(STORED, OURS, model, ours).seconds
        theirs = small.time(STORED, THEIRS, model, USUAL).seconds
        case = f"{small.megabytes:.1f} MB, whole process, {name}"
        table.compare(case, seconds, "`map`, no offsets", theirs, unit="s", target=1, lower_is_better=True)

    usual = peer.rate(STREAM, THEIRS, gpt2, f"for _ in {USUAL}: pass")
    readers = {"Arrow batches": ".with_format('arrow').iter(1000)", "Python rows": ""}
    for form, reader in list(readers.items())[: 1 if bench.quick else None]:
        rate = large.rate(STREAM, OURS, gpt2, f"for _ in {ours}{reader}: pass")
        table.compare(f"Streaming, read as {form}", rate, "streaming `map`, no offsets", usual, target=20)
        # What the private iterables of datasets gain over the quickest public way.
        public = "data.with_format('arrow').map(tokenmill.Mapper(tok), batched=True).with_format(None)"
        theirs = large.rate(STREAM, OURS, gpt2, f"for _ in {public}{reader}: pass")
        table.compare(f"Streaming, read as {form}", rate, "`Mapper` in a streaming `map`", theirs)


PAD = "--pad --pad-token <|endoftext|>"
OPTIONS = {
    "BOS and EOS": "--prepend-bos --append-eos",
    "Packing": "--pack 2048",
    "Packing, with offsets": "--pack 2048 --offsets char",
    "Truncation": "--max-length 512",
    "Truncation and padding": f"--max-length 512 {PAD}",
    "Windows": "--max-length 512 --overlap 64",
    "Pairs": "--pair-column title",
    "A second column": "--extra-columns title=",
    "Entity tags": "--span-column spans --labels WORD",
    "Answer positions": "--answer-column answers",
    "Mask and type ids": "--attention-mask --token-type-ids",
}


def _annotated(bench: Bench, megabytes: float) -> tuple[Path, float]:
    """Passages of about 2,000 characters, each with a title, four spans and an answer."""
    path, size = bench.scratch / "annotated.jsonl", 0
    with path.open("w") as file:
        for document in bench.texts("en", megabytes):
            for start in range(0, len(document) - 100, 2000):
                text = document[start : start + 2000]
                places = range(0, len(text) - 20, len(text) // 4)
                spans = [{"start": place, "end": place + 12, "label": "WORD"} for place in places]
                answers = {"text": [text[places[-1] :][:12]], "answer_start": [places[-1]]}
                print(json.dumps({"title": text[:40], "text": text, "spans": spans, "answers": answers}), file=file)
                size += len(text.encode())
    return path, size / MB


def _job_seconds(bench: Bench, model: str, path: Path, flags: str) -> float:
    output = bench.scratch / "out"
    timing = time_command([*TOKENMILL, "tokenize", path, "--tokenizer", model, "--output", output, *flags.split()])
    shutil.rmtree(output)
    return timing.seconds


def _options(bench: Bench, model: str) -> None:
    seconds = partial(_job_seconds, bench, model)
    path, megabytes = _annotated(bench, 0.1)
    if not bench.quick:
        for flags in (f"--max-length 512 {OPTIONS['Entity tags']} {PAD}", OPTIONS["Answer positions"]):
            seconds(path, flags)  # compiles the kernels
        path, megabytes = _annotated(bench, 140)
    table = Table(f"Example options in a whole job: GPT-2, {megabytes:.0f} MB of English passages, Parquet")
    plain = megabytes / min(seconds(path, "") for _ in range(1 if bench.quick else 2))
    for name, flags in list(OPTIONS.items())[: 1 if bench.quick else None]:
        table.compare(name, megabytes / seconds(path, flags), "the job without it", plain, target=0.67)


KINDS = {
    "Words with tags": "--words-column words --tags-column tags",
    "Prompt and completion": "--text-column first --target-column second",
    "Encoder-decoder labels": "--text-column first --target-column second --target-style labels --prefix translate:",
    "Lengths only": "--lengths-only",
    "Special tokens mask": "--special-tokens-mask --append-eos",
}


def _kinds(bench: Bench, model: str) -> None:
    """The same text in each shape, from one Parquet file."""
    documents = bench.texts("en", 1 if bench.quick else 140)
    texts = pa.array(" ".join(text[at : at + 1000].split()) for text in documents for at in range(0, len(text), 1000))
    words = pc.split_pattern(texts, " ")
    tags = pa.ListArray.from_arrays(words.offsets, pc.bit_wise_and(pc.binary_length(words.values), 7))
    columns = {"text": texts, "words": words, "tags": tags}
    columns |= {"first": pc.utf8_slice_codeunits(texts, 0, 500), "second": pc.utf8_slice_codeunits(texts, 500, 1000)}
    path, megabytes = bench.scratch / "kinds.parquet", texts.nbytes / MB
    pq.write_table(pa.table(columns), path, row_group_size=2000)

    def rate(flags: str) -> float:
        return megabytes / min(_job_seconds(bench, model, path, flags) for _ in range(1 if bench.quick else 2))

    table, plain = Table(f"Kinds of row in a whole job: GPT-2, {megabytes:.0f} MB of English, Parquet"), rate("")
    for name, flags in list(KINDS.items())[: 1 if bench.quick else None]:
        table.compare(name, rate(flags), "the plain job", plain, target=0.7)
