"""Standard input as a job's input. A job reads its input more than once, so the stream is first saved to a file."""

import atexit
import hashlib
import os
import re
import sys
import tempfile
from contextlib import nullcontext, suppress

from tokenmill.errors import InputError
from tokenmill.storage.files import Storage, StoredFile, local_file

_STREAM = re.compile(r"-|/dev/stdin|(?:/dev|/proc/self)/fd/(\d+)")

_saved: dict[int, StoredFile] = {}


def is_stream(name: str) -> bool:
    """Whether an input is `-`, or the pipe that a shell makes of `<(COMMAND)`."""
    return bool(_STREAM.fullmatch(name))


def save_stream(name: str) -> StoredFile:
    """The stream as a private temporary file. Its version is a digest, so a job resumes on the same stream."""
    number = int(_STREAM.findall(name)[0] or 0)
    label = f"<fd {number}>" if number else "<stdin>"
    if number in _saved:
        return _saved[number]
    if sys.stdin.isatty() and not number:
        raise InputError("the input - stands for standard input, but nothing is piped to it")
    storage, digest = Storage(), hashlib.sha256()
    with storage.reporting("save", f"{label} in {tempfile.gettempdir()}", OSError):
        handle, path = tempfile.mkstemp(prefix="tokenmill-stdin-")
        _saved[number] = StoredFile(path, 0, "")
        atexit.register(_discard_own, os.getpid())
        with open(handle, "wb") as copy, open(name, "rb") if number else nullcontext(sys.stdin.buffer) as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
                copy.write(block)
    _saved[number] = local_file(path).known_as(label, digest.hexdigest()[:32])
    return _saved[number]


def discard() -> None:
    """Remove the saved streams. A process that ends with `os._exit` calls this first."""
    while _saved:
        with suppress(OSError):
            os.unlink(_saved.popitem()[1].url)


def _discard_own(process: int) -> None:
    if process == os.getpid():
        discard()
