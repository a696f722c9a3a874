"""One run of the tokenize job: plan, do the chunks that have no receipt, and write the manifest."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tokenmill
from tokenmill.config import TokenizeJob
from tokenmill.formats.reading.chunks import SOURCE_FILE, SOURCE_POSITION, Chunk
from tokenmill.formats.reading.listing import list_inputs
from tokenmill.formats.reading.plan import plan_files
from tokenmill.formats.reading.schema import Spread, Surveyed
from tokenmill.formats.writing.shards import ShardWriter
from tokenmill.jobs.checks import check_rejected, refuse_inputs_inside
from tokenmill.jobs.chunk_work import TokenizeChunk
from tokenmill.jobs.shuffle import Shuffle
from tokenmill.jobs.shuffle_steps import ShuffleSteps
from tokenmill.output import metadata
from tokenmill.output.lock import locked
from tokenmill.output.manifest import Manifest, ShardEntry, TokenizerEntry, Totals, encode_schema
from tokenmill.output.output_folder import OutputFolder, some
from tokenmill.output.receipts import Receipt, receipt_name
from tokenmill.output.resume import Earlier, input_file
from tokenmill.output.settings import Settings, recorded_options
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.runners.progress import Progress
from tokenmill.runners.runner import Runner
from tokenmill.storage.files import Storage, StoredFile, absolute
from tokenmill.storage.options import redact
from tokenmill.tokenizers.options import make_tokenizer


class Outcome(NamedTuple):
    """The manifest covers the whole output. The rest is about this run alone."""

    manifest: Manifest
    chunks_done: int
    chunks_reused: int
    bytes_read: int


def make_builder(job: TokenizeJob) -> ExampleBuilder:
    keep = [*job.keep, *((SOURCE_FILE, SOURCE_POSITION) if job.is_traced else ())]
    return ExampleBuilder(make_tokenizer(job), job, text_column=job.text_column, keep=keep, ids_only=job.ids_only)


class TokenizeRun:
    """Making one checks the options, the inputs and the tokenizer, and writes nothing."""

    def __init__(self, job: TokenizeJob, files: Sequence[StoredFile] | None = None) -> None:
        self._job = job
        self._folder = folder = OutputFolder(absolute(job.output), Storage(job.storage_option))
        self.files = list_inputs(job.inputs, folder.storage, output=folder.url) if files is None else list(files)
        self._builder = make_builder(job)
        self._settings = Settings.of(job, self._builder.fingerprint)

    def run(self, runner: Runner, progress: Progress) -> Outcome:
        folder = self._folder

        def spread(task: Any, chunks: Sequence[Chunk]) -> list[Any]:
            sizes = [chunk.size for chunk in chunks]
            return runner.map(task, chunks, sizes=sizes, label="Finding column types", scratch=folder)

        refuse_inputs_inside(self._folder, self.files)
        folder.refuse_others_files(listing := folder.listing(), self._job.overwrite)
        # Bad input is best found before the lock makes the folder. A used folder decides the plan, so it must wait.
        planned = None if listing else self.plan([self.files], spread=spread)
        with locked(folder.url, folder.storage) as check_lock:
            earlier = Earlier(folder, self._settings, self._job.overwrite)
            arrivals = earlier.arrange(self.files, shuffled=self._job.shuffle is not None)
            if not planned or arrivals != [self.files]:
                planned = self.plan(arrivals, earlier.surveyed(self.files), spread)
            task, chunks = planned
            if changed := earlier.changed(self.files):
                progress.note(f"{some(changed)} changed since the last run, and will be read again")
            return self._complete(runner, task, earlier.number(chunks), arrivals, earlier, check_lock)

    def preview(self) -> tuple[TokenizeChunk, list[Chunk], list[Chunk]]:
        """The task, all the chunks and those that `run` would do. It takes no lock and writes nothing."""
        refuse_inputs_inside(self._folder, self.files)
        earlier = Earlier(self._folder, self._settings, self._job.overwrite)
        arrivals = earlier.arrange(self.files, shuffled=self._job.shuffle is not None)
        task, chunks = self.plan(arrivals, earlier.surveyed(self.files))
        chunks = earlier.number(chunks)
        keys = [task.key(chunk) for chunk in chunks]
        done = set(keys) if earlier.finished(metadata.digest(keys)) else earlier.reusable(keys)
        return task, chunks, [chunk for chunk, key in zip(chunks, keys, strict=True) if key not in done]

    def plan(
        self, arrivals: Sequence[Sequence[StoredFile]], surveyed: Surveyed | None = None, spread: Spread | None = None
    ) -> tuple[TokenizeChunk, list[Chunk]]:
        job, builder, folder = self._job, self._builder, self._folder
        texts = [name for recipe in builder.recipes.values() for name in recipe.inputs]
        others = [name for name in builder.input_columns if name not in texts]
        takes = builder.tokenizer.takes
        reading, chunks = plan_files(
            [file for arrived in arrivals for file in arrived],
            job,
            texts=texts,
            columns=others,
            binary=takes == "bytes",
            arrivals=[len(arrived) for arrived in arrivals],
            surveyed=surveyed,
            spread=spread,
        )
        schema = builder.schema(reading.schema)
        writer = ShardWriter(job, schema, max_id=builder.max_id, storage=folder.storage)
        shuffle = None if job.shuffle is None else Shuffle(folder.url, job.shuffle, schema, folder.storage)
        identity = metadata.digest(self._settings.identity, str(reading.schema.types), str(schema.types))
        return TokenizeChunk(reading, builder, writer, shuffle, folder, identity, self._settings.limits), chunks

    def _complete(
        self,
        runner: Runner,
        task: TokenizeChunk,
        chunks: list[Chunk],
        arrivals: Sequence[Sequence[StoredFile]],
        earlier: Earlier,
        check_lock: Callable[[], None],
    ) -> Outcome:
        keys = [task.key(chunk) for chunk in chunks]
        identity = metadata.digest(keys)
        if manifest := earlier.finished(identity):
            earlier.tidy(manifest)
            check_rejected(self._folder, (manifest.totals or Totals()).records, self._job)
            return Outcome(manifest, 0, len(chunks), 0)
        done = earlier.reusable(keys)
        left = [chunk for chunk, key in zip(chunks, keys, strict=True) if key not in done]
        # Shuffled shards draw on every chunk, so they outlive a run only if no chunk has to be done again.
        shuffled = {} if left else earlier.reusable(earlier.keys_under(identity))
        earlier.start(arrivals, chunks, [*done.values(), *shuffled.values()], task.reading.kept)

        sizes = [chunk.size for chunk in left]
        for receipt in runner.map(task, left, sizes=sizes, label="Tokenizing", scratch=self._folder):
            done[receipt.key] = receipt
        receipts = written = [done[key] for key in keys]
        check_rejected(self._folder, sum((receipt.totals for receipt in receipts), Totals()).records, self._job)
        if task.shuffle:
            spills = [spill for receipt in receipts for spill in receipt.spills]
            written = ShuffleSteps(task.shuffle, task.writer, self._folder, identity).run(runner, spills, shuffled)

        manifest = self._manifest(task, identity, arrivals, receipts, written)
        check_lock()
        self._folder.finish(manifest, [receipt_name(receipt.key) for receipt in (*receipts, *written)])
        return Outcome(manifest, len(left), len(chunks) - len(left), sum(sizes))

    def _manifest(
        self,
        task: TokenizeChunk,
        identity: str,
        arrivals: Sequence[Sequence[StoredFile]],
        receipts: list[Receipt],
        written: list[Receipt],
    ) -> Manifest:
        shards = [
            ShardEntry(shard.files, shard.rows, shard.tokens, receipt.sources)
            for receipt in written
            for shard in receipt.shards
        ] or [ShardEntry(shard.files, 0, 0) for shard in task.writer.write_empty(self._folder.url)]
        tokenizer = self._builder.tokenizer
        paths = tuple(sorted({receipt.path_used for receipt in receipts}))
        return Manifest(
            format_version=metadata.FORMAT_VERSION,
            tokenmill_version=tokenmill.__version__,
            identity=identity,
            format=self._job.format,
            tokenizer=TokenizerEntry(redact(tokenizer.name), tokenizer.fingerprint, self._builder.max_id, paths),
            options=recorded_options(self._job),
            totals=sum((receipt.totals for receipt in receipts), Totals()),
            arrow_schema=encode_schema(task.writer.format.schema),
            inputs=tuple(input_file(file) for arrived in arrivals for file in arrived),
            shards=tuple(shards),
            rejects=tuple(file for receipt in receipts for file in receipt.rejects),
        )
