"""What is known about a collection's elements while the pipeline is built. Beam YAML and SQL need rows with types."""

from collections.abc import Callable
from typing import Any, Optional
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from apache_beam.pvalue import PCollection
from apache_beam.typehints import typehints
from apache_beam.typehints.schemas import named_fields_from_element_type

from tokenmill.arrays.lists import is_list

# Beam has no type for batches of a given schema. Each is worked out only when asked for, as that may load a model.
batch_schemas: "WeakKeyDictionary[PCollection[Any], Callable[[], pa.Schema]]" = WeakKeyDictionary()

_SCALARS = (
    (pa.types.is_integer, int),
    (pa.types.is_floating, float),
    (pa.types.is_boolean, bool),
    (lambda kind: kind in (pa.string(), pa.large_string()), str),
    (lambda kind: kind in (pa.binary(), pa.large_binary()), bytes),
)


def row_fields(element_type: Any) -> dict[str, Any] | None:
    """The fields of a row type, or None for any other type."""
    try:
        return dict(named_fields_from_element_type(element_type or object))
    except (TypeError, ValueError):
        return None


def is_id_list(hint: Any) -> bool:
    """Whether a field of this type holds lists of integers."""
    lists = (typehints.Optional[typehints.Iterable[number]] for number in (int, np.int32, np.int64))
    return any(typehints.is_consistent_with(typehints.normalize(hint), kind) for kind in lists)


def python_type(kind: pa.DataType, nullable: bool) -> Any:
    """The type of a column's values in a Beam row."""
    if is_list(kind):
        found: Any = list[python_type(kind.value_type, nullable)]  # type: ignore[misc]
    else:
        found = next((scalar for test, scalar in _SCALARS if test(kind)), Any)
    return Optional[found] if nullable and found is not Any else found  # noqa: UP045
