"""From a model's content to an engine. Recipes are kept on disk, so later runs need not even parse the model."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

import numpy as np
import tokenizers

from tokenmill.arrays.batch import Texts
from tokenmill.engine.cache import MAX_SEEDS, build_seeds
from tokenmill.engine.core import Engine, Library, Recipe, Resolver
from tokenmill.engine.cut import INNER
from tokenmill.engine.table import Entries
from tokenmill.engine.unsupported import Unsupported as Unsupported
from tokenmill.engine.unsupported import require as require
from tokenmill.kernels import store

T = TypeVar("T")


def build_engine(
    fingerprint: str, make_recipe: Callable[[], Recipe], library: Library, span_library: Library | None = None
) -> Engine:
    """Raises `Unsupported` if `make_recipe` does."""
    return Engine(_stored(fingerprint, make_recipe), library, span_library=span_library)


def build_tables(fingerprint: object, make: Callable[[], T]) -> T | None:
    """`fingerprint` identifies all that the tables depend on. None if `make` raises `Unsupported`."""
    try:
        return _stored(fingerprint, make)
    except Unsupported:
        return None


def _stored(fingerprint: object, make: Callable[[], T]) -> T:
    return store.for_model((fingerprint, tokenizers.__version__), make)


def seeds_of(resolver: Resolver, words: Iterable[str]) -> Entries:
    """For `Recipe.seeds`, from a model's tokens as a text would spell them, the commonest first."""
    spans = Texts.from_strings(list(islice(filter(None, dict.fromkeys(words)), MAX_SEEDS)))
    tokens, declined = resolver.resolve(spans, np.full(spans.rows, INNER, np.uint8), "char")
    return build_seeds(spans, tokens, ~declined)
