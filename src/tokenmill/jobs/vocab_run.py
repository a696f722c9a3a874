"""The vocab and train jobs: count each chunk, merge by partition, and write the result."""

from collections.abc import Sequence

import msgspec

import tokenmill
from tokenmill.config import TrainJob, VocabJob
from tokenmill.counting.all_counts import AllCounts, SourceCounts, factors_for
from tokenmill.counting.count_file import Origin, common_origin, list_count_files
from tokenmill.counting.counters import Counter, TokenCounter
from tokenmill.counting.folder import check_result_folder
from tokenmill.counting.results import ModelWriter, VocabWriter
from tokenmill.counting.spill_folder import SpillFolder, partition_groups
from tokenmill.counting.summary import SUMMARY, ModelFigures, SourceFigures, Summary, VocabFigures
from tokenmill.errors import ConfigError, InputError
from tokenmill.formats.reading.listing import list_inputs
from tokenmill.jobs.checks import check_rejected, refuse_inputs_inside
from tokenmill.jobs.records import Selection, plan_records
from tokenmill.jobs.stage import Ending, StagedJob, Stages
from tokenmill.jobs.steps import Steps, load_step
from tokenmill.jobs.vocab_stages import (
    CountText,
    LoadCounts,
    MergeCounts,
    Part,
    TextSource,
    Train,
    WriteResult,
    spills_of,
    total_of,
)
from tokenmill.output import metadata
from tokenmill.output.manifest import Totals
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.plan import input_file
from tokenmill.output.receipts import Receipt, as_committed
from tokenmill.output.settings import Settings, recorded_options
from tokenmill.rows.kind import InputColumn
from tokenmill.storage.files import Storage, StoredFile, absolute
from tokenmill.tokenizers.options import make_tokenizer
from tokenmill.vocab.terms import PLAIN

# Counts with up to this footprint are merged in the last stage, since a stage of their own would take longer.
_WORTH_A_STAGE = 64 << 20


class CountingRun(StagedJob):
    record_name, record_type, most_stages = SUMMARY, Summary, 3

    def __init__(self, job: VocabJob | TrainJob) -> None:
        self._job, self.overwrite = job, job.overwrite
        self.folder = OutputFolder(absolute(job.output), Storage(job.storage_option))
        self._space = SpillFolder(self.folder.storage, "", job.count_bytes, job.counts_documents)
        self._steps = Steps([load_step(step) for step in job.steps])
        self.limits = Settings.of(job, "").limits
        self.files: list[StoredFile] = []
        self.parts: list[Part] = []
        self._writer: ModelWriter | VocabWriter
        if isinstance(job, TrainJob):
            from tokenmill.counting.training.train import Trainer

            trainer = Trainer(job)
            self.first_stage, self.origin = self._plan(trainer.counter, None)
            self._writer, content = ModelWriter(trainer, job.save_counts, self.origin), trainer.fingerprint
        else:
            base = job.load_base()
            terms = job.terms if base is None or job.terms != PLAIN else base.terms
            counter = TokenCounter(make_tokenizer(job), terms) if job.tokenizer or not job.from_counts else None
            self.first_stage, self.origin = self._plan(counter, job.by)
            if job.terms not in (PLAIN, self.origin.terms):
                raise ConfigError(f"the counts are of {self.origin.terms}; --lowercase and --ngrams need the text")
            job.check_base(base, self.origin.terms)
            self._writer = VocabWriter(job, base, job.vocab_txt, self.origin, job.by)
            content = "" if base is None else metadata.digest(base.to_json())
        settings = Settings.of(job, self.origin.fingerprint + content, self._steps.fingerprint)
        inputs = tuple(map(input_file, self.files))
        self.identity = metadata.digest(type(job).__name__, settings.identity, self.limits, inputs)

    def _plan(self, counter: Counter | None, by: str | None) -> tuple[CountText | LoadCounts, Origin]:
        """List the inputs into `files` and `parts`. Returns the first stage, and what its counts are of."""
        job, origin = self._job, counter.origin if counter else None
        storages = [Storage(source.storage_option) for source in job.all_sources]
        if job.from_counts:
            for number, (source, storage) in enumerate(zip(job.all_sources, storages, strict=True)):
                files = list_count_files(source.inputs, storage)
                origin = common_origin(storage, files, job.counts_documents, origin)
                self.files += files
                self.parts += [Part(number, file) for file in files]
            return LoadCounts(storages, self._space), origin or Origin("another program", "")

        assert counter and origin
        by_source = by == "source" and bool(job.sources)
        columns, sources = [InputColumn(by, "value")] if by and not by_source else [], []
        for number, (source, storage) in enumerate(zip(job.all_sources, storages, strict=True)):
            files = list_inputs(source.inputs, storage, output=self.folder.url)
            refuse_inputs_inside(self.folder, files)
            selection = Selection(job.seed, job.sample)
            reader, chunks = plan_records(source, files, self._steps, selection, columns, counter.binary)
            assert reader.steps.schema is not None
            if columns and by not in reader.steps.schema.names:
                raise ConfigError(f"the steps drop the column {by!r}, which --by needs")
            # Counts do not depend on what is made of them, so a run with corrected options reuses them.
            settings = Settings.of(source.read_options, origin.fingerprint, self._steps.fingerprint)
            identity = metadata.digest(settings.identity, source.name, job.counts_documents, job.seed, job.sample, by)
            sources.append(TextSource(reader, identity, source.name if by_source else None))
            self.files += files
            self.parts += [Part(number, one._replace(number=n)) for n, one in enumerate(chunks, len(self.parts))]
        return CountText(sources, counter, by, self._space, self.limits), origin

    @property
    def input_bytes(self) -> int:
        return sum(file.size for file in self.files)

    def run_stages(self, stages: Stages) -> Ending:
        job, folder = self._job, self.folder
        if finished := check_result_folder(folder, stages.listing, self.identity, self._writer.names, job.overwrite):
            return Ending(finished)
        receipts = stages.run(self.first_stage, self.parts)
        records = sum((receipt.totals for receipt in receipts), Totals()).records
        rejects = [file for receipt in receipts for file in receipt.rejects]
        check_rejected(folder, records, job, rejects)

        by_source: list[list[Receipt]] = [[] for _ in job.all_sources]
        for part, receipt in zip(self.parts, receipts, strict=True):
            by_source[part.source].append(receipt)
        figures = self._weigh(by_source)
        sources = [
            SourceCounts(spills_of(folder, own), one.factor) for own, one in zip(by_source, figures, strict=True)
        ]
        spills, memory = spills_of(folder, receipts), min(self._space.memory, _WORTH_A_STAGE)
        is_large = len(spills) > 1 and sum(spill.footprint for spill in spills) > memory
        if merged := is_large or any(source.factor != 1 for source in sources):
            merge = MergeCounts(self._space, sources, self.identity)
            receipts = stages.run(merge, (partition_groups(spills, memory), receipts))

        counts = AllCounts(self._space, spills_of(folder, receipts), merged, total_of("tokens", receipts))
        last = Train if isinstance(job, TrainJob) else WriteResult
        [written] = stages.run(last(self._writer, counts, self.identity), receipts)
        summary = Summary(
            metadata.FORMAT_VERSION,
            tokenmill_version=tokenmill.__version__,
            identity=self.identity,
            counted=self.origin.name,
            options=recorded_options(job),
            records=records,
            tokens=counts.tokens,
            result=msgspec.convert(written.result, VocabFigures | ModelFigures),
            files=as_committed(written.others),
            rejects=as_committed(rejects),
            inputs=tuple(map(input_file, self.files)),
            sources=tuple(figures) if job.sources else (),
        )
        return Ending(summary, [*written.others, *rejects])

    def _weigh(self, by_source: Sequence[Sequence[Receipt]]) -> list[SourceFigures]:
        sources = self._job.all_sources
        tokens, sizes = ([total_of(name, receipts) for receipts in by_source] for name in ("tokens", "size"))
        factors = [1.0] * len(sources)
        if weights := [source.weight for source in sources if source.weight]:
            if not all(tokens):
                raise InputError(f"the source {sources[tokens.index(0)].name} holds no tokens, so it can have no share")
            factors = factors_for(weights, sizes)
        total = sum(
            count if factor == 1 else count * (factor + 1) for count, factor in zip(tokens, factors, strict=True)
        )
        if total >= 2**63:
            raise InputError(f"the counts add up to {total:,}, which is more than 64 bits hold")
        return [SourceFigures(one.name, one.weight, tokens[at], factors[at]) for at, one in enumerate(sources)]
