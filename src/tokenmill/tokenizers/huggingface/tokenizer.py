"""Any tokenizer.json, run by the `tokenizers` library."""

import codecs
import gc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, Unpack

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
from tokenmill.tokenizers.huggingface.trimming import Trim, read_trim, without_trimming
from tokenmill.tokenizers.joining import Decode, joining_bytes, joining_text
from tokenmill.tokenizers.markers import Markers
from tokenmill.tokenizers.numbering import distinct_roles
from tokenmill.tokenizers.state import derived
from tokenmill.vocab.vocab import Vocab, VocabSource, check_highest_id, check_ids, load_vocab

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


class _Outline(NamedTuple):
    """All that a job needs beside the engine. It is kept on disk, which spares parsing a large file."""

    markers: Markers
    max_id: int
    roles: dict[str, str]
    special_tokens: list[str]
    special_ids: dict[str, int]
    spelled_by_text: list[int]
    trim: Trim | None
    revision: int


class HuggingFaceTokenizer(Tokenizer):
    """A tokenizer.json as it is written, but for any truncation or padding saved in it.

    `vocab` must number the tokens as the file does; it can add roles, such as which token pads.
    """

    _matches_special_itself = True
    _revision = 0  # set only for a model whose offsets were corrected in some release, to change its fingerprint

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
    def library(self) -> tokenizers.Tokenizer:
        config = self.config
        # Only the start of the text is dealt with by _split; added tokens and earlier steps make other starts.
        if self._charsmap is not None and (
            self._matched or next(hf_config.steps(config["normalizer"]))["type"] != "Precompiled"
        ):
            config = hf_config.with_anchored_charsmaps(config)
        if self._own_trim is not None:
            config = {**config, "post_processor": without_trimming(config["post_processor"])}
        library = tokenizers.Tokenizer.from_buffer(msgspec.json.encode(config))
        library.encode_special_tokens = not self.match_special_tokens
        return library

    @derived
    def _matched(self) -> list[Config]:
        """The added tokens that a text can match."""
        added = self._saved["added_tokens"]
        return [token for token in added if token["content"] and (self.match_special_tokens or not token["special"])]

    @derived
    def _own_trim(self) -> Trim | None:
        """How to trim offsets, if the library would get that wrong."""
        trim = self._outline.trim
        return trim if trim and trim.real else None

    @derived
    def _charsmap(self) -> Callable[[str], str] | None:
        found = [step for step in hf_config.steps(self._saved.get("normalizer")) if step.get("type") == "Precompiled"]
        return hf_config.normalize_with(found[:1]) if found else None

    def _build_engine(self) -> FastPath | None:
        from tokenmill.engine.build import build_engine

        return build_engine(self.fingerprint, self._recipe, self.encode_with_library, self._encode_spans)

    @_without_collector()
    def _recipe(self) -> "Recipe":
        from tokenmill.tokenizers.huggingface.recipe import recipe

        return recipe(self.config, self._matched, self._ids, self._outline.trim)

    @derived
    def _span_library(self) -> tokenizers.Tokenizer:
        """The library without the steps that the engine takes on whole texts."""
        from tokenmill.tokenizers.huggingface.recipe import span_normalizers

        normalizer = {"type": "Sequence", "normalizers": span_normalizers(self.config, self._matched)}
        config = {**self.config, "normalizer": normalizer, "added_tokens": [], "post_processor": None}
        return tokenizers.Tokenizer.from_buffer(msgspec.json.encode(config))

    def _encode_spans(self, spans: Texts, wanted: Wanted) -> Encoded:
        def split(span: str, _: Wanted) -> Pieces:
            found = self._encode_one(span, self._span_library.encode_batch)
            return Pieces(None, found.ids, found.offsets, found.word_ids)

        self._check_sizes(spans, self.max_library_bytes)
        return columns.gather(spans, split, wanted, with_ids=True, as_bytes=False)

    def _split(self, text: str, wanted: Wanted) -> Pieces:
        if not text:  # as when a schema is worked out, which should not load the library
            return Pieces([], [], [], [])
        if wanted.offsets == "none" and not wanted.tokens and not wanted.word_ids:
            return Pieces(None, self._split_to_ids(text))
        found, skipped = self._run(text, self.library.encode_batch)
        offsets = None if wanted.offsets == "none" else found.offsets
        if offsets and skipped:
            offsets = [(start + skipped, end + skipped) for start, end in offsets]
        if offsets and self._own_trim is not None:
            offsets = self._own_trim.apply(text, found.ids, found.tokens, offsets)
        word_ids = found.word_ids if wanted.word_ids else None
        return Pieces(found.tokens if wanted.tokens else None, found.ids, offsets, word_ids)

    def _split_to_ids(self, text: str) -> list[int]:
        ids: list[int] = self._run(text, self.library.encode_batch_fast)[0].ids
        return ids

    def _split_to_strings(self, text: str) -> list[str]:
        tokens: list[str] = self._run(text, self.library.encode_batch)[0].tokens
        return tokens

    def _run(self, text: str, encode_batch: Callable[..., list[Any]]) -> tuple[Any, int]:
        """The library's `Encoding`, and how many leading characters it was not shown."""
        skipped = 0 if self._charsmap is None else _deleted_prefix(text, self._charsmap)
        if skipped and self._matched:
            # An added token is found before anything is deleted, and keeps the characters that it takes.
            whole = self._encode_one(text, self.library.encode_batch)
            if whole.offsets and whole.offsets[0][0] < skipped and whole.ids[0] in self._raw_added_ids:
                return whole, 0
        return self._encode_one(text[skipped:], encode_batch), skipped

    @derived
    def _raw_added_ids(self) -> set[int]:
        return {self._ids[token["content"]] for token in self._matched if not token["normalized"]}

    def _encode_one(self, text: str, encode_batch: Callable[..., list[Any]]) -> Any:
        try:
            # A batch of one runs on this thread. More would wait on the library's pool, for ever in a forked child.
            return encode_batch([text], add_special_tokens=False)[0]
        except Exception as error:
            if type(error) is not Exception:
                raise
            raise InputError(f"{self.name} cannot tokenize this text: {error}") from None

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

    def _ids_spelled_by_text(self) -> list[int]:
        """Unigram's unknown piece, and added tokens whose match can differ from their spelling."""
        normalize = hf_config.normalize_with(list(hf_config.steps(self._saved.get("normalizer"))))
        ids = [
            self._ids[token["content"]]
            for token in self._matched
            if token["lstrip"]
            or token["rstrip"]
            or (token["normalized"] and normalize(token["content"]) != token["content"])
        ]
        unknown = self._saved["model"].get("unk_id")
        return ids if unknown is None else [*ids, unknown]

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
    def _outline(self) -> _Outline:
        return self._once("outline", self._read_outline)

    def _read_outline(self) -> _Outline:
        saved, ids = self._saved, self._ids
        markers = hf_config.read_markers(saved.get("post_processor"))
        highest = max([*ids.values(), *(marker.id for marker in markers.all())])
        check_highest_id(highest, len(ids))
        roles = {**hf_config.roles_in_tokenizer(saved, markers), **self._named_roles}
        roles = {role: token for role, token in roles.items() if token in ids}
        special = hf_config.special_tokens(saved, markers)
        special_ids = {token: ids[token] for token in special if token in ids}
        by_text = self._ids_spelled_by_text()
        trim = read_trim(saved, self._matched, ids, by_text)
        corrected = bool(trim and trim.real) or self._takes_deleted_characters()
        return _Outline(markers, highest, roles, special, special_ids, by_text, trim, int(corrected))

    def _takes_deleted_characters(self) -> bool:
        """Whether an added token can start with a character that the normalizer would have deleted."""
        charsmap = self._charsmap
        return charsmap is not None and any(
            token["lstrip"] or not charsmap(token["content"][0]) for token in self._matched if not token["normalized"]
        )


def _deleted_prefix(text: str, normalize: Callable[[str], str]) -> int:
    """How many leading characters `normalize` deletes. The library would shift every offset left by as many."""
    count = 0
    while count < len(text) and not normalize(text[count]):
        if normalize(text[count : count + 8]) != normalize(text[count + 1 : count + 8]):
            break  # it is replaced together with the marks that follow it
        count += 1
    return count
