"""Tokenizers by name. A class is imported only when it is asked for."""

import difflib
import functools
import importlib
import inspect
from collections.abc import Callable
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tokenmill.errors import ConfigError

if TYPE_CHECKING:
    from tokenmill.tokenizers.base import Tokenizer

Factory = Callable[..., "Tokenizer"]
F = TypeVar("F", bound=Factory)

_BUILT_IN = {
    "whitespace": "whitespace:WhitespaceTokenizer",
    "moses": "moses:MosesTokenizer",
    "jieba": "jieba_words:JiebaTokenizer",
    "spacy": "spacy_words:SpacyTokenizer",
    "spm": "sentence_piece:SentencePieceTokenizer",
    "t5": "sentence_piece:T5Tokenizer",
    "yttm": "yttm:YTTMTokenizer",
    "subword_nmt": "subword_nmt:SubwordNMTTokenizer",
    "hf_bpe": "huggingface.files:HuggingFaceBPETokenizer",
    "hf_bytebpe": "huggingface.files:HuggingFaceByteBPETokenizer",
    "hf_wordpiece": "huggingface.files:HuggingFaceWordPieceTokenizer",
    "hf_tokenizer": "huggingface.tokenizer:HuggingFaceTokenizer",
    "tiktoken": "tiktoken_ranks:TiktokenTokenizer",
    "tekken": "tekken:TekkenTokenizer",
    "bert_basic": "bert:BasicTokenizer",
    "bert_wordpiece": "bert:WordpieceTokenizer",
    "bert_full": "bert:FullTokenizer",
    "ort_wordpiece": "wordpiece:OrtWordpieceTokenizer",
    "unicode_decode": "unicode:UnicodeDecoder",
    "unicode_char": "unicode:UnicodeCharTokenizer",
    "whitespace_bytes": "unicode:WhitespaceTokenizer",
    "mt3_vocab": "mt3:GenericTokenVocabulary",
}
_registered: dict[str, Factory] = {}


class UnknownTokenizerError(ConfigError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


def list_all() -> list[str]:
    """List the kinds of tokenizer, by the names that `create` and `load` accept.

    >>> "jieba" in list_all()
    True
    """
    return sorted({*_BUILT_IN, *_registered, *_plugins()})


def is_registered(name: str) -> bool:
    return name in _BUILT_IN or name in _registered or name in _plugins()


@functools.cache
def _plugins() -> dict[str, Any]:
    """What installed packages offer in the entry point group `tokenmill.tokenizers`."""
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="tokenmill.tokenizers")}


def register(name: str) -> Callable[[F], F]:
    """Make a decorator that offers your own tokenizer to `load` and `create`.

    It decorates a `Tokenizer` subclass, or a function that returns a tokenizer.

    Args:
        name: What to call it. The built-in names are taken.

    >>> import tokenmill
    >>> @tokenmill.register("spaces")
    ... def spaces():
    ...     return tokenmill.create("whitespace")
    >>> tokenmill.load("spaces").encode("the mill")
    ['the', 'mill']
    """
    if name in _BUILT_IN:
        raise ConfigError(f"{name!r} is the name of a built-in tokenizer")

    def add(factory: F) -> F:
        _registered[name] = factory
        return factory

    return add


def create(name: str, /, *args: Any, **kwargs: Any) -> "Tokenizer":
    """Make a tokenizer of a given kind.

    Args:
        name: One of `list_all()`.
        *args: The kind's arguments, usually its model file or its language.
        **kwargs: The kind's options.

    >>> create("bert_basic", do_lower_case=True).encode("Mill-race")
    ['mill', '-', 'race']
    """
    check_arguments(name, args, kwargs)
    tokenizer = find(name)(*args, **kwargs)
    if not tokenizer.name:
        tokenizer.name = name
    return tokenizer


def find(name: str) -> Factory:
    if name in _registered:
        return _registered[name]
    if name not in _BUILT_IN and name in _plugins():
        return register(name)(cast(Factory, _plugins()[name].load()))
    if name not in _BUILT_IN:
        raise UnknownTokenizerError(f"unknown kind of tokenizer {name!r}; {_expected(name, list_all())}")
    module, _, attribute = _BUILT_IN[name].partition(":")
    factory: Factory = getattr(importlib.import_module(f"tokenmill.tokenizers.{module}"), attribute)
    return factory


def check_arguments(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    from tokenmill.tokenizers.base import Common

    signature = inspect.signature(find(name))
    types = {key: value.annotation for key, value in signature.parameters.items() if value.kind != value.VAR_KEYWORD}
    is_open = len(types) < len(signature.parameters)
    if is_open:
        types |= Common.__annotations__
    if name in _BUILT_IN or not is_open:
        for key in kwargs.keys() - types.keys():
            raise ConfigError(f"the tokenizer {name} has no option {key!r}; {_expected(key, list(types))}")
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise ConfigError(f"the tokenizer {name}: {error}") from None
    for key, value in {**given, **kwargs}.items():
        accepted = _SIMPLE_TYPES.get(types.get(key)) if isinstance(types.get(key), _ANNOTATIONS) else None
        if accepted and not isinstance(value, accepted[0]):
            raise ConfigError(f"the option {key} of the tokenizer {name} must be {accepted[1]}, not {value!r}")


def _expected(given: str, names: list[str]) -> str:
    nearest = difflib.get_close_matches(given, names, 1)
    return f"did you mean {nearest[0]}?" if nearest else f"expected one of {', '.join(names)}"


# A wrong type would otherwise pass in silence: the text "false" is true.
_ANNOTATIONS = (type, type(int | None))
_SIMPLE_TYPES: dict[object, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    bool | None: (bool | None, "true or false"),
    int: (Integral, "a whole number"),
    int | None: (Integral | None, "a whole number"),
    float: (Real, "a number"),
    float | None: (Real | None, "a number"),
    str: (str, "text"),
    str | None: (str | None, "text"),
}
