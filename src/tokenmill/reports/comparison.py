"""A `Comparison` as tables, for the terminal and as a page."""

from collections.abc import Iterator

from tokenmill.counting.comparing.figures import Comparison, Figures
from tokenmill.reports import charts, page
from tokenmill.reports.wording import visible

HEADS = (
    "Documents",
    "Tokens",
    "Bytes/token",
    "Chars/token",
    "Tokens/word",
    "Unknown",
    "Vocab used",
    "p50",
    "p90",
    "p99",
    "Max",
)
_MOST_GROUPS_DRAWN = 24


def tables(comparison: Comparison) -> Iterator[tuple[str, list[tuple[str, Figures]]]]:
    """A title and each tokenizer's figures: for all documents, and then for each group."""
    yield "All documents", [(one.name, one.total) for one in comparison.tokenizers]
    for value in comparison.tokenizers[0].groups:
        yield f"{comparison.by}: {value}", [(one.name, one.groups[value]) for one in comparison.tokenizers]


def cells(name: str, figures: Figures) -> list[str]:
    ratios = (figures.bytes_per_token, figures.characters_per_token, figures.tokens_per_word)
    return [
        *(name, f"{figures.documents:,}", f"{figures.tokens:,}"),
        *("-" if ratio is None else f"{ratio:.2f}" for ratio in ratios),
        *("-" if share is None else f"{100 * share:.3g}%" for share in (figures.unknown_rate, figures.vocabulary_used)),
        *(f"{figures.lengths[key]:,}" if figures.lengths else "-" for key in ("p50", "p90", "p99", "max")),
    ]


def as_text(comparison: Comparison) -> Iterator[str]:
    found = [
        [[visible(title), *HEADS], *(cells(visible(name), figures) for name, figures in rows)]
        for title, rows in tables(comparison)
    ]
    first, *widths = (max(map(len, column)) for column in zip(*(row for table in found for row in table), strict=True))
    for table in found:
        for name, *figures in table:
            yield "  ".join([name.ljust(first), *map(str.rjust, figures, widths)])
        yield ""
    for one in comparison.tokenizers:
        if one.unknown_words:
            words = ", ".join(f"{word} ({count:,})" for word, count in one.unknown_words)
            yield visible(f"Commonest words unknown to {one.name}: {words}")
            yield ""


def as_page(comparison: Comparison) -> str:
    found = list(tables(comparison))
    drawn = sorted(found, key=lambda table: -table[1][0][1].bytes)[: _MOST_GROUPS_DRAWN + 1]
    panels = []
    for title, rows in drawn:
        bars = [
            charts.Bar(visible(name.rstrip("/").rpartition("/")[2]), figures.bytes_per_token or 0, visible(name))
            for name, figures in rows
        ]
        panels.append(page.section(title, "Bytes for each token. More is better.", charts.row_chart(bars)))
    sections = [
        page.section(
            title,
            "The last four columns are tokens in a document.",
            page.table(["Tokenizer", *HEADS], [cells(*row) for row in rows]),
        )
        for title, rows in found
    ]
    sections += [
        page.section(
            f"Unknown to {one.name}",
            "The commonest words.",
            page.table(["Word", "Count"], [(word, f"{count:,}") for word, count in one.unknown_words]),
        )
        for one in comparison.tokenizers
        if one.unknown_words
    ]
    return page.document("Tokenizers compared", f'<div class="panels">{"".join(panels)}</div>{"<br>".join(sections)}')
