"""The features of a tokenized dataset, known before any of its data is read."""

from datasets import ClassLabel, Features, List

from tokenmill.rows.tables import TableBuilder


def output_features(shaper: TableBuilder, features: Features) -> Features:
    """Kept columns keep their own features, such as a `ClassLabel`; in packed rows, as lists of them."""
    schema = shaper.schema()
    result = Features.from_arrow_schema(schema)
    for name in shaper.kept:
        own = List(features[name]) if shaper.builder.options.pack else features[name]
        if Features({name: own}).arrow_schema.types == [schema.field(name).type]:  # not so for a string view
            result[name] = own
    if shaper.label_names:
        result["labels"] = List(ClassLabel(names=shaper.label_names))
    return result
