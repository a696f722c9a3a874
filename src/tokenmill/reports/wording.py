"""Text, numbers and totals as they are shown, alike in a job's summary, in `inspect` and on its page."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenmill.output.manifest import RecordCounts, SourceTotals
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


def record_balance(
    records: "RecordCounts", output: str, done: str = "tokenized", tokens: "TokenCounts | None" = None
) -> str:
    left_out = {
        "dropped by steps": records.filtered,
        "not in the sample": records.not_sampled,
        "in other splits": records.other_splits,
        "beyond the budget": records.over_budget,
        "too short": tokens.too_short if tokens else 0,
        "blank": tokens.blank if tokens else 0,
        "with no trained token": tokens.untrained if tokens else 0,
    }
    came = f"{records.read:,} read{those_not_zero({'added by steps': records.added}, ' +')}"
    advice = f" (see {output}/__meta__/rejects)" if output else " (pass --output to save them)"
    rejects = advice if records.rejected else ""
    went = f"{records.tokenized:,} {done}{those_not_zero(left_out, ' +')}"
    return f"{came} = {went} + {records.rejected:,} rejected{rejects}"


def token_balance(tokens: "TokenCounts") -> str:
    added = those_not_zero({"markers": tokens.markers, "overlap": tokens.overlap, "padding": tokens.padding}, " +")
    lost = {"truncated": tokens.truncated, "dropped": tokens.dropped, "in rows left out": tokens.filtered}
    return (
        f"{tokens.made:,} made{added} = {tokens.written + tokens.written_extra:,} written{those_not_zero(lost, ' +')}"
    )


def row_lines(tokens: "TokenCounts", sources: Sequence["SourceTotals"], pack: int | None) -> Iterator[tuple[str, str]]:
    """The token balance, and what a mix, a loss mask and packing add to it."""
    yield "Tokens", token_balance(tokens)
    for source in sources:
        share = source.tokens / max(sum(one.tokens for one in sources), 1)
        yield (
            "Source",
            f"{source.name}: {counted(source.documents, 'document')}, {source.tokens:,} tokens ({share:.1%})",
        )
    real = tokens.written + tokens.written_extra - tokens.padding
    if tokens.trained:
        yield "Trained", f"{counted(tokens.trained, 'token')}, {tokens.trained / real:.1%} of those written"
    if pack and tokens.rows:
        yield "Fill rate", f"{real / (tokens.rows * pack):.2%} of {counted(tokens.rows, 'row')} of {pack:,}"


def job_notes(tokens: "TokenCounts", matches_special_tokens: bool) -> Iterator[str]:
    if tokens.special_text and not matches_special_tokens:
        texts = counted(tokens.special_text, "document")
        yield f"special tokens spelled in {texts} were kept as text; --match-special-tokens makes them tokens"
    if tokens.unplaced_spans:
        yield f"no written token stands for {counted(tokens.unplaced_spans, 'span')}"
    if tokens.untrained_rows:
        yield f"{counted(tokens.untrained_rows, 'row')} had no trained token within the length limit, and were left out"
    if tokens.split_chats:
        yield f"the template rewrites earlier turns, so {counted(tokens.split_chats, 'chat')} got a row for each turn"
    if tokens.unstopped_chats:
        chats = counted(tokens.unstopped_chats, "chat")
        yield f"the template prints no stop token after the last turn of {chats}; --append-eos adds one to learn"
    if tokens.incomplete_chats:
        chats = counted(tokens.incomplete_chats, "chat")
        yield f"the template leaves out a message, reasoning, tools or a variable of {chats}; see `tokenmill show`"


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
        done = "tokenized" if report.columns else "counted"
        yield "Records", record_balance(report.records, report.folder, done, report.token_balance)
    if report.token_balance:
        yield from row_lines(report.token_balance, report.sources, report.pack)
    else:
        yield "Tokens", f"{report.tokens:,}"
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
    first = "" if row.decoded.has_mask else "the first "
    shown = f", {first}{len(row.decoded.tokens)} shown" if 0 < len(row.decoded.tokens) < row.length else ""
    source = f", from {row.source}" if row.source else ""
    return f"{row.shard}, row {row.number}: {counted(row.length, 'token')}{shown}{source}"
