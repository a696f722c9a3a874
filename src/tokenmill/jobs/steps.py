"""The user's own functions over Arrow batches, which run between reading and tokenizing."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import cloudpickle
import pyarrow as pa

from tokenmill.errors import ConfigError, InputError
from tokenmill.formats.reading.chunks import SOURCE_FILE
from tokenmill.tokenizers.user_code import code_digest

Step = Callable[[pa.RecordBatch], Any]

_ROWS_TRIED = 1000


class StepError(InputError):
    """A user's step raised an error, or gave something that is no batch of records."""


def load_step(step: Step | str) -> Step:
    """The function that `MODULE:FUNCTION` or `FILE.py:FUNCTION` names. A module may be in the current folder."""
    if callable(step):
        return step
    place, _, name = step.rpartition(":")
    folder, module = os.path.split(place.removesuffix(".py")) if place.endswith(".py") else ("", place)
    sys.path.insert(0, folder := os.path.abspath(folder))
    try:
        importlib.invalidate_caches()
        found = importlib.import_module(module)
        function: Step = reduce(getattr, name.split("."), found)  # type: ignore[assignment]
    except Exception as error:
        raise ConfigError(f"--step {step} cannot be loaded: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(folder)
    if not callable(function):
        raise ConfigError(f"--step {step} is not a function")
    # Workers do not have the user's own modules, so those travel whole.
    for loaded in list(sys.modules.values()):
        path = getattr(loaded, "__dict__", {}).get("__file__")
        package = loaded.__name__.partition(".")[0] if path else ""
        if path and path.startswith(os.path.join(folder, package)) and package not in ("tokenmill", "__main__"):
            cloudpickle.register_pickle_by_value(loaded)
    return function


def step_name(step: Step) -> str:
    return str(getattr(getattr(step, "func", step), "__qualname__", type(step).__qualname__))


@dataclass(frozen=True)
class Steps:
    """Functions in order, and the `schema` that their last batch must have, once that is known."""

    functions: Sequence[Step] = ()
    schema: pa.Schema | None = None

    @property
    def fingerprint(self) -> str:
        """Changes with a function's code, and with the values and functions that it uses."""
        return " ".join(map(code_digest, self.functions))

    def tried_on(self, batches: Iterable[pa.RecordBatch], read: pa.Schema) -> "Steps":
        """These steps with the schema of the first records that they give. A column that was read keeps its type."""
        for batch in batches if self.functions else ():
            for start in range(0, len(batch), _ROWS_TRIED):
                if len(made := self._apply(batch[start : start + _ROWS_TRIED])):
                    stayed = [field for field in read if field.name in made.schema.names]
                    stayed = [field if _fits(made[field.name], field) else made.field(field.name) for field in stayed]
                    added = [field for field in made.schema if field.name not in read.names]
                    return replace(self, schema=pa.schema([*stayed, *added], read.metadata))
        return replace(self, schema=read)

    def __call__(self, records: pa.RecordBatch) -> pa.RecordBatch:
        assert self.schema is not None
        if not self.functions:
            return records
        if not len(made := self._apply(records)):
            return pa.RecordBatch.from_pylist([], self.schema)
        try:
            if sorted(made.schema.names) != sorted(self.schema.names):
                raise ValueError(f"it gave the columns {made.schema.names}, and before that {self.schema.names}")
            return made.select(self.schema.names).cast(self.schema)
        except (ValueError, pa.ArrowException) as error:
            cause = f"every batch must have the same columns and types, but {error}"
            raise _failure(self.functions[-1], records, cause) from None

    def _apply(self, records: pa.RecordBatch) -> pa.RecordBatch:
        batch = records
        for function in self.functions:
            if not len(batch):
                break
            try:
                made = function(batch)
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[:2][-1]
                cause = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
                if isinstance(error, KeyError):
                    cause += f"; the batch has {batch.schema.names}, and --keep reads another column"
                raise _failure(function, records, cause) from error
            if not isinstance(made, pa.RecordBatch | pa.Table):
                raise _failure(function, records, f"it must return a RecordBatch or a Table, not {type(made).__name__}")
            if isinstance(made, pa.Table):
                made = pa.record_batch([column.combine_chunks() for column in made.columns], made.schema.names)
            batch = made
        return batch


def _fits(column: pa.Array, field: pa.Field) -> bool:
    """Whether a step left a column as it was, but for the width of its offsets."""
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return bool(column.type in (field.type, pa.null()) or (is_text and field.type in (pa.string(), pa.large_string())))


def _failure(function: Step, records: pa.RecordBatch, cause: str) -> StepError:
    first, last = (records[SOURCE_FILE][index].as_py() for index in (0, -1))
    files = first if first == last else f"the files from {first} to {last}"
    return StepError(f"the step {step_name(function)} failed on records of {files}: {cause}")
