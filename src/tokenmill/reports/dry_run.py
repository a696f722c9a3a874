"""What a job would do. Its options, inputs and output folder are checked as in a real run, and nothing is written."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from tokenmill.config import TokenizeJob, TrainJob, VocabJob, WatchJob
from tokenmill.counting.count_file import read_counts
from tokenmill.counting.counters import Counter, TokenCounter, count_column
from tokenmill.counting.tally import Tally
from tokenmill.formats.reading.chunks import SOURCE_FILE, SOURCE_POSITION, Chunk, Reading
from tokenmill.formats.writing.shards import ShardWriter
from tokenmill.jobs.budget import Measure
from tokenmill.jobs.records import RecordReader, RecordStream, SourceReader
from tokenmill.jobs.stage import Planned, StagedJob, Stages, Unfinished
from tokenmill.jobs.tokenize_run import tokenize_runs
from tokenmill.jobs.vocab_run import CountingRun
from tokenmill.jobs.vocab_stages import CountText
from tokenmill.reports.estimate import Amounts, Estimate, Refuse, estimate
from tokenmill.reports.marking import Decoder, Marked, mark, mark_trained
from tokenmill.reports.scan import spread
from tokenmill.reports.wording import job_notes
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.counts import TokenCounts
from tokenmill.storage.files import Storage, StoredFile
from tokenmill.tokenizers.base import Tokenizer

_RECORDS_SHOWN = 3
_CHARACTERS_SHOWN = 200
_ITEMS_SHOWN = 12
_CHAT_TOKENS_SHOWN = 300
# What a token takes in each file beside its own text, about.
_BYTES_IN_COUNTS, _BYTES_IN_VOCAB = 1, 4
# A model's bytes: those for its normaliser's table, and those for each token.
_MODEL_BYTES = {"byte-bpe": (0, 70), "bpe": (0, 60), "wordpiece": (0, 22), "unigram": (570_000, 78)}


class Example(NamedTuple):
    """The start of a record: its text, if it is plain text or a chat, and the columns of its first row."""

    place: str
    marked: Marked | None
    columns: dict[str, object]


class Preview(NamedTuple):
    """`whole` is the estimate for all the chunks, done or not. `left` is the share of it in each that is not done."""

    files: Sequence[StoredFile]
    tokenizer: str
    chunks: int
    left: Sequence[float]
    sample: Amounts
    whole: Amounts
    columns: Sequence[str] = ()
    examples: Sequence[Example] = ()
    distinct_tokens: float | None = None
    commonest: Sequence[str] = ()
    notes: Sequence[str] = ()


def preview(job: TokenizeJob | VocabJob | TrainJob) -> Preview:
    if isinstance(job, WatchJob):
        job = job.each_pass
    return _preview_tokenize(job) if isinstance(job, TokenizeJob) else _preview_counting(job)


def _preview_tokenize(job: TokenizeJob) -> Preview:
    runs = tokenize_runs(job)
    left = {chunk.item.chunk.identity for run in runs for chunk in _input_left(run)}
    stages = Stages(run := runs[0], may_write=False)
    stage, items, _, _ = run.plan_input(run.earlier_runs(stages), None)
    sample = whole = Amounts()
    examples = []
    for number, source in enumerate(stage.sources):
        # All splits together hold every record.
        source = replace(source, selection=replace(source.selection, split=None))
        work, chunks = (
            partial(_tokenize, source, stage.sink.writer),
            [one.chunk for one in items if one.source == number],
        )
        found = estimate(source.reading, chunks, work, work, source.read_chunk)
        sample, whole = sample + found.sample, whole + found.whole
        for record, place, marked in _shown(found, source.reading, source.builder.tokenizer):
            if len(stepped := source.steps(record)) and source.builder.prepare(stepped).records.num_rows:
                examples.append(_example(place, marked, source.builder, stepped))
    if job.budget and whole.tokens:
        share = job.budget / whole.tokens
        whole = replace(whole, tokens=job.budget, rows=whole.rows * share, output_bytes=whole.output_bytes * share)
    chunks, tokenizer = [item.chunk for item in items], run.builder.tokenizer
    return Preview(
        run.files,
        f"{tokenizer.name}, through the {tokenizer.path_used}",
        len(chunks),
        _shares([chunk for chunk in chunks if chunk.identity in left], chunks),
        sample,
        whole,
        stage.sink.writer.format.schema.names,
        examples,
        notes=list(job_notes(TokenCounts(special_text=round(sample.special_text)), job.match_special_tokens)),
    )


def _input_left(run: StagedJob) -> list[Planned[Any]]:
    """The chunks of input that the job would read next."""
    try:
        Stages(run, may_write=False).reach_end()
    except Unfinished as unfinished:
        return unfinished.left if unfinished.stage.reads_input or isinstance(unfinished.stage, Measure) else []
    return []


def _tokenize(
    source: SourceReader, writer: ShardWriter, slices: Iterator[tuple[pa.RecordBatch, Refuse]], scratch: str
) -> Amounts:
    run, records = source.builder.start(), RecordStream(source)
    refusers: list[Refuse] = []

    def chosen() -> Iterator[pa.RecordBatch]:
        for part, refuse in slices:
            refusers[:] = [refuse]
            yield records.select(part)

    shards = writer.write(scratch, 0, run.build(chosen(), lambda batch, row, reason: refusers[0](batch, row, reason)))
    size = sum(file.size for shard in shards for file in shard.files)
    tokens = run.counts.written + run.counts.written_extra
    return Amounts(rows=run.counts.rows, tokens=tokens, output_bytes=size, special_text=run.counts.special_text)


def _example(place: str, marked: Marked | None, builder: ExampleBuilder, record: pa.RecordBatch) -> Example:
    row = next((rows for rows in builder.build([record]) if len(rows)), None)
    values = {} if row is None else row[:1].to_pylist()[0]
    if builder.options.chat_column:
        ids = values.get("input_ids", values.get("chosen_ids", []))
        labels = values.get("labels", values.get("chosen_labels", ids))  # ids alone are all trained
        marked = mark_trained(Decoder(builder.tokenizer).mark, ids, labels, _CHAT_TOKENS_SHOWN) if ids else None
    columns: dict[str, object] = {
        name: [*value[:_ITEMS_SHOWN], ...] if isinstance(value, list) and len(value) > _ITEMS_SHOWN else value
        for name, value in values.items()
        if name not in (SOURCE_FILE, SOURCE_POSITION)
    }
    return Example(place, marked, columns)


def _shown(
    found: Estimate, reading: Reading, tokenizer: Tokenizer
) -> Iterator[tuple[pa.RecordBatch, str, Marked | None]]:
    for record in spread(found.first_records, _RECORDS_SHOWN):
        file, position = record[SOURCE_FILE][0].as_py(), record[SOURCE_POSITION][0].as_py()
        name = reading.options.text_column
        text = record[name][0].as_py() if name in record.schema.names else None
        marked = mark(tokenizer, text[:_CHARACTERS_SHOWN]) if isinstance(text, str) else None
        yield record, f"{file}, position {position}", marked


def _preview_counting(job: VocabJob | TrainJob) -> Preview:
    run = CountingRun(job)
    files, name, stage, chunks = run.files, run.origin.name, run.first_stage, run.parts
    left = [chunk.item for chunk in _input_left(run)]
    if not isinstance(stage, CountText):
        return _preview_adding(job, files, name)
    reader, counting = stage.sources[0].reader, _Counting(stage.counter)

    def estimate_source(number: int, reader: RecordReader) -> Estimate:
        own, warming = [part.content for part in chunks if part.source == number], _Counting(stage.counter)
        return estimate(reader.reading, own, partial(counting, reader), partial(warming, reader))

    found, *others = [estimate_source(number, source.reader) for number, source in enumerate(stage.sources)]
    sample, whole = sum((one.sample for one in others), found.sample), sum((one.whole for one in others), found.whole)
    counts = counting.tally.counts()
    distinct = counting.distinct_among(whole.tokens)
    size = _result_bytes(job, distinct, counts.text_bytes / max(counts.rows, 1))
    is_text = not (isinstance(job, TrainJob) and job.base)  # a base model's words are counted as its ids
    commonest = counts.take(counts.counts.argsort()[::-1][: _ITEMS_SHOWN * is_text].copy()).strings()
    examples = []
    if isinstance(stage.counter, TokenCounter):
        shown = _shown(found, reader.reading, stage.counter.tokenizer)
        examples = [Example(place, marked, {}) for _, place, marked in shown]
    return Preview(
        files,
        name,
        len(chunks),
        _shares(left, [part.content for part in chunks]),
        sample,
        whole + Amounts(output_bytes=size),
        examples=examples,
        distinct_tokens=distinct,
        commonest=commonest,
    )


def _preview_adding(job: VocabJob | TrainJob, files: Sequence[StoredFile], name: str) -> Preview:
    """Earlier counts are small beside their corpus, so all are read. Tokens in several files are taken as distinct."""
    started = time.perf_counter()
    tokens = distinct = text_bytes = 0
    for file in files:
        for table in read_counts(Storage(job.storage_option), file, by_document=False):
            tokens += sum(table.counts.tolist())
            distinct, text_bytes = distinct + table.rows, text_bytes + table.text_bytes
    size = _result_bytes(job, distinct, text_bytes / max(distinct, 1))
    read = Amounts(sum(file.size for file in files), tokens=tokens, seconds=time.perf_counter() - started)
    whole = read + Amounts(output_bytes=size)
    return Preview(files, name, len(files), _shares(files, files), read, whole, distinct_tokens=distinct)


def _result_bytes(job: VocabJob | TrainJob, distinct: float, token_bytes: float) -> float:
    counts = distinct * (token_bytes / 2 + _BYTES_IN_COUNTS)  # compressed
    if isinstance(job, TrainJob):
        fixed, each = _MODEL_BYTES[job.algorithm]
        return fixed + job.vocab_size * each + counts * job.save_counts
    kept = min(distinct, job.max_size or distinct)
    return counts + kept * (token_bytes + _BYTES_IN_VOCAB) * (1 + job.vocab_txt)


class _Counting:
    """Counts every sample into one tally."""

    def __init__(self, counter: Counter) -> None:
        self._counter = counter
        self._tokens = 0
        self.tally = Tally(by_document=False)

    def __call__(self, reader: RecordReader, slices: Iterator[tuple[pa.RecordBatch, Refuse]], scratch: str) -> Amounts:
        chosen = ((RecordStream(reader).select(part), refuse) for part, refuse in slices)
        tokens = sum(
            count_column(self._counter, self.tally, part[reader.text_column], partial(refuse, part))
            for part, refuse in chosen
        )
        self._tokens += tokens
        return Amounts(tokens=tokens)

    def distinct_among(self, tokens: float) -> float:
        """By Heaps' law, whose exponent is the share of the distinct tokens that have occurred only once."""
        counts = self.tally.counts().counts
        if not len(counts):
            return 0
        return len(counts) * math.pow(max(tokens / self._tokens, 1), (counts == 1).mean())


def _shares(some: Sequence[Chunk | StoredFile], whole: Sequence[Chunk | StoredFile]) -> list[float]:
    total = max(sum(part.size for part in whole), 1)
    return [part.size / total for part in some]
