"""Count a tokenizer's tokens in a corpus, exactly, and write counts.parquet and vocab.json.

examples:
  tokenmill vocab corpus --tokenizer moses:en --output words --min-count 5 --special-token 'pad=<pad>'
  tokenmill vocab words --from-counts --output top --max-size 30000 --vocab-txt
  tokenmill vocab january february --from-counts --output both
"""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tokenmill.cli.progress_bar import progress_for
from tokenmill.cli.terminal import print_summary
from tokenmill.config import CountingJob, VocabJob
from tokenmill.pipelines.vocab import run_vocab
from tokenmill.reports.wording import byte_size, counted, record_balance
from tokenmill.storage.options import redact

if TYPE_CHECKING:
    from tokenmill.counting.summary import Summary

CONFIG = VocabJob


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
    if isinstance(result, VocabFigures):
        yield "Tokens", f"{summary.tokens:,} from {summary.counted}, {result.distinct_tokens:,} distinct"
        shares = f"coverage {result.coverage:.4%}, unknown rate {result.unknown_rate:.4%}"
        yield "Vocabulary", f"{counted(result.size, 'token')}, {shares}"
    else:
        yield "Trained on", f"{counted(result.used.occurrences, 'word')}, {result.used.distinct:,} distinct"
        for reason, words in result.left_out.items():
            yield "Left out", f"{counted(words.occurrences, 'word')}, {words.distinct:,} distinct: {reason}"
        yield "Vocabulary", counted(result.size, "token")
    yield "Output", f"{output}: {', '.join(file.name for file in summary.files)}"
    yield "Time", f"{seconds:.1f} s"
