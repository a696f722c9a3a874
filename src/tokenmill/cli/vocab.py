"""Count a tokenizer's tokens in a corpus, exactly, and write counts.parquet and vocab.json.

examples:
  tokenmill vocab corpus --tokenizer moses:en --output words --min-count 5 --special-token 'pad=<pad>'
  tokenmill vocab corpus --tokenizer whitespace --lowercase --ngrams 2 --min-documents 3 --by language --output terms
  tokenmill vocab new-corpus --tokenizer moses:en --base words --max-size 5000 --output grown
  tokenmill vocab words --from-counts --output top --max-size 30000 --vocab-txt
  tokenmill vocab january february --from-counts --output both
"""

import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tokenmill.cli.progress_bar import progress_for
from tokenmill.cli.terminal import print_summary
from tokenmill.config import CountingJob, VocabJob
from tokenmill.pipelines.vocab import run_vocab
from tokenmill.reports.wording import byte_size, counted, record_balance, visible
from tokenmill.storage.options import redact

if TYPE_CHECKING:
    from tokenmill.counting.summary import Summary

CONFIG = VocabJob
_KEYS_SHOWN = 20


def run_job(job: VocabJob, quiet: bool) -> None:
    started = time.monotonic()
    summary = run_vocab(job, progress_for(quiet))
    if not (quiet or job.task):
        print_summary(describe(job, summary, time.monotonic() - started))


def describe(job: CountingJob, summary: "Summary", seconds: float) -> Iterator[tuple[str, str]]:
    from tokenmill.counting.summary import VocabFigures

    output, records, result = redact(job.output).rstrip("/"), summary.records, summary.result
    yield "Input", f"{counted(len(summary.inputs), 'file')}, {byte_size(sum(file.size for file in summary.inputs))}"
    if not job.from_counts:
        yield "Records", record_balance(records, output, "counted")
    for source in summary.sources:
        scaled = f", counted {source.factor:.4g} times for the weight {source.weight:g}" if source.weight else ""
        yield (
            "Source",
            f"{source.name}: {counted(source.tokens, 'token' if isinstance(result, VocabFigures) else 'word')}{scaled}",
        )
    if isinstance(result, VocabFigures):
        yield "Tokens", f"{summary.tokens:,} from {summary.counted}, {result.distinct_tokens:,} distinct"
        for key, own in list(result.keys.items())[:_KEYS_SHOWN] or [("", result)]:
            shares = f"coverage {own.coverage:.4%}, unknown rate {own.unknown_rate:.4%}"
            yield "Vocabulary", f"{f'{visible(key)}: ' if result.keys else ''}{_size(own.size, own.added)}, {shares}"
        if len(result.keys) > _KEYS_SHOWN:
            yield "Vocabulary", f"{len(result.keys) - _KEYS_SHOWN:,} more, listed in {output}/__meta__/summary.json"
    else:
        yield "Trained on", f"{counted(result.used.occurrences, 'word')}, {result.used.distinct:,} distinct"
        for reason, words in result.left_out.items():
            yield "Left out", f"{counted(words.occurrences, 'word')}, {words.distinct:,} distinct: {reason}"
        yield "Vocabulary", _size(result.size, result.added)
        if result.held_out:
            before, after = result.held_out.tokens_before, result.held_out.tokens_after
            yield "Held out", f"{before:,} tokens before, {after:,} after: {1 - after / before:.1%} fewer"
        elif result.added:
            yield "Held out", "no document, so the gain was not measured; see --hold-out"
    names = dict.fromkeys(re.sub("=.*/", "=*/", file.name) for file in summary.files)
    yield "Output", f"{output}: {', '.join(names)}"
    yield "Time", f"{seconds:.1f} s"


def _size(size: int, added: int | None) -> str:
    return counted(size, "token") + ("" if added is None else f", {added:,} of them new")
