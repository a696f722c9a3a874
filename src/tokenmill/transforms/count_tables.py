"""Bring counts together for `BuildVocab` and `TrainTokenizer`, from tables or from Beam's `(token, count)` pairs."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PCollection

from tokenmill.arrays.lists import to_arrow
from tokenmill.counting.counts import Counts
from tokenmill.counting.keys import rows_by_key
from tokenmill.counting.options import CountOptions
from tokenmill.counting.spills import add_up, in_order
from tokenmill.errors import InputError
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.transforms import elements
from tokenmill.transforms.counts import KEY, key_text, local_spill_folder

_PAIRS_IN_A_TABLE = 1 << 16


class GatherCounts(beam.PTransform[PCollection[Any], PCollection[Any]]):
    """Gives `(key, tables)` for each window and key. Without `per_key`, the one key is the empty string.

    A bounded corpus then gives one even if it is empty, so that it can fail.
    """

    def __init__(self, per_key: bool = False) -> None:
        super().__init__()
        self._per_key = per_key

    def expand(self, counts: PCollection[Any]) -> PCollection[Any]:
        adapt_to_dask(counts.pipeline)
        counts = counts | "AnyType" >> beam.Map(lambda element: element).with_output_types(Any)
        if counts.is_bounded and counts.windowing.is_default() and not self._per_key:
            nothing = counts.pipeline | "Nothing" >> beam.Create([Counts.concat([]).to_arrow()])
            counts = (counts, nothing) | beam.Flatten()
        keyed = counts | "Key" >> beam.FlatMap(_keyed, self._per_key).with_output_types(tuple[str, Any])
        gathered: PCollection[Any] = keyed | beam.GroupByKey()
        return gathered


def _keyed(element: Any, per_key: bool) -> Iterator[tuple[str, Any]]:
    """A table or a `(token, count)` pair, under its key."""
    keyed: Iterable[tuple[str | None, Any]]
    if not isinstance(element, elements.ARROW):
        key, pair = _read_pair(element)
        keyed = [(key if per_key else "", pair)]
    elif per_key and KEY in element.schema.names:
        batches = elements.batches_of(element)
        keyed = [(key, one.take(to_arrow(rows))) for one in batches for key, rows in rows_by_key(one[KEY])]
    else:
        keyed = [(None if per_key else "", element)]
    for key, counts in keyed:
        if key is None:
            raise InputError("per_key needs a key on every count: use CountTokens(by=...), or count (key, token) pairs")
        yield key, counts


def _read_pair(element: Any) -> tuple[str | None, tuple[str, int]]:
    token: Any
    count: Any
    if isinstance(element, dict) or elements.is_row(element):
        record = elements.fields_of(element, "token")
        key, token, count = record.get(KEY), record.get("token"), record.get("count")
    else:
        token, count = element if elements.is_pair(element) else (None, None)
        key, token = token if elements.is_pair(token) else (None, token)
    if not isinstance(token, str) or isinstance(count, bool) or not hasattr(count, "__index__"):
        raise InputError(
            "expected Arrow tables of counts, as CountTokens gives, or pairs of a string and a whole number, as "
            f"Count.PerElement gives, not {element!r:.80}"
        )
    return key_text(key), (token, count)


def tables_of(gathered: Iterable[Any]) -> Iterator[pa.RecordBatch]:
    """The tables as they are, and the pairs as tables."""
    pairs: list[tuple[str, int]] = []
    for element in gathered:
        if isinstance(element, elements.ARROW):
            yield from element.to_batches() if isinstance(element, pa.Table) else [element]
            continue
        pairs.append(element)
        if len(pairs) == _PAIRS_IN_A_TABLE:
            yield _as_table(pairs)
            pairs = []
    if pairs:
        yield _as_table(pairs)


def _as_table(pairs: list[tuple[str, int]]) -> pa.RecordBatch:
    return pa.record_batch({"token": [token for token, _ in pairs], "count": [int(count) for _, count in pairs]})


def ordered(gathered: Iterable[Any], options: CountOptions) -> Iterator[Counts]:
    """The sums, in `Vocab`'s order."""

    def checked() -> Iterator[Counts]:
        for table in map(Counts.checked, tables_of(gathered)):
            if options.document_frequency and table.rows and table.documents is None:
                raise InputError("min_documents needs counts of documents: use CountTokens(document_frequency=True)")
            yield table

    with local_spill_folder(options) as space:
        yield from in_order(add_up(checked(), space, depth=0), space)
