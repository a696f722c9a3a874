"""From a model's content to an engine. Recipes are kept on disk, so later runs need not even parse the model."""

import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import tokenizers

from tokenmill.engine import store
from tokenmill.engine.core import Engine, Library, Recipe

T = TypeVar("T")

_WORTH_KEEPING = 0.05  # CPU seconds
_MAX_KEPT_BYTES = 2**29


class Unsupported(Exception):
    """The engine cannot be sure to match the library on this model."""


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


def build_engine(fingerprint: str, make_recipe: Callable[[], Recipe], library: Library) -> Engine | None:
    recipe = build_tables(fingerprint, make_recipe)
    return None if recipe is None else Engine(recipe, library)


def build_tables(fingerprint: object, make: Callable[[], T]) -> T | None:
    """`fingerprint` identifies all that the tables depend on. None if `make` raises `Unsupported`."""
    key = fingerprint, tokenizers.__version__, sys.version, _sources()
    tables: T | None = store.load("model", key)
    if tables is None:
        started = time.thread_time()
        try:
            tables = make()
        except Unsupported:
            return None
        if time.thread_time() - started > _WORTH_KEEPING:
            store.save("model", key, tables)
            store.trim("model", _MAX_KEPT_BYTES)
    return tables


@functools.cache
def _sources() -> list[str]:
    package = Path(__file__).parents[1]
    paths = [*package.glob("engine/**/*.py"), *package.glob("tokenizers/*.py")]
    return sorted(store.source_digest(str(path)) for path in paths)
