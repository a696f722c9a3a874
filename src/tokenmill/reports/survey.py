"""Read the output folder of any job, and work out its `Report`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.arrays.lists import numbers
from tokenmill.counting.count_file import COUNTS_FILE
from tokenmill.counting.summary import SUMMARY, ModelFigures, Summary, VocabFigures
from tokenmill.errors import OutputError, TokenmillError
from tokenmill.formats.writing.shards import ShardFile
from tokenmill.output import metadata
from tokenmill.output.manifest import MANIFEST, Manifest, load_manifest
from tokenmill.output.output_folder import PLAN, OutputFolder, absent, some
from tokenmill.record_options import TRAIN
from tokenmill.reports.decoder_of import decoder_of
from tokenmill.reports.figures import Frequencies, Reason, Report, ShardSize, by_reason
from tokenmill.reports.scan import Scan, shard_name


def record_of(folder: OutputFolder) -> Manifest | Summary:
    """What a finished job left to describe its output. Shards may have been written beside a vocabulary."""
    if folder.storage.info(folder.path(PLAN)) or folder.storage.info(folder.path(MANIFEST)):
        return load_manifest(folder.url, folder.storage)
    if summary := metadata.load(folder.storage, folder.path(SUMMARY), Summary):
        return summary
    if splits := split_folders(folder):
        raise OutputError(f"{folder} holds a folder for each split; name one, such as {splits[0]}")
    raise OutputError(f"{folder} has no {MANIFEST} or {SUMMARY}: no job wrote there, or the job has not finished")


def split_folders(folder: OutputFolder) -> list[OutputFolder]:
    """The output of each split, if this is the folder of a job with `--split`."""
    train = metadata.load(folder.storage, folder.below(TRAIN).path(MANIFEST), Manifest)
    names = [entry.partition("=")[0] for entry in train.options["split"]] if train and train.split else None
    return [] if names is None else [folder.below(name) for name in (TRAIN, *names) if name.isidentifier()]


def survey(folder: OutputFolder, rows: int, most_tokens: int | None, overrides: Mapping[str, Any]) -> Report:
    """`rows` are decoded, and about `most_tokens` are read. `overrides` say where the job's tokenizer is now."""
    if isinstance(manifest := record_of(folder), Summary):
        return _of_counts(folder, manifest)
    report = _of_manifest(folder, manifest)
    decoder = None
    if {"input_ids", "chosen_ids"} & set(manifest.schema.names):
        try:
            decoder = decoder_of(folder, manifest, overrides)
        except TokenmillError as error:
            if overrides:
                raise
            report.notes.append(f"ids are not decoded: {error}. Name the job's files with --tokenizer or --vocab")
    Scan(folder, manifest, decoder).fill(report, rows, most_tokens)
    if report.frequencies and most_tokens is not None and report.tokens > most_tokens:
        report.notes.append(
            f"lengths, frequencies and the unknown rate are from {report.frequencies.tokens:,} tokens at the starts "
            "of shards; --all reads every one"
        )
    return report


def _of_manifest(folder: OutputFolder, manifest: Manifest) -> Report:
    _require(folder, manifest.files)
    totals, max_id = manifest.totals, manifest.tokenizer.max_id if manifest.tokenizer else None
    return Report(
        folder=str(folder),
        format=manifest.format,
        tokenizer=manifest.tokenizer.name if manifest.tokenizer else None,
        input_bytes=totals.input_bytes if totals else None,
        records=totals.records if totals else None,
        token_balance=totals.tokens if totals else None,
        tokens=sum(shard.tokens for shard in manifest.shards),
        rows=sum(shard.rows for shard in manifest.shards),
        columns={field.name: str(field.type).replace("item: ", "") for field in manifest.schema},
        shards=[
            ShardSize(shard_name(shard), shard.rows, shard.tokens, sum(file.size for file in shard.files))
            for shard in manifest.shards
        ],
        vocabulary_size=None if max_id is None else max_id + 1,
        rejects=_rejects(folder, manifest.rejects),
        sources=list(manifest.sources),
        pack=manifest.options.get("pack"),
    )


def _of_counts(folder: OutputFolder, summary: Summary) -> Report:
    is_text = not (isinstance(summary.result, ModelFigures) and summary.result.added)  # else words are a base's ids
    counts = [file for file in summary.files if file.name == COUNTS_FILE and is_text]
    _require(folder, [*counts, *summary.rejects])
    result = summary.result
    return Report(
        folder=str(folder),
        format="vocabulary" if isinstance(result, VocabFigures) else "trained tokenizer",
        tokenizer=summary.counted,
        input_bytes=sum(file.size for file in summary.inputs),
        records=summary.records if summary.records.read else None,
        tokens=summary.tokens,
        frequencies=_frequencies(folder) if counts and summary.tokens else None,
        vocabulary_size=result.size,
        unknown_rate=result.unknown_rate if isinstance(result, VocabFigures) else None,
        rejects=_rejects(folder, summary.rejects),
    )


def _frequencies(folder: OutputFolder) -> Frequencies:
    with folder.storage.open(folder.path(COUNTS_FILE)) as content:
        try:
            file = pq.ParquetFile(content)
            counts = np.concatenate([numbers(batch["count"]) for batch in file.iter_batches(columns=["count"])])
            first = next(file.iter_batches(columns=["token"]))["token"]
        except (pa.ArrowException, OSError) as error:
            raise OutputError(f"cannot read {folder}/{COUNTS_FILE}: {error}") from None
    return Frequencies.of(counts, lambda place: (None, first[place].as_py()))


def _require(folder: OutputFolder, files: Sequence[ShardFile]) -> None:
    if lost := absent(files, folder.listing()):
        raise OutputError(f"in {folder}, {some(lost)} is missing or altered")


def _rejects(folder: OutputFolder, files: Sequence[ShardFile]) -> list[Reason]:
    def reasons() -> Iterator[str]:
        for file in files:
            with folder.storage.open(folder.path(file.name)) as lines:
                try:
                    yield from (json.loads(line)["reason"] for line in lines)
                except (ValueError, KeyError):
                    raise OutputError(f"{folder}/{file.name} is damaged") from None

    return by_reason(reasons())
