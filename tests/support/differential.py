"""Comparing a tokenizer's engine with its library path."""

import numpy as np
import pyarrow as pa

from tokenmill.arrays.batch import Texts, Wanted
from tokenmill.tokenizers import columns

FORMS = [Wanted("char"), Wanted("byte", tokens=True), Wanted("none", word_ids=True)]


def _rows(encoded):
    source = pa.array(np.zeros(len(encoded.row_splits) - 1))
    return pa.table(columns.nest(columns.flat_columns(encoded), encoded.row_splits, source))


def assert_engine_agrees(tokenizer, strings, forms=FORMS):
    """Fails with the shortest text on which the two differ."""
    assert tokenizer.path_used == "engine"
    texts = Texts.from_strings(strings)
    for wanted in forms:
        wanted = wanted._replace(tokens=wanted.tokens or not tokenizer.has_ids)
        found, expected = (
            _rows(tokenizer.encode_flat(texts, wanted)),
            _rows(tokenizer.encode_with_library(texts, wanted)),
        )
        if not found.equals(expected):
            rows = zip(strings, found.to_pylist(), expected.to_pylist(), strict=True)
            wrong = sorted((row for row in rows if row[1] != row[2]), key=lambda row: len(row[0]))
            text, ours, theirs = wrong[0]
            raise AssertionError(f"{len(wrong)} differ for {wanted}, as {text!a}:\nengine  {ours}\nlibrary {theirs}")
