"""Chats as a kind of row."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import Texts, Wanted, allocate
from tokenmill.arrays.lists import Indices, count_items, nest, splits_of, to_arrow
from tokenmill.errors import ConfigError, RowError
from tokenmill.rows.bad_rows import BadRows
from tokenmill.rows.chat.encoding import ChatEncoder, Masked, in_ranges
from tokenmill.rows.chat.messages import BadChat
from tokenmill.rows.chat.model import ChatModel
from tokenmill.rows.chat.records import ChatColumns
from tokenmill.rows.chat.renderer import Pieces
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.kind import LENGTHS, Draft, RowKind
from tokenmill.rows.layout import IGNORED
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.template import padding_slot
from tokenmill.tokenizers.base import Tokenizer

# Raise this when the same chat comes to give other rows.
_RULES_VERSION = 2
_IN_MODEL = ("chat_template", "chat_variable", "chat_date")
_PAIR_COLUMNS = ["chosen_ids", "chosen_labels", "rejected_ids", "rejected_labels"]


class ChatRows(RowKind):
    """Renders each chat with the model's template, and labels the tokens that the model would itself produce."""

    chosen_by = "chat_column"
    takes = LENGTHS | {*_IN_MODEL, "loss_on", "tools_column", "target_column", "pair_column"}
    takes |= {"pack", "pack_whole", "append_eos", "attention_mask", "offsets"}
    one_row_each = False

    def __init__(self, tokenizer: Tokenizer, options: ExampleOptions, text_column: str, ids_only: bool) -> None:
        super().__init__(tokenizer, options, text_column, ids_only)
        if tokenizer.max_id is None or tokenizer.takes != "text":
            raise ConfigError(f"chats need a model's tokenizer, with ids for its text; {tokenizer.name} is not one")
        if options.offsets not in ("auto", "none"):
            raise ConfigError("chats have no offsets: their text is the template's, and is in no column")
        if options.pack and not options.pack_whole:
            raise ConfigError("a chat cannot go on in the next row: add pack_whole (--pack-whole) to pack whole chats")
        if ids_only and (options.loss_on != "all" or options.pair_column):
            raise ConfigError("this format holds ids alone, so the labels would be lost: use Parquet, or loss_on all")
        if options.pair_column and options.pad:
            raise ConfigError("pad cannot be used with chosen and rejected chats, which trainers pad together")
        self._source, self._model = ChatColumns(options), ChatModel(tokenizer, options)
        self.only_drops = self._model.loss_on != "assistant"
        self._encoder = ChatEncoder(tokenizer, self._model.control_ranks())
        slot = padding_slot(tokenizer, None, options)
        self._pad_id = slot.id if slot else 0
        self.inputs, self.tokenizers = self._source.inputs, [self._encoder.matching]
        self.columns = _PAIR_COLUMNS if options.pair_column else ["input_ids", "labels", "attention_mask"]
        if ids_only:
            self.columns = ["input_ids"]

    def identity(self) -> list[object]:
        options = {name: value for name, value in self.options.changed().items() if name not in _IN_MODEL}
        return [
            self.chosen_by,
            _RULES_VERSION,
            self.tokenizer.fingerprint,
            self._model.fingerprint,
            options,
            self._pad_id,
        ]

    def warm_up(self) -> None:
        self._encoder.matching.encode_flat(Texts.from_strings([self._model.renderer.frame.printed]), Wanted("byte"))

    def written(self, rows: pa.RecordBatch) -> tuple[int, int]:
        return count_items(rows[self.columns[0]]), count_items(rows["rejected_ids"]) if self.options.pair_column else 0

    def padding(self, length: int) -> dict[str, pa.Array]:
        return {name: to_arrow(np.full(length, *_fills(self._pad_id)[name])) for name in self.columns}

    def draft(self, records: pa.RecordBatch) -> Draft:
        pieces, sides = self._render(records), 2 if self.options.pair_column else 1
        rows_of_chats = np.array([len(form.row_sizes) for form in pieces.forms], np.int64)
        owners = np.repeat(np.arange(len(pieces.forms)) // sides, rows_of_chats)
        try:
            masked = self._encoder.encode(pieces)
        except RowError as error:
            raise BadRows({int(owners[error.row]): error.reason}) from None
        counts = TokenCounts(
            made=len(masked.ids),
            special_text=_distinct(owners[masked.forging]),
            split_chats=int(np.count_nonzero(rows_of_chats > 1)),
            unstopped_chats=sum(form.unstopped for form in pieces.forms),
            incomplete_chats=sum(form.omits for form in pieces.forms),
        )
        starts, lengths, kept = self._cut(masked, owners, sides, counts)
        ends = splits_of(lengths.reshape(-1, sides).sum(axis=1))
        width = self.options.max_length if self.options.pad and not self.options.pack else None
        if width:
            counts.padding = width * len(lengths) - int(ends[-1])
            ends = np.arange(len(ends)) * width
        rows = _Rows(masked, starts, lengths, width, self.options.padding_side, self._pad_id)
        return _ChatDraft(counts, ends, owners[kept][::sides], rows, self.columns)

    def _render(self, records: pa.RecordBatch) -> Pieces:
        pieces, reasons = Pieces(), {}
        add_if_known = self._model.renderer.add_if_known
        for row, record in enumerate(self._source.records(records)):
            try:
                if isinstance(record, str) and add_if_known(record, pieces):
                    continue
                chats, tools, variables = self._source.read(record)
                renderer = self._model.tool_renderer if tools else self._model.renderer
                if isinstance(renderer, str):
                    raise BadChat(renderer)
                for messages in chats:
                    renderer.add(messages, tools, variables, pieces)
            except BadChat as error:
                reasons[row] = str(error)
            except RecursionError:
                reasons[row] = "it is nested too deeply"
        if reasons:
            raise BadRows(reasons)
        return pieces

    def _cut(
        self, masked: Masked, owners: Indices, sides: int, counts: TokenCounts
    ) -> tuple[Indices, Indices, NDArray[np.bool_]]:
        """The start and length of each row that is kept, and which those are."""
        options, starts, whole = self.options, masked.splits[:-1], np.diff(masked.splits)
        lengths = np.minimum(whole, min(options.max_length or 2**31, options.pack or 2**31))
        if options.truncation_side == "left":
            starts = starts + whole - lengths
        # Nothing comes before a row's first token to predict it from.
        trained = masked.trained_before(starts + lengths) - masked.trained_before(starts + 1)
        long_enough, has_trained = (
            np.repeat(test.reshape(-1, sides).all(axis=1), sides)
            for test in (whole >= (options.min_length or 0), trained > 0)
        )
        kept = long_enough & has_trained
        records, long_records, kept_records = (_distinct(owners[rows]) for rows in (slice(None), long_enough, kept))
        counts.too_short, counts.untrained = records - long_records, long_records - kept_records
        counts.untrained_rows = int(np.count_nonzero(long_enough & ~kept)) // sides
        counts.filtered, counts.truncated = int(whole[~kept].sum()), int((whole - lengths)[kept].sum())
        counts.trained = int(trained[kept].sum())
        if not options.pack:  # which takes the first token's label off
            counts.trained += int((masked.trained_before(starts + 1) - masked.trained_before(starts))[kept].sum())
        return starts[kept], lengths[kept], kept


def _distinct(ordered: Indices) -> int:
    return int(np.count_nonzero(np.diff(ordered, prepend=-1)))


def _fills(pad_id: int) -> dict[str, tuple[int, type[np.generic]]]:
    return {"input_ids": (pad_id, np.int32), "labels": (IGNORED, np.int32), "attention_mask": (0, np.int8)}


class _Rows(NamedTuple):
    masked: Masked
    starts: Indices
    lengths: Indices
    width: int | None  # to pad to
    padding_side: str
    pad_id: int

    def columns(self, rows: slice) -> dict[str, pa.Array]:
        starts, lengths = self.starts[rows], self.lengths[rows]
        splits = splits_of(lengths)
        window = slice(starts[0], starts[-1] + lengths[-1]) if len(starts) else slice(0, 0)
        ids = self.masked.ids[window]
        opening, closing = np.clip(np.stack([self.masked.opening, self.masked.closing]) - window.start, 0, len(ids))
        trained = in_ranges(opening, closing, len(ids))
        if len(ids) != splits[-1]:
            taken = in_ranges(starts - starts[0], starts - starts[0] + lengths, len(ids))
            ids, trained = ids[taken], trained[taken]
        labels = allocate(len(ids), np.int32)
        labels.fill(IGNORED)
        np.copyto(labels, ids, where=trained)
        items: dict[str, NDArray[Any]] = {
            "input_ids": ids,
            "labels": labels,
            "attention_mask": np.ones(len(ids), np.int8),
        }
        if self.width:
            splits = np.arange(len(splits)) * self.width
            firsts = splits[1:] - lengths if self.padding_side == "left" else splits[:-1]
            real = in_ranges(firsts, firsts + lengths, splits[-1])
            for name, fill in _fills(self.pad_id).items():
                padded = np.full(splits[-1], *fill)
                padded[real], items[name] = items[name], padded
        return {name: nest(splits, to_arrow(values)) for name, values in items.items()}


class _ChatDraft(NamedTuple):
    counts: TokenCounts
    ends: Indices
    records: Indices
    rows: _Rows
    names: list[str]

    def render(self, start: int, stop: int) -> dict[str, pa.Array]:
        if self.names != _PAIR_COLUMNS:
            columns = self.rows.columns(slice(start, stop))
            return {name: columns[name] for name in self.names}
        sides = [self.rows.columns(slice(2 * start + side, 2 * stop, 2)) for side in (0, 1)]
        return dict(zip(self.names, (side[name] for side in sides for name in ("input_ids", "labels")), strict=True))
