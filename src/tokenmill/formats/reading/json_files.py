"""The two JSON formats. They differ only in what a file that starts with a bracket is taken for."""

from collections.abc import Iterator, Sequence

from tokenmill.formats.reading.chunks import ARRAY_FORM, Piece
from tokenmill.formats.reading.contract import Format, FoundColumns, Rows, byte_cuts
from tokenmill.formats.reading.json_array import Elements
from tokenmill.formats.reading.json_layout import JsonLayout, array_cuts, layout_of
from tokenmill.formats.reading.json_lines import columns_of_lines, read_lines
from tokenmill.formats.reading.source import Source, cut_pieces, unpacked_pieces


def _layout(source: Source) -> JsonLayout:
    return source.once(layout_of) if source.piece.is_whole or source.piece.form == ARRAY_FORM else JsonLayout("lines")


def was_read_as_lines(source: Source) -> bool:
    """Whether this is a JSON document that release 0.2 took for lines, and so rejected."""
    was_known = {"json": ("lines", "array"), "jsonl": ("lines",)}.get(source.format)
    return was_known is not None and not source.is_archive and _layout(source).kind not in was_known


def _read(source: Source) -> Iterator[Rows]:
    layout = _layout(source)
    return read_lines(source) if layout.kind == "lines" else Elements(source, layout).rows()


def _find_columns(source: Source, names: Sequence[str], whole: bool) -> FoundColumns:
    layout = _layout(source)
    return (
        columns_of_lines(source, names, whole)
        if layout.kind == "lines"
        else Elements(source, layout).find_columns(names, whole)
    )


def _cuts(source: Source, chunk_bytes: int) -> list[int]:
    return byte_cuts(source, chunk_bytes) if source.is_plain and _layout(source).kind == "lines" else []


def _finer(source: Source, chunk_bytes: int) -> list[Piece]:
    layout = _layout(source)
    if layout.kind == "lines":
        return unpacked_pieces(source, chunk_bytes)
    is_array = source.is_plain and layout.kind != "objects"
    return (
        cut_pieces(source.piece._replace(form=ARRAY_FORM), array_cuts(source, layout, chunk_bytes)) if is_array else []
    )


JSON = JSONL = Format(_read, _find_columns, _cuts, _finer, has_lines=True)
