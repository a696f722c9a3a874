"""Measure tokenizers on a corpus, exactly, to see which suits it. It reads the corpus once, and writes no shards.

examples:
  tokenmill count corpus --tokenizer openai-community/gpt2
  tokenmill count corpus --tokenizer MODEL --tokenizer OTHER --by language --html comparison.html
  tokenmill count corpus --tokenizer moses:en --vocab words --json
"""

from tokenmill.cli.progress_bar import progress_for
from tokenmill.cli.terminal import print_json, print_summary
from tokenmill.config import CountJob
from tokenmill.pipelines.count import run_count
from tokenmill.reports.wording import record_balance
from tokenmill.storage.files import Storage, absolute
from tokenmill.storage.options import redact

CONFIG = CountJob


def run_job(job: CountJob, quiet: bool) -> None:
    comparison = run_count(job, progress_for(quiet))
    if job.task:
        return
    from tokenmill.reports.comparison import as_page, as_text

    if job.json:
        print_json(comparison)
    else:
        print("\n".join(as_text(comparison)))
        print_summary([("Records", record_balance(comparison.records, redact(job.output).rstrip("/"), "counted"))])
    if job.html:
        Storage(job.storage_option).write(absolute(job.html), as_page(comparison).encode())
