"""The tokenize job for one output folder: its stages in order, and its manifest."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from itertools import groupby
from typing import NamedTuple

import msgspec
import pyarrow as pa

import tokenmill
from tokenmill.config import TokenizeJob
from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.reading.json_files import was_read_as_lines
from tokenmill.formats.reading.schema import KnownTypes
from tokenmill.formats.reading.source import Source
from tokenmill.formats.writing.shards import ShardFile, ShardWriter, two_schemas_error
from tokenmill.jobs import trainer_files
from tokenmill.jobs.budget import allot, allotted
from tokenmill.jobs.checks import check_rejected, refuse_inputs_inside
from tokenmill.jobs.records import Selection
from tokenmill.jobs.shard_sizes import ShardSizer
from tokenmill.jobs.shuffle import Shuffle
from tokenmill.jobs.sources import ListedSource, list_sources
from tokenmill.jobs.stage import Ending, StagedJob, Stages, Unfinished
from tokenmill.jobs.steps import Steps, load_step
from tokenmill.jobs.tokenize_stages import InputChunk, JoinTails, RowSink, Tails, Tokenize
from tokenmill.output import metadata
from tokenmill.output.manifest import (
    Manifest,
    ShardEntry,
    SourceTotals,
    TokenizerEntry,
    Totals,
    decode_schema,
    encode_schema,
)
from tokenmill.output.output_folder import PLAN, OutputFolder, some
from tokenmill.output.plan import (
    NEXT_PLAN,
    Allotment,
    EarlierRuns,
    Plan,
    input_file,
    is_stream_name,
    load_plan,
    place_of,
)
from tokenmill.output.receipts import Receipt, as_committed
from tokenmill.output.settings import Settings, recorded_options
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.storage.files import Storage, StoredFile, absolute, as_input_errors


class InputPlan(NamedTuple):
    """The first stage with its chunks. `arrivals` says which run first saw each of them."""

    stage: Tokenize
    chunks: list[InputChunk]
    arrivals: list[int]
    plan: Plan


def tokenize_runs(
    job: TokenizeJob, files: Sequence[StoredFile] | None = None, like: "TokenizeRun | None" = None
) -> list["TokenizeRun"]:
    """One for each split, with `train` first, or just one."""
    first = TokenizeRun(job, next(iter(job.splits), None), files, like=like)
    return [first, *(TokenizeRun(job, name, like=first) for name in list(job.splits)[1:])]


class TokenizeRun(StagedJob):
    sources: list[ListedSource]
    builder: ExampleBuilder
    _tokenizer: TokenizerEntry
    _dated: TokenizeJob
    _train: "TokenizeRun | None"

    def __init__(
        self,
        job: TokenizeJob,
        split: str | None = None,
        files: Sequence[StoredFile] | None = None,
        *,
        folder: OutputFolder | None = None,
        like: "TokenizeRun | None" = None,
    ) -> None:
        """`files` take the place of listing the inputs. `like` is a run whose inputs and tokenizer this one shares."""
        self._root = OutputFolder(absolute(job.output), Storage(job.storage_option))
        self.folder = folder or (self._root.below(split) if split else self._root)
        self.job, self.split, self.overwrite = job, split, job.overwrite
        self._train = like if like and like.split != split else None
        self._dated = like._dated if like else self._with_date(job)
        self.steps: Steps = like.steps if like else Steps([load_step(step) for step in job.steps])
        self.sources, self.builder, self._tokenizer = (
            (like.sources, like.builder, like._tokenizer) if like else list_sources(self._dated, files)
        )
        if like and files is not None:
            self.sources = [replace(source, files=files) for source in self.sources]
        self.settings = Settings.of(job, self.builder.fingerprint, self.steps.fingerprint, split)
        self.identity, self.limits = self.settings.identity, self.settings.limits

    @property
    def files(self) -> list[StoredFile]:
        return [file for source in self.sources for file in source.files]

    @property
    def input_bytes(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def most_stages(self) -> int:
        job = self.job
        finds_types = any(source.options.keep for source in self.sources) or job.split_key or job.span_column
        sizing = 1 if job.shards is None and job.shard_size is None else 2
        later = bool(job.pack) + 3 * (job.shuffle is not None) + sizing + job.ids_only
        # The first stage may come twice: for new input, and then for shards that were joined with the old.
        return bool(finds_types) * len(self.sources) + 2 * bool(job.budget) + 2 + later

    def run_stages(self, stages: Stages) -> Ending:
        job, folder = self.job, self.folder
        trainer_files.check_splits(self._root, job, stages.listing)
        earlier = self.earlier_runs(stages)
        stage, chunks, arrivals, plan = self.plan_input(earlier, stages if stages.may_write else None)
        # An explicit size, though it be the default's, asks for shards that the default would leave alone.
        more = ["sized"] * (job.shard_size == "256MB") + [str(folder)] * trainer_files.has_blend(job)
        identity = metadata.digest([item.key for item in chunks] + more)
        stages.receipts.forget_committed(misread := _misread(earlier.committed, stage, chunks))
        if not misread and (manifest := earlier.finished(identity, self.limits, stages.listing)):
            check_rejected(folder, (manifest.totals or Totals()).records, job, manifest.rejects)
            return Ending(manifest)
        if changed := earlier.changed(earlier.recognise(self.files)):
            stages.note_once(f"{some(changed)} changed since the last run, and will be read again")
        if job.budget:
            plan = msgspec.structs.replace(plan, budget=(allotment := self._allotment(stages, stage, chunks)))
            chunks = allotted(chunks, allotment)
        if stages.may_write:
            metadata.save(folder.storage, folder.path(NEXT_PLAN), plan)

        # Shards are not joined across runs of chunks: a blend needs each source's own, and old ones stay as they are.
        is_one_run = job.budget or job.shuffle is not None or job.shards
        runs = [item.source for item in chunks] if job.is_blended else [0] * len(chunks) if is_one_run else arrivals
        order = sorted(range(len(chunks)), key=runs.__getitem__)
        leaves_tails = bool(job.pack) and len(chunks) > 1
        chunks = [chunks[index]._replace(leaves_tail=leaves_tails) for index in order]
        receipts = stages.run(stage, chunks)
        rejects = [file for receipt in receipts for file in receipt.rejects]
        check_rejected(folder, sum((receipt.totals for receipt in receipts), Totals()).records, job, rejects)
        by_run = [[one for _, one in group] for _, group in groupby(zip(sorted(runs), receipts, strict=True), _first)]

        tails = (
            self._join_tails(stages, stage, by_run, max(item.chunk.number for item in chunks) + 1)
            if leaves_tails
            else []
        )
        shuffled = []
        if shuffle := stage.sink.shuffle:
            by_run = [shuffled := shuffle.run(stages, by_run[0] if by_run else [], stage.sink.writer, self.identity)]
        shards, joined = ShardSizer(stage.sink.writer, folder, self.identity).run(stages, by_run)

        entries = [entry for run in shards for entry in run]
        extras, moves = trainer_files.write_blend(folder, job, shards, stages.may_write)
        manifest = self._manifest(stage, identity, plan, chunks, receipts, tails, entries, extras)
        kept_tails = [file for receipt in receipts for file in receipt.others if stages.receipts.is_there(file)]
        moves |= stages.receipts.to_commit(receipt.key for receipt in (*receipts, *tails, *shuffled, *joined))
        files = [*(file for entry in entries for file in entry.files), *rejects, *kept_tails]
        return Ending(manifest, files, {PLAN: NEXT_PLAN} | moves)

    def committed(self) -> None:
        if self.split:
            trainer_files.write_dataset_card(self._root, self.job)

    def files_taken(self) -> set[str]:
        """The inputs that the last run read."""
        self.folder.refuse_others_files(self.folder.listing(), self.overwrite)
        plan = load_plan(self.folder, NEXT_PLAN) or load_plan(self.folder)
        return {plan.find(file.name, self.folder) for file in plan.files} if plan else set()

    def earlier_runs(self, stages: Stages) -> EarlierRuns:
        """Raises unless this job may write to the folder."""
        folder = self.folder
        refuse_inputs_inside(self._root, self.files)
        folder.refuse_others_files(stages.listing, self.overwrite)
        if self.overwrite:
            return EarlierRuns(folder, Plan(metadata.FORMAT_VERSION, self.settings))
        earlier = EarlierRuns.read(folder, stages.listing, self.settings, has_work=bool(stages.receipts))
        if not self.job.drop_missing_inputs:
            earlier.refuse_lost_inputs(earlier.recognise(self.files), stages.receipts.input_files)
        return earlier

    def plan_input(self, earlier: EarlierRuns, stages: Stages | None) -> InputPlan:
        job, before = self.job, earlier.plan
        files = earlier.recognise(self.files)
        groups = earlier.arrange(files, shuffled=job.shuffle is not None)
        arrival = {file.name: run for run, group in enumerate(groups) for file in group}
        selection = Selection(job.seed, job.sample, job.splits.get(self.split or ""), job.split_key)
        unchanged = before.settings.limits == self.limits and set(before.files) <= set(map(input_file, files))
        known = KnownTypes()
        if unchanged and before.kept:
            known = KnownTypes(list(decode_schema(before.kept)), frozenset(file.name for file in before.files))

        readers, found, schema = [], [], None
        for index, source in enumerate(self.sources):
            own = sorted(earlier.recognise(source.files), key=lambda file: arrival[file.name])
            arrivals = [list(group) for _, group in groupby(own, lambda file: arrival[file.name])]
            reader, chunks = source.plan(
                arrivals, self.steps, selection, known=known, earlier=before.numbers, stages=stages
            )
            assert reader.steps.schema is not None
            made = reader.builder.schema(reader.steps.schema)
            if schema is not None and not made.equals(schema):
                error = two_schemas_error(schema, made)
                raise ConfigError(f"the source {source.options.name} gives other columns than the first: {error}")
            schema = made
            rules = source.builder.input_rules(reader.reading.schema)
            identity = metadata.digest(self.identity, str(reader.reading.schema.types), str(made.types), *rules)
            readers.append(reader)
            for chunk in chunks:
                name = metadata.digest(source.options.name, chunk.identity) if job.sources else chunk.identity
                item = InputChunk(index, chunk, name, metadata.digest(identity, name))
                found.append((arrival[chunk.pieces[0].file.name], name, item))
        found.sort(key=_first)
        numbers = earlier.numbers(name for _, name, _ in found)
        items = [
            item._replace(chunk=item.chunk._replace(number=n)) for (_, _, item), n in zip(found, numbers, strict=True)
        ]

        writer = ShardWriter(
            job, schema, max_id=self.builder.max_id, storage=self.folder.storage, tokenizer_name=self._tokenizer.name
        )
        shuffle = None if job.shuffle is None else Shuffle(self.folder, job.shuffle, schema)
        kept = () if job.sources or self.sources[0].ids else readers[0].reading.kept
        local = {file.name: file.url for file in files if not is_stream_name(file.name)}
        local |= {name: name for name in job.models}
        local |= {absolute(name): absolute(name) for source in job.sources for name in source.inputs}
        plan = Plan(
            metadata.FORMAT_VERSION,
            self.settings,
            tuple(tuple(map(input_file, group)) for group in groups),
            {name: number for (_, name, _), number in reversed(list(zip(found, numbers, strict=True)))},
            encode_schema(pa.schema(kept)) if kept else "",
            {name: place for name, url in local.items() if (place := place_of(url, self.folder))},
            self._dated.chat_date,
            any(source.ids for source in self.sources),
            reads_documents=True,
        )
        return InputPlan(
            Tokenize(readers, RowSink(writer, shuffle), self.limits), items, list(map(_first, found)), plan
        )

    def _with_date(self, job: TokenizeJob) -> TokenizeJob:
        """A chat template may print today's date, so a job keeps the date of its first run."""
        if not job.chat_column or job.chat_date:
            return job
        plans = (load_plan(self.folder, name) for name in ([NEXT_PLAN] if job.overwrite else [PLAN, NEXT_PLAN]))
        return replace(job, chat_date=next((plan.date for plan in plans if plan and plan.date), str(date.today())))

    def _allotment(self, stages: Stages, stage: Tokenize, chunks: list[InputChunk]) -> Allotment:
        """`train` measures the sources for all the splits, and the others find the result in its plan."""
        train = self._train or self
        identity = metadata.digest(train.identity, self.limits, [item.name for item in chunks])
        for name in (NEXT_PLAN, PLAN) if self._train or not self.overwrite else (NEXT_PLAN,):
            if (plan := load_plan(train.folder, name)) and plan.budget and plan.budget.identity == identity:
                return plan.budget
        if self._train and self.job.task:  # other tasks are still measuring
            raise Unfinished(stage, [], [])
        return allot(stages, self.job, stage.sources, chunks, identity)

    def _join_tails(self, stages: Stages, stage: Tokenize, runs: list[list[Receipt]], number: int) -> list[Receipt]:
        """Pack the chunks' tails, and add the rows to the end of `runs`: of each source's own, in a blend."""
        groups = runs if self.job.is_blended else [[receipt for run in runs for receipt in run]]
        tails = [Tails(number + n, [file for one in group for file in one.others]) for n, group in enumerate(groups)]
        packed = stages.run(JoinTails(stage.sources[0].builder, stage.sink, self.folder, self.identity), tails)
        if len(runs) > len(groups):  # these rows change with each new input, and must not take older shards along
            runs.append([])
        for run, receipt in zip(runs[-len(packed) :], packed, strict=True):
            run.append(receipt)
        return packed

    def _manifest(
        self,
        stage: Tokenize,
        identity: str,
        plan: Plan,
        chunks: list[InputChunk],
        receipts: list[Receipt],
        tails: list[Receipt],
        shards: list[ShardEntry],
        extras: tuple[ShardFile, ...],
    ) -> Manifest:
        by_source = [Totals() for _ in self.sources]
        for item, receipt in zip(chunks, receipts, strict=True):
            by_source[item.source] += receipt.totals
        paths = tuple(sorted({receipt.path_used for receipt in receipts}))
        is_packed = any(source.ids and source.ids.is_packed for source in self.sources)
        first, earlier = stage.sources[0], self.sources[0].ids
        holds = "chats" if self.job.chat_column else "targets" if first.builder.kind.has_labels_apart else None
        label_names = first.builder.kind.label_names(first.reading.schema)
        manifest = Manifest(
            format_version=metadata.FORMAT_VERSION,
            tokenmill_version=tokenmill.__version__,
            identity=identity,
            format=self.job.format,
            tokenizer=msgspec.structs.replace(self._tokenizer, paths=paths),
            options=recorded_options(self._dated),
            totals=sum((receipt.totals for receipt in tails), sum(by_source, Totals())),
            arrow_schema=encode_schema(stage.sink.writer.format.schema),
            inputs=tuple(plan.files),
            shards=tuple(msgspec.structs.replace(shard, files=as_committed(shard.files)) for shard in shards),
            rejects=as_committed(file for receipt in receipts for file in receipt.rejects),
            id_type=stage.sink.writer.format.id_type,
            chunks=len(chunks),
            packed=bool(self.job.pack) or is_packed,
            split=self.split,
            holds=earlier.manifest.holds if earlier else holds,
            label_names=earlier.manifest.label_names if earlier else label_names,
            sources=tuple(
                SourceTotals(
                    source.name,
                    source.weight,
                    one.records.tokenized,
                    (one.tokens.written + one.tokens.carried) or one.tokens.written_extra,
                )
                for source, one in zip(self.job.sources, by_source, strict=False)
            ),
            extras=extras,
        )
        if problems := manifest.imbalances():
            raise OutputError(f"{self.folder} is not complete: {'; '.join(problems[:3])}")
        return manifest


def _misread(committed: Plan | None, stage: Tokenize, chunks: list[InputChunk]) -> list[str]:
    """The keys of the chunks whose good records an output of release 0.2 has among its rejects."""
    if not committed or committed.reads_documents or committed.settings.options.get("on_error") != "skip":
        return []
    with as_input_errors():
        return [
            item.key
            for item in chunks
            if any(was_read_as_lines(Source(piece, stage.sources[item.source].reading)) for piece in item.chunk.pieces)
        ]


def _first(pair: tuple[int, ...] | tuple[int, object] | tuple[int, object, object]) -> int:
    return pair[0]
