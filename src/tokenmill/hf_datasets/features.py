"""The features of a tokenized dataset, known before any of its data is read."""

from datasets import Features, List

from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.tables import TableBuilder


def output_features(builder: ExampleBuilder, features: Features, *, numbered: bool = True) -> Features:
    """Kept columns keep their own features, such as a `ClassLabel`; in packed rows, as lists of them."""
    shaper = TableBuilder(builder, features.arrow_schema, numbered=numbered)
    result = Features.from_arrow_schema(shaper.schema())
    for name in shaper.kept:
        result[name] = List(features[name]) if builder.options.pack else features[name]
    return result
