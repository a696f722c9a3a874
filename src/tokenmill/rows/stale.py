"""Find the columns that an earlier tokenizing left. Beside new ids, they would describe the wrong tokens."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import is_list, list_lengths
from tokenmill.errors import ConfigError
from tokenmill.tokenizers.columns import as_array

FIRST_COLUMNS = ("input_ids", "token_starts")
"""A tokenizer's columns start with one of these."""
_ALWAYS = (
    *(*FIRST_COLUMNS, "token_ends", "word_ids", "attention_mask", "token_type_ids", "sequence_ids", "offset_mapping"),
    *("special_tokens_mask", "completion_mask", "assistant_masks", "position_ids", "document_lengths", "seq_lengths"),
    "token_kinds",
)
# A dataset may have its own columns of these names. Those stand before the tokenizer's.
_IF_LATER = ("tokens", "labels", "token_count", "start_positions", "end_positions")


def stale_names(names: Sequence[str], prefixes: Sequence[str], holds_ids: Callable[[str], bool]) -> list[str]:
    """Those of `names` that describe earlier tokens. `holds_ids(name)` says whether a column has lists of integers."""
    stale = []
    for prefix in prefixes:
        if firsts := [names.index(prefix + name) for name in FIRST_COLUMNS if prefix + name in names]:
            later = names[min(firsts) :]
            stale += [prefix + name for name in _ALWAYS if prefix + name in names]
            stale += [
                prefix + name
                for name in _IF_LATER
                if prefix + name in later and (name != "labels" or holds_ids(prefix + name))
            ]
    return stale


def is_id_list_type(kind: pa.DataType) -> bool:
    return is_list(kind) and (pa.types.is_integer(kind.value_type) or is_id_list_type(kind.value_type))


def is_id_list(value: Any) -> bool:
    if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
        return False
    return not len(value) or np.asarray(value[0]).dtype.kind in "iu"


def has_token_labels(record: Mapping[str, Any]) -> bool:
    """Whether a Python record has one of its `labels` for each of its `input_ids`."""
    labels, ids = record.get("labels", 0), record.get("input_ids", 0)
    return is_id_list(labels) and is_id_list(ids) and len(labels) == len(ids)


def refuse_token_labels(records: pa.RecordBatch | pa.Table) -> None:
    """`labels` that stand before `input_ids` pass for the dataset's own, unless they match the ids row for row."""
    names = ("labels", "input_ids")
    if len(records) and all(name in records.schema.names and is_id_list_type(records[name].type) for name in names):
        labels, ids = (list_lengths(as_array(records[name][:1000])) for name in names)
        if np.array_equal(labels, ids):
            raise ConfigError(
                "'labels' has one item for each of the old input_ids, so it would not fit the new ones; "
                "remove that column first, or name the columns that you want with keep"
            )
