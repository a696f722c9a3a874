"""Small remote files cost more in waiting than in reading, so several are fetched at once."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from tokenmill.formats.reading.chunks import Piece, Reading
from tokenmill.formats.reading.source import Source
from tokenmill.storage.files import is_local

_FILES_AT_ONCE = 16
_SMALL_FILE_BYTES = 2 << 20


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
                yield Source(piece, reading)
        while fetching:
            yield fetching.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _fetch(piece: Piece, reading: Reading) -> Source:
    with reading.storage.open_listed(piece.file) as file:
        source = Source(piece, reading, file.read(piece.file.size))
    source.check_unchanged()
    return source
