"""Turn a corpus into shards of token ids and offsets. Running the same command again does only what is missing.

examples:
  tokenmill tokenize 'corpus/*.jsonl.zst' --tokenizer openai-community/gpt2 --output out
  tokenmill tokenize corpus --tokenizer tokenizer.json --output packed --pack 2048 --shuffle 1
  tokenmill tokenize reviews.csv --text-column body --keep id --tokenizer moses:en --output words --on-error skip
"""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tokenmill.cli.progress_bar import progress_for
from tokenmill.cli.terminal import print_summary
from tokenmill.config import TokenizeJob
from tokenmill.jobs.tokenize import run_tokenize
from tokenmill.reports.wording import byte_size, counted, record_balance, those_not_zero, token_balance
from tokenmill.storage.options import redact

if TYPE_CHECKING:
    from tokenmill.jobs.tokenize_run import Outcome

CONFIG = TokenizeJob


def run_job(job: TokenizeJob, quiet: bool) -> None:
    started = time.monotonic()
    outcome = run_tokenize(job, progress_for(quiet))
    if not quiet:
        print_summary(_summary(job, outcome, time.monotonic() - started))


def _summary(job: TokenizeJob, outcome: "Outcome", seconds: float) -> Iterator[tuple[str, str]]:
    manifest, output = outcome.manifest, redact(job.output).rstrip("/")
    assert manifest.totals and manifest.tokenizer
    records, tokens = manifest.totals.records, manifest.totals.tokens
    size = byte_size(sum(file.size for shard in manifest.shards for file in shard.files))
    skipped = those_not_zero({"blank lines skipped": records.blank_lines, "title lines skipped": records.title_lines})
    yield "Input", f"{counted(len(manifest.inputs), 'file')}, {byte_size(manifest.totals.input_bytes)}{skipped}"
    yield "Tokenizer", f"{manifest.tokenizer.name}, through the {' and the '.join(manifest.tokenizer.paths)}"
    yield "Records", record_balance(records, output)
    yield "Tokens", token_balance(tokens)
    yield "Output", f"{output}: {counted(tokens.rows, 'row')} in {counted(len(manifest.shards), 'shard')}, {size}"
    if outcome.chunks_reused:
        chunks = counted(outcome.chunks_reused + outcome.chunks_done, "chunk")
        yield "Resumed", f"{outcome.chunks_reused:,} of {chunks} already done"
    yield "Time", f"{seconds:.1f} s" + (f", {byte_size(outcome.bytes_read / seconds)}/s" if outcome.bytes_read else "")
    if tokens.special_text and not job.match_special_tokens:
        texts = counted(tokens.special_text, "document")
        yield "Note", f"special tokens spelled in {texts} were kept as text; --match-special-tokens makes them tokens"
    if tokens.unplaced_spans:
        yield "Note", f"no written token stands for {counted(tokens.unplaced_spans, 'span')}"
