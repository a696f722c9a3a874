"""`--dry-run`: a job's plan, a few of its records, and estimates."""

from collections.abc import Iterator

from tokenmill.cli.colour import marked_line, mask_key, wants_colour
from tokenmill.cli.progress_bar import progress_for
from tokenmill.cli.terminal import print_summary
from tokenmill.config import TokenizeJob, TrainJob, VocabJob
from tokenmill.reports.dry_run import Preview, preview
from tokenmill.reports.wording import byte_size, counted, visible
from tokenmill.run_options import LOCAL
from tokenmill.runners.progress import announce_compiling
from tokenmill.storage.options import redact

_LONGEST_VALUE = 100


def print_dry_run(job: TokenizeJob | VocabJob | TrainJob, quiet: bool = False) -> None:
    with announce_compiling(progress_for(quiet).note):
        found = preview(job)
    print_summary(
        [*_plan(job, found), *_estimates(job, found), *(("Note", f"in the sample, {n}") for n in found.notes)]
    )
    if any(example.marked and example.marked.has_mask for example in found.examples):
        print(f"\n{mask_key(wants_colour())}")
    for place, marked, columns in found.examples:
        print(f"\n{visible(place)}")
        if marked:
            print(marked_line(marked, wants_colour()))
        for name, value in columns.items():
            print(visible(f"  {name}: {_value(value)}"))
    print("\nThis was a dry run: nothing was written.")


def _plan(job: TokenizeJob | VocabJob | TrainJob, found: Preview) -> Iterator[tuple[str, str]]:
    yield "Input", f"{counted(len(found.files), 'file')}, {byte_size(sum(file.size for file in found.files))}"
    yield "Tokenizer", redact(found.tokenizer)
    done = f", {found.chunks - len(found.left):,} already done" if len(found.left) < found.chunks else ""
    yield "Plan", f"{counted(found.chunks, 'chunk')}{done}, on the {job.runner} runner"
    content = f": {job.format} with {', '.join(found.columns)}" if isinstance(job, TokenizeJob) else ""
    yield "Output", redact(job.output) + content


def _estimates(job: TokenizeJob | VocabJob | TrainJob, found: Preview) -> Iterator[tuple[str, str]]:
    sample, whole = found.sample, found.whole
    share = sample.input_bytes / whole.input_bytes if whole.input_bytes else 1

    def amount(count: float) -> str:
        return f"{round(count):,}" if share > 0.999999 else f"about {int(float(f'{round(count):.2g}')):,}"

    yield "Sample", f"{byte_size(sample.input_bytes)}, {100 * share:.3g}% of the input"
    if whole.records:
        yield "Records", amount(whole.records) + (f", {amount(whole.rejected)} rejected" if whole.rejected else "")
    if found.distinct_tokens is None:
        yield "Tokens", f"{amount(whole.tokens)} in {amount(whole.rows)} rows"
    else:
        yield "Tokens", f"{amount(whole.tokens)}, {amount(found.distinct_tokens)} distinct"
    if found.commonest:
        yield "Commonest", ", ".join(map(repr, found.commonest))
    yield "Size", f"{'about' if isinstance(job, TokenizeJob) else 'roughly'} {byte_size(whole.output_bytes)}"
    workers = max(min(job.local_workers if job.runner == LOCAL else job.workers or 1, len(found.left)), 1)
    seconds = whole.seconds * max([sum(found.left) / workers, *found.left])  # no chunk is shared out
    yield "Time", f"about {_duration(seconds)} with {counted(workers, 'worker')}, plus {_not_timed(job)}"


def _not_timed(job: TokenizeJob | VocabJob | TrainJob) -> str:
    if isinstance(job, TokenizeJob):
        return "start-up" if job.shuffle is None else "start-up and the shuffle"
    return "start-up and training" if isinstance(job, TrainJob) else "start-up and sorting"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def _value(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join('...' if item is ... else _value(item) for item in value)}]"
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
