"""Build a vocabulary from counts, apply one, and train a subword tokenizer."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsList, PCollection
from apache_beam.typehints.row_type import RowTypeConstraint

from tokenmill.arrays.lists import is_list
from tokenmill.counting.build import build_vocab
from tokenmill.counting.counts import Counts
from tokenmill.counting.options import BuildOptions, CountOptions, TrainOptions
from tokenmill.counting.spills import add_up, in_order
from tokenmill.counting.training.cutting import WordCounter
from tokenmill.counting.training.train import TrainedTokenizer, train
from tokenmill.errors import ConfigError, InputError
from tokenmill.keywords import BuildKeywords, TrainKeywords
from tokenmill.rows.columns import TOKEN_KINDS, TokenKind
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.signatures import spelled_out
from tokenmill.tokenizers.columns import as_array, int32_array, map_leaves, string_array
from tokenmill.tokenizers.lookup import Lookup
from tokenmill.transforms import elements
from tokenmill.transforms.counts import CountWith, local_workspace
from tokenmill.transforms.option_groups import take
from tokenmill.transforms.schemas import row_fields
from tokenmill.transforms.token_kinds import Markers, flat_kinds, ids_of, markers_of
from tokenmill.vocab.vocab import Vocab, VocabSource

_ROLES: dict[int, str] = {TokenKind.PADDING: "pad", TokenKind.BOS: "bos", TokenKind.EOS: "eos"}


class BuildVocab(beam.PTransform[PCollection[Any], PCollection[Vocab]]):
    """Makes one `Vocab` for each window from Arrow tables of `token` and `count`, which may repeat tokens.

    Markers and padding that `CountTokens` passed over become special tokens.

    Args:
        **options: The options of `tokenmill vocab`, such as `min_count`, `max_size` and `special_token`.

    >>> from tokenmill.transforms import CountTokens
    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | beam.Create(["b a b"]) | CountTokens("whitespace") | BuildVocab() | beam.Map(lambda v: print([*v]))
    ['b', 'a', '<unk>']
    """

    @spelled_out(BuildOptions)
    def __init__(self, **options: Unpack[BuildKeywords]) -> None:
        super().__init__()
        self._options = BuildOptions.from_mapping(options)

    def expand(self, counts: PCollection[Any]) -> PCollection[Vocab]:
        vocab: PCollection[Vocab] = counts | _Gather() | "Choose" >> beam.Map(_build, self._options)
        return vocab


class TrainTokenizer(beam.PTransform[PCollection[Any], PCollection[TrainedTokenizer]]):
    """Trains one `TrainedTokenizer` for each window on Arrow batches, strings, dictionaries, dataclasses or rows.

    Args:
        text_column: The column to train on.
        spill_folder: As for `CountTokens`.
        **options: The options of `tokenmill train`, such as `algorithm` and `vocab_size`.

    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     trained = p | beam.Create(["the mill turns"]) | TrainTokenizer(vocab_size=260)
    ...     _ = trained | beam.Map(lambda model: print(type(model).__name__))
    TrainedTokenizer
    """

    @spelled_out(CountOptions, TrainOptions)
    def __init__(
        self,
        *,
        text_column: str = "text",
        spill_folder: str | os.PathLike[str] | None = None,
        **options: Unpack[TrainKeywords],
    ) -> None:
        super().__init__()
        counting = take(CountOptions, keywords := dict(options))
        self._options = TrainOptions.from_mapping(keywords)
        self._count = CountWith(WordCounter(self._options), text_column, counting, spill_folder)

    def expand(self, records: PCollection[Any]) -> PCollection[TrainedTokenizer]:
        counts = records | "CountWords" >> self._count
        trained: PCollection[TrainedTokenizer] = counts | _Gather() | "Train" >> beam.Map(_train, self._options)
        return trained


class _Gather(beam.PTransform[PCollection[Any], PCollection[Any]]):
    """All of a window's tables as one element. A bounded corpus gives one even if it is empty, so that it can fail."""

    def expand(self, tables: PCollection[Any]) -> PCollection[Any]:
        adapt_to_dask(tables.pipeline)
        if tables.is_bounded and tables.windowing.is_default():
            nothing = tables.pipeline | "Nothing" >> beam.Create([Counts.concat([]).to_arrow()])
            tables = (tables, nothing) | beam.Flatten()
        keyed = tables | "OneKey" >> beam.Map(lambda table: (0, table)).with_output_types(tuple[int, Any])
        gathered: PCollection[Any] = keyed | beam.GroupByKey() | beam.Values()
        return gathered


def _tables(gathered: Iterable[Any]) -> Iterator[Counts]:
    for table in gathered:
        if not isinstance(table, pa.RecordBatch | pa.Table):
            raise InputError(f"expected Arrow tables of counts, as CountTokens gives, not {type(table).__name__}")
        yield from map(Counts.checked, table.to_batches() if isinstance(table, pa.Table) else [table])


def _ordered(gathered: Iterable[Any]) -> Iterator[Counts]:
    with local_workspace(CountOptions()) as space:
        yield from in_order(add_up(_tables(gathered), space, depth=0), space)


def _build(gathered: Iterable[Any], options: BuildOptions) -> Vocab:
    total = sum(int(table.counts.sum()) for table in _tables(gathered))
    return build_vocab(_ordered(gathered), total, _with_markers(options, Markers().union(*map(markers_of, gathered))))


def _with_markers(options: BuildOptions, markers: Markers) -> BuildOptions:
    for kind, token in sorted(markers):
        if token in options.roles.values():
            continue
        if kind in _ROLES and f"{_ROLES[kind]}_token" not in options.roles:
            options = replace(options, special_token=(*options.special_token, f"{_ROLES[kind]}={token}"))
        elif token not in options.reserved_token:
            options = replace(options, reserved_token=(*options.reserved_token, token))
    return options


def _train(gathered: Iterable[Any], options: TrainOptions) -> TrainedTokenizer:
    return train(_ordered(gathered), options)


class ApplyVocabFn(beam.DoFn):
    """The DoFn behind `ApplyVocab`. Its side input is a list of one `Vocab`, unless it was made with one."""

    def __init__(self, vocab: VocabSource | None, hash_buckets: int = 0, match_special_tokens: bool = False) -> None:
        self._settings = hash_buckets, match_special_tokens
        self._lookup = None if vocab is None else Lookup(vocab, *self._settings)
        self._seen: Vocab | None = None

    def process(self, element: Any, vocabs: Any = None) -> Iterator[Any]:
        if vocabs is not None:
            if len(vocabs) != 1:
                raise InputError(f"ApplyVocab needs one vocabulary in each window, but found {len(vocabs)}")
            if vocabs[0] is not self._seen and (self._lookup is None or self._lookup.vocab != vocabs[0]):
                self._lookup = Lookup(vocabs[0], *self._settings)
            self._seen = vocabs[0]
        if self._lookup is None:
            raise ConfigError("ApplyVocabFn needs a vocabulary, or a side input that holds one")
        yield _with_ids(element, self._lookup)

    def infer_output_type(self, input_type: Any) -> Any:
        return Any


class ApplyVocab(beam.PTransform[PCollection[Any], PCollection[Any]]):
    """Sets `input_ids` from the `tokens` of each batch, dictionary or row that `Tokenize` gave.

    Args:
        vocab: A `Vocab`, its file, or the result of `BuildVocab`, which becomes a side input. Without it, apply the
            transform to two named inputs, `records` and `vocab`, as Beam YAML does.
        hash_buckets: Hash tokens outside the vocabulary into this many further ids.
        match_special_tokens: Give text that spells a special token that token's id.

    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | beam.Create([{"tokens": ["b", "z"]}]) | ApplyVocab(Vocab(["a", "b"])) | beam.Map(print)
    {'tokens': ['b', 'z'], 'input_ids': [1, 2]}
    """

    def __init__(
        self,
        vocab: VocabSource | PCollection[Vocab] | None = None,
        *,
        hash_buckets: int = 0,
        match_special_tokens: bool = False,
    ) -> None:
        super().__init__()
        self._sides = [AsList(vocab)] if isinstance(vocab, PCollection) else []
        self._is_input = vocab is None
        self._fn = ApplyVocabFn(None if isinstance(vocab, PCollection) else vocab, hash_buckets, match_special_tokens)

    def expand(self, records: Any) -> PCollection[Any]:
        sides = self._sides
        if self._is_input:
            if not isinstance(records, Mapping) or records.keys() != {"records", "vocab"}:
                raise ConfigError("ApplyVocab needs a vocabulary, or two inputs named records and vocab")
            records, sides = records["records"], [AsList(records["vocab"])]
        adapt_to_dask(records.pipeline)
        rows: PCollection[Any] = records | beam.ParDo(self._fn, *sides)
        if given := row_fields(records.element_type):
            rows.element_type = RowTypeConstraint.from_fields(list((given | {"input_ids": list[int]}).items()))
        return rows


def _with_ids(element: Any, lookup: Lookup) -> Any:
    def look_up(tokens: pa.Array) -> dict[str, pa.Array]:
        if tokens.null_count or tokens.type not in (pa.string(), pa.large_string()):
            raise InputError(f"'tokens' must hold lists of strings without nulls, not of {tokens.type}")
        return {"input_ids": int32_array(ids_of(tokens, kinds, lookup))}

    if elements.is_pair(element):
        return element[0], _with_ids(element[1], lookup)
    if isinstance(element, pa.RecordBatch | pa.Table):
        names = element.schema.names
        if "tokens" not in names or not is_list(element["tokens"].type):
            raise InputError(f"ApplyVocab needs a list column 'tokens', as Tokenize gives, but found {names}")
        kinds = flat_kinds(element)
        ids = map_leaves(as_array(element["tokens"]), look_up)["input_ids"]
        return element.select([name for name in names if name != "input_ids"]).append_column("input_ids", ids)
    record = elements.fields_of(element, "text")
    if not isinstance(record.get("tokens"), list | tuple):
        raise InputError(f"ApplyVocab needs a list of 'tokens', as Tokenize gives, but found {element!r:.80}")
    kinds = None if record.get(TOKEN_KINDS) is None else np.array(record[TOKEN_KINDS], np.int8)
    if kinds is not None and len(kinds) != len(record["tokens"]):
        raise InputError(f"'tokens' and {TOKEN_KINDS!r} differ in length in {element!r:.80}")
    ids = ids_of(string_array(record["tokens"]), kinds, lookup)
    return elements.shaped_like(element, {**record, "input_ids": ids.tolist()})
