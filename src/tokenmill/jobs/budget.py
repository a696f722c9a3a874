"""Fill a token budget: count the tokens of each source's records with the lowest draws, and take enough of them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from numpy.typing import NDArray

from tokenmill.config import TokenizeJob
from tokenmill.errors import InputError
from tokenmill.jobs.records import RecordStream, SourceReader, sizes_of
from tokenmill.jobs.selection import Quota, bins_of
from tokenmill.jobs.sources import without_offsets
from tokenmill.jobs.stage import Planned, Stage, Stages, Workspace
from tokenmill.jobs.tokenize_stages import InputChunk
from tokenmill.output import metadata
from tokenmill.output.plan import Allotment
from tokenmill.output.receipts import Receipt
from tokenmill.runners.progress import Report

Table = NDArray[np.int64]
"""Three rows: the bins of draws in order, their records and their tokens."""

_TABLE = "tokens.npy"
_TOLERANCE = 0.01
_MOST_BYTES_A_TOKEN = 6  # in most text; a source with more is measured a second time


def allot(
    stages: Stages, job: TokenizeJob, sources: Sequence[SourceReader], chunks: Sequence[InputChunk], identity: str
) -> Allotment:
    """Decide which records fill the budget, in all splits together."""
    readers = [
        replace(one, builder=without_offsets(one.builder), selection=replace(one.selection, split=None))
        for one in sources
    ]
    weights = [source.weight or 1 for source in job.all_sources]
    wanted = [round((job.budget or 0) * weight / sum(weights)) for weight in weights]
    own = [[item for item in chunks if item.source == index] for index in range(len(sources))]
    # Of a source that is far larger than its share, only a part needs tokenizing.
    shares = [
        _MOST_BYTES_A_TOKEN * tokens / (job.sample or 1) / max(sum(item.chunk.size for item in items), 1)
        for tokens, items in zip(wanted, own, strict=True)
    ]
    while True:
        parts = [item._replace(quota=Quota.below(shares[item.source])) for item in chunks]
        tables = dict(zip((item.name for item in chunks), _measure(stages, readers, parts), strict=True))
        totals = [sum(int(tables[item.name][2].sum()) for item in items) for items in own]
        if not (short := [index for index, share in enumerate(shares) if share < 1 and totals[index] <= wanted[index]]):
            break
        shares = [1 if index in short else share for index, share in enumerate(shares)]

    passes: list[int] = []
    quotas: dict[str, tuple[int, int]] = {}
    for source, items, total, tokens in zip(job.all_sources, own, totals, wanted, strict=True):
        name = f"the source {source.name}" if source.name else "the input"
        if not total:
            raise InputError(f"{name} gives no tokens: it is empty, or the steps, --sample or --min-length leave none")
        if total < (1 - _TOLERANCE) * tokens and not job.allow_repeats:
            raise InputError(
                f"{name} has {total:,} tokens, but its share of the budget is {tokens:,}; "
                "lower --token-budget or its weight, or pass --allow-repeats"
            )
        is_whole = shares[len(passes)] >= 1 and tokens >= total
        whole, rest = divmod(tokens if job.allow_repeats else total, total) if is_whole else (0, tokens)
        passes.append(whole)
        if rest or not whole:
            quotas |= dict(
                zip((item.name for item in items), _quotas([tables[i.name] for i in items], rest), strict=True)
            )
    return Allotment(identity, passes, quotas)


def allotted(chunks: Sequence[InputChunk], allotment: Allotment) -> list[InputChunk]:
    """The chunks with their quotas. Those of a source that is repeated come again, after all the others."""
    uses: list[list[Quota | None]] = [[None] * allotment.passes[item.source] for item in chunks]
    for item, quotas in zip(chunks, uses, strict=True):
        quotas += [Quota(*allotment.quotas[item.name])] if item.name in allotment.quotas else []
    chosen = [item._replace(quota=quotas[0]) for item, quotas in zip(chunks, uses, strict=True)]
    numbers = count(chunks[-1].chunk.number + 1)
    for use in range(1, max(map(len, uses))):
        for item, quotas in zip(chunks, uses, strict=True):
            if use < len(quotas):
                chosen.append(item._replace(quota=quotas[use], chunk=item.chunk._replace(number=next(numbers))))
    return chosen


def _measure(stages: Stages, readers: Sequence[SourceReader], chunks: Sequence[InputChunk]) -> list[Table]:
    receipts, folder = stages.run(Measure(readers, stages.job.limits), chunks), stages.job.folder
    stages.require(files := [receipt.spills[0] for receipt in receipts])
    return folder.each(
        lambda name: np.load(io.BytesIO(folder.storage.read(folder.path(name)))), [f.name for f in files]
    )


def _quotas(tables: Sequence[Table], wanted: int) -> list[Quota]:
    bins, _, tokens = _add_up(tables)
    last = int(np.searchsorted(np.cumsum(tokens), wanted))
    wanted -= int(tokens[:last].sum())
    quotas = []
    for table in tables:
        records, held = table[1:, table[0] == bins[last]].sum(axis=1).tolist()
        taken = records if held <= wanted else max(round(records * wanted / held), 0) if held else 0
        quotas.append(Quota(int(bins[last]), taken))
        wanted -= held
    return quotas


def _add_up(tables: Sequence[Table]) -> Table:
    every = np.concatenate([np.zeros((3, 0), np.int64), *tables], axis=1)
    bins, places = np.unique(every[0], return_inverse=True)
    return np.stack([bins, *(np.bincount(places, row, len(bins)).astype(np.int64) for row in every[1:])])


@dataclass(frozen=True)
class Measure(Stage[Sequence[InputChunk], InputChunk]):
    """Counts each chunk's records and tokens by bin. Bad records count no tokens, and are reported by `Tokenize`."""

    label = "Measuring"

    sources: Sequence[SourceReader]
    limits: str

    def plan(self, inputs: Sequence[InputChunk]) -> list[Planned[InputChunk]]:
        sized = zip(inputs, sizes_of(item.chunk for item in inputs), strict=True)
        return [Planned(f"measure-{metadata.digest(item.key, self.limits)}", size, item) for item, size in sized]

    def prepare(self) -> None:
        for source in self.sources:
            source.builder.warm_up()

    def run(self, item: InputChunk, workspace: Workspace, report: Report) -> Receipt:
        assert item.quota
        source, table, last_bin = self.sources[item.source], _add_up([]), item.quota.last_bin
        bins = np.zeros(0, np.int64)

        def choose(draws: NDArray[np.float64]) -> NDArray[np.bool_]:
            nonlocal bins
            bins = (every := bins_of(draws))[chosen := every < last_bin]
            return chosen

        for records in RecordStream(source, choose).batches(item.chunk, lambda reject: None, report):
            _, draft, reasons = source.builder.prepare(records)
            good = np.delete(np.arange(len(records)), list(reasons))
            owners = good if draft.records is None else good[draft.records]
            tokens = np.bincount(owners, np.diff(draft.ends), len(records)).astype(np.int64)
            table = _add_up([table, np.stack([bins, np.ones_like(bins), tokens])])
            report(0, int(draft.ends[-1]))
        with workspace.scratch.create(workspace.folder.path(_TABLE)) as file:
            np.save(file, table)
        return Receipt(spills=(workspace.folder.describe(_TABLE),))
