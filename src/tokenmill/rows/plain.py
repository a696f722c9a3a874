"""The plain kind of row: a text or a pair of texts, cut to length or into windows, with labels from spans."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import count_items
from tokenmill.rows.class_labels import class_names
from tokenmill.rows.columns import ANSWER_POSITIONS, WINDOW, Recipe
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.extra_columns import extra_recipe
from tokenmill.rows.kind import COLUMNS, LENGTHS, LOOKUP, MARKERS, PACKING, Draft, InputColumn, RowKind
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.text_draft import TextDraft
from tokenmill.tokenizers.base import Tokenizer

# Version 0.2.0 hashed these options in this order, set or not. Its outputs resume only while this stays as it is.
_ALWAYS_HASHED = (
    *("vocab", "hash_buckets", "offsets", "tokens", "word_ids", "attention_mask", "token_type_ids", "offset_mapping"),
    *("add_special_tokens", "prepend_bos", "append_eos", "bos_token", "eos_token", "max_length", "overlap"),
    *("truncation", "truncation_side", "pad", "pad_token", "padding_side", "pair_column", "extra_columns", "pack"),
    *("drop_remainder", "span_column", "labels", "label_scheme", "answer_column"),
)
_TEXT_TYPES = {"text": pa.large_string(), "bytes": pa.large_binary(), "integers": pa.list_(pa.int32())}


class PlainRows(RowKind):
    """Rows that are runs of a text's tokens between markers. Other kinds of that shape replace `make_recipes`."""

    chosen_by = "a plain text column"
    takes = (LOOKUP | COLUMNS | MARKERS | LENGTHS | PACKING).union(
        ("overlap", "truncation", "pair_column", "extra_columns", "prefix"),
        ("span_column", "labels", "label_scheme", "answer_column"),
    )
    drops_records = False

    def __init__(self, tokenizer: Tokenizer, options: ExampleOptions, text_column: str, ids_only: bool) -> None:
        super().__init__(tokenizer, options, text_column, ids_only)
        self.recipes = self.make_recipes(options)
        self.main = main = self.recipes[0]
        self.tokenizers = [recipe.tokenizer for recipe in self.recipes]
        self.max_id, self.vocab = main.max_id, main.lookup.vocab if main.lookup else None
        self.only_drops = options.overlap is None
        self.one_row_each = self.only_drops and not (options.min_length or self.drops_records)
        self.inputs = self.input_columns()
        self.columns = self._columns()

    def _columns(self) -> list[str]:
        options = self.options
        return [
            *(recipe.output_name(name) for recipe in self.recipes for name in recipe.names),
            *(ANSWER_POSITIONS if options.answer_column else ()),
            *([WINDOW] if options.overlap is not None else ()),
        ]

    def make_recipes(self, options: ExampleOptions) -> list[Recipe]:
        """A recipe for each column of ids, the main one first."""
        texts = [self.text_column] if options.pair_column is None else [self.text_column, options.pair_column]
        main = Recipe(self.tokenizer, options, texts, self.ids_only)
        extras = (options.extra_columns or {}).items()
        return [main, *(extra_recipe(column, settings, options, main, self.ids_only) for column, settings in extras)]

    def input_columns(self) -> list[InputColumn]:
        texts = [
            InputColumn(name, type=_TEXT_TYPES[recipe.tokenizer.takes])
            for recipe in self.recipes
            for name in recipe.inputs
        ]
        spans = (self.options.span_column, self.options.answer_column)
        return [*texts, *(InputColumn(name, "value") for name in spans if name)]

    def draft(self, records: pa.RecordBatch) -> Draft:
        main = TextDraft(self.main, records)
        others = [TextDraft(recipe, records, main.chosen) for recipe in self.recipes[1:]]
        return _SideBySide([main, *others]) if others else main

    @property
    def token_columns(self) -> list[str]:
        return self.main.names

    def identity(self) -> list[object]:
        parts: list[object] = []
        for recipe in self.recipes:
            settings = _hashed(recipe.options) | {"vocab": recipe.lookup and recipe.lookup.fingerprint}
            parts += [recipe.tokenizer.fingerprint, recipe.inputs, recipe.slots, recipe.pad, settings]
            if recipe.skips_spelled_markers:
                parts.append("markers are not doubled")
        return parts

    def input_rules(self, schema: pa.Schema) -> list[object]:
        """Empty where the rows are those of version 0.2.0, which looked at neither of these."""
        options, rules = self.options, list[object]()
        names = options.span_column and class_names(schema, options.span_column, "label")
        if names and names != list(options.labels):
            rules.append(names)
        for name in {options.span_column, options.answer_column} & {*schema.names}:
            if re.search(r"\btext:", kind := str(schema.field(name).type)) and re.search(r"\bend:", kind):
                rules.append("the texts of spans are checked")
        return rules

    def written(self, rows: pa.RecordBatch) -> tuple[int, int]:
        main, *others = (count_items(rows[recipe.output_name(recipe.counted)]) for recipe in self.recipes)
        return main, sum(others)

    def add_token_kinds(self) -> None:
        for recipe in self.recipes:
            recipe.add_token_kinds()
        self.columns = self._columns()

    def padding(self, length: int) -> dict[str, pa.Array]:
        return self.main.padding(length)


def _hashed(options: ExampleOptions) -> dict[str, Any]:
    """A newer option counts only when it is set, so that adding one changes no fingerprint."""
    return {name: getattr(options, name) for name in _ALWAYS_HASHED} | options.changed() | {"extra_columns": None}


class _SideBySide:
    """The drafts of several text columns, which have the same rows."""

    def __init__(self, drafts: list[TextDraft]) -> None:
        self._drafts = drafts
        self.counts = sum((draft.counts for draft in drafts), TokenCounts())
        self.ends = np.sum([draft.ends for draft in drafts], axis=0)
        self.records = drafts[0].records

    def render(self, start: int, stop: int) -> dict[str, pa.Array]:
        return {name: column for draft in self._drafts for name, column in draft.render(start, stop).items()}
