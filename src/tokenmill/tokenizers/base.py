"""The contract that every tokenizer keeps."""

import copy
import hashlib
import random
from collections.abc import Collection, Iterable, Sequence
from itertools import filterfalse
from numbers import Integral
from typing import Any, ClassVar, Literal, Protocol, Self, TypedDict, get_args

import numpy as np
import pyarrow as pa

from tokenmill.arrays.batch import Encoded, OffsetUnit, Texts, Wanted
from tokenmill.engine.unsupported import Unsupported
from tokenmill.errors import ConfigError, RowError
from tokenmill.kernels import first_run
from tokenmill.tokenizers import columns
from tokenmill.tokenizers.columns import Pieces
from tokenmill.tokenizers.numbering import Numbering
from tokenmill.tokenizers.passages.cutter import cut_strings
from tokenmill.tokenizers.passages.rules import Rules
from tokenmill.tokenizers.state import derived

_WORTH_BUILDING = 1_000_000  # characters that the library takes about as long for as the engine takes to load
_IGNORED_LABEL = -100
_PLAIN = {str: Wanted(tokens=True), int: Wanted()}
_WITH_OFFSETS = {str: Wanted("char", tokens=True), int: Wanted("char")}


class FastPath(Protocol):
    def encode(self, texts: Texts, wanted: Wanted) -> Encoded:
        """The same result as the library path. Ids or tokens that the vocabulary can supply may be left out."""


class Common(TypedDict, total=False):
    """The options that every tokenizer takes."""

    engine: bool
    seed: int | None
    match_special_tokens: bool
    max_text_bytes: int | None


class Tokenizer(Numbering):
    """Turns text into tokens: a string, a list of strings or an Arrow column. `tokenmill.load` makes one.

    A subclass supplies `_split` and `_join`. Its plain attributes must hold its content and options, because they
    are what is pickled and fingerprinted; library objects go in `derived` properties.

    Args:
        engine: Whether to use the compiled engine. Without it the reference library does the work.
        seed: Makes sampling or dropout repeatable.
        match_special_tokens: Whether text that spells a special token becomes that token.
        max_text_bytes: Replaces the limit on the size of one text.

    >>> import tokenmill
    >>> tokenmill.load("whitespace").encode_with_offsets("the mill")
    (['the', 'mill'], [(0, 3), (4, 8)])
    """

    takes: ClassVar[Literal["text", "bytes", "integers"]] = "text"
    _library_limit: ClassVar[int] = 8 * 2**20  # libraries take up to 150 bytes of memory for each byte of a text
    _worth_calling: ClassVar[float] = 400  # in the Python forms, the characters from which the engine is the faster
    _matches_special_itself: ClassVar[bool] = False
    _NOT_IN_FINGERPRINT = ("name", "conventions", "_spare_roles", "_use_engine", "_chosen_limit")
    _ALWAYS_IN_FINGERPRINT: ClassVar[tuple[str, ...]] = ("seed", "match_special_tokens", "_vocab")

    name = ""
    seed: int | None = None
    match_special_tokens = False
    _use_engine = True
    _chosen_limit: int | None = None

    def __init__(
        self,
        *,
        engine: bool = True,
        seed: int | None = None,
        match_special_tokens: bool = False,
        max_text_bytes: int | None = None,
    ) -> None:
        self.seed = seed
        self.match_special_tokens = match_special_tokens
        self._use_engine = engine
        self._chosen_limit = max_text_bytes

    # What a subclass supplies.

    def _split(self, text: str, wanted: Wanted) -> Pieces:
        """The library path for one text: ids if the model has its own, and the columns that are wanted."""
        raise NotImplementedError

    def _split_to_strings(self, text: str) -> list[str]:
        """Worth overriding where the strings alone are cheaper, or cannot fail as ids can."""
        return self._split(text, _PLAIN[str]).tokens  # type: ignore[return-value]

    def _split_to_ids(self, text: str) -> list[int]:
        return self._split(text, _PLAIN[int]).ids  # type: ignore[return-value]

    def _join(self, tokens: Sequence[str]) -> str:
        raise NotImplementedError(f"{type(self).__name__} cannot decode")

    def _join_ids(self, ids: Sequence[int]) -> str:
        return self._join(self._to_tokens(ids))

    def _join_with_special(self, tokens: Sequence[str]) -> str:
        """Worth overriding where `_join` leaves special tokens out."""
        return self._join(tokens)

    def _build_engine(self) -> FastPath | None:
        """The compiled path, if there is one for this model with these options."""
        return None

    def ids_spelled_by_text(self) -> Collection[int]:
        """Ids whose token string is taken from the text, not from the vocabulary."""
        return ()

    # How it runs.

    @property
    def engine_is_on(self) -> bool:
        """The `engine` option."""
        return self._use_engine

    @property
    def path_used(self) -> str:
        """`engine`, or `library` and why. Asking builds the engine."""
        if not self._use_engine:
            return "library (the engine is off)"
        if self._engine_can_wait(0):
            return "library (the input is too small to be worth compiling the engine)"
        if self._engine is not None:
            return "engine"
        return f"library (the engine does not cover {self._built.get('_not_covered') or 'this tokenizer'})"

    @property
    def max_text_bytes(self) -> int:
        """The size of the longest text that `encode_arrow` accepts. Asking builds the engine."""
        return self.max_library_bytes if self._engine is None else self._chosen_limit or 2**31 - 1

    @property
    def max_library_bytes(self) -> int:
        return self._chosen_limit or self._library_limit

    def matching_special_tokens(self) -> Self:
        """This tokenizer with `match_special_tokens` on."""
        if self.match_special_tokens:
            return self
        other = copy.copy(self)
        other.match_special_tokens = True
        return other

    def __repr__(self) -> str:
        options = {name: value for name, value in self._definition().items() if name[0] != "_" and value}
        options.pop("conventions", None)
        return f"{type(self).__name__}({', '.join(f'{name}={value!r:.80}' for name, value in options.items())})"

    # The Arrow form.

    def encode_arrow(
        self, strings: Any, offsets: OffsetUnit | None = "char", tokens: bool = False, word_ids: bool = False
    ) -> pa.RecordBatch:
        """Tokenize a column, adding no markers.

        The result has a list a row in `input_ids` (or `tokens`, without a vocabulary), `token_starts` and
        `token_ends`, and on request `tokens` and `word_ids`. A null gives nulls. A column of lists gives lists
        of lists. This is the fastest way to call a tokenizer.

        Args:
            strings: An Arrow array or chunked array of texts, or a list.
            offsets: Whether offsets count characters (`char`) or UTF-8 bytes (`byte`). None leaves them out.
            tokens: Whether to add the token strings.
            word_ids: Whether to add the number of each token's word.

        >>> import tokenmill
        >>> tokenmill.load("whitespace").encode_arrow(["two sacks"]).to_pylist()
        [{'token_starts': [0, 4], 'token_ends': [3, 9], 'tokens': ['two', 'sacks']}]
        """
        if offsets is not None and offsets not in get_args(OffsetUnit):
            raise ConfigError(f"offsets must be char, byte or none, not {offsets!r}")
        wanted = Wanted(offsets or "none", tokens, word_ids)
        found = self._encode_column(columns.as_array(strings), wanted)
        return pa.RecordBatch.from_arrays(list(found.values()), list(found))

    def _encode_column(self, column: pa.Array, wanted: Wanted) -> dict[str, pa.Array]:
        def encode_leaves(leaves: pa.Array) -> dict[str, pa.Array]:
            encoded = self.encode_flat(columns.as_texts(leaves, binary=self.takes == "bytes"), wanted)
            return columns.nest(columns.flat_columns(encoded), encoded.row_splits, leaves)

        return columns.map_leaves(column, encode_leaves)

    def encode_flat(self, texts: Texts, wanted: Wanted) -> Encoded:
        """Tokenize into flat arrays. There are always ids or, without a vocabulary, tokens."""
        if not self.has_ids:
            wanted = wanted._replace(tokens=True)
        if texts.bounds[-1] == texts.bounds[0]:  # as when a schema is worked out: not worth building the engine
            return self.encode_with_library(texts, wanted)
        if self._engine_can_wait(int(texts.bounds[-1] - texts.bounds[0])) or self._engine is None:
            return self.encode_with_library(texts, wanted)
        self._check_sizes(texts, self.max_text_bytes)
        return self._encode_with_engine(self._engine, texts, wanted)

    def encode_with_library(self, texts: Texts, wanted: Wanted) -> Encoded:
        """The library path, which defines the right result."""
        self._check_sizes(texts, self.max_library_bytes)
        return columns.gather(texts, self._pieces, wanted, with_ids=self.has_ids, as_bytes=self.takes == "bytes")

    @property
    def _cuts_at_special(self) -> bool:
        return self.match_special_tokens and not self._matches_special_itself and bool(self.special_tokens)

    def _pieces(self, text: str, wanted: Wanted) -> Pieces:
        if not self._cuts_at_special:
            return self._split(text, wanted)
        return self._special_text.split_around(text, wanted, self._split, self.token_id)

    def _check_sizes(self, texts: Texts, limit: int) -> None:
        if texts.bounds[-1] - texts.bounds[0] <= limit:
            return
        sizes = np.diff(texts.bounds)
        for row in np.flatnonzero(sizes > limit):
            raise RowError(
                int(row),
                f"a text of {sizes[row]:,} bytes is too long for this tokenizer, which has a limit of {limit:,} bytes: "
                "split the text, or raise the tokenizer option max_text_bytes",
            )

    def _engine_can_wait(self, size: int) -> bool:
        return "_engine" not in self._built and first_run.can_wait(size) and size <= self.max_library_bytes

    def _engine_pays(self, size: int) -> bool:
        """Whether a call from Python should use the engine. It is loaded once such calls have added up."""
        if size < self._worth_calling:
            return False
        seen = self._built["_characters_seen"] = self._built.get("_characters_seen", 0) + size
        return (seen >= _WORTH_BUILDING or "_engine" in self._built) and self._engine is not None

    @derived
    def _engine(self) -> FastPath | None:
        if not self._use_engine or self._cuts_at_special:
            return None
        try:
            return self._build_engine()
        except Unsupported as error:
            self._built["_not_covered"] = str(error)
            return None

    def _encode_with_engine(self, engine: FastPath, texts: Texts, wanted: Wanted) -> Encoded:
        needs_spans = wanted.tokens and wanted.offsets == "none" and len(self.ids_spelled_by_text()) > 0
        asked = wanted._replace(offsets="char") if needs_spans else wanted
        encoded = engine.encode(texts, asked)
        first_run.note_engine_ran()
        if wanted.tokens and encoded.tokens is None:
            from tokenmill.tokenizers.spelling import spell

            encoded = encoded._replace(tokens=spell(self, engine, texts, encoded, asked.offsets))
        return encoded._replace(starts=None, ends=None) if needs_spans else encoded

    # The Python forms.

    def encode(self, text: str | Sequence[str], output_type: type = str) -> list[Any]:
        """Split text into tokens, adding no markers.

        Args:
            text: One text, which gives a list, or several, which give a list for each.
            output_type: `str` for token strings, `int` for ids.

        >>> import tokenmill
        >>> tokenmill.load("whitespace").encode(["two sacks", "rye"])
        [['two', 'sacks'], ['rye']]
        """
        # One sentence is the usual call, and takes the library only microseconds.
        if type(text) is str and len(text) < self._worth_calling and not self.match_special_tokens:
            try:
                if output_type is str:
                    return self._split_to_strings(text)
                if output_type is int and self.has_ids:
                    return self._split_to_ids(text)
            except (TypeError, UnicodeError, RuntimeError):
                _refuse_surrogates([text])
                raise
        rows = self._encode_python(text, output_type, _PLAIN)
        tokens: list[Any] = [row.ids if output_type is int else row.tokens for row in rows]
        return tokens[0] if isinstance(text, str) else tokens

    def encode_with_offsets(self, text: str | Sequence[str], output_type: type = str) -> tuple[list[Any], list[Any]]:
        """Split text into tokens, and say where each is: `text[start:end]` is the token's source.

        Args:
            text: One text, or several.
            output_type: `str` for token strings, `int` for ids.

        >>> import tokenmill
        >>> tokenmill.load("moses:en").encode_with_offsets("R&D")
        (['R', '&amp;', 'D'], [(0, 1), (1, 2), (2, 3)])
        """
        rows = self._encode_python(text, output_type, _WITH_OFFSETS)
        tokens: list[Any] = [row.ids if output_type is int else row.tokens for row in rows]
        offsets: list[Any] = [row.offsets for row in rows]
        return (tokens[0], offsets[0]) if isinstance(text, str) else (tokens, offsets)

    def _encode_python(self, text: str | Sequence[str], output_type: type, forms: dict[type, Wanted]) -> list[Pieces]:
        if output_type is not str and output_type is not int:
            raise ConfigError(f"output_type must be str or int, not {output_type!r}")
        if output_type is int and not self.has_ids:
            self._required_vocab()
        wanted = forms[output_type]
        texts, size = _python_texts(text)
        try:
            if self._engine_pays(size):
                return _as_pieces(self.encode_flat(Texts.from_strings(texts), wanted), output_type)
            if 4 * size > self.max_library_bytes:
                self._check_sizes(Texts.from_strings(texts), self.max_library_bytes)
            if self.match_special_tokens:
                return [self._pieces(item, wanted) for item in texts]
            if wanted is _PLAIN[str]:
                return [Pieces(self._split_to_strings(item)) for item in texts]
            return [self._split(item, wanted) for item in texts]
        except (TypeError, UnicodeError, RuntimeError):
            _refuse_surrogates(texts)
            raise

    def passages(
        self,
        text: str | Sequence[str],
        max_tokens: int,
        *,
        overlap: int = 0,
        markdown: bool = False,
        fill: bool = False,
        prefix: str = "",
        add_special_tokens: bool = True,
    ) -> list[Any]:
        """Cut text into passages (chunks) for retrieval. Each has `text`, `start`, `end` and `token_count`.

        Args:
            text: One text, which gives a list of passages, or several, which give a list for each and are faster.
            max_tokens: The most tokens that a passage has when it is encoded alone, markers included.
            overlap: The most tokens that a passage repeats of the one before.
            markdown: Start a passage at each Markdown heading, and keep fenced code whole.
            fill: End a passage at the last sentence or line that fits, even past a blank line.
            prefix: Text that you will put before each passage, such as `passage: `. It counts towards `max_tokens`.
            add_special_tokens: Whether the model's markers, such as `[CLS]` and `[SEP]`, count too.

        >>> import tokenmill
        >>> tokenmill.load("whitespace").passages("The mill turns. Rye goes in.", max_tokens=4)[1]
        Passage(text='Rye goes in.', start=16, end=28, token_count=3)
        """
        around = self.markers.single
        markers = len(around.before) + len(around.after) if add_special_tokens else 0
        prefix_tokens = len(self.encode(prefix.rstrip())) if prefix else 0
        rules = Rules(max_tokens, markers, overlap, markdown, fill, prefix, prefix_tokens)
        texts, size = _python_texts(text)
        uses_engine = "_engine" in self._built or self._engine_pays(size) or 4 * size > self.max_library_bytes
        try:
            found = cut_strings(self.encode_flat if uses_engine else self._encode_small, texts, rules)
        except UnicodeError:
            _refuse_surrogates(texts)
            raise
        return found[0] if isinstance(text, str) else found

    def _encode_small(self, texts: Texts, wanted: Wanted) -> Encoded:
        return self.encode_with_library(texts, wanted._replace(tokens=not self.has_ids))

    def decode(self, tokens: Any, skip_special_tokens: bool | None = None) -> Any:
        """Turn ids or token strings back into text. The label -100 is passed over, so `labels` decode too.

        Args:
            tokens: A list or array of ids or token strings. A list of such lists gives a list of texts.
            skip_special_tokens: Whether to leave special tokens out. By default Hugging Face, tiktoken and
                SentencePiece models leave them out, as their libraries do, and the other kinds keep them.

        >>> import tokenmill
        >>> tok = tokenmill.load("samples/tokenizer.json")
        >>> tok.decode([-100, *tok.encode("The mill", int), tok.eos_id], skip_special_tokens=False)
        'The mill<|endoftext|>'
        """
        if type(tokens) is not list:
            tokens = _as_list(tokens)
        are_ids = bool(tokens) and not isinstance(tokens[0], str)
        if are_ids and type(tokens[0]) is not int:
            if not isinstance(tokens[0], Integral):
                return [self.decode(row, skip_special_tokens) for row in tokens]
            tokens = list(map(int, tokens))
        if are_ids and _IGNORED_LABEL in tokens:
            tokens = [index for index in tokens if index != _IGNORED_LABEL]
        if skip_special_tokens:
            tokens = list(filterfalse(self._special_tokens_and_ids.__contains__, tokens))
        elif skip_special_tokens is not None and not self._special_tokens_and_ids.isdisjoint(tokens):
            return self._join_with_special(self._to_tokens(tokens) if are_ids else tokens)
        return self._join_ids(tokens) if are_ids else self._join(tokens)

    @derived
    def _special_tokens_and_ids(self) -> set[str | int | None]:
        return {*self.special_tokens, *map(self.token_id, self.special_tokens)}

    # For subclasses.

    def _test_each(self, tokens: Any, test: Any) -> Any:
        """Apply `test` to the string of a token, an id, or each in a list of them."""
        if isinstance(tokens, str):
            return test(tokens)
        if isinstance(tokens, int | Integral):
            return test(self._to_tokens([int(tokens)])[0])
        return [self._test_each(token, test) for token in _as_list(tokens)]

    def _seed_for(self, text: str) -> int:
        """64 random bits that, given a seed, depend only on it and the text, so any worker or retry agrees."""
        if self.seed is None:
            return random.getrandbits(64)
        return int.from_bytes(hashlib.blake2b(f"{self.seed} {text}".encode(), digest_size=8).digest(), "little")


def check_probability(name: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        raise ConfigError(f"{name} must be between 0 and 1, not {value!r}")


def _python_texts(text: str | Sequence[str]) -> tuple[list[str], int]:
    """One text or several as a list, and their number of characters."""
    texts = [text] if isinstance(text, str | bytes) else list(text)
    size = 0
    for item in texts:
        if not isinstance(item, str):
            raise TypeError(f"expected a string or a list of strings, found {type(item).__name__}")
        size += len(item)
    return texts, size


def _as_list(tokens: Any) -> list[Any]:
    if isinstance(tokens, pa.ListScalar):
        tokens = tokens.values
    if isinstance(tokens, str | bytes) or not isinstance(tokens, Iterable):
        raise TypeError(f"expected a list of token strings or whole-number ids, found {tokens!r:.60}")
    return list(tokens.tolist() if hasattr(tokens, "tolist") else tokens)


def _as_pieces(encoded: Encoded, output_type: type) -> list[Pieces]:
    values: Any = encoded.ids if output_type is int else encoded.tokens
    rows = columns.rows_of(values.tolist(), encoded.row_splits)
    if encoded.starts is None or encoded.ends is None:
        return [Pieces(row, row) for row in rows]
    spans = columns.rows_of(list(zip(encoded.starts.tolist(), encoded.ends.tolist(), strict=True)), encoded.row_splits)
    return [Pieces(row, row, offsets) for row, offsets in zip(rows, spans, strict=True)]


def _refuse_surrogates(texts: Sequence[str]) -> None:
    """Libraries report a lone surrogate as an unrelated error."""
    for row, text in enumerate(texts):
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise RowError(row, f"character {error.start} is a lone surrogate, which is not valid text") from None
