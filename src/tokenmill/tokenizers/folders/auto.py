"""Open a folder's model file, then make it agree with the folder's settings, or refuse."""

import copy
import hashlib
import re
from pathlib import Path
from typing import Any, cast

import msgspec

from tokenmill.errors import ConfigError, ModelError
from tokenmill.kernels import store
from tokenmill.tokenizers import registry
from tokenmill.tokenizers.base import Common, Tokenizer
from tokenmill.tokenizers.files import Folder, read_model
from tokenmill.tokenizers.folders import conversion, edits
from tokenmill.tokenizers.folders.classes import CLASSES
from tokenmill.tokenizers.folders.settings import Settings
from tokenmill.tokenizers.huggingface.config import ROLES, Config, roles_in_folder
from tokenmill.tokenizers.huggingface.tokenizer import HuggingFaceTokenizer

_SENTENCEPIECE_FAMILIES = ("generic", "llama", "gemma", "t5", "xlm_roberta")
_FAMILIES_OF_FILE = {"vocab.txt": ("bert",), "merges.txt": ("gpt2", "generic"), "tekken.json": ("generic", "llama")}
_KIND_OF_FILE = {
    "tokenizer.json": "hf_tokenizer",
    "vocab.txt": "hf_wordpiece",
    "merges.txt": "hf_bytebpe or hf_bpe",
    "tekken.json": "tekken",
}
_ROLES_IN_ROWS = ("bos_token", "eos_token", "pad_token")


def load_as_described(folder: Folder, path: Path, settings: Settings, options: dict[str, Any]) -> Tokenizer | None:
    """The tokenizer of a folder whose model file is `path`. None if the folder says no more than that file."""
    if path.name == "vocab.txt" and settings.described_as is None:
        if "do_lower_case" not in settings.values:
            return None
        settings = settings._replace(class_name="Bert")
    elif path.suffix == ".model" and settings.is_empty:
        return None
    _check_class(path, settings)
    tokenizer: Tokenizer | None
    if path.name == "tokenizer.json":
        tokenizer = registry.create("hf_tokenizer", path, **{"roles": roles_in_folder(folder), **options})
    elif path.name == "tekken.json":
        tokenizer = registry.create("tekken", path, **options)
    elif path.name == "vocab.txt":
        tokenizer = registry.create("hf_wordpiece", path, **_wordpiece_options(settings) | options)
    else:
        tokenizer = _converted(path, settings, options)
    if isinstance(tokenizer, HuggingFaceTokenizer):
        settings = _follow(settings, tokenizer, path, options)
        tokenizer.conventions = settings.conventions(folder)
    return tokenizer


def _check_class(path: Path, settings: Settings) -> None:
    family = settings.tokenizer_class.family
    if settings.class_name is not None and settings.class_name not in CLASSES:
        cause = "which tokenmill does not know"
    elif path.name == "tokenizer.json":
        return
    elif settings.class_name is None and settings.described_as is not None:
        cause = "whose tokenizer tokenmill knows only from a tokenizer.json"
    elif family not in _FAMILIES_OF_FILE.get(path.name, _SENTENCEPIECE_FAMILIES):
        cause = f"which tokenmill cannot make from {path.name}, only from a tokenizer.json"
    else:
        return
    raise _refusal(path, f"{settings.name} has the {settings.described_as}, {cause}")


def _refusal(path: Path, cause: str, kind: str = "spm") -> ModelError:
    return ModelError(
        f"{cause}, so its ids could be wrong. Load it with transformers and pass that to tokenmill.wrap, or, to run "
        f"{path.name} as it is, set --tokenizer-kind (in Python, kind=) to {_KIND_OF_FILE.get(path.name, kind)}"
    )


def _wordpiece_options(settings: Settings) -> dict[str, Any]:
    named = {role: token.content for role, token in settings.named_tokens().items()}
    return {
        "lowercase": settings.get("do_lower_case", bool, True),
        "strip_accents": settings.get("strip_accents", bool, None),
        "handle_chinese_chars": settings.get("tokenize_chinese_chars", bool, True),
        **{role: named[role] for role in ROLES if role in named and role not in ("bos_token", "eos_token")},
    }


def _converted(path: Path, settings: Settings, options: dict[str, Any]) -> Tokenizer | None:
    is_merges = path.name == "merges.txt"
    if is_merges and not path.with_name("vocab.json").is_file():
        return None
    if others := sorted(options.keys() - Common.__annotations__.keys()):
        raise ConfigError(
            f"{settings.name} is loaded as its settings describe it, with no option {others[0]!r}: to choose options "
            f"yourself, set --tokenizer-kind (in Python, kind=) to {_KIND_OF_FILE.get(path.name, 'spm')}"
        )
    registry.check_arguments("hf_tokenizer", (path,), options)
    contents = [read_model(file) for file in (path, *[path.with_name("vocab.json")] * is_merges)]
    if not is_merges and re.match(rb"[A-Za-z0-9+/=]{4,} [0-9]+\r?\n", contents[0]):
        raise _refusal(path, f"{settings.name} has settings that tokenmill cannot apply to a rank file", "tiktoken")

    def convert() -> bytes | None:
        if is_merges:
            config = conversion.from_merges(path, settings)
        else:
            config = conversion.from_sentencepiece(cast(Any, registry.create("spm", path)).model, settings)
        return None if config is None else msgspec.json.encode(config)

    key = [hashlib.sha256(content).hexdigest() for content in contents], settings.values, settings.class_name
    content = store.for_model(key, convert)
    if content is None:
        return None
    roles = {} if is_merges else registry.create("spm", path).roles
    return HuggingFaceTokenizer.from_content(content, str(path), roles, **options)


def _follow(settings: Settings, tokenizer: HuggingFaceTokenizer, path: Path, options: dict[str, Any]) -> Settings:
    """Change the tokenizer where the settings differ from it, so that it otherwise keeps its fingerprint."""
    key = ("settings", tokenizer.fingerprint, path.name, settings)
    completed, content, added = store.for_model(key, lambda: _edit(settings, tokenizer, path))
    named = completed.named_tokens()
    roles = {role: named[role].content for role in ROLES if role in named and named[role].content in added}
    if "roles" in options or "vocab" in options:
        roles |= tokenizer._named_roles
    in_rows = {role: roles[role] for role in _ROLES_IN_ROWS if role in roles}
    if content or any(tokenizer.roles.get(role, token) != token for role, token in in_rows.items()):
        common = cast(Common, {name: options[name] for name in options.keys() & Common.__annotations__.keys()})
        tokenizer._open(content or tokenizer._content, tokenizer.name, tokenizer._named_roles | roles, common)
    elif spare := {role: token for role, token in in_rows.items() if role not in tokenizer.roles}:
        tokenizer._spare_roles = spare
    return completed


def _edit(settings: Settings, tokenizer: HuggingFaceTokenizer, path: Path) -> tuple[Settings, bytes | None, set[str]]:
    """The settings with the file's own defaults, the edited file if it differs, and its added tokens."""
    parts = msgspec.json.decode(tokenizer._content, type=dict[str, msgspec.Raw])
    before: Config = {name: msgspec.json.decode(part) for name, part in parts.items() if name != "model"}
    saved, is_converted = copy.deepcopy(before), path.name != "tokenizer.json"
    settings = _with_saved_defaults(settings, saved)
    if path.suffix == ".model" and settings.tokenizer_class.family == "generic":
        settings = _with_raw_tokens(settings.with_defaults(**{**tokenizer.roles, "pad_token": None}), before)
    if path.name != "vocab.txt":  # there they are options, which the caller may have overruled
        edits.set_text_handling(saved, settings)
    edits.add_tokens(saved, settings, tokenizer, is_converted)
    edits.set_markers(saved, settings, tokenizer, is_converted)

    content = None if saved == before else msgspec.json.encode({**saved, "model": parts["model"]})
    return settings, content, {entry["content"] for entry in saved.get("added_tokens", ())}


def _with_saved_defaults(settings: Settings, saved: Config) -> Settings:
    """A tokenizer.json that was saved while it padded or truncated says on which side, and with what."""
    defaults = {}
    for part in ("padding", "truncation"):
        if side := (saved.get(part) or {}).get("direction"):
            defaults[f"{part}_side"] = side.lower()
    pad = (saved.get("padding") or {}).get("pad_token")
    if settings.tokenizer_class.family == "generic" and any(
        pad == at["content"] for at in saved.get("added_tokens", ())
    ):
        defaults["pad_token"] = pad
    return settings.with_defaults(**defaults)


def _with_raw_tokens(settings: Settings, saved: Config) -> Settings:
    """The generic class looks for a SentencePiece model's added tokens before it puts a space in front of the text."""
    if not edits.adds_prefix(saved):
        return settings
    tokens = settings.numbered_tokens()
    raw = {str(index): token.entry(index) | {"normalized": False} for index, token in tokens.items()}
    return settings._replace(values={**settings.values, "added_tokens_decoder": raw, "added_tokens.json": None})
