"""Tar archives, whatever they are named. Each member is read as a file of its own."""

import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO, Self

from tokenmill.errors import InputError
from tokenmill.formats.reading.chunks import Piece
from tokenmill.formats.reading.folders import is_data
from tokenmill.formats.reading.source import Source
from tokenmill.formats.reading.splits import refuse_mixed_splits
from tokenmill.storage.files import StoredFile

_DEEPEST = 4
_LARGEST_IN_MEMORY = 16 << 20
_BUFFER_BYTES = 1 << 16


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` ends in silence at a header that is damaged or missing."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        try:
            member = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            is_zeros, is_absent = (type(error).__name__ == name for name in ("EOFHeaderError", "EmptyHeaderError"))
            if not (is_zeros or (is_absent and getattr(archive, "may_end", False))):
                raise tarfile.ReadError("it has no end" if is_absent else str(error)) from None
            archive.may_end = True
            raise
        archive.may_end = False
        return member


def members(source: Source, depth: int = 0) -> Iterator[Source]:
    """The data files in an archive, and in the archives within it. Each is good until the next is taken."""
    if depth == _DEEPEST:
        raise InputError(f"{source.name}: archives are nested more than {_DEEPEST} deep")
    paths: dict[str, None] = {}
    with source.unpacked() as stream:
        for path, size, content in _entries(source.name, stream):
            if not is_data(path, among_texts=bool(paths)):
                continue
            if path in paths:
                raise InputError(f"{source.name}: it holds two versions of {path}; unpack it to keep the later one")
            paths[path] = None
            with ExitStack() as stack:
                file, held = StoredFile("", size, source.piece.file.version, f"{source.name}/{path}"), None
                if size <= _LARGEST_IN_MEMORY:
                    held = _reported(source.name, content.read)
                else:
                    copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="tokenmill-"))
                    _reported(source.name, shutil.copyfileobj, content, copy)
                    copy.flush()
                    file = file._replace(url=copy.name)
                member = Source(Piece.whole(file), source.reading, held, archive=source)
                yield from members(member, depth + 1) if member.is_archive else [member]
    refuse_mixed_splits(source.name, list(paths))


def _entries(name: str, stream: BinaryIO) -> Iterator[tuple[str, int, Any]]:
    """The path, size and content of each file. A link is only another name for one. Nothing is extracted by name."""
    # Joined archives have blocks of zeros between them.
    settings = {"fileobj": stream, "bufsize": _BUFFER_BYTES, "tarinfo": _StrictHeader, "ignore_zeros": True}
    archive = _reported(name, lambda: tarfile.open(mode="r|", **settings))  # type: ignore[call-overload]  # noqa: SIM115
    while entry := _reported(name, archive.next):
        archive.members.clear()
        if entry.issparse():
            raise InputError(f"{name}: {entry.name} is a sparse file, which is not text")
        if entry.isfile():
            yield entry.name.removeprefix("./"), entry.size, archive.extractfile(entry)


def _reported(name: str, step: Any, *arguments: Any) -> Any:
    try:
        return step(*arguments)
    except tarfile.TarError as error:
        raise InputError(f"{name}: the tar archive is cut short or corrupt ({error}); copy it again") from None
