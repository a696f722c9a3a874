"""How a DoFn carries its model to the workers.

Beam puts a pickled DoFn through bzip2 six times before its first element, which takes seconds with a large model.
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


class Parcel(Generic[T]):
    """It travels in the job graph."""

    def __init__(self, content: T) -> None:
        self._content = content

    def open(self) -> T:
        return self._content

    def sent_with(self, pipeline: beam.Pipeline) -> "Parcel[T]":
        """The parcel, or a stand-in for it if the pipeline's workers are threads of this process."""
        return _KeptHere(self._content) if runs_in_this_process(pipeline) else self


class _KeptHere(Parcel[T]):
    """Only its key travels. It lasts as long as its pipeline, and each worker still gets a copy of its own."""

    def __init__(self, content: T) -> None:
        self._key, self._pickled = uuid.uuid4().hex, cloudpickle.dumps(content)
        _kept[self._key] = self

    def open(self) -> T:
        content: T = pickle.loads(self._pickled)
        return content

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._key,)


def _find(key: str) -> Parcel[Any]:
    if (parcel := _kept.get(key)) is None:
        raise RuntimeError("this pipeline was built for the in-memory FnApiRunner; name its runner as you create it")
    return parcel
