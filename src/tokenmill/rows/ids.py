"""Rows from ids that were made earlier, to pack, cut or convert them without tokenizing again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import Indices, is_list, item_rows, list_items, numbers, present, splits_of, to_arrow
from tokenmill.errors import ConfigError
from tokenmill.rows.bad_rows import refuse, refuse_nulls
from tokenmill.rows.columns import Mask, Recipe, Tokenized
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.kind import LENGTHS, MARKERS, PACKING, Draft, InputColumn
from tokenmill.rows.layout import MARKER, Layout, Slot
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.plain import PlainRows
from tokenmill.rows.template import padding_slot
from tokenmill.rows.text_draft import TextDraft
from tokenmill.tokenizers.base import Tokenizer

_PIECE_LENGTHS = ("document_lengths", "seq_lengths")
_INTEGERS = pa.list_(pa.int32())


class RecordedTokenizer(Tokenizer):
    """Stands in for the tokenizer of an earlier output, with just what its manifest says. It cannot tokenize."""

    is_recorded = True

    def __init__(self, name: str, fingerprint: str, max_id: int, eos_id: int | None = None) -> None:
        super().__init__(engine=False)
        self.name, self._recorded, self._max_id, self._eos_id = name, fingerprint, max_id, eos_id

    @property
    def fingerprint(self) -> str:
        return self._recorded

    @property
    def path_used(self) -> str:
        return "stored ids"

    @property
    def max_id(self) -> int:
        return self._max_id

    @property
    def roles(self) -> Mapping[str, str]:
        return {} if self._eos_id is None else {"eos_token": str(self._eos_id)}

    def token_id(self, token: str) -> int | None:
        """The tokens' strings are not known, so each goes by its id."""
        return int(token) if token.isdecimal() and int(token) <= self._max_id else None


class IdRows(PlainRows):
    """Each list of ids is a document that already has its markers. Its padding is taken off."""

    chosen_by = "ids_column"
    takes = MARKERS | LENGTHS | PACKING | {"overlap", "attention_mask", "token_columns"}

    def make_recipes(self, options: ExampleOptions) -> list[Recipe]:
        self._unmarked = _IdRecipe(self.tokenizer, options, self.ids_only, marked=False)
        marked = options.add_special_tokens or options.prepend_bos or options.append_eos
        return [_IdRecipe(self.tokenizer, options, self.ids_only, marked)]

    def input_columns(self) -> list[InputColumn]:
        carried = self.options.token_columns
        looked_at = [name for name in ("attention_mask", "labels", *_PIECE_LENGTHS) if name not in carried]
        return [
            *(InputColumn(name, "value", type=_INTEGERS) for name in (*self.main.inputs, *carried)),
            *(InputColumn(name, "value", optional=True) for name in looked_at),
        ]

    def draft(self, records: pa.RecordBatch) -> Draft:
        pieces = next((name for name in _PIECE_LENGTHS if is_list(records[name].type)), None)
        if pieces is None:
            return TextDraft(self.main, records)
        if self.options.min_length or self.options.max_length:
            raise ConfigError("min_length and max_length are for whole documents, but these rows are packed")
        # A packed row may end inside a document, where no EOS belongs.
        draft = TextDraft(self._unmarked, records)
        if self.options.pack:
            draft.records = item_rows(_integers(records, pieces)[0])[draft.cuts.records]
        return draft

    def identity(self) -> list[object]:
        return [*super().identity(), self.options.add_special_tokens]

    def warm_up(self) -> None:
        pass


class _IdRecipe(Recipe):
    def __init__(self, tokenizer: Tokenizer, options: ExampleOptions, ids_only: bool, marked: bool) -> None:
        if tokenizer.max_id is None:
            raise ConfigError(f"ids_column needs the tokenizer that made the ids, and {tokenizer.name} has none")
        self._ids_only, self._marked = ids_only, marked
        plain = replace(options, add_special_tokens=False, offsets="none")
        super().__init__(tokenizer, plain, [str(options.ids_column)], ids_only)
        self.skips_spelled_markers = self.markers > 0
        self.names += [name for name in options.token_columns if name not in self.names]

    def template(self) -> tuple[list[Slot], Slot | None]:
        if self._marked:
            return super().template()
        return [Slot(0)], padding_slot(self.tokenizer, None, self.options)

    def tokenize(self, batch: pa.RecordBatch) -> tuple[list[Tokenized], TokenCounts]:
        (name,) = self.inputs
        carried = [other for other in self.options.token_columns if other != "attention_mask"]
        if "labels" not in carried and is_list(batch["labels"].type) and not self._ids_only:
            raise ConfigError("the input's labels would be lost: name them with token_columns (--token-columns labels)")
        refuse_nulls(batch, [name, *carried])
        splits, ids = _integers(batch, name)
        assert self.max_id is not None
        if len(ids) and not 0 <= ids.min() <= ids.max() <= self.max_id:
            refuse(
                (ids < 0) | (ids > self.max_id),
                lambda i: f"id {ids[i]} is not from 0 to {self.max_id}, as this tokenizer's are",
                item_rows(splits),
            )
        columns = {"input_ids": ids} | {other: _integers(batch, other, splits)[1] for other in carried}
        if is_list(batch["attention_mask"].type) and not (real := _integers(batch, "attention_mask", splits)[1]).all():
            splits = splits_of(real != 0)[splits]
            columns = {other: values[real != 0] for other, values in columns.items()}
        columns = {other: values.astype(np.int32, copy=False) for other, values in columns.items()}
        pieces = next((other for other in _PIECE_LENGTHS if is_list(batch[other].type)), None)
        if pieces and self.options.pack:
            by_row, lengths = _integers(batch, pieces)
            refuse(lengths < 1, lambda _: f"{pieces!r} holds a length below 1", item_rows(by_row))
            sums = np.diff(splits_of(lengths)[by_row])
            refuse(sums != np.diff(splits), lambda _: f"{pieces!r} does not add up to the number of ids")
            splits = splits_of(lengths)
        return [Tokenized(splits, columns, None, [])], TokenCounts()

    def lay_out(self, layout: Layout, sides: Sequence[Tokenized]) -> dict[str, pa.Array]:
        """An EOS that the ids already end with keeps its label, since a model learns from that to stop."""
        columns, place = super().lay_out(layout, sides), [slot.side for slot in self.slots].index(0) + 1
        if not (sides and "labels" in columns and place < len(self.slots) and self.slots[place].side == MARKER):
            return columns
        side, (starts, stops) = sides[0], layout.source_of(place - 1)
        ends = side.splits.take(np.searchsorted(side.splits, starts, "right"), mode="clip")
        rows = np.flatnonzero(stops + 1 == ends)
        rows = rows[side.columns["input_ids"][stops[rows]] == self.slots[place].id]
        labels = numbers(columns["labels"]).copy()
        labels[(layout.splits[:-1] + layout.position_of(place))[rows]] = side.columns["labels"][stops[rows]]
        return columns | {"labels": to_arrow(labels)}

    def choose(self, sides: Sequence[Tokenized], lengths: Indices, counts: TokenCounts) -> Mask:
        """A document with no token and no marker has no place in a packed row."""
        if self.options.min_length or self.markers or not self.options.pack:
            return super().choose(sides, lengths, counts)
        counts.too_short += int(np.count_nonzero(lengths[0] == 0))
        chosen: Mask = lengths[0] > 0
        return chosen


def _integers(batch: pa.RecordBatch, name: str, like: Indices | None = None) -> tuple[Indices, Any]:
    """The splits and items of a column of integer lists, each as long as in `like`."""
    column = batch[name].cast(_INTEGERS) if batch[name].type in (pa.null(), pa.list_(pa.null())) else batch[name]
    if not is_list(column.type) or not pa.types.is_integer(column.type.value_type):
        raise ConfigError(f"column {name!r} must hold lists of whole numbers, not {column.type}")
    splits, items = list_items(column)
    if (valid := present(items)) is not None:
        refuse(~valid, lambda _: f"{name!r} holds a null", item_rows(splits))
    if like is not None:
        refuse(np.diff(splits) != np.diff(like), lambda _: f"{name!r} does not have one item for each id")
    return splits, numbers(items)
