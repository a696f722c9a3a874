"""Tokenize a collection of Arrow batches, strings, dictionaries, dataclasses, Beam rows or key-value pairs."""

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.decorators import IOTypeHints
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.typehints.typehints import KV, TupleConstraint
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.errors import ConfigError
from tokenmill.formats.reading.chunks import Reject
from tokenmill.keywords import TokenizeKeywords
from tokenmill.rows.builder import ExampleBuilder, TokenizerOrName
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.passages.fields import beside_passages
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.signatures import spelled_out
from tokenmill.tokenizers.options import TokenizerOptions
from tokenmill.transforms.elements import ARROW, is_pair
from tokenmill.transforms.rejects import WithRejects
from tokenmill.transforms.schemas import batch_schemas, is_id_list, python_type, row_fields
from tokenmill.transforms.shipping import Shipped
from tokenmill.transforms.streams import BatchStream, ElementStream, Stream


class Tokenize(beam.PTransform[PCollection[Any], PCollection[Any]]):
    """Adds token ids and offsets to each record.

    An Arrow batch gives batches, without the text. A string or a dictionary gives a dictionary, and a Beam row or a
    dataclass gives a row; these have all of the element's fields unless `keep` names some. A key-value pair keeps its
    key. A bad record fails the pipeline; see `with_rejects`.

    Args:
        tokenizer: A tokenizer, or a name or path for `tokenmill.load`.
        **options: The options of `tokenmill tokenize` that shape the rows, such as `max_length` or `pack`. For a
            tokenizer given by name, also those that load it.

    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     rows = p | beam.Create([("a", "The mill turns")]) | Tokenize("whitespace", offsets="none")
    ...     _ = rows | beam.Map(print)
    ('a', {'text': 'The mill turns', 'tokens': ['The', 'mill', 'turns']})
    """

    @spelled_out(TokenizerOptions, ExampleOptions)
    def __init__(self, tokenizer: TokenizerOrName, **options: Unpack[TokenizeKeywords]) -> None:
        super().__init__()
        self._builder = _ship(tokenizer, options)
        self.input_columns = self._builder.open().inputs

    def expand(self, records: PCollection[Any]) -> PCollection[Any]:
        step = self._step(records, False).with_output_types(self._result_type(records.element_type))
        return self._described(records | step, records)

    def with_rejects(self) -> beam.PTransform[PCollection[Any], tuple[PCollection[Any], PCollection[Reject]]]:
        """A transform that gives two collections: the results, and a `Reject` for each bad record.

        A reject's `element` is the element itself, or for a record of an Arrow batch, a batch of that one record.
        """
        return WithRejects(self.label, lambda records: records | self._step(records, True), self._described)

    def _step(self, records: PCollection[Any], emit_rejects: bool) -> Any:
        adapt_to_dask(records.pipeline)
        kind = _GlobalWindowFn if isinstance(records.windowing.windowfn, GlobalWindows) else TokenizeFn
        return beam.ParDo(kind(self._builder.to(records.pipeline), emit_rejects=emit_rejects))

    def _described(self, results: PCollection[Any], records: PCollection[Any]) -> PCollection[Any]:
        results.element_type = self._result_type(records.element_type)
        if given := batch_schemas.get(records):
            builder = self._builder.open()
            batch_schemas[results] = lambda: builder.schema(given())
        return results

    def _result_type(self, element_type: Any) -> Any:
        """Rows that have a schema keep one, as Beam YAML and SQL need."""
        if element_type is pa.RecordBatch:
            return pa.RecordBatch
        if isinstance(element_type, TupleConstraint) and len(pair := element_type.tuple_types) == 2:
            return KV[pair[0], self._result_type(pair[1])]
        if (given := row_fields(element_type)) is None:
            return Any
        builder = self._builder.open()
        if missing := [name for name in builder.keep or () if name not in given]:
            raise ConfigError(f"no field {missing[0]!r} to keep among {list(given)}")
        if builder.options.pack:
            kept: dict[str, Any] = {name: list[given[name]] for name in builder.keep or ()}  # type: ignore[valid-type]
        else:
            # `labels` goes only if it holds a list of ids, which here the type has to say.
            stale = builder.stale_fields({name: [0] if is_id_list(hint) else None for name, hint in given.items()})
            names = [name for name in given if name not in stale] if builder.keep is None else builder.keep
            if builder.keep is None and builder.options.max_tokens:
                names = beside_passages(names, builder.text_column)
            kept = {name: given[name] for name in names}
        made = builder.keeping([]).schema(builder.input_schema())
        return RowTypeConstraint.from_fields(list((kept | {f.name: python_type(f.type, False) for f in made}).items()))


class TokenizeFn(beam.DoFn):
    """The DoFn behind `Tokenize`, which takes the same elements and gives the same results.

    In a `ParDo` it holds single elements back to tokenize them together, but never past the end of a bundle. Called
    with only an element, as a unit test or Beam's `with_exception_handling` does, it gives that element's results at
    once. That is slower, and `pack` then joins only the records of one element.

    Args:
        tokenizer: A tokenizer, or a name or path for `tokenmill.load`.
        emit_rejects: Give a `Reject` for a bad record, in place of raising `InputError`.
        **options: As for `Tokenize`.

    >>> list(TokenizeFn("whitespace").process("a mill"))
    [{'text': 'a mill', 'token_starts': [0, 2], 'token_ends': [1, 6], 'tokens': ['a', 'mill']}]
    """

    @spelled_out(TokenizerOptions, ExampleOptions)
    def __init__(
        self,
        tokenizer: TokenizerOrName | Shipped[ExampleBuilder],
        *,
        emit_rejects: bool = False,
        **options: Unpack[TokenizeKeywords],
    ) -> None:
        self._shipped = tokenizer if isinstance(tokenizer, Shipped) else _ship(tokenizer, options)
        self._emit_rejects = emit_rejects
        self._streams: dict[tuple[object, type[Stream]], Stream] = {}

    def setup(self) -> None:
        self._builder = self._shipped.open()

    def start_bundle(self) -> None:
        self._streams = {}  # a bundle that failed may have left some

    def process(
        self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam, window: Any = beam.DoFn.WindowParam
    ) -> Iterable[Any]:
        if not isinstance(windowed, WindowedValue):
            stream = _stream_for(element)(self._shipped.open(), self._emit_rejects)
            return [result.value for result in [*stream.add(GlobalWindows.windowed_value(element)), *stream.finish()]]
        # Asking for the window brings one at a time. Otherwise Beam repeats each result for each overlapping window.
        # Only packing joins elements, so only it has to keep windows apart.
        return self._stream(_stream_for(element), window if self._builder.options.pack else None).add(windowed)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        streams, self._streams = self._streams, {}
        for stream in streams.values():
            yield from stream.finish()

    def default_type_hints(self) -> IOTypeHints:
        """Beam would take the `WindowedValue` that `finish_bundle` gives for the type of the elements."""
        return IOTypeHints.empty().with_output_types(Any)

    def infer_output_type(self, input_type: Any) -> Any:
        return Any

    def _stream(self, kind: type[Stream], window: object) -> Stream:
        if (stream := self._streams.get((window, kind))) is None:
            stream = self._streams[window, kind] = kind(self._builder, self._emit_rejects)
        return stream


class _GlobalWindowFn(TokenizeFn):
    """Beam takes microseconds to supply a window, and each call of ours a tenth of one. Both show on short strings."""

    def start_bundle(self) -> None:
        self._records = ElementStream(self._builder, self._emit_rejects)
        self._streams, self._hold = {(None, ElementStream): self._records}, self._records.batcher.add

    def process(self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam) -> Iterable[Any] | None:  # type: ignore[override]
        if type(element) is str:
            full = self._hold(windowed, len(element))
            return full and self._records.results_of(full)
        if type(element) is dict:
            return self._records.add(windowed)
        return self._stream(_stream_for(element), None).add(windowed)


def _stream_for(element: Any) -> type[Stream]:
    return BatchStream if isinstance(element[1] if is_pair(element) else element, ARROW) else ElementStream


def _ship(tokenizer: TokenizerOrName, options: TokenizeKeywords) -> Shipped[ExampleBuilder]:
    return Shipped(ExampleBuilder.from_keywords(tokenizer, null_is_bad=True, token_kinds=True, **options))
