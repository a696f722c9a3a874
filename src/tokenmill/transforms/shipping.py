"""How a DoFn's model gets to the workers.

Beam puts a pickled DoFn through bzip2 several times before its first element: about a second with Llama 3.
"""

import pickle
import uuid
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

import apache_beam as beam
import cloudpickle

from tokenmill.runners.beam_internals import runs_in_this_process

T = TypeVar("T")

_kept: "WeakValueDictionary[str, _KeptHere[Any]]" = WeakValueDictionary()


class Shipped(Generic[T]):
    """Holds a DoFn's model, to be pickled into the Beam graph."""

    def __init__(self, model: T) -> None:
        self._model = model

    def open(self) -> T:
        return self._model

    def to(self, pipeline: beam.Pipeline) -> "Shipped[T]":
        """Itself, or if the pipeline's workers are threads of this process, one that stays out of the graph."""
        return _KeptHere(self._model) if runs_in_this_process(pipeline) else self


class _KeptHere(Shipped[T]):
    """Only its key is pickled. It lasts as long as its pipeline, and each worker still gets a copy of its own."""

    def __init__(self, model: T) -> None:
        self._key, self._pickled = uuid.uuid4().hex, cloudpickle.dumps(model)
        _kept[self._key] = self

    def open(self) -> T:
        model: T = pickle.loads(self._pickled)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._key,)


def _find(key: str) -> Shipped[Any]:
    if (shipped := _kept.get(key)) is None:
        raise RuntimeError("this pipeline was built for the in-memory FnApiRunner; name its runner as you create it")
    return shipped
