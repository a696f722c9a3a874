"""Any tokenizer.json, run by the `tokenizers` library."""

import codecs
import gc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

import msgspec
import tokenizers

from tokenmill.arrays.batch import Encoded, Texts, Wanted
from tokenmill.errors import ConfigError, InputError, ModelError
from tokenmill.kernels import store
from tokenmill.tokenizers import columns
from tokenmill.tokenizers.base import Common, FastPath, Tokenizer
from tokenmill.tokenizers.columns import Pieces
from tokenmill.tokenizers.files import FilePath, Folder, read_model
from tokenmill.tokenizers.huggingface import config as hf_config
from tokenmill.tokenizers.huggingface.config import Config
from tokenmill.tokenizers.huggingface.library import Library
from tokenmill.tokenizers.huggingface.outline import Outline, read_outline
from tokenmill.tokenizers.joining import Decode, joining_bytes, joining_text
from tokenmill.tokenizers.markers import Markers
from tokenmill.tokenizers.numbering import distinct_roles
from tokenmill.tokenizers.state import derived
from tokenmill.vocab.vocab import Vocab, VocabSource, check_ids, load_vocab

if TYPE_CHECKING:
    from tokenmill.engine.core import Recipe

T = TypeVar("T")


@contextmanager
def _without_collector() -> Iterator[None]:
    """A large model is a million small objects with no cycles, which the collector would walk again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class HuggingFaceTokenizer(Tokenizer):
    """A tokenizer.json as it is written, but for any truncation or padding saved in it.

    `vocab` must number the tokens as the file does; it can add roles, such as which token pads.
    """

    _matches_special_itself = True
    _revision = 0  # set only where the outline's is not 0, so that other models keep their fingerprints

    def __init__(
        self,
        model_path: FilePath,
        vocab: VocabSource | None = None,
        *,
        roles: Mapping[str, str] | None = None,
        **common: Unpack[Common],
    ) -> None:
        path = Path(model_path)
        content = read_model(path)
        if roles is None:
            roles = hf_config.roles_in_folder(Folder(path.parent)) if path.name == "tokenizer.json" else {}
        given = None if vocab is None else load_vocab(vocab)
        self._open(content, str(path), {**roles, **(given.roles if given else {})}, common)
        if given is not None and (
            wrong := [token for token in self._ids if token not in given or given[token] != self._ids[token]]
        ):
            raise ModelError(f"the vocabulary does not match {path}, where {wrong[0]!r} has id {self._ids[wrong[0]]}")

    @classmethod
    def from_content(
        cls, content: bytes, name: str, roles: Mapping[str, str] | None = None, **common: Unpack[Common]
    ) -> Self:
        """From the bytes of a tokenizer.json. `name` is what messages call it."""
        self = cls.__new__(cls)
        self._open(content, name, roles or {}, common)
        return self  # type: ignore[no-any-return]

    def _open(self, content: bytes, name: str, roles: Mapping[str, str], common: Common, checked: bool = False) -> None:
        """Take on a tokenizer.json and, unless the caller has `checked` it, have the library validate it."""
        super().__init__(**common)
        self.name = name
        self._content = content.removeprefix(codecs.BOM_UTF8)
        self._named_roles = dict(roles)
        if not checked:
            with self._loading():
                if revision := self._outline.revision:
                    self._revision = revision
            self._once("valid", self._validate)

    def _once(self, what: str, compute: Callable[[], T]) -> T:
        return store.for_model((what, self.fingerprint, tokenizers.__version__), _without_collector()(compute))

    def _validate(self) -> bool:
        with self._loading():
            _ = self.library
        model = self._saved["model"]
        if model.get("unk_token") is not None and model["type"] != "BPE" and model["unk_token"] not in model["vocab"]:
            raise ModelError(f"{self.name} lacks its own unknown token {model['unk_token']!r}")
        if self.seed is not None and model.get("dropout"):
            raise ConfigError(f"{self.name} uses dropout, which the tokenizers library cannot seed: leave out the seed")
        return True

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:  # the library raises plain Exception, or a panic, which is not even that
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:300]
            raise ModelError(f"{self.name} is not a whole, valid tokenizer.json: {cause}") from None

    @derived
    def _saved(self) -> Config:
        saved = msgspec.json.decode(self._content, type=Config)
        saved["model"]["type"] = hf_config.model_type(saved["model"])
        saved.setdefault("added_tokens", [])
        return {**saved, "truncation": None, "padding": None}

    @derived
    def config(self) -> Config:
        """The parsed file as it runs: the model's type filled in, and special tokens out of the text's reach."""
        return self._saved if self.match_special_tokens else hf_config.hide_tokens(self._saved, self.special_tokens)

    @derived
    def _library(self) -> Library:
        return Library(self.config, self.name, self._matched, self._outline.trim)

    @property
    def library(self) -> tokenizers.Tokenizer:
        return self._library.tokenizer

    @derived
    def _matched(self) -> list[Config]:
        """The added tokens that a text can match."""
        added = self._saved["added_tokens"]
        return [token for token in added if token["content"] and (self.match_special_tokens or not token["special"])]

    def _build_engine(self) -> FastPath | None:
        from tokenmill.engine.build import build_engine

        return build_engine(self.fingerprint, self._recipe, self.encode_with_library, self._encode_spans)

    @_without_collector()
    def _recipe(self) -> "Recipe":
        from tokenmill.tokenizers.huggingface.recipe import recipe

        return recipe(self.config, self._matched, self._ids, self._outline.trim)

    @derived
    def _span_library(self) -> Library:
        """The library without the steps that the engine takes on whole texts."""
        from tokenmill.tokenizers.huggingface.recipe import span_normalizers

        normalizer = {"type": "Sequence", "normalizers": span_normalizers(self.config, self._matched)}
        return Library({**self.config, "normalizer": normalizer, "added_tokens": [], "post_processor": None}, self.name)

    def _encode_spans(self, spans: Texts, wanted: Wanted) -> Encoded:
        self._check_sizes(spans, self.max_library_bytes)
        return columns.gather(spans, self._span_library.split, wanted, with_ids=True, as_bytes=False)

    def _split(self, text: str, wanted: Wanted) -> Pieces:
        # A schema is worked out from an empty text, which should not load the library.
        return self._library.split(text, wanted) if text else Pieces([], [], [], [])

    def _split_to_ids(self, text: str) -> list[int]:
        ids: list[int] = self._library.encode(text, with_offsets=False)[0].ids
        return ids

    def _split_to_strings(self, text: str) -> list[str]:
        tokens: list[str] = self._library.encode(text)[0].tokens
        return tokens

    def _join(self, tokens: Sequence[str]) -> str:
        ids, unknown = self._ids, self._role_id("unk_token")
        found = [ids[token] if token in ids else ids.get(token.strip(), unknown) for token in tokens]
        if None in found:
            raise InputError(f"{tokens[found.index(None)]!r} is not a token of {self.name}")
        return self._join_ids(found)  # type: ignore[arg-type]

    def _join_with_special(self, tokens: Sequence[str]) -> str:
        decoder = self.library.decoder
        return " ".join(tokens) if decoder is None else str(decoder.decode(list(tokens)))

    def _join_ids(self, ids: Sequence[int]) -> str:
        return self._decoder(ids)

    @derived
    def _decoder(self) -> Decode:
        """Leaves out special tokens, also those that the file does not mark."""
        library, size, special = self.library, self.max_id + 1, set(self._outline.special_ids.values())

        def token_of(index: int) -> str:
            check_ids([index], size)
            return "" if index in special else library.id_to_token(index) or ""

        def decode(ids: Sequence[int]) -> str:
            check_ids(ids, size)
            return str(library.decode(ids if special.isdisjoint(ids) else [i for i in ids if i not in special]))

        match (self._saved.get("decoder") or {}).get("type"):
            case "ByteLevel":
                return joining_bytes(token_of)
            case "WordPiece" | "Metaspace":
                return joining_text(token_of, library.decoder.decode)
        return decode

    def ids_spelled_by_text(self) -> Collection[int]:
        return self._outline.spelled_by_text

    @derived
    def _ids(self) -> dict[str, int]:
        ids = hf_config.model_ids(self._saved["model"])
        # The library ignores the ids written beside added tokens, and numbers them on from the model's size.
        added = dict.fromkeys(token["content"] for token in self._saved["added_tokens"] if token["content"])
        new = [token for token in added if token not in ids]
        first = len(self._saved["model"]["vocab"])
        return {**ids, **{token: first + index for index, token in enumerate(new)}} if new else ids

    @derived
    def vocab(self) -> Vocab:
        # The library lets tokens share an id. Here the last of them names it.
        ids = {token: index for index, token in {index: token for token, index in self._ids.items()}.items()}
        roles = distinct_roles(self.roles, self.special_tokens)
        return Vocab.from_ids(ids, {role: token for role, token in roles.items() if token in ids})

    def token_id(self, token: str) -> int | None:
        special = self._outline.special_ids
        return special[token] if token in special else self._ids.get(token)

    @derived
    def has_ids(self) -> bool:
        return True  # without parsing the file, which a worker with a stored engine never needs to

    @derived
    def max_id(self) -> int:
        return self._outline.max_id

    @property
    def markers(self) -> Markers:
        return self._outline.markers

    @property
    def roles(self) -> dict[str, str]:
        return {**self._spare_roles, **self._outline.roles}

    @derived
    def added_tokens(self) -> Mapping[str, bool]:
        listed = {token["content"]: token["special"] for token in self._saved["added_tokens"]}
        return listed | dict.fromkeys(self.special_tokens, True)

    @property
    def special_tokens(self) -> list[str]:
        return self._outline.special_tokens

    @derived
    def _outline(self) -> Outline:
        return self._once("outline", lambda: read_outline(self._saved, self._ids, self._matched, self._named_roles))
