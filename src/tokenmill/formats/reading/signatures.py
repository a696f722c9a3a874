"""What a file's first bytes say that it is."""

import codecs
import re
from contextlib import suppress
from typing import BinaryIO

from tokenmill.errors import InputError
from tokenmill.formats.reading.compression import Unpacked

TAR_BLOCK = 512
LARGEST_POINTER = 1024

_COMPRESSED = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ\0": "xz"}
_COMPRESSED |= {b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)}
_POINTERS = {
    rb"version https://(git-lfs|hawser)": "a Git LFS pointer, not the data; run `git lfs pull`",
    rb"(\.\./)*(\.git)?/annex/objects/": "a git-annex pointer, not the data; run `git annex get`",
}
# First bytes that text in the chosen encoding does not have, with what they are and what to do.
_NOT_TEXT = {
    **{mark: f"{name} data; pass --input-compression {name}" for mark, name in _COMPRESSED.items()},
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"7z\xbc\xaf\x27\x1c": "a 7z archive; unpack it",
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV or as text",
    b"%PDF-": "a PDF document; save its text",
    b"SQLite format 3\0": "an SQLite database; export its rows",
    b"PAR1\x15": "Parquet data; pass --input-format parquet",
    b"ARROW1\0": "Arrow data; pass --input-format arrow",
    b"\xff\xff\xff\xff": "Arrow data; pass --input-format arrow",
    codecs.BOM_UTF32_LE: "UTF-32 text; pass --encoding utf-32",
    codecs.BOM_UTF32_BE: "UTF-32 text; pass --encoding utf-32",
    codecs.BOM_UTF16_LE: "UTF-16 text; pass --encoding utf-16",
    codecs.BOM_UTF16_BE: "UTF-16 text; pass --encoding utf-16",
}
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_WEB_PAGE = re.compile(rb"\s*<(!doctype|html|\?xml)", re.IGNORECASE)


def is_tar(head: bytes) -> bool:
    return head[257:265] in (b"ustar\x0000", b"ustar  \0")


def refuse_pointer(name: str, head: bytes) -> None:
    for pattern, what in _POINTERS.items():
        if re.match(pattern, head):
            raise InputError(f"{name}: this is {what}")


def refuse_if_not_text(name: str, head: bytes) -> None:
    if what := _not_text(head):
        raise InputError(f"{name}: this is {what}")
    if len(head) > 3 and any(head[first::2].count(0) > len(head) // 4 for first in (0, 1)):
        raise InputError(f"{name}: this is binary data or UTF-16; for that, pass --encoding utf-16-le or -be")


def refuse_other_format(name: str, head: bytes, own: str) -> None:
    """Raise if a file that could not be read in the format or compression `own` is plainly something else."""
    if _WEB_PAGE.match(head):
        raise InputError(f"{name}: this is a web page, not the data; download it again") from None
    what = "JSON; pass --input-format json" if _JSON.match(head) else _not_text(head)
    if what and not what.endswith(own):
        raise InputError(f"{name}: this is not {own} but {what}") from None


def suffixes_for(file: BinaryIO) -> str:
    """The suffixes that a file with this content would have, as far as they are certain."""
    head, packed = file.read(TAR_BLOCK), ""
    if compression := next((name for mark, name in _COMPRESSED.items() if head.startswith(mark)), None):
        packed = ".bz2" if compression == "bzip2" else f".{compression}"
        file.seek(0)
        with suppress(InputError):  # reading reports it
            head = Unpacked(file, compression, "", 1).read(TAR_BLOCK) or b""
    named = "json" if _JSON.match(head) or not head else (_not_text(head) or "").partition("--input-format ")[2]
    return f".{named}{packed}" if named else packed


def _not_text(head: bytes) -> str | None:
    return next((what for mark, what in _NOT_TEXT.items() if head.startswith(mark)), None)
