"""SentencePiece models, run by the `sentencepiece` library, and T5's extension of them."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
import sentencepiece

from tokenmill.arrays.batch import Encoded, Texts, Wanted
from tokenmill.errors import ConfigError, ModelError
from tokenmill.kernels import store
from tokenmill.tokenizers.base import Common, FastPath, Tokenizer, check_probability
from tokenmill.tokenizers.columns import Pieces, Span, in_bytes, number_words
from tokenmill.tokenizers.files import FilePath, read_model
from tokenmill.tokenizers.markers import Marker, Markers, Template
from tokenmill.tokenizers.numbering import distinct_roles
from tokenmill.tokenizers.state import derived
from tokenmill.vocab.vocab import IdRangeError, Vocab

_NONCHARACTER = "\U0010ffff\ufdd0"


class _Outline(NamedTuple):
    """All that a job needs beside the engine. It is kept on disk, which spares parsing a large file."""

    size: int
    roles: dict[str, str]
    special_ids: dict[str, int]
    has_sentinels: bool


class SentencePieceTokenizer(Tokenizer):
    """A SentencePiece `.model` file, unigram or BPE.

    Args:
        model_path: The file.
        lowercase: Whether to lower the text first.
        nbest: How many of the best segmentations to sample from, or -1 for all. 0 and 1 do not sample.
        alpha: When sampling, the smoothing of a unigram model or the dropout of a BPE model.
    """

    _worth_calling = 2_500

    def __init__(
        self,
        model_path: FilePath,
        lowercase: bool = False,
        nbest: int = 0,
        alpha: float = 0.0,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(**common)
        self.name = str(model_path)
        self.lowercase, self.nbest, self.alpha = lowercase, nbest, alpha
        self._content = read_model(model_path)
        _ = self._outline
        self._check_sampling()

    @derived
    def _outline(self) -> _Outline:
        return store.for_model(("outline", self.fingerprint, sentencepiece.__version__), self._read_outline)

    def _read_outline(self) -> _Outline:
        from google.protobuf.message import DecodeError

        try:
            # The pieces come first in the file, so one that is cut among them can still parse.
            if not self.model.HasField("normalizer_spec") or not self.model.HasField("trainer_spec"):
                raise ValueError("it ends before its settings")
            pieces = self.library.id_to_piece(list(range(len(self.library))))  # each must be UTF-8
        except (DecodeError, RuntimeError, ValueError, OSError) as error:
            raise ModelError(f"{self.name} is not a whole, valid SentencePiece model: {error}") from None
        roles = {f"{role}_token": getattr(self.library, f"{role}_id")() for role in ("unk", "bos", "eos", "pad")}
        special = (self.model.SentencePiece.UNKNOWN, self.model.SentencePiece.CONTROL)
        return _Outline(
            len(pieces),
            {role: pieces[index] for role, index in roles.items() if index >= 0},
            {piece.piece: index for index, piece in enumerate(self.model.pieces) if piece.type in special},
            "<extra_id_0>" in pieces,
        )

    def _check_sampling(self) -> None:
        if not -1 <= self.nbest <= 512:
            raise ConfigError(f"nbest must be between -1 and 512, not {self.nbest}")
        if not self.samples:
            return
        if self.seed is not None:
            # It has a seed function, but mixes in a value that is new in each process.
            raise ConfigError("sentencepiece samples differently in each process and cannot seed: leave out the seed")
        trainer = self.model.trainer_spec
        if trainer.model_type == trainer.BPE:
            check_probability("alpha, the dropout of a BPE model,", self.alpha)
        elif trainer.model_type != trainer.UNIGRAM:
            raise ConfigError(f"{self.name} is a word or character model, which cannot sample: leave out nbest")

    @derived
    def samples(self) -> bool:
        return self.nbest not in (0, 1)

    @derived
    def model(self) -> Any:
        """The parsed `ModelProto`."""
        from tokenmill.tokenizers.sentence_piece_proto import ModelProto

        return ModelProto.FromString(self._content)

    @derived
    def library(self) -> Any:
        return sentencepiece.SentencePieceProcessor(model_proto=self._content, num_threads=1)

    def _build_engine(self) -> FastPath | None:
        from tokenmill.engine.build import build_engine
        from tokenmill.tokenizers.sentence_piece_recipe import recipe

        return (
            None
            if self.samples
            else build_engine(self.fingerprint, lambda: recipe(self.model), self.encode_with_library)
        )

    def _encode_with_engine(self, engine: FastPath, texts: Texts, wanted: Wanted) -> Encoded:
        return super()._encode_with_engine(_Lowering(engine) if self.lowercase else engine, texts, wanted)

    def _split(self, text: str, wanted: Wanted) -> Pieces:
        if wanted.offsets == "none" and not wanted.tokens and not wanted.word_ids:
            return Pieces(None, self._split_to_ids(text))
        lowered = text.lower() if self.lowercase else text
        found = self._run(lowered, "offset_mapping")
        offsets = found["offsets"] if len(lowered) == len(text) else _before_lowering(found["offsets"], text)
        word_ids = number_words(self.is_first_subword(found["pieces"])) if wanted.word_ids else None
        return Pieces(found["pieces"], found["ids"], offsets, word_ids)

    def _split_to_strings(self, text: str) -> list[str]:
        tokens: list[str] = self._run(text.lower() if self.lowercase else text, str)
        return tokens

    def _split_to_ids(self, text: str) -> list[int]:
        ids: list[int] = self._run(text.lower() if self.lowercase else text, int)
        return ids

    def _run(self, text: str, form: object) -> Any:
        if not self.samples:
            return self.library.encode(text, return_type=form)
        return self.library.encode(
            text, return_type=form, enable_sampling=True, nbest_size=self.nbest, alpha=self.alpha
        )

    def _join(self, tokens: Sequence[str]) -> str:
        return str(self.library.decode(tokens))

    def _join_with_special(self, tokens: Sequence[str]) -> str:
        # The library drops a control piece, but copies a piece that it does not know.
        special = self._special_tokens_and_ids
        disguised = [token + _NONCHARACTER if token in special else token for token in tokens]
        return str(self.library.decode(disguised)).replace(_NONCHARACTER, "")

    def _join_ids(self, ids: Sequence[int]) -> str:
        try:
            return str(self.library.decode(ids))
        except (IndexError, TypeError):
            if outside := [index for index in ids if not 0 <= index <= self.max_id]:
                raise IdRangeError(outside[0], self.max_id + 1) from None
            raise

    def is_first_subword(self, tokens: Any) -> Any:
        return self._test_each(tokens, lambda token: token.startswith("▁"))

    def ids_spelled_by_text(self) -> Collection[int]:
        return [self._outline.special_ids[self.roles["unk_token"]]]

    @derived
    def _added_tokens(self) -> list[str]:
        """Special tokens numbered after the model's pieces."""
        return []

    @derived
    def max_id(self) -> int:
        return self._outline.size + len(self._added_tokens) - 1

    @property
    def roles(self) -> dict[str, str]:
        return self._outline.roles

    @derived
    def special_tokens(self) -> list[str]:
        return [*self._outline.special_ids, *self._added_tokens]

    @derived
    def vocab(self) -> Vocab:
        tokens = [piece.piece for piece in self.model.pieces] + self._added_tokens
        return Vocab(tokens, None, None, **distinct_roles(self.roles, self.special_tokens))

    def token_id(self, token: str) -> int | None:
        if token in self._outline.special_ids:
            return self._outline.special_ids[token]
        index: int = self.library.piece_to_id(token)
        return index if self.library.id_to_piece(index) == token else super().token_id(token)


class T5Tokenizer(SentencePieceTokenizer):
    """SentencePiece with `extra_ids` sentinel tokens, numbered downwards so that `<extra_id_0>` is last."""

    def __init__(
        self,
        vocab_path: FilePath,
        extra_ids: int = 100,
        *,
        lowercase: bool = False,
        nbest: int = 0,
        alpha: float = 0.0,
        **common: Unpack[Common],
    ) -> None:
        if extra_ids < 0:
            raise ConfigError(f"extra_ids cannot be negative, not {extra_ids}")
        self.extra_ids = extra_ids
        super().__init__(vocab_path, lowercase, nbest, alpha, **common)
        if extra_ids and self._outline.has_sentinels:
            raise ConfigError(f"{vocab_path} already holds <extra_id_0>: set extra_ids to 0")

    @derived
    def _added_tokens(self) -> list[str]:
        return [f"<extra_id_{number}>" for number in reversed(range(self.extra_ids))]

    @property
    def markers(self) -> Markers:
        if self.eos_id is None:
            return Markers()
        end = (Marker(self.eos_id, self.roles["eos_token"]),)
        return Markers(Template(after=end), Template(between=end, after=end, type_ids=(0, 0)))

    @derived
    def _sentinels(self) -> set[str | int]:
        return {*self._added_tokens, *range(self._outline.size, self.max_id + 1)}

    def _join(self, tokens: Sequence[str]) -> str:
        return super()._join(self._without_sentinels(tokens))

    def _join_ids(self, ids: Sequence[int]) -> str:
        return super()._join_ids(self._without_sentinels(ids))

    def _without_sentinels(self, tokens: Sequence[Any]) -> Sequence[Any]:
        sentinels = self._sentinels
        return tokens if sentinels.isdisjoint(tokens) else [token for token in tokens if token not in sentinels]


class _Lowering(NamedTuple):
    engine: FastPath

    def encode(self, texts: Texts, wanted: Wanted) -> Encoded:
        originals = texts.to_arrow().to_pylist()
        lowered = [text.lower() for text in originals]
        unit = wanted.offsets
        found = self.engine.encode(
            Texts.from_strings(lowered), wanted._replace(offsets="char") if unit == "byte" else wanted
        )
        if found.starts is None or found.ends is None:
            return found
        spans = np.stack([found.starts, found.ends])
        for row, text in enumerate(originals):
            if len(lowered[row]) != len(text):
                tokens = spans[:, slice(*found.row_splits[row : row + 2])]
                tokens[:] = np.reshape(_before_lowering(tokens.T.tolist(), text), (-1, 2)).T
        starts, ends = in_bytes(spans, texts, found.row_splits) if unit == "byte" else spans
        return found._replace(starts=starts, ends=ends)


def _before_lowering(offsets: list[Span], text: str) -> list[Span]:
    """Spans in `text.lower()` as spans in `text`, for a text that grows, as `İ` does."""
    source = [index for index, character in enumerate(text) for _ in character.lower()] + [len(text)]
    return [(source[start], source[end]) for start, end in offsets]
