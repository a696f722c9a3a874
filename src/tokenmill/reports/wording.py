"""Text, numbers and totals as they are shown, alike in a job's summary, in `inspect` and on its page."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenmill.output.manifest import RecordCounts
    from tokenmill.reports.figures import Report, Row
    from tokenmill.rows.counts import TokenCounts


_JOINERS = "\u200c\u200d"


def visible(text: str) -> str:
    """One line in which nothing hides, reorders its neighbours or drives a terminal: such characters are escaped."""
    return "".join(char if char.isprintable() or char in _JOINERS else ascii(char)[1:-1] for char in text)


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def those_not_zero(counts: dict[str, int], separator: str = ",") -> str:
    return "".join(f"{separator} {count:,} {what}" for what, count in counts.items() if count)


def record_balance(records: "RecordCounts", output: str, done: str = "tokenized") -> str:
    rejects = f" (see {output}/__meta__/rejects)" if records.rejected else ""
    return f"{records.read:,} read = {records.tokenized:,} {done} + {records.rejected:,} rejected{rejects}"


def token_balance(tokens: "TokenCounts") -> str:
    added = those_not_zero({"markers": tokens.markers, "overlap": tokens.overlap, "padding": tokens.padding}, " +")
    lost = those_not_zero({"truncated": tokens.truncated, "dropped": tokens.dropped}, " +")
    return f"{tokens.made:,} made{added} = {tokens.written + tokens.written_extra:,} written{lost}"


def totals(report: "Report") -> Iterator[tuple[str, str]]:
    """A label and a line for each thing that is known of an output."""
    shape = report.format
    if report.rows is not None:
        size = byte_size(sum(shard.bytes for shard in report.shards))
        shape += f", {counted(report.rows, 'row')} in {counted(len(report.shards), 'shard')}, {size}"
    yield "Output", f"{report.folder}: {shape}"
    if report.columns:
        yield "Columns", ", ".join(f"{name} ({kind})" for name, kind in report.columns.items())
    if report.tokenizer:
        yield "Tokenizer" if report.columns else "Counted", report.tokenizer
    if report.input_bytes is not None:
        yield "Input", byte_size(report.input_bytes)
    if report.records:
        yield "Records", record_balance(report.records, report.folder, "tokenized" if report.columns else "counted")
    yield "Tokens", token_balance(report.token_balance) if report.token_balance else f"{report.tokens:,}"
    if lengths := report.lengths:
        middle = f"median {lengths.median:,}, mean {lengths.mean:,.1f}"
        yield "Length", f"{lengths.least:,} to {lengths.most:,} tokens in a {lengths.unit}, {middle}"
    if vocabulary := list(_vocabulary(report)):
        yield "Vocabulary", ", ".join(vocabulary)
    if report.text_bytes_per_token is not None:
        yield "Density", f"{report.text_bytes_per_token:.2f} bytes of decoded text a token, in a sample"


def _vocabulary(report: "Report") -> Iterator[str]:
    if report.vocabulary_size:
        yield counted(report.vocabulary_size, "id")
    if report.frequencies:
        yield f"{counted(report.frequencies.distinct, 'distinct token')} seen"
    if report.unknown_rate is not None:
        yield f"unknown rate {report.unknown_rate:.4%}"


def row_heading(row: "Row") -> str:
    shown = f", the first {len(row.decoded.tokens)} shown" if len(row.decoded.tokens) < row.length else ""
    source = f", from {row.source}" if row.source else ""
    return f"{row.shard}, row {row.number}: {counted(row.length, 'token')}{shown}{source}"
