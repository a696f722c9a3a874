"""From a model's content to an engine. Recipes are kept on disk, so later runs need not even parse the model."""

import functools
import time
from collections.abc import Callable
from pathlib import Path

import tokenizers

from tokenmill.engine import store
from tokenmill.engine.core import Engine, Library, Recipe

_WORTH_KEEPING = 0.05  # seconds


class Unsupported(Exception):
    """The engine cannot be sure to match the library on this model."""


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


def build_engine(fingerprint: str, make_recipe: Callable[[], Recipe], library: Library) -> Engine | None:
    """`fingerprint` identifies all that the recipe depends on. None if `make_recipe` raises `Unsupported`."""
    key = fingerprint, tokenizers.__version__, _sources()
    recipe = store.load("recipe", key)
    if recipe is None:
        started = time.perf_counter()
        try:
            recipe = make_recipe()
        except Unsupported:
            return None
        if time.perf_counter() - started > _WORTH_KEEPING:
            store.save("recipe", key, recipe)
    return Engine(recipe, library)


@functools.cache
def _sources() -> list[str]:
    package = Path(__file__).parents[1]
    paths = [*package.glob("engine/**/*.py"), *package.glob("tokenizers/*.py")]
    return sorted(store.source_digest(str(path)) for path in paths)
