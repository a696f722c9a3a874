"""Tokenize a collection of Arrow batches, strings, dictionaries or Beam rows."""

from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.decorators import IOTypeHints
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.typehints.schemas import named_fields_from_element_type
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.errors import ConfigError
from tokenmill.formats.reading.chunks import Reject
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.transforms.keywords import TokenizerOrName, take_tokenizer
from tokenmill.transforms.parcel import Parcel
from tokenmill.transforms.rejects import WithRejects
from tokenmill.transforms.streams import BatchStream, ElementStream, Stream

_ARROW = (pa.RecordBatch, pa.Table)


class TokenizeFn(beam.DoFn):
    """The DoFn behind `Tokenize`, with the same arguments. With `emit_rejects`, a bad record comes out as a `Reject`.

    It holds single elements back to tokenize them together, but never past the end of a bundle. Each result keeps
    the timestamp, window and pane of its element; a packed row takes those of its last.
    """

    def __init__(
        self, tokenizer: TokenizerOrName | Parcel[ExampleBuilder], *, emit_rejects: bool = False, **options: Any
    ) -> None:
        self._parcel = tokenizer if isinstance(tokenizer, Parcel) else _pack(tokenizer, options)
        self._emit_rejects = emit_rejects
        self._streams: dict[tuple[object, type[Stream]], Stream] = {}

    def setup(self) -> None:
        self._builder = self._parcel.open()

    def start_bundle(self) -> None:
        self._streams = {}  # a bundle that failed may have left some

    def process(
        self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam, window: Any = beam.DoFn.WindowParam
    ) -> Iterator[WindowedValue] | None:
        # Asking for the window brings one at a time. Otherwise Beam repeats each result for each overlapping window.
        # Only packing joins elements, so only it has to keep windows apart.
        return self._add(element, windowed, window if self._builder.options.pack else None)

    def _add(self, element: Any, windowed: WindowedValue, window: object) -> Iterator[WindowedValue] | None:
        key = window, BatchStream if isinstance(element, _ARROW) else ElementStream
        if (stream := self._streams.get(key)) is None:
            stream = self._streams[key] = key[1](self._builder, self._emit_rejects)
        return stream.add(windowed)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        streams, self._streams = self._streams, {}
        for stream in streams.values():
            yield from stream.finish()

    def default_type_hints(self) -> IOTypeHints:
        """Beam would take the `WindowedValue` that `process` gives for the type of the elements."""
        return IOTypeHints.empty().with_output_types(Any)


class _GlobalWindowFn(TokenizeFn):
    """Beam takes microseconds to supply a window, which shows on short strings."""

    def process(  # type: ignore[override]
        self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam
    ) -> Iterator[WindowedValue] | None:
        return self._add(element, windowed, None)


class Tokenize(beam.PTransform[PCollection[Any], PCollection[Any]]):
    """Add token ids and offsets to each record.

    The options are those of `tokenmill tokenize` that shape examples, and for a tokenizer given by name, those that
    load it.

    An Arrow batch gives batches, without the text. A string or a dictionary gives a dictionary, and a Beam row a
    row, with all its fields unless `keep` names some. A bad record fails the pipeline; see `with_rejects`.
    """

    def __init__(self, tokenizer: TokenizerOrName, **options: Any) -> None:
        super().__init__()
        self._parcel = _pack(tokenizer, options)

    def expand(self, records: PCollection[Any]) -> PCollection[Any]:
        rows: PCollection[Any] = records | self._step(records, False).with_output_types(self._result_type(records))
        return rows

    def with_rejects(self) -> beam.PTransform[PCollection[Any], tuple[PCollection[Any], PCollection[Reject]]]:
        """A transform that gives two collections: the results, and a `Reject` for each bad record."""
        return WithRejects(self.label, lambda records: records | self._step(records, True), self._result_type)

    def _step(self, records: PCollection[Any], emit_rejects: bool) -> Any:
        adapt_to_dask(records.pipeline)
        kind = _GlobalWindowFn if isinstance(records.windowing.windowfn, GlobalWindows) else TokenizeFn
        return beam.ParDo(kind(self._parcel.sent_with(records.pipeline), emit_rejects=emit_rejects))

    def _result_type(self, records: PCollection[Any]) -> Any:
        """Rows that have a schema keep one, as Beam YAML and SQL need."""
        builder = self._parcel.open()
        if records.element_type is pa.RecordBatch:
            return pa.RecordBatch
        try:
            given: Mapping[str, Any] = dict(named_fields_from_element_type(records.element_type or object))
        except (TypeError, ValueError):
            return Any
        if missing := [name for name in builder.keep or () if name not in given]:
            raise ConfigError(f"no field {missing[0]!r} to keep among {list(given)}")
        if builder.options.pack or builder.options.span_column or builder.options.answer_column:
            return Any
        schema = builder.keeping([]).schema(pa.schema(ElementStream.text_types(builder)))
        stale = builder.stale_names(given)
        current = [name for name in given if name not in stale]
        kept = {name: given[name] for name in (current if builder.keep is None else builder.keep)}
        return RowTypeConstraint.from_fields(list((kept | {f.name: _python_type(f.type) for f in schema}).items()))


def _pack(tokenizer: TokenizerOrName, options: dict[str, Any]) -> Parcel[ExampleBuilder]:
    tokenizer = take_tokenizer(tokenizer, options)
    return Parcel(ExampleBuilder.from_keywords(tokenizer, **options))


def _python_type(kind: pa.DataType) -> Any:
    if hasattr(kind, "value_type"):
        return list[_python_type(kind.value_type)]  # type: ignore[misc]
    return int if pa.types.is_integer(kind) else str
