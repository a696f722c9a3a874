"""Checks that every kind of job makes."""

from collections.abc import Iterable, Sequence

from tokenmill.errors import ConfigError, InputError
from tokenmill.formats.reading.chunks import ReadCounts
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.writing.shards import ShardFile
from tokenmill.output.manifest import RecordCounts
from tokenmill.output.output_folder import OutputFolder, some
from tokenmill.storage.files import StoredFile


def refuse_inputs_inside(folder: OutputFolder, files: Iterable[StoredFile]) -> None:
    if inside := [file.name for file in files if folder.holds(file.url)]:
        raise ConfigError(f"the output folder holds the input {some(inside)}; choose another --output")


def check_rejected(
    folder: OutputFolder, records: RecordCounts, options: ReadOptions, rejects: Sequence[ShardFile]
) -> None:
    try:
        ReadCounts(records.read, records.rejected).check_rejected(options)
    except InputError as error:
        raise InputError(f"{error}; some are in {folder}/{rejects[0].name}, with their reasons") from None
