"""Describe the output of a job: its totals, its lengths and tokens, its rejects, and some rows, decoded.

examples:
  tokenmill inspect out
  tokenmill inspect out --html report.html
  tokenmill inspect out --json | jq .unknown_rate
"""

import argparse
from typing import TYPE_CHECKING

from tokenmill.cli.colour import add_colour_flag, marked_line, mask_key, wants_colour
from tokenmill.cli.folder_flags import add_folder_arguments, folder_of
from tokenmill.cli.terminal import print_json, print_summary
from tokenmill.errors import ConfigError
from tokenmill.reports import wording
from tokenmill.storage.files import absolute

if TYPE_CHECKING:
    from tokenmill.reports.figures import Report

_MOST_TOKENS = 100_000_000
_MOST_ROWS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_arguments(parser)
    parser.add_argument("--rows", type=int, default=5, metavar="N", help="decode this many rows (default: 5)")
    parser.add_argument("--all", action="store_true", help=f"read every token, not only about {_MOST_TOKENS:,}")
    parser.add_argument("--json", action="store_true", help="print JSON, for a script")
    parser.add_argument("--html", metavar="FILE", help="also write a page with charts, which holds corpus text")
    add_colour_flag(parser)
    parser.add_argument("--tokenizer", metavar="SPEC", help="where the job's tokenizer is now")
    parser.add_argument("--vocab", metavar="FILE", help="where the job's vocabulary is now")


def execute(arguments: argparse.Namespace) -> None:
    from tokenmill.reports.page import page
    from tokenmill.reports.survey import survey

    if not 0 <= arguments.rows <= _MOST_ROWS:
        raise ConfigError(f"--rows must be from 0 to {_MOST_ROWS}, not {arguments.rows}")
    folder = folder_of(arguments)
    if arguments.html is not None:
        # The name guards against `--html DIR`, or a slip that would replace some other file.
        if not arguments.html.lower().endswith((".html", ".htm")):
            raise ConfigError(f"--html takes the name of a file that ends in .html, not {arguments.html!r}")
        if absolute(arguments.html).startswith(f"{folder.url}/"):
            raise ConfigError("write the page outside the output folder, where readers would take it for a shard")
    overrides = {name: value for name in ("tokenizer", "vocab") if (value := getattr(arguments, name))}
    report = survey(folder, arguments.rows, None if arguments.all else _MOST_TOKENS, overrides)
    if arguments.html:
        folder.storage.write(absolute(arguments.html), page(report).encode())
    if arguments.json:
        print_json(report)
    else:
        _print(report, arguments.color)


def _print(report: "Report", colour: str) -> None:
    lines = list(wording.totals(report))
    if report.frequencies:
        commonest = report.frequencies.commonest[:8]
        lines.append(("Commonest", ", ".join(f"{one.token or one.id!r} ×{one.count:,}" for one in commonest)))
    lines += [("Rejected", f"{reason.count:,}: {reason.reason}") for reason in report.rejects]
    lines += [("Note", note) for note in report.notes]
    print_summary(lines)
    if any(row.decoded.has_mask for row in report.samples):
        print(f"\n{mask_key(wants_colour(colour))}")
    for row in report.samples:
        print(f"\n{wording.visible(wording.row_heading(row))}\n{marked_line(row.decoded, wants_colour(colour))}")
