"""The features of a tokenized dataset, known before any of its data is read."""

from datasets import Features, List

from tokenmill.examples.tables import TableBuilder


def output_features(shaper: TableBuilder, features: Features) -> Features:
    """Kept columns keep their own features, such as a `ClassLabel`; in packed rows, as lists of them."""
    result = Features.from_arrow_schema(shaper.schema(features.arrow_schema))
    for name in shaper.kept:
        result[name] = List(features[name]) if shaper.builder.options.pack else features[name]
    return result
