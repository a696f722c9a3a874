"""Turn sharded text corpora into token shards and vocabularies.

Each name is imported when it is first used, so that `import tokenmill` loads neither Beam, Numba nor datasets.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tokenmill.errors import TokenmillError as TokenmillError

_EXPORTS = {
    "TokenmillError": "errors",
}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORTS})
