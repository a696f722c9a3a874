"""Cut a corpus into passages for retrieval (chunking), each of which fits a model's token budget.

A row has the passage's text, its start and end in the record's text, its token_count and the kept columns.
Running the same command again does only what is missing.

examples:
  tokenmill passages 'corpus/*.jsonl' --tokenizer sentence-transformers/all-MiniLM-L6-v2 --max-tokens 256 --output out
  tokenmill passages pages.parquet --keep url --tokenizer tokenizer.json --max-tokens 512 --overlap 64 --output out
"""

from dataclasses import fields

from tokenmill.cli.tokenize import run_job as run_job
from tokenmill.config import PassagesJob
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.passages.options import PASSAGE_OPTIONS

CONFIG = PassagesJob
HIDDEN = {field.name for field in fields(ExampleOptions)} - PASSAGE_OPTIONS
