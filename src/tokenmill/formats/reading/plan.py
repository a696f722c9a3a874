"""Divide a job's input into chunks. The plan depends on the input and the options, never on the workers."""

import os
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenmill.formats.reading.chunks import Chunk, Reading
from tokenmill.formats.reading.cutting import chunk_pieces, weight, whole_pieces
from tokenmill.formats.reading.listing import Inputs, list_inputs
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.schema import KnownTypes, Spread, WantedColumns
from tokenmill.storage.files import Storage, StoredFile, as_input_errors

if TYPE_CHECKING:
    from tokenmill.rows.kind import InputColumn

_BYTES_WORTH_COMPILED_CODE = 8 << 20


class Plan(NamedTuple):
    reading: Reading
    chunks: list[Chunk]

    @property
    def size(self) -> int:
        """The stored bytes of all the input."""
        return sum(chunk.size for chunk in self.chunks)


def plan_chunks(
    inputs: Inputs, options: ReadOptions, *, output: str | os.PathLike[str] | None = None, **keywords: Any
) -> Plan:
    """List some inputs and plan how to read them.

    Args:
        inputs: Files, folders, patterns or URLs.
        options: How to read them.
        output: As for `list_inputs`.
        keywords: As for `plan_files`.

    >>> plan = plan_chunks("samples/corpus", ReadOptions(keep=("id",)))
    >>> len(plan.chunks), plan.reading.schema.names
    (1, ['text', 'id', 'source_file', 'source_position'])
    """
    return plan_files(list_inputs(inputs, Storage(options.storage_option), output=output), options, **keywords)


@as_input_errors()
def plan_files(
    files: Sequence[StoredFile],
    options: ReadOptions,
    *,
    wanted: Sequence["InputColumn"] | None = None,
    binary: bool = False,
    arrivals: Sequence[int] = (),
    earlier: Container[str] = (),
    known_types: KnownTypes | None = None,
    spread: Spread | None = None,
) -> Plan:
    """Plan the chunks of some files, and the schema of their batches.

    Args:
        files: What `list_inputs` gave.
        options: How to read them. The batches hold the columns in `options.keep` too.
        wanted: The columns to read. By default that is `options.text_column`.
        binary: Whether text may be any bytes. If not, it must be UTF-8 and becomes strings.
        arrivals: The lengths of consecutive groups of files. Each is cut alone, so a later one moves no earlier chunk.
        earlier: The identities of an earlier run's chunks. A file stays cut as it was then.
        known_types: The types that an earlier run found, which shorten the search and never change what it finds.
        spread: Shares that search among workers.
    """
    needs = WantedColumns(options, wanted)
    reading = needs.untyped()
    spans = pairwise((0, *accumulate(arrivals), len(files)))
    groups = [whole_pieces(files[start:end], reading, needs.names) for start, end in spans]
    wholes = [piece for group in groups for piece in group]
    is_large = sum(weight(piece, options) for piece in wholes) > _BYTES_WORTH_COMPILED_CODE
    reading = replace(needs.with_texts(wholes, binary), compiled=is_large)
    runs = [run for group in groups for run in chunk_pieces(group, reading, earlier)]
    chunks = [Chunk(number, run) for number, run in enumerate(runs)]
    return Plan(needs.with_kept(reading, chunks, known_types or KnownTypes(), spread), chunks)
