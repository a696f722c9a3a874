"""From a model's content to an engine. Recipes are kept on disk, so later runs need not even parse the model."""

from collections.abc import Callable
from typing import TypeVar

import tokenizers

from tokenmill.engine.core import Engine, Library, Recipe
from tokenmill.kernels import store

T = TypeVar("T")


class Unsupported(Exception):
    """The engine cannot be sure to match the library on this model."""


def require(condition: object, what: str = "") -> None:
    if not condition:
        raise Unsupported(what)


def build_engine(
    fingerprint: str, make_recipe: Callable[[], Recipe], library: Library, span_library: Library | None = None
) -> Engine | None:
    recipe = build_tables(fingerprint, make_recipe)
    return None if recipe is None else Engine(recipe, library, span_library=span_library)


def build_tables(fingerprint: object, make: Callable[[], T]) -> T | None:
    """`fingerprint` identifies all that the tables depend on. None if `make` raises `Unsupported`."""
    try:
        return store.for_model((fingerprint, tokenizers.__version__), make)
    except Unsupported:
        return None
