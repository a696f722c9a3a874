"""Small remote files cost more in waiting than in reading, so several are fetched at once.

A tiny local file is read whole too, which saves opening it once for its head and again for its records.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from tokenmill.formats.reading.chunks import Piece, Reading
from tokenmill.formats.reading.source import Source
from tokenmill.storage.files import is_local

_FILES_AT_ONCE = 16
_SMALL_FILE_BYTES = 2 << 20
_TINY_FILE_BYTES = 1 << 16


def open_sources(pieces: Iterable[Piece], reading: Reading) -> Iterator[Source]:
    """A source for each piece, in order. One that has `content` is known to be the file that was planned."""
    fetching: deque[Future[Source]] = deque()
    threads = ThreadPoolExecutor(_FILES_AT_ONCE)
    try:
        for piece in pieces:
            is_fetched = not is_local(piece.file.url) and piece.is_whole and piece.size <= _SMALL_FILE_BYTES
            while len(fetching) > (_FILES_AT_ONCE if is_fetched else 0):
                yield fetching.popleft().result()
            if is_fetched:
                fetching.append(threads.submit(_fetch, piece, reading))
            else:
                is_tiny = piece.is_whole and piece.size <= _TINY_FILE_BYTES
                yield _fetch(piece, reading) if is_tiny else Source(piece, reading)
        while fetching:
            yield fetching.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _fetch(piece: Piece, reading: Reading) -> Source:
    source, storage = Source(piece, reading), reading.storage
    try:
        with storage.reporting("read", piece.file.url, OSError), storage.open_listed(piece.file) as file:
            source.content = file.read(piece.file.size)
    finally:
        source.check_unchanged()  # if the read failed, this may say why
    return source
