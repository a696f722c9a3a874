"""A tokenize job's input, source by source: its files, its row builder and its chunks."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tokenmill.config import TokenizeJob
from tokenmill.errors import ConfigError
from tokenmill.formats.reading.chunks import TRACE_FIELDS, Chunk, Reading
from tokenmill.formats.reading.contract import FoundColumns, no_column
from tokenmill.formats.reading.listing import list_inputs
from tokenmill.formats.reading.plan import plan_files
from tokenmill.formats.reading.read import read_chunk
from tokenmill.formats.reading.schema import KnownTypes
from tokenmill.jobs.records import Selection, SourceReader
from tokenmill.jobs.stage import Planned, Stage, Stages, Workspace
from tokenmill.jobs.steps import Steps
from tokenmill.jobs.stored_ids import StoredIds, refuse_other_tokenizer, tokenizer_of
from tokenmill.output import metadata
from tokenmill.output.manifest import TokenizerEntry, decode_schema, encode_schema
from tokenmill.output.receipts import Receipt
from tokenmill.record_options import Source
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.ids import RecordedTokenizer
from tokenmill.rows.kind import InputColumn
from tokenmill.runners.progress import Report
from tokenmill.storage.files import Storage, StoredFile
from tokenmill.storage.options import redact
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.options import make_tokenizer

_TRACE = [field.name for field in TRACE_FIELDS]


def make_builder(job: TokenizeJob, tokenizer: Tokenizer | None = None, source: Source | None = None) -> ExampleBuilder:
    read = source or job
    keep = [*read.keep, *(_TRACE if job.is_traced else ())]
    tokenizer = tokenizer or make_tokenizer(job)
    return ExampleBuilder(
        tokenizer, job, text_column=read.text_column, keep=keep, ids_only=job.ids_only, null_is_bad=True
    )


def without_offsets(builder: ExampleBuilder) -> ExampleBuilder:
    """A builder whose rows have the same lengths, and that does no more work than those take."""
    options, is_plain = builder.options, builder.options.row_kind() is None and not builder.options.span_column
    if not is_plain or options.answer_column or builder.max_id is None:
        return builder
    return ExampleBuilder(
        builder.tokenizer, options, text_column=builder.text_column, keep=(), ids_only=True, null_is_bad=True
    )


def describe_tokenizer(builder: ExampleBuilder, paths: Sequence[str] = ()) -> TokenizerEntry:
    tokenizer, vocab, named = builder.tokenizer, builder.vocab, builder.options.eos_token
    if vocab is not None:
        eos = named or vocab.roles.get("eos_token")
        eos_id = vocab[eos] if eos and eos in vocab else None
    else:
        eos_id = (tokenizer.token_id(named) if named else tokenizer.eos_id) if builder.max_id is not None else None
    words = None if vocab is None else metadata.digest(vocab.to_json(), builder.options.hash_buckets)
    return TokenizerEntry(redact(tokenizer.name), tokenizer.fingerprint, builder.max_id, tuple(paths), eos_id, words)


@dataclass(frozen=True)
class ListedSource:
    """`ids` is set for a source that is earlier outputs."""

    options: Source
    files: Sequence[StoredFile]
    builder: ExampleBuilder
    ids: StoredIds | None = None

    def plan(
        self,
        arrivals: Sequence[Sequence[StoredFile]],
        steps: Steps,
        selection: Selection,
        *,
        known: KnownTypes,
        earlier: Container[str],
        stages: Stages | None,
    ) -> tuple[SourceReader, list[Chunk]]:
        """Cut the files into chunks and find the type of each column, with the help of `stages` if there are many."""
        files, builder = [file for arrived in arrivals for file in arrived], self.builder
        options = self.options.read_options

        def spread(task: Any, chunks: Sequence[Chunk]) -> list[Any]:
            assert stages
            receipts = stages.run(_FindTypes(task, metadata.digest(stages.job.identity, self.options.name)), chunks)
            return [[(file, _found_columns(names, types)) for file, names, types in one.result] for one in receipts]

        if self.ids:
            reading, chunks = self.ids.plan(files, options)
            if selection.split_key and selection.split_key not in reading.schema.names:
                raise ConfigError(no_column(self.options.inputs[0], selection.split_key, reading.schema.names))
        else:
            key = [InputColumn(selection.split_key, "value")] if selection.split_key else []
            reading, chunks = plan_files(
                files,
                options,
                wanted=[*builder.inputs, *(column for column in key if column.name not in builder.input_columns)],
                binary=builder.tokenizer.takes == "bytes",
                arrivals=[len(arrived) for arrived in arrivals],
                known_types=known,
                spread=spread if stages else None,
                earlier=earlier,
            )
        read, builder = self.ids.read_chunk if self.ids else read_chunk, builder.for_input(reading.schema)
        reader = SourceReader(reading, steps, selection, builder.input_columns[0], read, builder=builder)
        reader = reader.after_trying_steps(chunks)
        if steps.functions:
            reader = replace(
                reader, builder=builder.keeping(_kept_after_steps(builder, reading, reader.steps, selection))
            )
        return reader, chunks


def list_sources(
    job: TokenizeJob, files: Sequence[StoredFile] | None = None
) -> tuple[list[ListedSource], ExampleBuilder, TokenizerEntry]:
    """The job's sources, the builder whose fingerprint stands for them all, and its tokenizer's manifest entry.

    `files` take the place of listing the job's inputs.
    """
    found: list[tuple[Source, Sequence[StoredFile], StoredIds | None]] = []
    for source in job.all_sources:
        storage, ids = Storage(source.storage_option), StoredIds.find(job, source)
        listed = (
            files if files is not None else ids.files if ids else list_inputs(source.inputs, storage, output=job.output)
        )
        found.append((source, listed, ids))
    stored = [(source.name or source.inputs[0], tokenizer_of(ids.manifest)) for source, _, ids in found if ids]
    builder = make_builder(job) if job.tokenizer or len(stored) < len(found) else None
    entry = describe_tokenizer(builder) if builder else stored[0][1]
    for name, other in stored:
        refuse_other_tokenizer(entry, other, redact(name))

    def listed_sources() -> Iterator[ListedSource]:
        for source, listed, ids in found:
            if ids is None:
                assert builder
                yield ListedSource(
                    source, listed, make_builder(job, builder.tokenizer, source) if job.sources else builder
                )
                continue
            assert entry.max_id is not None
            recorded = RecordedTokenizer(entry.name, entry.fingerprint, entry.max_id, entry.eos_id)
            tokenizer = builder.tokenizer if builder and not builder.vocab else recorded
            changed: dict[str, Any] = {"offsets": "auto", "vocab": None, "hash_buckets": 0}
            changed |= ids.row_options(job)
            keep = source.keep or (() if job.ids_only or job.pack or job.sources else tuple(ids.other_columns()))
            yield ListedSource(
                source, listed, make_builder(replace(job, **changed), tokenizer, replace(source, keep=keep)), ids
            )

    sources = list(listed_sources())
    return sources, builder or sources[0].builder, entry


def _kept_after_steps(builder: ExampleBuilder, reading: Reading, steps: Steps, selection: Selection) -> list[str]:
    """A step may drop a kept column that it only needed to look at, and any column that it adds is kept."""
    assert steps.schema is not None and builder.keep is not None
    names, trace = steps.schema.names, [name for name in _TRACE if name in builder.keep]
    needed = [*(column.name for column in builder.inputs if not column.optional), selection.split_key, *trace]
    if lost := [name for name in needed if name and name not in names]:
        advice = "; pass --no-trace if that is meant" if lost[0] in trace else ""
        raise ConfigError(f"the steps drop the column {lost[0]!r}, which the job needs{advice}")
    own = [name for name in names if name not in _TRACE and (name in builder.keep or name not in reading.schema.names)]
    return [] if builder.ids_only else [*own, *trace]


@dataclass(frozen=True)
class _FindTypes(Stage[Sequence[Chunk], Chunk]):
    """JSON does not declare its columns' types, so finding those of the kept ones takes a pass over it."""

    label = "Finding column types"

    survey_chunk: Any
    identity: str

    def plan(self, inputs: Sequence[Chunk]) -> list[Planned[Chunk]]:
        return [Planned(f"types-{metadata.digest(self.identity, one.identity)}", one.size, one) for one in inputs]

    def run(self, item: Chunk, workspace: Workspace, report: Report) -> Receipt:
        found = self.survey_chunk(item, report)
        return Receipt(result=[(file, one.names, encode_schema(pa.schema(one.types.items()))) for file, one in found])


def _found_columns(names: list[str], types: str) -> FoundColumns:
    return FoundColumns({field.name: field.type for field in decode_schema(types)}, names)
