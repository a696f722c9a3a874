"""Further text columns, such as a translation's target, each with its own tokenizer and options."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from tokenmill.errors import ConfigError
from tokenmill.rows.columns import Recipe
from tokenmill.rows.options import ExampleOptions
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.options import TokenizerOptions, make_tokenizer

_MAIN_COLUMN_ONLY = (
    *("pair_column", "truncation", "extra_columns", "overlap", "pack", "drop_remainder", "min_length"),
    *("span_column", "labels", "label_scheme", "answer_column"),
)


def extra_recipe(column: str, settings: Any, options: ExampleOptions, main: Recipe, ids_only: bool) -> Recipe:
    """`settings` is a tokenizer, a SPEC, or a mapping of `tokenizer` and the options that differ from the main ones.

    With no tokenizer named, the column shares the main one and its vocabulary.
    """
    if ids_only:
        raise ConfigError("this format holds one column of ids, so it cannot be used with extra_columns")
    own = dict(settings) if isinstance(settings, Mapping) else {"tokenizer": settings}
    own = {str(key).replace("-", "_"): value for key, value in own.items()}
    if misplaced := [name for name in own if name in _MAIN_COLUMN_ONLY]:
        raise ConfigError(f"extra column {column!r} cannot have its own {misplaced[0]}")
    tokenizer = own.pop("tokenizer", None) or main.tokenizer
    loading = {field.name: own.pop(field.name) for field in dataclasses.fields(TokenizerOptions) if field.name in own}
    if isinstance(tokenizer, str | os.PathLike):
        loading.setdefault("match_special_tokens", main.tokenizer.match_special_tokens)
        tokenizer = make_tokenizer(TokenizerOptions(tokenizer=os.fspath(tokenizer), **loading))
    elif loading or not isinstance(tokenizer, Tokenizer):
        raise ConfigError(f"extra column {column!r} needs a SPEC as its tokenizer, or a tokenizer with no load options")
    unshared = _MAIN_COLUMN_ONLY if tokenizer is main.tokenizer else (*_MAIN_COLUMN_ONLY, "vocab", "hash_buckets")
    shared = {name: value for name, value in vars(options).items() if name not in (*unshared, "prefix")}
    try:
        recipe = Recipe(tokenizer, ExampleOptions.from_keywords(shared | own), [column], ids_only)
    except ConfigError as error:
        raise ConfigError(f"extra column {column!r}: {error}") from None
    recipe.column_prefix = f"{column}_"
    return recipe
