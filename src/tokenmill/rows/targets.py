"""Rows with a target text: the labels of an encoder-decoder, or the completion of a decoder's prompt."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.arrays.lists import Indices, numbers
from tokenmill.errors import ConfigError
from tokenmill.rows.bad_rows import refuse_nulls
from tokenmill.rows.columns import Mask, Recipe, Tokenized, with_prefix
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.kind import COLUMNS, LENGTHS, LOOKUP, MARKERS, PACKING
from tokenmill.rows.layout import IGNORED, MARKER, Layout, Slot
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.plain import PlainRows
from tokenmill.rows.template import make_template, special_slot
from tokenmill.tokenizers.base import Tokenizer

_SHARED = LOOKUP | MARKERS | LENGTHS | {"prefix", "target_style", "attention_mask", "offsets"}
_COMPLETIONS = _SHARED | PACKING
_LABELS = _SHARED | COLUMNS | {"max_target_length", "source_language", "target_language"}


class TargetRows(PlainRows):
    """A text and its target, in the style that the model needs."""

    chosen_by = "target_column"
    takes = _COMPLETIONS | _LABELS

    @property
    def has_labels_apart(self) -> bool:
        return isinstance(self.main, _SourceRecipe)

    def make_recipes(self, options: ExampleOptions) -> list[Recipe]:
        tokenizer, target = self.tokenizer, str(options.target_column)
        if self.ids_only:
            raise ConfigError("this format holds ids alone, so it has no place for the labels of target_column")
        if tokenizer.max_id is None and options.vocab is None:
            raise ConfigError(f"labels are ids, and {type(tokenizer).__name__} has none: give it a vocab (--vocab)")
        if target == self.text_column:
            raise ConfigError(f"target_column and text_column are both {target!r}")
        style = _style_of(tokenizer) if options.target_style == "auto" else options.target_style
        for name in sorted(options.changed().keys() - (_LABELS if style == "labels" else _COMPLETIONS)):
            if name != self.chosen_by:
                raise ConfigError(
                    f"{name} cannot be used with target_column when target_style is {style}, as it is here"
                )
        if style == "completion":
            self.drops_records = options.max_length is not None
            return [_CompletionRecipe(tokenizer, options, [self.text_column, target])]
        source = replace(options, offsets="none" if options.offsets == "auto" else options.offsets)
        bare = dict.fromkeys(COLUMNS, False) | {"offsets": "none", "prefix": None, "min_length": None}
        labels = replace(options, **bare, max_length=options.max_target_length or options.max_length)  # type: ignore[arg-type]
        return [_SourceRecipe(tokenizer, source, [self.text_column], False), _LabelRecipe(tokenizer, labels, [target])]


def _style_of(tokenizer: Tokenizer) -> str:
    """A model that closes its input with a marker expects no more text after it, so its target is a text apart."""
    return "labels" if tokenizer.markers.single.after and not tokenizer.chat_templates else "completion"


class _SourceRecipe(Recipe):
    language_option = "source_language"

    def template(self) -> tuple[list[Slot], Slot | None]:
        """mBART and NLLB have a marker for the language, which their files fix to one for both texts."""
        slots, pad = super().template()
        roles = {*(self.tokenizer.roles.get(f"{role}_token") for role in ("bos", "eos", "cls", "sep"))}
        usual = {*roles, self.options.bos_token, self.options.eos_token}
        places = [place for place, slot in enumerate(slots) if slot.side == MARKER and slot.token not in usual]
        language = getattr(self.options, self.language_option)
        is_multilingual = len(places) == 1 and any(slot.side == MARKER and slot.token in roles for slot in slots)
        if language is None and is_multilingual:
            raise ConfigError(
                f"this model marks each text with its language, as in {slots[places[0]].token!r}: "
                "give the two codes with source_language and target_language"
            )
        if language is not None:
            if not is_multilingual:
                raise ConfigError(f"{self.language_option} has no effect: this model has no marker for the language")
            if (code := self.tokenizer.token_id(language)) is None or language not in self.tokenizer.special_tokens:
                raise ConfigError(f"{self.language_option} {language!r} is not one of this model's language codes")
            slots[places[0]] = slots[places[0]]._replace(id=code, token=language)
        return slots, pad


class _LabelRecipe(_SourceRecipe):
    language_option = "target_language"

    def __init__(self, tokenizer: Tokenizer, options: ExampleOptions, inputs: Sequence[str]) -> None:
        super().__init__(tokenizer, options, inputs, ids_only=True)

    def template(self) -> tuple[list[Slot], Slot | None]:
        slots, pad = super().template()
        return slots, pad and pad._replace(id=IGNORED)

    def output_name(self, name: str) -> str:
        return "labels"


class _CompletionRecipe(Recipe):
    """The prompt and its completion are tokenized as one text, as the model will meet them, and EOS follows.

    That EOS counts as one of the text's tokens, so that a completion which is cut short does not seem to end there.
    """

    def __init__(self, tokenizer: Tokenizer, options: ExampleOptions, inputs: Sequence[str]) -> None:
        if tokenizer.takes != "text" or options.offsets not in ("auto", "none"):
            raise ConfigError("a completion is made from text, and its rows have no offsets")
        super().__init__(tokenizer, replace(options, offsets="none"), inputs, ids_only=False)
        self._eos = special_slot("eos", tokenizer, self.lookup.vocab if self.lookup else None, options.eos_token)
        self.names, self.unit = ["input_ids", "labels", "attention_mask"], "byte"

    def template(self) -> tuple[list[Slot], Slot | None]:
        slots, pad = make_template(self.tokenizer, self.lookup.vocab if self.lookup else None, self.options)
        return slots[: [slot.side for slot in slots].index(0) + 1], pad

    def tokenize(self, batch: pa.RecordBatch) -> tuple[list[Tokenized], TokenCounts]:
        refuse_nulls(batch, self.inputs)
        for name in self.inputs:
            if batch[name].type not in (pa.string(), pa.large_string(), pa.null()):
                raise ConfigError(f"{name!r} must hold strings, not {batch[name].type}; for messages, use chat_column")
        prompts, completions = (batch[name].cast(pa.large_string()) for name in self.inputs)
        prompts = with_prefix(prompts, self.options.prefix)
        texts = pc.binary_join_element_wise(prompts, completions, pa.scalar("", pa.large_string()))
        tokens = self.tokenize_column(texts, self.inputs[0])
        ids, starts, lengths = tokens.columns["input_ids"], tokens.splits[:-1], np.diff(tokens.splits)
        prompt_lengths = _first_past(tokens.columns["token_ends"], tokens.splits, numbers(pc.binary_length(prompts)))
        if self.tokenizer.match_special_tokens and len(ids):
            lengths -= (lengths > prompt_lengths) & (ids[tokens.splits[1:] - 1] == self._eos.id)

        whole = Layout([Slot(0), self._eos], starts[None], lengths[None], None, 0)
        input_ids = whole.numbers([ids], [0, self._eos.id])
        runs = np.stack([prompt_lengths, lengths + 1 - prompt_lengths], axis=1).ravel()
        labels = np.where(np.repeat(np.tile([False, True], len(lengths)), runs), input_ids, np.int32(IGNORED))
        added = len(input_ids) - len(ids)
        counts = TokenCounts(special_text=self.tokenizer.count_special_text(texts), made=-added, markers=added)
        columns = {"input_ids": input_ids, "labels": labels, "trained": runs[1::2]}
        return [Tokenized(whole.splits, columns, None, [])], counts

    def choose(self, sides: Sequence[Tokenized], lengths: Indices, counts: TokenCounts) -> Mask:
        chosen = super().choose(sides, lengths - 1, counts)
        trained = np.minimum(sides[0].columns["trained"], lengths[0])
        if self.room is not None:
            cut = np.maximum(lengths[0] - self.room, 0)
            trained = np.minimum(trained, self.room) if self.options.truncation_side == "left" else trained - cut
            long_enough = np.ones(len(trained), np.bool_) if chosen is None else chosen
            chosen = long_enough & (trained > 0)
            counts.untrained = counts.untrained_rows = int(np.count_nonzero(long_enough & ~chosen))
        counts.trained = int(trained.sum() if chosen is None else trained[chosen].sum())
        return chosen


def _first_past(ends: Indices, splits: Indices, positions: Indices) -> Indices:
    """How many tokens of each text end at or before its position: a binary search in all texts at once."""
    low, high = splits[:-1].copy(), splits[1:].copy()
    while (open_ := low < high).any():
        middle = (low + high) // 2
        is_before = open_ & (ends.take(middle, mode="clip") <= positions)
        low, high = np.where(is_before, middle + 1, low), np.where(is_before, high, middle)
    return np.subtract(low, splits[:-1])
