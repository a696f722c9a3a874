"""Turn a corpus into shards of token ids and offsets. Running the same command again does only what is missing.

examples:
  tokenmill tokenize 'corpus/*.jsonl.zst' --tokenizer openai-community/gpt2 --output out
  tokenmill tokenize corpus --tokenizer MODEL --output pretrain --pack 2048 --shuffle 1 --split validation=0.01
  tokenmill tokenize chats.jsonl --tokenizer MODEL --output sft --chat-column messages --max-length 4096
  tokenmill tokenize reviews.csv --tokenizer MODEL --output rows --text-column body --keep id --on-error skip
"""

import time
from collections.abc import Iterator, Mapping

from tokenmill.cli.progress_bar import progress_for
from tokenmill.cli.terminal import print_summary
from tokenmill.config import TokenizeJob
from tokenmill.pipelines.tokenize import Outcome, run_tokenize
from tokenmill.reports.wording import byte_size, counted, job_notes, record_balance, row_lines, those_not_zero
from tokenmill.storage.options import redact

CONFIG = TokenizeJob


def run_job(job: TokenizeJob, quiet: bool) -> None:
    started = time.monotonic()
    outcome = run_tokenize(job, progress_for(quiet))
    if not quiet:
        outcomes = outcome.splits or {"": outcome}
        print_summary(_task_summary(job, outcomes) if job.task else _summary(job, outcomes))
        seconds, read = time.monotonic() - started, outcome.bytes_read
        print_summary([("Time", f"{seconds:.1f} s" + (f", {byte_size(read / seconds)}/s" if read else ""))])


def _task_summary(job: TokenizeJob, outcomes: Mapping[str, Outcome]) -> Iterator[tuple[str, str]]:
    for split, outcome in outcomes.items():
        done = (
            f"{outcome.stage}, {counted(outcome.chunks_done, 'chunk')}" if outcome.stage else "nothing is left for it"
        )
        yield "Task", f"{job.task}{f' of {split}' if split else ''}: {done}"
    yield "Next", "when all tasks have ended, run the command without --task to finish the output"


def _summary(job: TokenizeJob, outcomes: Mapping[str, Outcome]) -> Iterator[tuple[str, str]]:
    first = next(iter(outcomes.values())).manifest
    assert first.totals and first.tokenizer
    records = first.totals.records
    skipped = those_not_zero({"blank lines skipped": records.blank_lines, "title lines skipped": records.title_lines})
    yield "Input", f"{counted(len(first.inputs), 'file')}, {byte_size(sum(f.size for f in first.inputs))}{skipped}"
    yield "Tokenizer", f"{first.tokenizer.name}, through the {' and the '.join(first.tokenizer.paths)}"
    for split, outcome in outcomes.items():
        manifest, output = outcome.manifest, f"{redact(job.output).rstrip('/')}/{split}".rstrip("/")
        assert manifest.totals
        records, tokens = manifest.totals.records, manifest.totals.tokens
        size = byte_size(sum(file.size for shard in manifest.shards for file in shard.files))
        if split:
            yield "Split", split
        yield "Records", record_balance(records, output, tokens=tokens)
        yield from row_lines(tokens, manifest.sources, job.pack)
        yield "Output", f"{output}: {counted(tokens.rows, 'row')} in {counted(len(manifest.shards), 'shard')}, {size}"
        if split and not tokens.rows:
            yield "Note", f"the split {split} got no rows"
        if manifest.label_names:
            yield "Labels", ", ".join(f"{number} {name}" for number, name in enumerate(manifest.label_names))
        for file in manifest.extras:
            yield "Blend", f"{output}/{file.name}, for Megatron's --data-args-path"
        if outcome.chunks_reused:
            chunks = counted(outcome.chunks_reused + outcome.chunks_done, "chunk")
            yield "Resumed", f"{outcome.chunks_reused:,} of {chunks} already done"
        yield from (("Note", note) for note in job_notes(tokens, job.match_special_tokens))
    if any(source.weight for source in job.sources) and not (job.budget or job.is_blended):
        yield "Note", "every record was written, since weights choose records only with --token-budget"
