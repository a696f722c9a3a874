"""Train a subword tokenizer on the word counts of a whole corpus, and write tokenizer.json.

examples:
  tokenmill train 'corpus/*.jsonl.zst' --algorithm byte-bpe --vocab-size 32000 --split-pattern llama3 --output bpe
  tokenmill train corpus --algorithm wordpiece --vocab-size 30000 --lowercase --save-counts --output large
  tokenmill train large --from-counts --algorithm wordpiece --vocab-size 8000 --lowercase --output small
"""

import argparse
import time

from tokenmill.cli.flags import add_job_arguments, job_values
from tokenmill.cli.progress_bar import progress_for
from tokenmill.cli.terminal import print_summary
from tokenmill.cli.vocab import describe
from tokenmill.config import TrainJob
from tokenmill.pipelines.vocab import run_train

CONFIG = TrainJob


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser, CONFIG)


def execute(arguments: argparse.Namespace) -> None:
    run_job(CONFIG(**job_values(CONFIG, arguments)), arguments.quiet)


def run_job(job: TrainJob, quiet: bool) -> None:
    started = time.monotonic()
    summary = run_train(job, progress_for(quiet))
    if not quiet:
        print_summary(describe(job, summary, time.monotonic() - started))
