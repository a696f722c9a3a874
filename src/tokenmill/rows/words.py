"""Rows from text that is already split into words, with a tag for each word, as in CoNLL data sets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tokenizers.pre_tokenizers import ByteLevel

from tokenmill.arrays.batch import Int32s, Texts, Wanted, allocate
from tokenmill.arrays.lists import Indices, is_list, item_rows, list_items, numbers, present, row_of
from tokenmill.errors import ConfigError, RowError
from tokenmill.kernels import store
from tokenmill.rows.bad_rows import BadRows, refuse, refuse_nulls
from tokenmill.rows.class_labels import class_names
from tokenmill.rows.columns import Recipe, Tokenized
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.kind import COLUMNS, LENGTHS, LOOKUP, MARKERS, PACKING, InputColumn
from tokenmill.rows.layout import IGNORED
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.plain import PlainRows
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.columns import as_texts, rows_of, string_array
from tokenmill.tokenizers.huggingface.tokenizer import HuggingFaceTokenizer

_STRINGS = (pa.string(), pa.large_string(), pa.null())


class WordRows(PlainRows):
    """Each word is tokenized alone, as transformers does with `is_split_into_words`. Offsets count within a word."""

    chosen_by = "words_column"
    takes = (LOOKUP | COLUMNS | MARKERS | LENGTHS | PACKING).union(
        ("overlap", "tags_column", "labels", "label_all_tokens", "space_words")
    )

    def make_recipes(self, options: ExampleOptions) -> list[Recipe]:
        return [_WordRecipe(self.tokenizer, options, self.ids_only)]

    def input_columns(self) -> list[InputColumn]:
        words = InputColumn(self.main.inputs[0], type=pa.list_(pa.string()))
        return [words, *([InputColumn(self.options.tags_column, "value")] if self.options.tags_column else [])]

    def label_names(self, schema: pa.Schema) -> list[str] | None:
        return _tag_names(self.options, schema)

    def input_rules(self, schema: pa.Schema) -> list[object]:
        names = self.options.tags_column and class_names(schema, self.options.tags_column)
        return [names] if names else []


class _WordRecipe(Recipe):
    def __init__(self, tokenizer: Tokenizer, options: ExampleOptions, ids_only: bool) -> None:
        if tokenizer.takes != "text":
            raise ConfigError(f"words_column needs a tokenizer of text, which {type(tokenizer).__name__} is not")
        if ids_only and options.tags_column:
            raise ConfigError("this format holds ids alone, so it has no place for the labels of tags_column")
        offsets = "none" if options.offsets == "auto" else options.offsets
        own = replace(options, offsets=offsets, word_ids=False)
        super().__init__(tokenizer, own, [str(options.words_column)], ids_only)
        self.names += ["word_ids"] * (options.word_ids or not ids_only) + ["labels"] * bool(options.tags_column)
        needs_space, self._is_random = _habits(tokenizer)
        self._adds_space = needs_space if options.space_words is None else options.space_words

    def tokenize(self, batch: pa.RecordBatch) -> tuple[list[Tokenized], TokenCounts]:
        (name,) = self.inputs
        refuse_nulls(batch, batch.schema.names)
        word_splits, words = _lists(batch, name)
        if words.type not in _STRINGS:
            raise ConfigError(f"words_column {name!r} must hold lists of words, not {batch[name].type}")
        words = words.cast(pa.string()) if words.type == pa.null() else words
        ignored = np.full(len(words), IGNORED, np.int32)
        tags = np.array(self._tags(batch, word_splits), np.int32) if self.options.tags_column else ignored
        later = self._inner_tags(tags, batch.schema) if self.options.label_all_tokens and len(tags) else ignored
        counts = TokenCounts(special_text=self.tokenizer.count_special_text(words))
        if not len(words):  # as when a schema is worked out: not worth loading the kernels
            columns = self._tokenize_words(words).columns | {"word_ids": ignored, "labels": ignored}
            return [Tokenized(word_splits, columns, None, [])], counts

        from tokenmill.rows.word_cache import borrowed_cache

        try:
            if self._is_random:
                entries, known = np.arange(len(words), dtype=np.int32), self._tokenize_words(words)
            else:
                with borrowed_cache(self) as cache:
                    entries = cache.look_up(as_texts(words), self._tokenize_words)
                    known = cache.tokens._replace(columns=dict(cache.tokens.columns))
        except BadRows as bad:
            raise BadRows({row_of(word_splits, word): reason for word, reason in bad.reasons.items()}) from None
        sizes = np.diff(known.splits).astype(np.int32).take(entries)
        counts.unplaced_spans = len(sizes) - int(np.count_nonzero(sizes)) if self.options.tags_column else 0
        return [_spread(word_splits, entries, known, int(sizes.sum()), (tags, later))], counts

    def _tokenize_words(self, words: pa.Array) -> Tokenized:
        if not self._adds_space or not len(words):
            return self.tokenize_column(words, self.inputs[0])
        stays = pc.or_(pc.starts_with(words, " "), pc.equal(pc.binary_length(words), 0))
        tokens = self.tokenize_column(
            pc.if_else(stays, words, pc.binary_replace_slice(words, 0, 0, " ")), self.inputs[0]
        )
        if self.unit != "none":
            tokens.shift_offsets(np.repeat(1 - numbers(stays.cast(pa.int32())), np.diff(tokens.splits)))
        return tokens

    def _tags(self, batch: pa.RecordBatch, word_splits: Indices) -> NDArray[np.int32]:
        """The id of each word's tag."""
        name = str(self.options.tags_column)
        splits, tags = _lists(batch, name)
        found, needed = np.diff(splits), np.diff(word_splits)
        refuse(found != needed, lambda row: f"there are {needed[row]} words but {found[row]} tags")
        names = _tag_names(self.options, batch.schema)
        if not len(tags):
            return np.zeros(0, np.int32)
        if tags.type in _STRINGS:
            if names is None:
                seen = sorted(pc.unique(tags).to_pylist(), key=lambda tag: (tag != "O", tag[2:], tag))
                raise ConfigError(
                    f"the tags in {name!r} are names, so list them all with labels, in the order of their ids; "
                    f"those seen so far give --labels {','.join(seen[:100])}"
                )
            return _ids_by_name(tags, names, splits)
        if not pa.types.is_integer(tags.type):
            raise ConfigError(f"tags_column {name!r} must hold lists of names or ids, not {batch[name].type}")
        if names is None and self.options.label_all_tokens:
            raise ConfigError("label_all_tokens turns B- tags into I- tags, so it needs their names: give labels")
        ids, stored = numbers(tags), class_names(batch.schema, name)
        count = len(stored or names or ()) or 2**31
        _refuse_items(
            ((ids < 0) & (ids != IGNORED)) | (ids >= count), f"is not a tag id from 0 to {count - 1}", tags, splits
        )
        if not stored or not names or stored == names:
            return ids
        # The names decide, whatever order the dataset numbers them in.
        renumbered = np.array([names.index(tag) if tag in names else -1 for tag in stored], np.int32)
        new = np.where(ids == IGNORED, np.int32(IGNORED), renumbered.take(ids, mode="clip"))
        if (new == -1).any():
            refuse(new == -1, lambda i: f"the tag {stored[ids[i]]!r} is not among {names}", item_rows(splits))
        return new

    def _inner_tags(self, tags: NDArray[np.int32], schema: pa.Schema) -> NDArray[np.int32]:
        """The tag for each word's later tokens, which go on with the entity that its first one begins."""
        names = _tag_names(self.options, schema) or []
        inner = ["I-" + tag[2:] if tag.startswith("B-") and "I-" + tag[2:] in names else tag for tag in names]
        later = np.array([names.index(tag) for tag in inner], np.int32).take(tags, mode="clip")
        return np.where(tags == IGNORED, tags, later)


def _spread(
    word_splits: Indices, entries: Int32s, known: Tokenized, total: int, tags: tuple[Int32s, Int32s]
) -> Tokenized:
    """The `total` tokens of rows of words, where word `i` is text `entries[i]` of `known`."""
    from tokenmill.rows.kernels import spread_words

    just_ids = list(known.columns) == ["input_ids"]
    values = np.pad(known.columns["input_ids"], (0, 2)) if just_ids else np.arange(known.splits[-1] + 2, dtype=np.int32)
    out = (allocate(total + 2, np.int32), allocate(total + 2, np.int32), allocate(total + 2, np.int32))
    splits = spread_words(word_splits, entries, known.splits, values, tags, out)
    found, word_ids, labels = (column[:total] for column in out)
    columns = {name: found if just_ids else column.take(found) for name, column in known.columns.items()}
    return Tokenized(splits, columns | {"word_ids": word_ids, "labels": labels}, None, [])


def _tag_names(options: ExampleOptions, schema: pa.Schema) -> list[str] | None:
    if options.tags_column is None:
        return None
    return list(options.labels) or class_names(schema, options.tags_column)


def _lists(batch: pa.RecordBatch, name: str) -> tuple[Indices, pa.Array]:
    column = batch[name].cast(pa.list_(pa.null())) if batch[name].type == pa.null() else batch[name]
    if not is_list(column.type):
        raise ConfigError(f"column {name!r} must hold a list with an item for each word, not {column.type}")
    splits, items = list_items(column)
    if (valid := present(items)) is not None:
        refuse(~valid, lambda _: f"{name!r} holds a null", item_rows(splits))
    return splits, items


def _ids_by_name(tags: pa.Array, names: Sequence[str], splits: Indices) -> NDArray[np.int32]:
    ids = pc.index_in(tags, string_array(names).cast(tags.type))
    if (valid := present(ids)) is not None:
        _refuse_items(~valid, f"is not among the labels {list(names)}", tags, splits)
    return numbers(ids)


def _refuse_items(bad: NDArray[np.bool_], problem: str, tags: pa.Array, splits: Indices) -> None:
    if bad.any():
        refuse(bad, lambda i: f"the tag {tags[i].as_py()!r} {problem}", item_rows(splits))


def _habits(tokenizer: Tokenizer) -> tuple[bool, bool]:
    """The answers are stored for a tokenizer.json, since loading its library can take longer than the job."""

    def find() -> tuple[bool, bool]:
        return _needs_space(tokenizer), _is_random(tokenizer)

    is_stored = isinstance(tokenizer, HuggingFaceTokenizer)
    return store.for_model(("word habits", tokenizer.fingerprint), find) if is_stored else find()


def _needs_space(tokenizer: Tokenizer) -> bool:
    """Whether the model, like GPT-2, knows the start of a word only by the space before it.

    transformers' recipe sets `add_prefix_space` for the models that follow GPT-2 exactly, and for no others.
    """
    if isinstance(tokenizer, HuggingFaceTokenizer):
        library = tokenizer.library
        if library.normalizer is not None or not isinstance(library.pre_tokenizer, ByteLevel):
            return False
    both, bare, spaced = _try(tokenizer, "the the", "the", " the")
    return both != bare + bare and both == bare + spaced


def _is_random(tokenizer: Tokenizer) -> bool:
    """Whether the tokenizer samples, so that a word's tokens must not be remembered."""
    first, second = _try(tokenizer, *["the international 磨坊在河边 stations " * 30] * 2)
    return first != second


def _try(tokenizer: Tokenizer, *texts: str) -> list[list[object]]:
    """The texts' tokens, without building the engine. There are none for a text that the tokenizer refuses."""
    try:
        encoded = tokenizer.encode_with_library(Texts.from_strings(texts), Wanted(tokens=True))
    except RowError:
        return [[] for _ in texts]
    assert encoded.tokens is not None
    return rows_of(encoded.tokens.to_pylist(), encoded.row_splits)
