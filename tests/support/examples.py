"""Run an `ExampleBuilder` over plain Python columns."""

import pyarrow as pa

from tokenmill.rows.builder import ExampleBuilder

END = "<|endoftext|>"


def run_builder(tokenizer, columns, *, batch_rows=None, rejects=None, **options):
    """The rows as a table, and the counts. Bad records go to the dictionary `rejects` if there is one."""
    table = pa.table(columns if isinstance(columns, dict) else {"text": pa.array(columns, pa.string())})
    builder = ExampleBuilder.from_keywords(tokenizer, **options)
    run = builder.start()
    batches = []
    for batch in table.to_batches(batch_rows):
        first = run.records_seen
        on_bad = None if rejects is None else lambda row, why, first=first: rejects.update({first + row: why})
        batches += run.process(batch, on_bad)
    rows = pa.Table.from_batches([*batches, *run.flush()], builder.schema(table.schema))
    rows.validate(full=True)
    return rows, run.counts


def build_rows(tokenizer, columns, **options):
    return run_builder(tokenizer, columns, **options)[0].to_pydict()
