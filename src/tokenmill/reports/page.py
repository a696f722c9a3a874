"""A `Report` as one HTML page, which holds no script and loads nothing. All text enters it through `_text`."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from tokenmill.reports import charts, wording
from tokenmill.reports.charts import Bar
from tokenmill.reports.figures import Frequencies, Report, ShardSize
from tokenmill.reports.marking import Marked
from tokenmill.reports.wording import visible

_MOST_BARS = 120
_COLOURS = 5


def page(report: Report) -> str:
    tiles = "".join(f"<div><b>{_text(figure)}</b>{_text(label)}</div>" for label, figure in _headlines(report))
    totals = "".join(f"<dt>{_text(label)}</dt><dd>{_text(text)}</dd>" for label, text in wording.totals(report))
    notes = "".join(f'<p class="note">Note: {_text(note)}.</p>' for note in report.notes)
    samples = "".join(f"<h3>{_text(wording.row_heading(row))}</h3>{_marked(row.decoded)}" for row in report.samples)
    about = "Decoded from the shards. Point at a token for its id."
    if any(row.decoded.has_mask for row in report.samples):
        about += " Trained tokens are green and underlined."
    body = f"""<div class="tiles">{tiles}</div>
<section><dl>{totals}</dl>{notes}</section>
<div class="panels">{"".join(_panels(report))}</div>
{samples and section("Sample rows", about, samples)}"""
    return document(report.folder.rpartition("/")[2], body)


def document(title: str, body: str) -> str:
    style, title = files(__package__).joinpath("page.css").read_text(encoding="utf-8"), _text(title)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · tokenmill</title>
<style>{style}</style>
<h1>{title}</h1>
{body}
</html>
"""


def _text(text: str) -> str:
    return escape(visible(text))


def section(title: str, about: str, content: str) -> str:
    return f"<section><h2>{_text(title)}</h2><p>{_text(about)}</p>{content}</section>"


def _headlines(report: Report) -> Iterator[tuple[str, str]]:
    yield "tokens", f"{report.tokens:,}"
    if report.rows is not None:
        yield "rows", f"{report.rows:,}"
    if report.text_bytes_per_token is not None:
        yield "bytes per token", f"{report.text_bytes_per_token:.2f}"
    if report.shards and report.frequencies and report.vocabulary_size:
        yield "of the vocabulary used", f"{report.frequencies.distinct / report.vocabulary_size:.1%}"
    if report.unknown_rate is not None:
        yield "unknown rate", f"{100 * report.unknown_rate:.3g}%"
    if report.records:
        yield "records rejected", f"{report.records.rejected:,}"


def _panels(report: Report) -> Iterator[str]:
    if lengths := report.lengths:
        bars = [
            Bar(charts.short(bin.least), bin.count, f"{bin.count:,} with {bin.least:,} to {bin.most:,} tokens")
            for bin in lengths.bins
        ]
        is_even = len({bin.most - bin.least for bin in lengths.bins}) == 1
        chart = charts.bar_chart(bars, "tokens" if is_even else "tokens (bins widen to the right)")
        yield section("Document length", f"How many tokens a {lengths.unit} has.", chart)
    if report.shards:
        yield _shard_balance(report.shards)
    if report.frequencies:
        yield from _frequencies(report.frequencies)
    if report.records:
        reasons = table(["Reason", "Records"], [(reason.reason, f"{reason.count:,}") for reason in report.rejects])
        about = f"{report.records.rejected:,} of {wording.counted(report.records.read, 'record')}."
        yield section("Rejects by reason", about, reasons if report.rejects else "")


def _shard_balance(shards: Sequence[ShardSize]) -> str:
    step = -(-len(shards) // _MOST_BARS)
    largest = [max(shards[at : at + step], key=lambda shard: shard.tokens) for at in range(0, len(shards), step)]
    bars = [
        Bar(f"{number * step:,}", shard.tokens, f"{visible(shard.name)}: {shard.tokens:,} tokens, {shard.rows:,} rows")
        for number, shard in enumerate(largest)
    ]
    sizes = [shard.tokens for shard in shards]
    about = f"Tokens in each shard: from {min(sizes):,} to {max(sizes):,}."
    caption = "shard" if step == 1 else f"shard (the largest of every {step})"
    return section("Shard balance", about, charts.bar_chart(bars, caption))


def _frequencies(found: Frequencies) -> Iterator[str]:
    ranks, caption = charts.log_axis(found.distinct), "tokens, from the most frequent down"
    counts = [(point.rank, point.count) for point in found.curve]
    chart = charts.line_chart(counts, ranks, charts.log_axis(found.curve[0].count), caption)
    yield section("Token frequency", "How often each token occurs.", chart)
    chart = charts.line_chart([(point.rank, point.share) for point in found.curve], ranks, charts.SHARE_AXIS, caption)
    yield section("Vocabulary coverage", "The share of all tokens that the most frequent ones make up.", chart)
    rows = [
        (one.token or "", "" if one.id is None else str(one.id), f"{one.count:,}", f"{one.count / found.tokens:.2%}")
        for one in found.commonest[:10]
    ]
    yield section("Commonest tokens", "As the vocabulary spells them.", table(["Token", "Id", "Count", "Share"], rows))


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["".join(f"<th>{_text(head)}</th>" for head in heads)]
    lines += ["".join(f"<td>{_text(cell)}</td>" for cell in row) for row in rows]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _marked(marked: Marked) -> str:
    parts, number = [], 0
    for text, tokens in marked.pieces():
        if not tokens:
            parts.append(_text(text))
            continue
        tip = "  ".join(token.token if token.id is None else f"{token.token} = {token.id}" for token in tokens)
        kind = f"c{number % _COLOURS}" if text else "special"
        if marked.has_mask:
            kind = ("trained" if any(token.trained for token in tokens) else "untrained") + ("" if text else " special")
        parts.append(f'<span class="{kind}" title="{_text(tip)}">{_text(text or tokens[0].token)}</span>')
        if marked.has_mask and "\n" in text:
            parts.append("<br>")
        number += 1
    return f'<div class="sample" dir="auto">{"".join(parts)}</div>'
