"""The rows of one batch under a `Recipe`: which tokens go where, and the counts that follow."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import Indices, nest, numbers, splits_of, to_arrow
from tokenmill.errors import ConfigError
from tokenmill.rows.class_labels import class_names
from tokenmill.rows.columns import ANSWER_POSITIONS, OFFSETS, TOKEN_KINDS, WINDOW, Mask, Recipe, TokenKind
from tokenmill.rows.cuts import cut, long_side
from tokenmill.rows.layout import IGNORED, MARKER, PADDING, Layout
from tokenmill.tokenizers.columns import as_array


class TextDraft:
    """A batch's tokens and the place of each in the rows. No token is copied until `render`."""

    def __init__(self, recipe: Recipe, batch: pa.RecordBatch, chosen: Mask = None) -> None:
        """Only the `chosen` records get rows. By default they are those that `min_length` lets through."""
        self._recipe = recipe
        options = recipe.options
        self._sides, self.counts = recipe.tokenize(batch)
        self._nesting = self._sides[0].nesting
        if any(side.nesting for side in self._sides):
            options.refuse_for_lists()
        starts, lengths = recipe.text_runs(self._sides)
        made = sum(len(side.columns[recipe.counted]) for side in self._sides)
        self.counts.made += made
        self.counts.markers -= made - int(lengths.sum())  # those that the texts spell for themselves
        if chosen is None:
            chosen = recipe.choose(self._sides, lengths, self.counts)
        if chosen is not None:
            self.counts.filtered = int(lengths[:, ~chosen].sum())
            lengths = lengths * chosen
        self.chosen, self.cuts = chosen, cut(lengths, recipe.room, options).only(chosen)
        self.records = None if chosen is None and self.cuts.windows is None else self.cuts.records
        self._starts = starts[:, self.cuts.records] + self.cuts.skips
        self._valid = None if self._sides[0].valid is None else self._sides[0].valid[self.cuts.records]

        examples = len(self.cuts.records) if self._valid is None else int(self._valid.sum())
        self.counts.markers += examples * recipe.markers
        self.counts.overlap, self.counts.truncated = self.cuts.overlap, self.cuts.truncated
        sizes = self.cuts.lengths.sum(axis=0) + recipe.markers
        if options.pad and options.max_length and not options.pack:
            self.counts.padding = int((options.max_length - sizes)[... if self._valid is None else self._valid].sum())
            sizes[:] = options.max_length
        self.ends = splits_of(sizes)  # how many tokens come before each row
        for splits, _ in reversed(self._nesting):
            self.ends = self.ends[splits]
        self._answers: tuple[Indices, Indices] | None = None
        if options.span_column or options.answer_column:
            self._annotate(batch, as_array(batch[recipe.inputs[long_side(options)]]))

    def _annotate(self, batch: pa.RecordBatch, texts: pa.Array) -> None:
        from tokenmill.rows import spans

        options = self._recipe.options
        if texts.type not in (pa.string(), pa.large_string()):
            raise ConfigError(f"spans and answers count characters, so their text must be a string, not {texts.type}")
        side = long_side(options)
        tokens = spans.Tokens(self._sides[side].splits, *(self._sides[side].columns[end] for end in OFFSETS))
        if options.span_column:
            stored = class_names(batch.schema, options.span_column, "label")
            tags, unplaced = spans.tag_tokens(
                tokens, texts, batch[options.span_column], options.labels, options.label_scheme, stored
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
        if TOKEN_KINDS in columns and self.cuts.windows is not None:
            columns[TOKEN_KINDS] = self._mark_repeats(layout, numbers(columns[TOKEN_KINDS]), self.cuts.windows[rows])
        for splits, valid_lists in reversed([*levels, (layout.splits, valid)]):
            columns = {name: nest(splits, items, valid_lists) for name, items in columns.items()}
        columns = {self._recipe.output_name(name): column for name, column in columns.items()}
        if self._answers is not None:
            columns |= self._answer_positions(layout, *(bound[rows] for bound in self._answers))
        if self.cuts.windows is not None:
            columns[WINDOW] = to_arrow(self.cuts.windows[rows].astype(np.int32))
        return columns

    def _mark_repeats(self, layout: Layout, kinds: NDArray[np.int8], windows: Indices) -> pa.Array:
        """A later window repeats the overlap, and all of a pair's other text."""
        options, edges = self._recipe.options, np.zeros(len(kinds) + 1, np.int8)
        for place, slot in enumerate(layout.slots):
            if slot.side >= 0:
                starts, stops = (layout.splits[:-1] + layout.position_of(at) for at in (place, place + 1))
                if slot.side == long_side(options):
                    stops = starts + (options.overlap or 0)
                np.add.at(edges, starts[windows > 0], 1)
                np.add.at(edges, stops[windows > 0], -1)
        return to_arrow(np.where(np.cumsum(edges[:-1]) > 0, np.int8(TokenKind.REPEATED), kinds))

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
