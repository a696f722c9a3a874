"""Make some of an output's rows again with the reference library, to look for them in the shards."""

import random
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import list_items, numbers, to_arrow
from tokenmill.config import TokenizeJob
from tokenmill.errors import ConfigError, InputError, ModelError, OutputError
from tokenmill.formats.reading.chunks import SOURCE_FILE, SOURCE_POSITION, Chunk
from tokenmill.formats.reading.read import read_chunk
from tokenmill.formats.writing.shards import counted_column
from tokenmill.jobs.chunk_work import TokenizeChunk
from tokenmill.jobs.tokenize_run import TokenizeRun
from tokenmill.output import metadata
from tokenmill.output.manifest import Manifest
from tokenmill.output.output_folder import PLAN, OutputFolder, some
from tokenmill.output.resume import Plan, input_file

_CHUNKS_SAMPLED = 8


class Sample:
    """Rows that the output must hold somewhere, which is a test that suits packed and shuffled rows too."""

    def __init__(self, folder: OutputFolder, manifest: Manifest, size: int, overrides: Mapping[str, Any]) -> None:
        task, chunks = _plan_again(folder, manifest, overrides)
        self._column = counted_column(manifest.schema)
        self._unseen: defaultdict[int, list[pa.RecordBatch]] = defaultdict(list)
        self._lock = threading.Lock()
        self.size = 0
        chooser = random.Random(0)
        chosen = chooser.sample(chunks, min(len(chunks), size, _CHUNKS_SAMPLED))
        make = _first_packed_rows if task.builder.options.pack else _random_rows
        for chunk in chosen:
            for rows in make(task, chunk, -(-size // len(chosen))):
                self.size += rows.num_rows
                for row, key in enumerate(self._keys(rows).tolist()):
                    self._unseen[key].append(rows[row : row + 1])

    def see(self, rows: pa.RecordBatch) -> None:
        keys = self._keys(rows)
        with self._lock:
            for row in np.flatnonzero(np.isin(keys, list(self._unseen))).tolist():
                if (key := int(keys[row])) in self._unseen:
                    found = repr(rows[row : row + 1].to_pylist())  # as text, so that a kept NaN equals itself
                    self._unseen[key] = [one for one in self._unseen[key] if repr(one.to_pylist()) != found]
                    if not self._unseen[key]:
                        del self._unseen[key]

    def problems(self) -> Iterator[str]:
        for rows in self._unseen.values():
            for row in rows:
                traced = SOURCE_FILE in row.schema.names
                place = f" of {row[SOURCE_FILE][0]}, position {row[SOURCE_POSITION][0]}" if traced else ""
                yield f"differs: no shard has the row that the library makes{place}"

    def _keys(self, rows: pa.RecordBatch) -> Any:
        """A number for each row that is quick to work out, and that few other rows share."""
        splits, items = list_items(rows[self._column])
        keys = np.diff(splits).astype(np.int64)
        if pa.types.is_integer(items.type):
            keys += np.diff(np.concatenate([[0], np.cumsum(numbers(items), dtype=np.int64)])[splits]) << 16
        if SOURCE_POSITION in rows.schema.names and rows[SOURCE_POSITION].type == pa.int64():
            keys ^= numbers(rows[SOURCE_POSITION]) << 24
        return keys


def _plan_again(
    folder: OutputFolder, manifest: Manifest, overrides: Mapping[str, Any]
) -> tuple[TokenizeChunk, list[Chunk]]:
    plan = metadata.load(folder.storage, folder.path(PLAN), Plan)
    if plan is None or not plan.arrivals:
        raise ConfigError(f"--sample needs the plan of a tokenize job, and {folder} has none")
    where = {"inputs": [file.name for file in manifest.inputs], "output": folder.url}
    run = TokenizeRun(TokenizeJob.from_mapping({**manifest.options, **where, **overrides, "engine": False}))
    files = {input_file(file): file for file in run.files}
    if changed := [file.name for file in manifest.inputs if file not in files]:
        raise InputError(f"{some(changed)} has changed since the job ran, so a sample would prove nothing")
    task, chunks = run.plan([[files[file] for file in arrived] for arrived in plan.arrivals])
    if task.builder.fingerprint != plan.settings.content:
        raise ModelError(f"{task.builder.tokenizer.name} is not the job's tokenizer; name that with --tokenizer")
    if not task.writer.format.schema.equals(manifest.schema):
        raise OutputError(f"the inputs no longer give the columns that {folder} has")
    return task, chunks


def _random_rows(task: TokenizeChunk, chunk: Chunk, count: int) -> Iterator[pa.RecordBatch]:
    """The rows of the `count` records that draw the lowest numbers."""
    generator = np.random.default_rng(chunk.number)
    chosen, draws = pa.RecordBatch.from_pylist([], task.reading.schema), np.zeros(0)
    for batch in read_chunk(chunk, task.reading):
        draws = np.concatenate([draws, generator.random(len(batch.records))])
        lowest = np.argsort(draws)[:count]
        chosen, draws = pa.concat_batches([chosen, batch.records]).take(to_arrow(lowest)), draws[lowest]
    return task.builder.start().process(chosen, lambda row, reason: None)


def _first_packed_rows(task: TokenizeChunk, chunk: Chunk, count: int) -> Iterator[pa.RecordBatch]:
    """A packed row depends on all the records before it, so these stop at one that the library refuses."""
    run = task.builder.start()
    with suppress(InputError):
        for batch in read_chunk(chunk, task.reading):
            for start in range(0, len(batch.records), count):
                yield from run.process(batch.records[start : start + count])
                if run.counts.rows >= count:
                    return
        yield from run.flush()
