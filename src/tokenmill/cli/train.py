"""Train a subword tokenizer on a whole corpus, or add tokens to an existing one, and write tokenizer.json.

examples:
  tokenmill train 'corpus/*.jsonl.zst' --algorithm byte-bpe --vocab-size 32000 --split-pattern llama3 --output bpe
  tokenmill train corpus --base Qwen/Qwen3-8B --add-tokens 8000 --output extended
  tokenmill train corpus --algorithm bpe --byte-fallback --add-bos --chat-template chat.jinja --output model
  tokenmill train corpus --algorithm wordpiece --vocab-size 30000 --lowercase --save-counts --output large
  tokenmill train large --from-counts --algorithm wordpiece --vocab-size 8000 --lowercase --output small
"""

import time

from tokenmill.cli.progress_bar import progress_for
from tokenmill.cli.terminal import print_summary
from tokenmill.cli.vocab import describe
from tokenmill.config import TrainJob
from tokenmill.pipelines.vocab import run_train

CONFIG = TrainJob


def run_job(job: TrainJob, quiet: bool) -> None:
    started = time.monotonic()
    summary = run_train(job, progress_for(quiet))
    if not (quiet or job.task):
        print_summary(describe(job, summary, time.monotonic() - started))
