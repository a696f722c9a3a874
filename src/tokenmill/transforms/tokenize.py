"""Tokenize a collection of Arrow batches, strings, dictionaries or Beam rows."""

import copy
import os
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PCollection
from apache_beam.typehints.decorators import no_annotations
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.typehints.schemas import named_fields_from_element_type
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.examples.builder import ExampleBuilder
from tokenmill.formats.reading.chunks import Reject
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.options import TokenizerOptions, make_tokenizer
from tokenmill.transforms.dask_runner import adapt_to_dask
from tokenmill.transforms.rejects import SplitRejects
from tokenmill.transforms.streams import BatchStream, ElementStream, Stream

_ARROW = (pa.RecordBatch, pa.Table)


class TokenizeFn(beam.DoFn):
    """The DoFn behind `Tokenize`, with the same arguments. With `emit_rejects`, a bad record comes out as a `Reject`.

    It holds single elements back to tokenize them together, but never past the end of a bundle. Each result keeps
    the timestamp, window and pane of its element; a packed row takes those of its last.
    """

    def __init__(self, tokenizer: Tokenizer | str | os.PathLike[str], *, emit_rejects: bool = False, **options: Any):
        if not isinstance(tokenizer, Tokenizer):
            named = {field.name: options.pop(field.name) for field in fields(TokenizerOptions) if field.name in options}
            tokenizer = make_tokenizer(TokenizerOptions.from_mapping({"tokenizer": tokenizer, **named}))
        self.builder = ExampleBuilder.from_keywords(tokenizer, **options)
        self.emit_rejects = emit_rejects
        self._streams: dict[tuple[object, type[Stream]], Stream] = {}

    def start_bundle(self) -> None:
        self._streams = {}  # a bundle that failed may have left some

    def process(
        self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam, window: Any = beam.DoFn.WindowParam
    ) -> Iterator[WindowedValue] | None:
        # Asking for the window brings one at a time. Otherwise Beam repeats each result for each overlapping window.
        kind = BatchStream if isinstance(element, _ARROW) else ElementStream
        # Only packing joins elements, so only it has to keep windows apart.
        key = window if self.builder.options.pack else None, kind
        if (stream := self._streams.get(key)) is None:
            stream = self._streams[key] = kind(self.builder, self.emit_rejects)
        return stream.add(windowed)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        streams, self._streams = self._streams, {}
        for stream in streams.values():
            yield from stream.finish()

    def infer_output_type(self, input_type: Any) -> Any:
        return Any


class Tokenize(beam.PTransform[PCollection[Any], PCollection[Any]]):
    """Add token ids and offsets to each record.

    The options are those of `tokenmill tokenize` that shape examples, and for a tokenizer given by name, those that
    load it.

    An Arrow batch gives batches, without the text. A string or a dictionary gives a dictionary, and a Beam row a
    row, with all its fields unless `keep` names some. A bad record fails the pipeline; see `with_rejects`.
    """

    def __init__(self, tokenizer: Tokenizer | str | os.PathLike[str], **options: Any) -> None:
        super().__init__()
        self._fn = TokenizeFn(tokenizer, **options)

    def expand(self, records: PCollection[Any]) -> PCollection[Any]:
        adapt_to_dask(records.pipeline)
        rows: PCollection[Any] = records | beam.ParDo(self._fn).with_output_types(self._row_type(records))
        return rows

    def with_rejects(self) -> beam.PTransform[PCollection[Any], tuple[PCollection[Any], PCollection[Reject]]]:
        """A transform that gives two collections: the results, and a `Reject` for each bad record."""
        return _TokenizeWithRejects(self)

    def _row_type(self, records: PCollection[Any]) -> Any:
        """Rows that have a schema keep one, as Beam YAML and SQL need."""
        builder = self._fn.builder
        try:
            given: Mapping[str, Any] = dict(named_fields_from_element_type(records.element_type or object))
        except (TypeError, ValueError):
            return Any
        if builder.options.pack or builder.options.span_column or builder.options.answer_column:
            return Any
        schema = builder.keeping([]).schema(pa.schema(ElementStream.text_types(builder)))
        kept = {name: given[name] for name in (given if builder.keep is None else builder.keep)}
        return RowTypeConstraint.from_fields(list((kept | {f.name: _python_type(f.type) for f in schema}).items()))


class _TokenizeWithRejects(beam.PTransform[PCollection[Any], tuple[PCollection[Any], PCollection[Reject]]]):
    def __init__(self, plain: Tokenize) -> None:
        super().__init__(plain.label)
        self._plain = plain

    @no_annotations  # type: ignore[untyped-decorator]  # Beam warns of a hint that is a tuple
    def expand(self, records: PCollection[Any]) -> tuple[PCollection[Any], PCollection[Reject]]:
        adapt_to_dask(records.pipeline)
        fn = copy.copy(self._plain._fn)
        fn.emit_rejects = True
        rows, rejects = records | beam.ParDo(fn) | SplitRejects()
        rows.element_type = self._plain._row_type(records)
        return rows, rejects


def _python_type(kind: pa.DataType) -> Any:
    if hasattr(kind, "value_type"):
        return list[_python_type(kind.value_type)]  # type: ignore[misc]
    return int if pa.types.is_integer(kind) else str
