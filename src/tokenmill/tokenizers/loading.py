"""From a SPEC to a tokenizer: a registered name, a model file, a folder or a Hub repository."""

import codecs
import difflib
import os
import re
from itertools import chain
from pathlib import Path
from typing import Any

from tokenmill.errors import ConfigError, ModelError
from tokenmill.tokenizers import registry
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.files import FilePath, Folder, HubFolder, read_model
from tokenmill.tokenizers.folders.settings import Settings

_SENTENCEPIECE = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "sentencepiece.model", "spm.model")
_MODEL_FILES = ("tokenizer.json", *_SENTENCEPIECE, "tekken.json", "vocab.txt", "merges.txt")
_FILES_OF_KIND = {
    "tekken": ("tekken.json",),
    "hf_tokenizer": ("tokenizer.json",),
    "spm": _SENTENCEPIECE,
    "t5": _SENTENCEPIECE,
    "tiktoken": ("tokenizer.model", "original/tokenizer.model"),
    **dict.fromkeys(("hf_wordpiece", "bert_full", "bert_wordpiece", "ort_wordpiece"), ("vocab.txt",)),
    **dict.fromkeys(("hf_bpe", "hf_bytebpe"), ("merges.txt",)),
}
_CASING_OPTION = {"hf_wordpiece": "lowercase", "bert_full": "do_lower_case"}
_SET_KIND = "set --tokenizer-kind (in Python, kind=)"


def load(spec: FilePath, *, revision: str | None = None, kind: str | None = None, **options: Any) -> Tokenizer:
    """Load a tokenizer. A model's folder or Hub name gives the ids that transformers' `AutoTokenizer` gives.

    Args:
        spec: A Hugging Face Hub name, a model's folder, a model file, or one of `list_all()` with its first
            argument after a colon, as in `moses:en`.
        revision: The branch, tag or commit of a Hub name.
        kind: One of `list_all()`, for a file that several kinds share. Given with a folder, it loads that kind's
            file as it is, whatever the folder's settings say about ids.
        **options: The tokenizer's own options, such as `lowercase` or `match_special_tokens`.

    Raises:
        ModelError: If the model is missing or damaged, or its settings cannot be followed.

    >>> load("moses:en").encode("Two sacks, please.")
    ['Two', 'sacks', ',', 'please', '.']
    """
    if not isinstance(spec, str | os.PathLike):
        raise ConfigError(f"expected a name or a path, not {type(spec).__name__}; tokenmill.wrap takes objects")
    if kind is not None:
        registry.find(kind)
    name, colon, argument = os.fspath(spec).partition(":")
    path = Path(spec).expanduser()
    is_named = isinstance(spec, str) and "/" not in name and registry.is_registered(name)
    if revision is not None and (is_named or path.exists()):
        raise ConfigError(f"a revision applies to a Hub tokenizer, which {spec} is not")
    if is_named:
        if kind not in (None, name):
            raise ConfigError(f"the tokenizer {name} cannot also be of the kind {kind}")
        if colon and name in _FILES_OF_KIND:
            return load(argument, kind=name, **options)
        if name in _FILES_OF_KIND and path.is_dir() and not options:
            raise ConfigError(f"{name} is a kind of tokenizer; for the folder of that name, write ./{name}")
        return registry.create(name, *[int(argument) if argument.isdecimal() else argument] * bool(colon), **options)
    if path.is_file():
        tokenizer = _from_file(path, kind, options)
        if path.name == "tokenizer.json":
            tokenizer.conventions = Settings.read(Folder(path.parent)).conventions(Folder(path.parent))
        return tokenizer
    if path.suffix in (".json", ".model", ".txt", ".tiktoken", ".codes") and not path.is_dir():
        raise ModelError(f"there is no tokenizer file {spec}")
    if path.is_dir():
        return _from_folder(Folder(path), kind, options)
    try:
        return _from_folder(HubFolder(os.fspath(spec), revision), kind, options)
    except ModelError as error:
        if nearest := difflib.get_close_matches(name, registry.list_all(), 1, cutoff=0.8):
            raise ModelError(f"{error}; did you mean {nearest[0]}{colon}{argument}?") from None
        raise


def _from_file(path: Path, kind: str | None, options: dict[str, Any]) -> Tokenizer:
    kind = kind or _kind_of(path)
    if kind in _CASING_OPTION and _CASING_OPTION[kind] not in options:
        raise ConfigError(
            f"{path} does not say whether its model is cased: "
            f"set the tokenizer option {_CASING_OPTION[kind]} to true or false"
        )
    if kind in ("hf_bpe", "hf_bytebpe") and path.name == "merges.txt" and not {"vocab", "vocab_file"} & set(options):
        options = {"vocab_file": path.with_name("vocab.json"), **options}
    return registry.create(kind, path, **options)


def _kind_of(path: Path) -> str:
    content = read_model(path).removeprefix(codecs.BOM_UTF8)
    head = content[:4096]
    if re.match(rb'\s*\{\s*"', head):
        if b'"token_bytes"' in head or (b'"config"' in head and b'"token_bytes"' in content):
            return "tekken"
        if re.search(rb'"model"\s*:\s*\{', content) or re.search(rb'"(version|added_tokens)"\s*:\s*["\[]', head):
            return "hf_tokenizer"
        raise ModelError(
            f"{path} is JSON but not a tokenizer.json. If it is a vocabulary, name its merges file as the tokenizer "
            f"and this as the option vocab, or {_SET_KIND} to hf_wordpiece"
        )
    if re.match(rb"\n.\n.{1,200}?\x15", head, re.DOTALL):  # a piece and its score, in protocol buffers
        return "spm"
    if re.fullmatch(rb"\s*[0-9]+\s+[0-9]+\s[-0-9\s]+", head):
        return "yttm"
    lines = head.strip().splitlines()[: -1 if len(content) > len(head) else None]
    if lines and all(re.fullmatch(rb"[A-Za-z0-9+/=]{4,} [0-9]+", line) for line in lines[:50]):
        return "tiktoken"
    if lines and (head.startswith(b"#version") or all(len(line.split(b" ")) == 2 for line in lines)):
        raise ModelError(
            f"{path} lists BPE merges, which several kinds share: {_SET_KIND} to subword_nmt, hf_bpe or hf_bytebpe"
        )
    if head.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the model itself: run `git lfs pull`")
    if lines and b"\0" not in head and not any(b" " in line.strip() for line in lines):
        raise ModelError(
            f"{path} lists tokens, but not how to split text: {_SET_KIND} to hf_wordpiece, bert_full, "
            "bert_wordpiece or ort_wordpiece, and for the first two the option lowercase or do_lower_case"
        )
    raise ModelError(
        f"{path} is not a tokenizer: expected a tokenizer.json, a SentencePiece or YouTokenToMe model, "
        "a tiktoken rank file, a tekken.json, BPE merges or a list of tokens"
    )


def _from_folder(folder: Folder, kind: str | None, options: dict[str, Any]) -> Tokenizer:
    if kind is not None and kind not in _FILES_OF_KIND:
        raise ConfigError(f"a tokenizer of the kind {kind} is not loaded from a folder: name its file")
    names = _FILES_OF_KIND[kind] if kind else _MODEL_FILES
    # Given the kind, any of its names will do, so one that is at hand saves asking the Hub for the others.
    path = next(filter(None, chain(map(folder.find_if_cheap, names if kind else ()), map(folder.find, names))), None)
    if path is None:
        raise ModelError(f"{folder.name} holds no tokenizer: expected {' or '.join(names)}")
    if path.name == "merges.txt":
        folder.find("vocab.json")  # from the Hub, this brings it beside the merges
    elif path.name == "tokenizer.json" and kind:
        from tokenmill.tokenizers.huggingface.config import roles_in_folder

        options = {"roles": roles_in_folder(folder), **options}
    settings = Settings.read(folder)
    tokenizer = None
    if kind is None:
        from tokenmill.tokenizers.folders.auto import load_as_described

        tokenizer = load_as_described(folder, path, settings, options)
    if tokenizer is None:
        tokenizer = _from_file(path, kind, options)
        tokenizer.conventions = settings.conventions(folder)
    tokenizer.name = folder.name
    return tokenizer
