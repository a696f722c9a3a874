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
from tokenmill.formats.reading.chunks import SOURCE_FILE, SOURCE_POSITION
from tokenmill.formats.writing.shards import counted_column
from tokenmill.jobs.budget import allotted
from tokenmill.jobs.records import RecordStream, SourceReader
from tokenmill.jobs.tokenize_run import TokenizeRun
from tokenmill.jobs.tokenize_stages import InputChunk, Tokenize
from tokenmill.output.manifest import Manifest
from tokenmill.output.output_folder import OutputFolder, some
from tokenmill.output.plan import EarlierRuns, Plan, input_file, is_stream_name, load_plan
from tokenmill.rows.lengths import TOKEN_COUNT

_CHUNKS_SAMPLED = 8


class Sample:
    """Rows that the output must hold somewhere, which is a test that suits packed and shuffled rows too."""

    def __init__(self, folder: OutputFolder, manifest: Manifest, size: int, overrides: Mapping[str, Any]) -> None:
        stage, chunks = _plan_again(folder, manifest, overrides)
        self._column = counted_column(manifest.schema)
        self._unseen: defaultdict[int, list[pa.RecordBatch]] = defaultdict(list)
        self._lock = threading.Lock()
        self.size = 0
        chooser = random.Random(0)
        chosen = chooser.sample(chunks, min(len(chunks), size, _CHUNKS_SAMPLED))
        make = _first_packed_rows if manifest.options.get("pack") else _random_rows
        for item in chosen:
            for rows in make(stage.sources[item.source], item, -(-size // len(chosen)), len(chunks) > 1):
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
        keys = np.zeros(len(rows), np.int64)
        if self._column:
            splits, items = list_items(rows[self._column])
            keys += np.diff(splits)
            if pa.types.is_integer(items.type):
                keys += np.diff(np.concatenate([[0], np.cumsum(numbers(items), dtype=np.int64)])[splits]) << 16
        elif TOKEN_COUNT in rows.schema.names:
            keys += numbers(rows[TOKEN_COUNT].fill_null(0))
            if "end" in rows.schema.names and rows["end"].type == pa.int32():
                keys += numbers(rows["end"].fill_null(0), np.int64) << 16
        if SOURCE_POSITION in rows.schema.names and rows[SOURCE_POSITION].type == pa.int64():
            keys ^= numbers(rows[SOURCE_POSITION]) << 24
        return keys


def recorded_job(folder: OutputFolder, manifest: Manifest, plan: Plan, overrides: Mapping[str, Any]) -> TokenizeJob:
    """The job that wrote an output, with its files where they are now. Its steps are never loaded by their names."""
    options = {**manifest.options, "output": folder.url, "steps": (), "inputs": ()}
    options |= {
        name: plan.find(options[name], folder) for name in ("tokenizer", "vocab", "chat_template") if options.get(name)
    }
    if "sources" in options:
        options["sources"] = [
            {**source, "inputs": [plan.find(name, folder) for name in source["inputs"]]}
            for source in options["sources"]
        ]
    else:
        inputs = [plan.find(file.name, folder) for file in manifest.inputs]
        folders = list(dict.fromkeys(name.rpartition("/")[0] for name in inputs))
        options["inputs"] = folders if plan.reads_outputs else inputs
    return TokenizeJob.from_mapping(options | dict(overrides))


def _plan_again(
    folder: OutputFolder, manifest: Manifest, overrides: Mapping[str, Any]
) -> tuple[Tokenize, list[InputChunk]]:
    plan = load_plan(folder)
    if plan is None or not plan.arrivals:
        raise ConfigError(f"--sample needs the plan of a tokenize job, and {folder} has none")
    if any(is_stream_name(file.name) for file in manifest.inputs):
        raise ConfigError("--sample reads the input again, but this job read standard input")
    job = recorded_job(folder, manifest, plan, {**overrides, "engine": False})
    run, earlier = TokenizeRun(job, manifest.split, folder=folder), EarlierRuns(folder, plan)
    if run.steps.fingerprint != plan.settings.steps:
        steps = ", ".join(manifest.options.get("steps", ())) or "none"
        raise ConfigError(f"--sample needs the job's steps as they were ({steps}); name each with --step")
    if changed := sorted(
        {file.name for file in set(manifest.inputs) ^ set(map(input_file, earlier.recognise(run.files)))}
    ):
        raise InputError(f"{some(changed)} has changed since the job ran, so a sample would prove nothing")
    if run.builder.fingerprint != plan.settings.content:
        raise ModelError(f"{run.builder.tokenizer.name} is not the job's tokenizer; name that with --tokenizer")
    stage, chunks, _, _ = run.plan_input(earlier, None)
    if not stage.sink.writer.format.schema.equals(manifest.schema):
        raise OutputError(f"the inputs no longer give the columns that {folder} has")
    return stage, allotted(chunks, plan.budget) if plan.budget else chunks


def _records(source: SourceReader, item: InputChunk) -> Iterator[pa.RecordBatch]:
    stream = RecordStream(source, item.quota.chooser() if item.quota else None)
    return stream.batches(item.chunk, lambda reject: None, lambda *_: None)


def _random_rows(source: SourceReader, item: InputChunk, count: int, has_tail: bool) -> Iterator[pa.RecordBatch]:
    """The rows of the `count` records that draw the lowest numbers."""
    generator = np.random.default_rng(item.chunk.number)
    chosen, draws = pa.RecordBatch.from_pylist([], source.steps.schema), np.zeros(0)
    for records in _records(source, item):
        draws = np.concatenate([draws, generator.random(len(records))])
        lowest = np.argsort(draws)[:count]
        chosen, draws = pa.concat_batches([chosen, records]).take(to_arrow(lowest)), draws[lowest]
    return source.builder.start().process(chosen, lambda row, reason: None)


def _first_packed_rows(source: SourceReader, item: InputChunk, count: int, has_tail: bool) -> Iterator[pa.RecordBatch]:
    """A packed row depends on all the records before it, so these stop at one that the library refuses."""
    run = source.builder.start()
    with suppress(InputError):
        for records in _records(source, item):
            for start in range(0, len(records), count):
                yield from run.process(records[start : start + count])
                if run.counts.rows >= count:
                    return
        if has_tail:
            run.take_tail()
        yield from run.flush()
