"""Earlier outputs as a job's input: their ids are packed, mixed, split or converted without tokenizing again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import to_arrow
from tokenmill.errors import InputError, OutputError
from tokenmill.formats.reading.chunks import SOURCE_FILE, TRACE_FIELDS, Chunk, Piece, ReadBatch, ReadCounts, Reading
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.output import metadata
from tokenmill.output.manifest import MANIFEST, Manifest, ShardEntry, TokenizerEntry, load_manifest
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.read_output import read_shard
from tokenmill.storage.files import Storage, StoredFile, absolute, as_input_errors

IDS = "input_ids"

_ONE_FOR_EACH_ID = ("token_starts", "token_ends", "labels", "word_ids", "token_type_ids", "special_tokens_mask")
_NOT_KEPT = (IDS, "attention_mask", "tokens", "offset_mapping", *(field.name for field in TRACE_FIELDS))


@dataclass(frozen=True)
class StoredIds:
    """The shards of some finished outputs, all of one tokenizer and one schema. `shards` go by their first file."""

    manifest: Manifest
    shards: dict[str, tuple[OutputFolder, Manifest, ShardEntry]]

    @classmethod
    def find(cls, inputs: Sequence[str], storage: Storage, text_column: str | None) -> "StoredIds | None":
        """None unless every input is an output with ids. One that kept `text_column` is read as text instead."""
        found = []
        for folder in (OutputFolder(absolute(name), storage) for name in inputs):
            with as_input_errors():
                is_folder = not folder.url.startswith("http") and "*" not in folder.url
                if not (is_folder and storage.info(folder.path(MANIFEST))):
                    return None
            found.append((folder, manifest := load_manifest(folder.url, storage)))
            if IDS not in manifest.schema.names or text_column in manifest.schema.names:
                return None
        first = found[0][1]
        shards = {}
        for folder, manifest in found:
            if manifest.tokenizer is None or manifest.tokenizer.max_id is None:
                raise InputError(f"{folder} does not say which tokenizer made its ids")
            refuse_other_tokenizer(tokenizer_of(first), tokenizer_of(manifest), str(folder))
            if manifest.schema != first.schema or _is_packed(manifest) != _is_packed(first):
                raise InputError(f"{folder} and {found[0][0]} differ in columns or packing; make each a source")
            brief = msgspec.structs.replace(manifest, shards=(), inputs=())
            for shard in (shard for shard in manifest.shards if shard.files):
                shards[folder.path(shard.files[0].name)] = folder, brief, msgspec.structs.replace(shard, sources=())
        return cls(first, shards)

    @property
    def files(self) -> list[StoredFile]:
        return [
            StoredFile(url, shard.files[0].size, shard.files[0].checksum) for url, (_, _, shard) in self.shards.items()
        ]

    @property
    def is_packed(self) -> bool:
        return _is_packed(self.manifest)

    def row_options(self, ids_only: bool) -> dict[str, Any]:
        """The options under which rows are made from these ids."""
        names, changed = self.manifest.schema.names, dict[str, Any](ids_column=IDS)
        if not ids_only:
            changed |= {"token_columns": tuple(name for name in names if self._follows_ids(name))}
            changed |= {"attention_mask": True} if "attention_mask" in names else {}
        # A packed row of a flat file may end inside a document, and does not say where.
        return changed | ({"add_special_tokens": False} if self.is_packed else {})

    def other_columns(self) -> list[str]:
        return [name for name in self.manifest.schema.names if name not in _NOT_KEPT and not self._follows_ids(name)]

    def plan(self, files: Sequence[StoredFile], options: ReadOptions) -> tuple[Reading, list[Chunk]]:
        stored = [field for field in self.manifest.schema if field.name not in (IDS, *_NOT_KEPT[-2:])]
        options = replace(options, text_column=IDS, input_format="arrow")
        reading = Reading(options, (self.manifest.schema.field(IDS),), tuple(stored))
        return reading, [Chunk(number, (Piece.whole(file),)) for number, file in enumerate(files)]

    def read_chunk(self, chunk: Chunk, reading: Reading) -> Iterator[ReadBatch]:
        file = chunk.pieces[0].file
        folder, manifest, shard = self.shards[file.url]
        has_trace, done = all(field in list(manifest.schema) for field in TRACE_FIELDS), 0
        with as_input_errors():
            if altered := [one.name for one in shard.files if folder.describe(one.name) != one]:
                raise InputError(f"{folder}/{altered[0]} has changed since it was written")
            try:
                for rows in read_shard(folder.url, manifest, shard, folder.storage):
                    if not has_trace:
                        rows = rows.select([field.name for field in reading.fields])
                        rows = rows.append_column(SOURCE_FILE, pa.repeat(file.name, len(rows)))
                        rows = rows.append_column(TRACE_FIELDS[1], to_arrow(done + np.arange(len(rows))))
                    size = file.size * (done + len(rows)) // shard.rows - file.size * done // shard.rows
                    done += len(rows)
                    yield ReadBatch(rows.select(reading.schema.names), [], ReadCounts(len(rows), bytes=size))
            except OutputError as error:
                raise InputError(str(error)) from None

    def _follows_ids(self, name: str) -> bool:
        return name in _ONE_FOR_EACH_ID and self.manifest.schema.field(name).type == pa.list_(pa.int32())


def tokenizer_of(manifest: Manifest) -> TokenizerEntry:
    """Release 0.2 recorded only the name of a word vocabulary."""
    assert manifest.tokenizer
    named = manifest.options.get("vocab")
    return msgspec.structs.replace(
        manifest.tokenizer, vocab=manifest.tokenizer.vocab or (named and metadata.digest(named))
    )


def refuse_other_tokenizer(wanted: TokenizerEntry, found: TokenizerEntry, place: str) -> None:
    if (wanted.fingerprint, wanted.max_id, wanted.vocab) != (found.fingerprint, found.max_id, found.vocab):
        raise InputError(
            f"{place} holds ids of another tokenizer: {found.name} is not {wanted.name}, or had other options"
        )


def _is_packed(manifest: Manifest) -> bool:
    return bool(manifest.options.get("pack") or manifest.packed)
