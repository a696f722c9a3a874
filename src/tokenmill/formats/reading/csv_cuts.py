"""Where records start in the middle of a CSV file, in which a line end may be within quotes."""

import codecs
import mmap
import re

from tokenmill.formats.reading.csv_header import QUOTED, Header, after_line
from tokenmill.formats.reading.source import Source

_SEARCHED_BYTES = 1 << 18


def record_cuts(source: Source, header: Header, chunk_bytes: int) -> list[int]:
    """The start of a record near every so many bytes of a local file, and the file's end.

    In a damaged file one may be within quotes. The part before it then ends with a quote open, which is an error.
    """
    dialect, gap = header.dialect, re.escape(header.dialect.delimiter.encode())
    # A closing quote is followed by a separator, so this one opens a field, whatever came before.
    opening = re.compile(rb'"(?<=[%s\r\n]")[^"%s\r\n]' % (gap, gap))
    # Failing such a quote, this passes over whole fields from the last cut, and stops at one that is still open.
    outside = re.compile(rb'(?:[^"]++|(?<=[%s\r\n])%s|(?<![%s\r\n])")*+' % (gap, QUOTED, gap))
    with (
        source.stored() as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
        memoryview(mapped) as data,
    ):
        known, cuts = header.end + 3 * (mapped[:3] == codecs.BOM_UTF8), []
        for target in range(chunk_bytes, len(data), chunk_bytes):
            if target < known:
                continue
            at = line = after_line(data, target)
            if dialect.quotes and mapped.find(b'"', known, line) >= 0:
                found = opening.search(mapped, target, target + _SEARCHED_BYTES)
                at = found.start() if found else next(outside.finditer(mapped, known, line)).end()
                if found or at < line:
                    fields, end = dialect.record(data, at)
                    if fields is None:
                        break
                    at = after_line(data, end)
            cuts.append(known := at)
        return sorted({*cuts, len(data)})
