"""The names of a `ClassLabel`. The datasets library stores them in a schema's metadata, beside columns of numbers."""

import json
from functools import lru_cache
from typing import Any

import pyarrow as pa

from tokenmill.arrays.lists import is_list


def class_names(schema: pa.Schema, column: str, *fields: str) -> list[str] | None:
    """The names of the classes in a column, or in a field of its structs, at any depth of lists."""
    features = _features((schema.metadata or {}).get(b"huggingface", b"{}"))
    feature: Any = features
    for step in (*([column] if column in features else column.split(".")), *fields):
        feature = _items(feature).get(step)
    names = _items(feature).get("names")
    return list(map(str, names)) if _items(feature).get("_type") == "ClassLabel" and isinstance(names, list) else None


@lru_cache(8)
def _features(metadata: bytes) -> dict[str, Any]:
    return dict(json.loads(metadata).get("info", {}).get("features") or {})


def _items(feature: Any) -> dict[str, Any]:
    """Versions of datasets write a list as `[feature]`, or as an object with a `feature`."""
    if isinstance(feature, list) and feature:
        return _items(feature[0])
    if not isinstance(feature, dict):
        return {}
    return _items(feature["feature"]) if feature.get("_type") in ("List", "LargeList", "Sequence") else feature


def may_be_class_label(kind: pa.DataType) -> bool:
    """Whether a column of tags, or of spans, gives its labels as numbers."""
    if pa.types.is_struct(kind):
        return "label" in kind.names and may_be_class_label(kind.field("label").type)
    return may_be_class_label(kind.value_type) if is_list(kind) else bool(pa.types.is_integer(kind))
