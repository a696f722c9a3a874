"""Tokenizers made from what a user already has: a function, or a transformers or tokenizers object."""

import inspect
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

from tokenmill.errors import ConfigError, InputError
from tokenmill.tokenizers.base import Common, Tokenizer
from tokenmill.tokenizers.columns import Span
from tokenmill.tokenizers.conventions import Conventions, templates_by_name
from tokenmill.tokenizers.state import derived
from tokenmill.tokenizers.user_code import code_digest, source_digest
from tokenmill.tokenizers.word_level import WordTokenizer, locate
from tokenmill.vocab.vocab import VocabSource


def wrap(source: Any, **options: Any) -> Tokenizer:
    """Make a tokenmill tokenizer from a tokenizer or function that you already have.

    Args:
        source: A transformers tokenizer, a `tokenizers.Tokenizer`, or a function from a text to its token strings.
            A function that rewrites its tokens can return `(tokens, spans)`.
        **options: Those that every tokenizer takes, and for a function `vocab` and `join`.

    >>> wrap(str.split).encode_with_offsets("two sacks")
    (['two', 'sacks'], [(0, 3), (4, 9)])
    """
    if isinstance(source, Tokenizer) and not options:
        return source
    backend = getattr(source, "backend_tokenizer", source)
    if hasattr(backend, "to_str"):
        from tokenmill.tokenizers.huggingface.config import ROLES
        from tokenmill.tokenizers.huggingface.tokenizer import HuggingFaceTokenizer

        named = getattr(source, "special_tokens_map", {})
        roles = {role: str(named[role]) for role in ROLES if role in named}
        name = getattr(source, "name_or_path", "") or type(source).__name__
        tokenizer = HuggingFaceTokenizer.from_content(backend.to_str().encode(), name, roles, **options)
        tokenizer.conventions = Conventions(
            templates_by_name(getattr(source, "chat_template", None), name),
            {key: str(token) for key, token in named.items() if key.endswith("_token")} or None,
            getattr(source, "padding_side", None) or (backend.padding or {}).get("direction", "right"),
            getattr(source, "truncation_side", None) or (backend.truncation or {}).get("direction", "right"),
        )
        return tokenizer
    if hasattr(source, "special_tokens_map"):
        raise ConfigError(
            f"{type(source).__name__} has no tokenizer.json behind it: load its model file, or wrap its tokenize method"
        )
    return FunctionTokenizer(source, **options)


class FunctionTokenizer(WordTokenizer):
    """`function(text)` gives a list of token strings, or that and a list of `(start, end)` character spans.

    Without spans, each token is looked for in the text, after the one before it. `join` decodes.
    """

    def __init__(
        self,
        function: Callable[[str], Any],
        vocab: VocabSource | None = None,
        join: Callable[[Sequence[str]], str] = " ".join,
        **common: Unpack[Common],
    ) -> None:
        import cloudpickle

        super().__init__(vocab, **common)
        if not callable(function):
            raise ConfigError(f"expected a function or a transformers tokenizer, not {type(function).__name__}")
        if self.seed is not None:
            raise ConfigError("a function cannot be seeded from outside: leave out the seed")
        self.name = getattr(function, "__qualname__", type(function).__name__)
        try:
            self._pickled = cloudpickle.dumps((function, join))
        except (pickle.PicklingError, TypeError) as error:
            raise ConfigError(f"{self.name} cannot be sent to a worker, as it does not pickle: {error}") from None
        # A function that can be imported is pickled by name. Any other takes what it uses with it.
        is_by_name = getattr(function, "__module__", None) != "__main__" and "<" not in self.name
        self._source = code_digest(function) if is_by_name and inspect.isfunction(function) else source_digest(function)

    @derived
    def _functions(self) -> Any:
        return pickle.loads(self._pickled)

    def _call(self, text: str) -> tuple[list[str], list[Span] | None]:
        result = self._functions[0](text)
        has_spans = isinstance(result, tuple) and len(result) == 2 and not isinstance(result[0], str)
        given = result[0] if has_spans else result
        tokens = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else None
        if tokens is None or not all(isinstance(token, str) for token in tokens):
            raise InputError(f"{self.name} must return a list of token strings, not {result!r:.60}")
        if not has_spans:
            return tokens, None
        spans = [(start, end) for start, end in result[1]]
        if len(spans) != len(tokens) or not all(0 <= start <= end <= len(text) for start, end in spans):
            raise InputError(f"{self.name} must return one (start, end) inside the text for each token")
        return tokens, spans

    def find_tokens(self, text: str) -> list[str]:
        return self._call(text)[0]

    def find_spans(self, text: str) -> tuple[list[str], list[Span]]:
        tokens, spans = self._call(text)
        return tokens, locate(tokens, text) if spans is None else spans

    def _join(self, tokens: Sequence[str]) -> str:
        return str(self._functions[1](tokens))
