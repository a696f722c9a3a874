"""Earlier outputs as a job's input: their ids are packed, mixed, split or converted without tokenizing again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import to_arrow
from tokenmill.config import TokenizeJob
from tokenmill.errors import InputError, OutputError
from tokenmill.formats.reading.chunks import SOURCE_FILE, TRACE_FIELDS, Chunk, Piece, ReadBatch, ReadCounts, Reading
from tokenmill.formats.reading.file_names import format_name
from tokenmill.formats.reading.listing import list_inputs
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.output import metadata
from tokenmill.output.manifest import MANIFEST, Manifest, ShardEntry, TokenizerEntry, load_manifest
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.read_output import read_shard
from tokenmill.record_options import Source
from tokenmill.storage.files import Storage, StoredFile, absolute, as_input_errors

IDS = "input_ids"

_OFFSETS = ("token_starts", "token_ends")
_ONE_FOR_EACH_ID = (*_OFFSETS, "labels", "word_ids", "token_type_ids", "special_tokens_mask")
_NOT_KEPT = (IDS, "attention_mask", "tokens", "offset_mapping", *(field.name for field in TRACE_FIELDS))


@dataclass(frozen=True)
class StoredIds:
    """The shards of some finished outputs, all of one tokenizer and one schema. `shards` go by their first file."""

    manifest: Manifest
    shards: dict[str, tuple[OutputFolder, Manifest, ShardEntry]]

    @classmethod
    def find(cls, job: TokenizeJob, source: Source) -> "StoredIds | None":
        """None unless the source's inputs are outputs whose ids the job is to start from."""
        storage = Storage(source.storage_option)
        folders = [OutputFolder(absolute(name), storage) for name in source.inputs if not job.alone().row_kind()]
        found = [(folder, manifest) for folder in folders if (manifest := _with_ids(folder, job, source))]
        if not found:
            return None
        if len(found) < len(folders):
            raise InputError(f"{found[0][0]} holds ids, and other inputs do not; to mix them, make each a source")
        first = found[0][1]
        shards = {}
        for folder, manifest in found:
            if manifest.tokenizer is None or manifest.tokenizer.max_id is None:
                raise InputError(f"{folder} does not say which tokenizer made its ids")
            refuse_other_tokenizer(tokenizer_of(first), tokenizer_of(manifest), str(folder))
            if manifest.schema != first.schema or _is_packed(manifest) != _is_packed(first):
                raise InputError(f"{folder} and {found[0][0]} differ in columns or packing; make each a source")
            if problem := _why_unusable(manifest, job):
                raise InputError(f"{folder} {problem}; tokenize its text again with these options")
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

    def row_options(self, job: TokenizeJob) -> dict[str, Any]:
        """The options under which rows are made from these ids."""
        names, changed = self.manifest.schema.names, dict[str, Any](ids_column=IDS)
        if not job.ids_only:
            left_out = _OFFSETS if job.offsets == "none" else ()
            changed |= {"token_columns": tuple(n for n in names if self._follows_ids(n) and n not in left_out)}
            changed |= {"attention_mask": True} if "attention_mask" in names else {}
        # A packed row of a flat file may end inside a document, and a chat ends as its template says.
        return changed | ({"add_special_tokens": False} if self.is_packed or self.manifest.holds == "chats" else {})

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


def _with_ids(folder: OutputFolder, job: TokenizeJob, source: Source) -> Manifest | None:
    """The folder's manifest, unless it has no ids, or has text that the job's tokenizer is meant for."""
    with as_input_errors():
        if folder.url.startswith("http") or "*" in folder.url or not folder.storage.info(folder.path(MANIFEST)):
            return None
    manifest = load_manifest(folder.url, folder.storage)
    if job.tokenizer:
        if source.text_column in manifest.schema.names or (source.text_column != "text" and not job.sources):
            return None
        own = {folder.path(file.name) for file in manifest.files}
        listed = list_inputs(folder.url, folder.storage, output=job.output, may_be_empty=True)
        if any(file.url not in own and format_name(file.name, source) for file in listed):  # a corpus folder
            return None
    return manifest if IDS in manifest.schema.names else None


def _why_unusable(manifest: Manifest, job: TokenizeJob) -> str | None:
    names, options = manifest.schema.names, manifest.options
    unit = "byte" if options.get("offsets") == "byte" else "char"
    if manifest.holds == "targets":
        return "holds an encoder-decoder's labels, which do not line up with its ids"
    if options.get("pad") and "attention_mask" not in names:
        return "is padded, and its format does not say which ids are the padding"
    if job.ids_only and "labels" in names and options.get("loss_on") != "all":
        return f"has labels, which would be lost in the format {job.format}"
    if options.get("answer_column") and (options.get("pad") or job.pad or job.max_length or job.pack):
        return "has the positions of answers, which would not follow the ids"
    if job.offsets in ("char", "byte") and (_OFFSETS[0] not in names or job.offsets != unit):
        return f"has no {job.offsets} offsets"
    return None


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
