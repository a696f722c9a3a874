"""One text column, or one pair of them, from strings to the per-token columns of its rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import OffsetUnit
from tokenmill.arrays.lists import Indices, is_list, list_items, nest, numbers, present, splits_of, to_arrow
from tokenmill.errors import ConfigError, InputError, RowError
from tokenmill.rows.bad_rows import BadRows
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.cuts import cut, long_side
from tokenmill.rows.layout import IGNORED, MARKER, PADDING, Layout, Slot
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.template import make_template
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.columns import as_array

Mask = NDArray[np.bool_] | None

ANSWER_POSITIONS = ("start_positions", "end_positions")
WINDOW = "window"
_OFFSETS = ("token_starts", "token_ends")


class Tokenized(NamedTuple):
    """Text `i` has items `splits[i]:splits[i + 1]` of each column."""

    splits: Indices
    columns: dict[str, Any]
    valid: Mask
    nesting: list[tuple[Indices, Mask]]  # the lists that held the texts, outermost first


class Recipe:
    """What the options mean for one tokenizer. Whatever they cannot do together is refused here."""

    def __init__(self, tokenizer: Tokenizer, options: ExampleOptions, inputs: Sequence[str], ids_only: bool) -> None:
        self.tokenizer, self.options, self.inputs = tokenizer, options, inputs
        self.lookup = None
        if options.vocab is not None:
            from tokenmill.tokenizers.lookup import Lookup

            if tokenizer.max_id is not None:
                raise ConfigError(
                    f"vocab is for tokenizers that have no ids, but {type(tokenizer).__name__} has its own"
                )
            self.lookup = Lookup(options.vocab, options.hash_buckets, tokenizer.match_special_tokens)
        self.max_id = (self.lookup or tokenizer).max_id
        if ids_only and self.max_id is None:
            raise ConfigError(
                f"this format holds ids alone, and {type(tokenizer).__name__} has none: give it a vocab (--vocab)"
            )
        self.slots, self.pad = make_template(tokenizer, self.lookup.vocab if self.lookup else None, options)
        if self.pad and not options.pack:
            self.slots.insert(0 if options.padding_side == "left" else len(self.slots), self.pad)
        self.markers = sum(slot.side == MARKER for slot in self.slots)
        self.room = self._room()

        offsets = options.offsets != "none"
        if options.offsets == "auto":
            offsets = not (ids_only or options.pack) and tokenizer.takes != "integers"
        wanted = {
            "input_ids": self.max_id is not None,
            "token_starts": offsets,
            "token_ends": offsets,
            "tokens": options.tokens or self.max_id is None,
            "word_ids": options.word_ids,
            "attention_mask": options.attention_mask or (options.pad and not ids_only),
            "token_type_ids": options.token_type_ids or (len(inputs) == 2 and not ids_only),
            "sequence_ids": len(inputs) == 2 and (offsets or options.offset_mapping),
            "offset_mapping": options.offset_mapping,
            "labels": options.span_column is not None,
        }
        self.names = [name for name, is_wanted in wanted.items() if is_wanted]
        self.counted = "tokens" if self.max_id is None else "input_ids"
        self.unit: OffsetUnit = "none"
        if offsets or options.offset_mapping or options.span_column or options.answer_column:
            self.unit = "byte" if options.offsets == "byte" else "char"
        if tokenizer.takes == "integers" and (self.unit != "none" or options.tokens or options.word_ids):
            raise ConfigError(f"{type(tokenizer).__name__} takes integers, so it has no offsets, tokens or word ids")

    def _room(self) -> int | None:
        if self.options.max_length is None:
            return None
        room, needed = self.options.max_length - self.markers, (self.options.overlap or 0) + 1
        if room < needed:
            overlap = f" and the overlap of {needed - 1}" if needed > 1 else ""
            raise ConfigError(
                f"max_length {self.options.max_length} leaves no room for text beside "
                f"the {self.markers} markers{overlap}; it must be at least {self.markers + needed}"
            )
        return room

    def tokenize(self, texts: pa.Array, name: str) -> Tokenized:
        try:
            return self._tokenize(texts)
        except InputError as error:
            try:
                self._tokenize(texts[:0])
            except InputError as wrong_type:
                raise ConfigError(f"column {name!r} cannot be tokenized: {wrong_type}") from None
            raise BadRows(self._culprits(texts, 0, error)) from None

    def _tokenize(self, texts: pa.Array) -> Tokenized:
        strings = "tokens" in self.names or self.lookup is not None
        encoded = self.tokenizer.encode_arrow(texts, offsets=self.unit, tokens=strings, word_ids=self.options.word_ids)
        columns = dict(zip(encoded.schema.names, encoded.columns, strict=True))
        levels = []
        while is_list((lists := next(iter(columns.values()))).type):
            levels.append((list_items(lists)[0], present(lists)))
            columns = {name: list_items(column)[1] for name, column in columns.items()}
        columns = {name: items if name == "tokens" else numbers(items) for name, items in columns.items()}
        if self.lookup:
            columns["input_ids"] = self.lookup.ids(columns["tokens"])
        splits, valid = levels.pop()
        return Tokenized(splits, columns, valid, levels)

    def _culprits(self, texts: pa.Array, first_row: int, error: InputError) -> dict[int, str]:
        """Halve a batch that failed until the records at fault stand alone."""
        if len(texts) <= 1:
            return {first_row: error.reason if isinstance(error, RowError) else str(error)}
        reasons: dict[int, str] = {}
        for start, stop in ((0, len(texts) // 2), (len(texts) // 2, len(texts))):
            try:
                self._tokenize(texts[start:stop])
            except InputError as narrower:
                reasons |= self._culprits(texts[start:stop], first_row + start, narrower)
        if not reasons:
            raise error
        return reasons

    def padding(self, length: int) -> dict[str, pa.Array]:
        """`length` items of padding for each column."""
        assert self.pad is not None
        none = np.zeros((1, 1), np.int64)
        return self.lay_out(Layout([self.pad], none, none, None, length), [])

    def lay_out(self, layout: Layout, sides: Sequence[Tokenized]) -> dict[str, pa.Array]:
        """The items of every per-token column. Markers and padding have empty spans and belong to no word."""
        slots: Sequence[Slot] = layout.slots
        fills: dict[str, list[int] | int] = {
            "input_ids": [slot.id for slot in slots],
            "word_ids": -1,
            "labels": IGNORED,
        }
        flags: dict[str, list[int]] = {
            "attention_mask": [slot.side != PADDING for slot in slots],
            "token_type_ids": [slot.type_id for slot in slots],
            "sequence_ids": [max(slot.side, -1) for slot in slots],
        }

        def sources(name: str) -> list[Any]:
            return [side.columns[name] for side in sides]

        items: dict[str, Any] = {}
        for name in self.names:
            if name in flags:
                items[name] = layout.flags(flags[name])
            elif name == "tokens":
                items[name] = layout.strings(sources(name))
            elif name == "offset_mapping":
                bounds = [items[end] if end in items else layout.numbers(sources(end), 0) for end in _OFFSETS]
                items[name] = pa.FixedSizeListArray.from_arrays(to_arrow(np.stack(bounds, axis=1).ravel()), 2)
            else:
                items[name] = layout.numbers(sources(name), fills.get(name, 0))
        return {name: values if isinstance(values, pa.Array) else to_arrow(values) for name, values in items.items()}


class Draft:
    """A batch's tokens and the place of each in the rows. No token is copied until `render`."""

    def __init__(self, recipe: Recipe, batch: pa.RecordBatch) -> None:
        self._recipe = recipe
        options = recipe.options
        texts = [as_array(batch[name]) for name in recipe.inputs]
        if options.pack or options.pair_column or options.span_column or options.answer_column:
            for name, column in zip(recipe.inputs, texts, strict=True):
                if (valid := present(column)) is not None:
                    raise BadRows(dict.fromkeys(np.flatnonzero(~valid).tolist(), f"{name!r} is null"))
        self._sides = [recipe.tokenize(column, name) for column, name in zip(texts, recipe.inputs, strict=True)]
        self._nesting = self._sides[0].nesting
        if any(side.nesting for side in self._sides):
            options.refuse_for_lists()
        lengths = np.array([np.diff(side.splits) for side in self._sides])
        self.cuts = cut(lengths, recipe.room, options)
        self._starts = np.array([side.splits[self.cuts.records] for side in self._sides]) + self.cuts.skips
        self._valid = None if self._sides[0].valid is None else self._sides[0].valid[self.cuts.records]

        examples = len(self.cuts.records) if self._valid is None else int(self._valid.sum())
        self.counts = TokenCounts(
            special_text=sum(recipe.tokenizer.count_special_text(column) for column in texts),
            made=sum(len(side.columns[recipe.counted]) for side in self._sides),
            markers=examples * recipe.markers,
            overlap=self.cuts.overlap,
            truncated=self.cuts.truncated,
        )
        sizes = self.cuts.lengths.sum(axis=0) + recipe.markers
        if options.pad and options.max_length and not options.pack:
            self.counts.padding = int((options.max_length - sizes)[... if self._valid is None else self._valid].sum())
            sizes[:] = options.max_length
        self.ends = splits_of(sizes)  # how many tokens come before each row
        for splits, _ in reversed(self._nesting):
            self.ends = self.ends[splits]
        self._answers: tuple[Indices, Indices] | None = None
        if options.span_column or options.answer_column:
            self._annotate(batch, texts[long_side(options)])

    def _annotate(self, batch: pa.RecordBatch, texts: pa.Array) -> None:
        from tokenmill.rows import spans

        options = self._recipe.options
        if texts.type not in (pa.string(), pa.large_string()):
            raise ConfigError(f"spans and answers count characters, so their text must be a string, not {texts.type}")
        side = long_side(options)
        tokens = spans.Tokens(self._sides[side].splits, *(self._sides[side].columns[end] for end in _OFFSETS))
        if options.span_column:
            tags, unplaced = spans.tag_tokens(
                tokens, texts, batch[options.span_column], options.labels, options.label_scheme
            )
            self.counts.unplaced_spans += unplaced
            for other, tokenized in enumerate(self._sides):
                tokenized.columns["labels"] = (
                    tags if other == side else np.full(tokenized.splits[-1], IGNORED, np.int32)
                )
        if options.answer_column:
            firsts, stops, answered = spans.locate_answers(tokens, texts, batch[options.answer_column])
            firsts, stops = (bound[self.cuts.records] - self._starts[side] for bound in (firsts, stops))
            held = (firsts >= 0) & (firsts < stops) & (stops <= self.cuts.lengths[side])
            self._answers = np.where(held, firsts, -1), stops - 1
            self.counts.unplaced_spans += answered - int(np.count_nonzero(np.bincount(self.cuts.records[held])))

    def render(self, start: int, stop: int) -> dict[str, pa.Array]:
        """The columns of rows `start` to `stop`."""
        levels: list[tuple[Indices, Mask]] = []
        for splits, valid in self._nesting:
            levels.append((splits[start : stop + 1] - splits[start], None if valid is None else valid[start:stop]))
            start, stop = splits[start], splits[stop]
        rows = slice(start, stop)
        valid = None if self._valid is None else self._valid[rows]
        pad_to = self._recipe.options.max_length or 0
        layout = Layout(self._recipe.slots, self._starts[:, rows], self.cuts.lengths[:, rows], valid, pad_to)
        columns = self._recipe.lay_out(layout, self._sides)
        for splits, valid_lists in reversed([*levels, (layout.splits, valid)]):
            columns = {name: nest(splits, items, valid_lists) for name, items in columns.items()}
        if self._answers is not None:
            columns |= self._answer_positions(layout, *(bound[rows] for bound in self._answers))
        if self.cuts.windows is not None:
            columns[WINDOW] = to_arrow(self.cuts.windows[rows].astype(np.int32))
        return columns

    def _answer_positions(self, layout: Layout, firsts: Indices, lasts: Indices) -> dict[str, pa.Array]:
        """A row without the whole answer points at its opening marker, as extractive models expect."""
        sides = [slot.side for slot in layout.slots]
        text = layout.position_of(sides.index(long_side(self._recipe.options)))
        opening = int(sides[0] == PADDING)
        nowhere = layout.position_of(opening) if sides[opening] == MARKER else IGNORED
        return {
            name: to_arrow(np.where(firsts >= 0, text + bound, nowhere).astype(np.int32))
            for name, bound in zip(ANSWER_POSITIONS, (firsts, lasts), strict=True)
        }
