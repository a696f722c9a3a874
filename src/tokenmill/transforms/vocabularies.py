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

from tokenmill.arrays.lists import is_list, to_lists
from tokenmill.counting.build import Selection, build_vocab
from tokenmill.counting.counts import Counts
from tokenmill.counting.options import BuildOptions, CountOptions, TrainOptions
from tokenmill.counting.training.train import TrainedTokenizer, Trainer
from tokenmill.errors import ConfigError, InputError
from tokenmill.keywords import BuildKeywords, TrainKeywords
from tokenmill.rows.columns import TOKEN_KINDS, TokenKind
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.signatures import spelled_out
from tokenmill.tokenizers.columns import as_array, string_array
from tokenmill.tokenizers.lookup import Lookup
from tokenmill.transforms import elements
from tokenmill.transforms.count_tables import GatherCounts, ordered, tables_of
from tokenmill.transforms.counts import CountWith
from tokenmill.transforms.option_groups import take
from tokenmill.transforms.schemas import row_fields
from tokenmill.transforms.shipping import Shipped
from tokenmill.transforms.token_kinds import Markers, flat_kinds, id_lists, markers_of, terms_of
from tokenmill.vocab.terms import PLAIN
from tokenmill.vocab.vocab import Vocab, VocabSource

_ROLES: dict[int, str] = {TokenKind.PADDING: "pad", TokenKind.BOS: "bos", TokenKind.EOS: "eos"}


class BuildVocab(beam.PTransform[PCollection[Any], PCollection[Any]]):
    """Makes one `Vocab` for each window from counts, which may repeat tokens.

    It takes the tables of `CountTokens`, the `(token, count)` pairs of Beam's `Count.PerElement`, or rows with `token`
    and `count`. Markers and padding that `CountTokens` passed over become special tokens.

    Args:
        per_key: Give a `(key, Vocab)` pair for each key: of `CountTokens(by=...)`, or of `((key, token), count)`.
        **options: The options of `tokenmill vocab`, such as `min_count`, `max_size`, `special_token` and `base`.

    >>> from tokenmill.transforms import CountTokens
    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | beam.Create(["b a b"]) | CountTokens("whitespace") | BuildVocab() | beam.Map(lambda v: print([*v]))
    ['b', 'a', '<unk>']
    """

    @spelled_out(BuildOptions)
    def __init__(self, *, per_key: bool = False, **options: Unpack[BuildKeywords]) -> None:
        super().__init__()
        keywords: dict[str, Any] = dict(options)
        given = keywords.pop("base") if isinstance(keywords.get("base"), Vocab) else None
        self._options, self._per_key = BuildOptions.from_mapping(keywords), per_key
        self._base = Shipped(self._options.load_base() if given is None else given)

    def expand(self, counts: PCollection[Any]) -> PCollection[Any]:
        choose = beam.Map(_build, self._options, self._base.to(counts.pipeline), self._per_key)
        choose = choose.with_output_types(tuple[str, Vocab] if self._per_key else Vocab)
        vocab: PCollection[Any] = counts | GatherCounts(self._per_key) | "Choose" >> choose
        return vocab


class TrainTokenizer(beam.PTransform[PCollection[Any], PCollection[TrainedTokenizer]]):
    """Trains one `TrainedTokenizer` for each window on Arrow batches, strings, dictionaries, dataclasses or rows.

    Args:
        text_column: The column to train on.
        spill_folder: As for `CountTokens`.
        **options: The options of `tokenmill train`, such as `algorithm` and `vocab_size`, or `base` and
            `add_tokens`.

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
        self._counting = take(CountOptions, keywords := dict(options))
        trainer = Trainer(TrainOptions.from_mapping(keywords))
        self._trainer = Shipped(trainer)
        self._count = CountWith(trainer.counter, text_column, self._counting, spill_folder)

    def expand(self, records: PCollection[Any]) -> PCollection[TrainedTokenizer]:
        counts = records | "CountWords" >> self._count
        train = beam.Map(_train, self._trainer.to(records.pipeline), self._counting)
        trained: PCollection[TrainedTokenizer] = counts | GatherCounts() | "Train" >> train
        return trained


def _build(group: tuple[str, Iterable[Any]], options: BuildOptions, grown: Any, per_key: bool) -> Any:
    key, gathered = group
    total, markers, kinds, base = 0, Markers(), set(), grown.open()
    for table in filter(len, tables_of(gathered)):
        total += int(Counts.checked(table).counts.sum())
        markers |= markers_of(table)
        kinds.add(terms_of(table))
    if len(kinds) > 1:
        raise InputError(f"one vocabulary cannot be built from counts of {' and of '.join(sorted(map(str, kinds)))}")
    options.check_base(base, terms := next(iter(kinds), PLAIN))
    markers = {marker for marker in markers if base is None or marker[1] not in base}
    selection = Selection(_with_markers(options, markers), total, base, may_be_empty=per_key)
    vocab = build_vocab(ordered(gathered, CountOptions(document_frequency=options.min_documents > 1)), selection, terms)
    return (key, vocab) if per_key else vocab


def _with_markers(options: BuildOptions, markers: Markers) -> BuildOptions:
    for kind, token in sorted(markers):
        if token in options.roles.values():
            continue
        if kind in _ROLES and f"{_ROLES[kind]}_token" not in options.roles:
            options = replace(options, special_token=(*options.special_token, f"{_ROLES[kind]}={token}"))
        elif token not in options.reserved_token:
            options = replace(options, reserved_token=(*options.reserved_token, token))
    return options


def _train(group: tuple[str, Iterable[Any]], trainer: Any, options: CountOptions) -> TrainedTokenizer:
    opened: Trainer = trainer.open()
    return opened.train(ordered(group[1], options))


class ApplyVocabFn(beam.DoFn):
    """The DoFn behind `ApplyVocab`.

    Args:
        vocab: A `Vocab` or its file. With None, give the `ParDo` a side input that is a list of one `Vocab`.
        hash_buckets: Hash tokens outside the vocabulary into this many further ids.
        match_special_tokens: Give text that spells a special token that token's id.

    >>> list(ApplyVocabFn(Vocab(["a", "b"])).process({"tokens": ["b", "z"]}))
    [{'tokens': ['b', 'z'], 'input_ids': [1, 2]}]
    """

    def __init__(self, vocab: VocabSource | None, hash_buckets: int = 0, match_special_tokens: bool = False) -> None:
        self._settings = hash_buckets, match_special_tokens
        self._lookup = None if vocab is None else Lookup(vocab, *self._settings)
        self._seen: Vocab | None = None

    def process(self, element: Any, vocabs: Any = None) -> Iterator[Any]:
        if vocabs is not None:
            if len(vocabs) != 1:
                raise InputError(f"ApplyVocab needs one vocabulary in each window, but found {len(vocabs)}")
            if not isinstance(vocabs[0], Vocab):
                raise InputError("ApplyVocab takes one Vocab, not pairs with keys: apply each to its own records")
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
    if elements.is_pair(element):
        return element[0], _with_ids(element[1], lookup)
    if isinstance(element, pa.RecordBatch | pa.Table):
        names = element.schema.names
        if "tokens" not in names or not is_list(element["tokens"].type):
            raise InputError(f"ApplyVocab needs a list column 'tokens', as Tokenize gives, but found {names}")
        ids = id_lists(as_array(element["tokens"]), flat_kinds(element), lookup)
        return element.select([name for name in names if name != "input_ids"]).append_column("input_ids", ids)
    record = elements.fields_of(element, "text")
    if not isinstance(record.get("tokens"), list | tuple):
        raise InputError(f"ApplyVocab needs a list of 'tokens', as Tokenize gives, but found {element!r:.80}")
    kinds = None if record.get(TOKEN_KINDS) is None else np.array(record[TOKEN_KINDS], np.int8)
    if kinds is not None and len(kinds) != len(record["tokens"]):
        raise InputError(f"'tokens' and {TOKEN_KINDS!r} differ in length in {element!r:.80}")
    tokens = to_lists(np.array([0, len(record["tokens"])]), string_array(record["tokens"]), None)
    return elements.shaped_like(element, {**record, "input_ids": id_lists(tokens, kinds, lookup)[0].as_py()})
