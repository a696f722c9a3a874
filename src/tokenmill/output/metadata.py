"""The `__meta__` folder of an output, and the versioned JSON files in it. Parquet readers skip a folder so named."""

import hashlib
from typing import TypeVar

import msgspec

from tokenmill.errors import OutputError
from tokenmill.storage.files import MissingFileError, Storage
from tokenmill.storage.options import redact

T = TypeVar("T")

META = "__meta__"
FORMAT_VERSION = 1


class Versioned(msgspec.Struct, frozen=True):
    """Every later release must open what an earlier one wrote, so a field added to one of these needs a default."""

    format_version: int


def save(storage: Storage, url: str, content: object) -> None:
    storage.write(url, msgspec.json.format(msgspec.json.encode(content), indent=1) + b"\n")


def load(storage: Storage, url: str, kind: type[T]) -> T | None:
    """The file's content, or None if there is no such file."""
    try:
        content = storage.read(url)
        version = msgspec.json.decode(content, type=Versioned).format_version
        if version > FORMAT_VERSION:
            raise NewerFormatError(
                f"{redact(url)} has format version {version}, but this tokenmill reads up to {FORMAT_VERSION}; "
                "upgrade it with pip install --upgrade tokenmill"
            )
        return msgspec.json.decode(content, type=kind)
    except MissingFileError:
        return None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DamagedMetadataError(f"{redact(url)} is damaged: {error}") from None


def digest(*parts: object) -> str:
    """A short fingerprint of plain values."""
    return hashlib.sha256(msgspec.msgpack.encode(parts, order="deterministic")).hexdigest()[:32]


class NewerFormatError(OutputError):
    """Written by a later release."""


class DamagedMetadataError(OutputError):
    """Not what tokenmill wrote."""
