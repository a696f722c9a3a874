"""The count job: one pass that measures each tokenizer on a corpus, and writes no shards."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa

from tokenmill.arrays.batch import Texts
from tokenmill.arrays.lists import null_rows, numbers, plain_layout, splits_of, to_arrow
from tokenmill.config import CountJob
from tokenmill.counting.comparing.figures import COMPARISON, Comparison, TokenizerFigures
from tokenmill.counting.comparing.sums import Contestant, TextSums, Tokenized, TokenSums, add_counts
from tokenmill.errors import ConfigError, InputError, OutputError, RowError
from tokenmill.formats.reading.chunks import SOURCE_FILE, Chunk
from tokenmill.formats.reading.listing import list_inputs
from tokenmill.jobs.checks import check_rejected, refuse_inputs_inside
from tokenmill.jobs.records import RecordReader, RecordStream, Selection, plan_records, sizes_of
from tokenmill.jobs.stage import Ending, Planned, Stage, StagedJob, Stages, Workspace
from tokenmill.jobs.steps import Steps, load_step
from tokenmill.output import metadata
from tokenmill.output.manifest import Totals
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.receipts import Receipt, as_committed
from tokenmill.output.rejects import RejectsFile
from tokenmill.output.settings import Settings
from tokenmill.rows.kind import InputColumn
from tokenmill.runners.progress import Report
from tokenmill.storage.files import Storage, absolute
from tokenmill.storage.options import redact
from tokenmill.tokenizers.lookup import Lookup
from tokenmill.tokenizers.options import TokenizerOptions, make_tokenizer

MOST_GROUPS = 1000
_BY_SOURCE = "source"
_NO_VALUE = "(none)"
_UNKNOWN_WORDS_LISTED = 20
_SUMS = "sums.zst"


class _Group(msgspec.Struct):
    text: TextSums
    tokens: list[TokenSums]

    def add(self, other: "_Group") -> None:
        self.text.add(other.text)
        for ours, theirs in zip(self.tokens, other.tokens, strict=True):
            ours.add(theirs)


class _Sums(msgspec.Struct):
    """Both lists have an item for each tokenizer."""

    sizes: list[int]
    unknown_words: list[dict[str, int]]
    groups: dict[str, _Group] = {}

    @classmethod
    def empty(cls, contestants: Sequence[Contestant]) -> "_Sums":
        return cls([one.size or 0 for one in contestants], [{} for _ in contestants])

    def new_group(self) -> _Group:
        return _Group(TextSums(), [TokenSums(bytearray(size)) for size in self.sizes])

    def group(self, name: str) -> _Group:
        if name not in self.groups:
            if len(self.groups) == MOST_GROUPS:
                raise InputError(f"--by has more than {MOST_GROUPS:,} values; name a column such as a language")
            self.groups[name] = self.new_group()
        return self.groups[name]


class CountRun(StagedJob):
    record_name, record_type, most_stages = COMPARISON, Comparison, 1

    def __init__(self, job: CountJob) -> None:
        self._job, self.overwrite = job, job.overwrite
        self.folder = OutputFolder(absolute(job.output), Storage(job.storage_option))
        self._contestants = [_contestant(job, name) for name in dict.fromkeys(job.tokenizer)]
        if job.vocab and not any(one.lookup for one in self._contestants):
            raise ConfigError("--vocab is for a tokenizer that has no ids, and each of these has its own")
        steps, selection = Steps([load_step(step) for step in job.steps]), Selection(job.seed, job.sample)
        # With sources, `source` means those. Without, it is a column if there is one, and else the file.
        self._column = None if job.by == _BY_SOURCE and job.sources else job.by
        self._readers: list[RecordReader] = []
        self._chunks: list[tuple[int, Chunk]] = []
        for index, source in enumerate(job.all_sources):
            files = list_inputs(source.inputs, Storage(source.storage_option), output=job.output)
            refuse_inputs_inside(self.folder, files)
            is_read = self._column and self._column != SOURCE_FILE and self._column not in source.keep
            may_lack = bool(job.steps) or job.by == _BY_SOURCE
            columns = [InputColumn(str(self._column), "value", optional=may_lack)] if is_read else []
            reader, chunks = plan_records(source, files, steps, selection, columns)
            _check_columns(reader, self._column)
            self._readers.append(reader)
            self._chunks += [(index, one._replace(number=len(self._chunks) + n)) for n, one in enumerate(chunks)]
        content = [(one.tokenizer.fingerprint, one.lookup and one.lookup.fingerprint) for one in self._contestants]
        settings = Settings.of(replace(job, json=False, html=None), metadata.digest(content), steps.fingerprint)
        self.identity, self.limits = settings.identity, settings.limits

    @property
    def input_bytes(self) -> int:
        return sum(chunk.size for _, chunk in self._chunks)

    def run_stages(self, stages: Stages) -> Ending:
        job, folder = self._job, self.folder
        if any(
            name.startswith(metadata.META) and name.endswith(("/manifest.json", "/summary.json"))
            for name in stages.listing
        ):
            raise OutputError(f"{folder} holds the output of another kind of job; choose another folder")
        identity = metadata.digest(self.identity, self.limits, [chunk.identity for _, chunk in self._chunks])
        earlier = metadata.load(folder.storage, folder.path(COMPARISON), Comparison)
        if earlier and earlier.identity == identity and not self.overwrite:
            return Ending(earlier)
        if earlier and not self.overwrite:
            raise OutputError(f"{folder} holds the counts of other input or options; pass --overwrite to replace them")
        names = [source.name if job.by and self._column is None else None for source in job.all_sources]
        stage = _Count(self._readers, names, self._column, self._contestants, self.identity, self.limits)
        receipts = stages.run(stage, self._chunks)
        records = sum((receipt.totals for receipt in receipts), Totals()).records
        rejects = [file for receipt in receipts for file in receipt.rejects]
        check_rejected(folder, records, job, rejects)
        stages.require(files := [file for receipt in receipts for file in receipt.spills])

        sums = _Sums.empty(self._contestants)
        for file in files:
            with pa.input_stream(pa.py_buffer(folder.storage.read(folder.path(file.name))), "zstd") as content:
                part = msgspec.msgpack.decode(content.read(), type=_Sums)
            for name, group in part.groups.items():
                sums.group(name).add(group)
            for words, more in zip(sums.unknown_words, part.unknown_words, strict=True):
                add_counts(words, more)
        figures = list(self._figures(sums))
        return Ending(
            Comparison(metadata.FORMAT_VERSION, identity, job.by, records, figures, as_committed(rejects)), rejects
        )

    def _figures(self, sums: _Sums) -> Iterator[TokenizerFigures]:
        whole, groups = sums.new_group(), sorted(sums.groups.items()) if self._job.by else []
        for group in sums.groups.values():
            whole.add(group)
        for index, (name, one) in enumerate(zip(dict.fromkeys(self._job.tokenizer), self._contestants, strict=True)):
            words = sums.unknown_words[index].items()
            yield TokenizerFigures(
                redact(name),
                one.size,
                whole.tokens[index].figures(whole.text),
                {value: group.tokens[index].figures(group.text) for value, group in groups},
                heapq.nsmallest(_UNKNOWN_WORDS_LISTED, words, key=lambda pair: (-pair[1], pair[0])),
            )


def _contestant(job: CountJob, name: str) -> Contestant:
    matches = job.match_special_tokens
    options = TokenizerOptions(tokenizer=name, tokenizer_option=job.tokenizer_option, match_special_tokens=matches)
    if (tokenizer := make_tokenizer(options)).has_ids or not job.vocab:
        return Contestant(tokenizer)
    lookup = Lookup(job.vocab, match_special_tokens=matches)
    # Without an unknown token, one further id stands for all the words that the vocabulary lacks.
    return Contestant(lookup.fed_by(tokenizer), lookup if lookup.vocab.has_unk else Lookup(lookup.vocab, 1, matches))


def _check_columns(reader: RecordReader, by: str | None) -> None:
    schema = reader.steps.schema
    assert schema is not None
    if pa.types.is_nested(schema.field(reader.text_column).type):
        raise ConfigError(f"count needs one text in each record, but {reader.text_column!r} holds lists")
    if by and (by not in schema.names or pa.types.is_nested(schema.field(by).type)):
        raise ConfigError(f"--by needs a column of texts or numbers, and {by!r} is not one")


@dataclass(frozen=True)
class _Count(Stage[Sequence[tuple[int, Chunk]], tuple[int, Chunk]]):
    """Records are grouped by `column`, or else by their source's name if it has one."""

    label, reads_input = "Counting", True

    readers: Sequence[RecordReader]
    source_names: Sequence[str | None]
    column: str | None
    contestants: Sequence[Contestant]
    identity: str
    limits: str

    def plan(self, inputs: Sequence[tuple[int, Chunk]]) -> list[Planned[tuple[int, Chunk]]]:
        keys = [f"count-{metadata.digest(self.identity, index, one.number, one.identity)}" for index, one in inputs]
        return list(map(Planned, keys, sizes_of(chunk for _, chunk in inputs), inputs))

    def prepare(self) -> None:
        for one in self.contestants:
            TokenSums(bytearray(one.size or 0)).add_rows(one.tokenize(Texts.from_strings(["a"])), 0, 1, None)

    def run(self, item: tuple[int, Chunk], workspace: Workspace, report: Report) -> Receipt:
        (index, chunk), folder = item, workspace.folder
        reader, sums = self.readers[index], _Sums.empty(self.contestants)
        stream = RecordStream(reader)
        with RejectsFile(folder.storage, folder.url, chunk.number) as rejects:
            for records in stream.batches(chunk, rejects.add, report):
                self._add(sums, records, index, partial(rejects.refuse, reader.reading))
        workspace.scratch.write(folder.path(_SUMS), pa.compress(msgspec.msgpack.encode(sums), "zstd", asbytes=True))
        counts = stream.counts(sum(group.text.documents for group in sums.groups.values()), rejects.count)
        totals, spills = Totals(stream.read.bytes, counts), (folder.describe(_SUMS),)
        return Receipt(limits=self.limits, totals=totals, rejects=rejects.describe(), spills=spills)

    def _add(
        self, sums: _Sums, records: pa.RecordBatch, source: int, refuse: Callable[[pa.RecordBatch, int, str], None]
    ) -> None:
        """A record that any tokenizer refuses is left out for all, so that they are compared on the same text."""
        text_column = self.readers[source].text_column
        while len(records):
            records, names, bounds = self._grouped(records, source)
            try:
                if records[text_column].null_count:
                    raise RowError(int(null_rows(records[text_column]).argmax()), "the text is null")
                texts = Texts.from_arrow(records[text_column])
                results: list[Tokenized] = [one.tokenize(texts) for one in self.contestants]
            except RowError as error:
                refuse(records, error.row, error.reason)
                records = pa.concat_batches([records[: error.row], records[error.row + 1 :]])
                continue
            for name, (start, stop) in zip(names, pairwise(bounds), strict=True):
                group = sums.group(name)
                group.text.add(TextSums.of(Texts(texts.data, texts.bounds[start : stop + 1])))
                for tokens, tokenized, one in zip(group.tokens, results, self.contestants, strict=True):
                    tokens.add_rows(tokenized, start, stop, one.unknown_id)
            for words, tokenized in zip(sums.unknown_words, results, strict=True):
                add_counts(words, tokenized.unknown_words)
            return

    def _grouped(self, records: pa.RecordBatch, source: int) -> tuple[pa.RecordBatch, list[str], list[int]]:
        """The records in order of their groups, with each group's name and its range."""
        if self.column is None:
            return records, [self.source_names[source] or ""], [0, len(records)]
        is_file = self.column == _BY_SOURCE and records[self.column].type == pa.null()
        values = plain_layout(records[SOURCE_FILE if is_file else self.column]).cast(pa.large_string())
        encoded = values.fill_null(_NO_VALUE).dictionary_encode()
        codes = numbers(encoded.indices)
        if len(encoded.dictionary) > 1:
            records = records.take(to_arrow(np.argsort(codes, kind="stable")))
        return records, encoded.dictionary.to_pylist(), splits_of(np.bincount(codes)).tolist()
