"""The options as types for `**options`, so that editors complete them. Written by scripts/make-keywords."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

# fmt: off
# ruff: noqa: E501


class TokenizerKeywords(TypedDict, total=False):
    revision: str | None
    tokenizer_kind: str | None
    tokenizer_option: Sequence[str] | Mapping[str, Any]
    match_special_tokens: bool
    engine: bool
    sampling_seed: int | None


class ExampleKeywords(TypedDict, total=False):
    text_column: str
    keep: Sequence[str] | None
    vocab: str | PathLike[str] | None
    hash_buckets: int
    lengths_only: bool
    target_column: str | None
    target_style: Literal["auto", "completion", "labels"]
    prefix: str | None
    max_target_length: int | None
    source_language: str | None
    target_language: str | None
    words_column: str | None
    tags_column: str | None
    label_all_tokens: bool
    space_words: bool | None
    ids_column: str | None
    token_columns: Sequence[str]
    chat_column: str | None
    chat_template: str | None
    loss_on: Literal["assistant", "last", "all"]
    tools_column: str | None
    chat_variable: Sequence[str] | Mapping[str, Any]
    chat_date: str | None
    max_tokens: int | None
    markdown: bool
    fill: bool
    ids: bool
    offsets: Literal["auto", "char", "byte", "none"] | None
    tokens: bool
    word_ids: bool
    attention_mask: bool
    token_type_ids: bool
    offset_mapping: bool
    special_tokens_mask: bool
    add_special_tokens: bool
    prepend_bos: bool
    append_eos: bool
    bos_token: str | None
    eos_token: str | None
    min_length: int | None
    max_length: int | None
    overlap: int | None
    truncation: Literal["auto", "longest_first", "only_first", "only_second"]
    truncation_side: Literal["auto", "right", "left"]
    pad: bool
    pad_token: str | None
    padding_side: Literal["auto", "right", "left"]
    pair_column: str | None
    extra_columns: Mapping[str, Any] | None
    pack: int | None
    pack_whole: bool
    drop_remainder: bool
    span_column: str | None
    labels: Sequence[str]
    label_scheme: Literal["bio", "io"]
    answer_column: str | None


class TokenizeKeywords(TokenizerKeywords, ExampleKeywords, total=False):
    pass


class ReadKeywords(TypedDict, total=False):
    storage_option: Sequence[str] | Mapping[str, Any]
    text_column: str
    keep: Sequence[str]
    keep_type: Sequence[str] | Mapping[str, Any]
    input_format: Literal["auto", "jsonl", "json", "text", "csv", "tsv", "parquet", "arrow", "tfrecord", "conll", "parallel"]
    input_compression: Literal["auto", "none", "gzip", "zstd", "bzip2", "xz"]
    encoding: str
    text_unit: Literal["line", "paragraph", "file"]
    keep_blank_lines: bool
    csv_delimiter: str | None
    csv_quotes: bool
    csv_multiline: bool
    csv_header: str | None
    on_error: Literal["fail", "skip"]
    max_rejected: float
    max_record_size: str | int
    max_json_depth: int
    max_expansion: int
    chunk_size: str | int | None


class WriteKeywords(TypedDict, total=False):
    format: Literal["parquet", "tfrecord", "megatron", "bin", "llmc", "nanotron"]
    compression: Literal["auto", "none", "gzip", "zstd"]
    shard_size: str | int | None
    shards: int | None
    id_type: Literal["auto", "uint16", "uint32", "int32"]
    shuffle: int | None


class CountKeywords(TypedDict, total=False):
    document_frequency: bool
    count_memory: str | int


class CountTokensKeywords(TokenizerKeywords, CountKeywords, total=False):
    lowercase: bool
    ngrams: str
    by: str | None


class BuildKeywords(TypedDict, total=False):
    min_count: int
    min_documents: int
    max_size: int | None
    coverage: float | None
    reserved_token: Sequence[str]
    unk_token: str | None
    special_token: Sequence[str] | Mapping[str, Any]
    base: str | PathLike[str] | None


class TrainKeywords(CountKeywords, total=False):
    algorithm: Literal["byte-bpe", "bpe", "wordpiece", "unigram"]
    vocab_size: int
    special_token: Sequence[str] | Mapping[str, Any] | None
    reserved_special_tokens: int
    add_bos: bool
    add_eos: bool
    chat_template: str | PathLike[str] | None
    byte_fallback: bool
    max_token_length: int | None
    unk_token: str | None
    split_pattern: str | None
    lowercase: bool
    min_count: int
    train_memory: str | int
    base: str | None
    revision: str | None
    add_tokens: int | None
    hold_out: float
