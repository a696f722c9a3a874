"""Rows that hold only a number of tokens."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.arrays.lists import null_rows
from tokenmill.errors import ConfigError
from tokenmill.rows.columns import Recipe
from tokenmill.rows.kind import MARKERS, Draft, ReadyDraft
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.plain import PlainRows
from tokenmill.rows.text_draft import TextDraft
from tokenmill.tokenizers.base import Tokenizer

TOKEN_COUNT = "token_count"


class LengthRows(PlainRows):
    """The length that each record's `input_ids` would have, markers included."""

    chosen_by = "lengths_only"
    takes = MARKERS | {"min_length", "max_length", "pair_column", "truncation", "prefix"}

    def __init__(self, tokenizer: Tokenizer, options: ExampleOptions, text_column: str, ids_only: bool) -> None:
        if ids_only:
            raise ConfigError("this format holds ids alone, so it cannot be used with lengths_only")
        super().__init__(tokenizer, options, text_column, ids_only)
        self.columns, self.max_id = [TOKEN_COUNT], None

    def make_recipes(self, options: ExampleOptions) -> list[Recipe]:
        return super().make_recipes(replace(options, offsets="none"))

    def draft(self, records: pa.RecordBatch) -> Draft:
        draft = TextDraft(self.main, records)
        is_null = null_rows(records[self.text_column])
        counts = pa.array(np.diff(draft.ends), pa.int32(), mask=is_null if draft.records is None else None)
        return ReadyDraft({TOKEN_COUNT: counts}, draft.counts, draft.ends, draft.records)

    def written(self, rows: pa.RecordBatch) -> tuple[int, int]:
        return 0, pc.sum(rows[TOKEN_COUNT]).as_py() or 0

    def add_token_kinds(self) -> None:
        pass
