"""Fill a token budget: measure every source's tokens, then take the records with the lowest draws.

Draws are counted in bins, 1,024 to each power of two, so a source's counts stay small however many records it has, and
are as fine for a millionth of it as for a half.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import InputError
from tokenmill.jobs.records import Choose, RecordStream, SourceReader, sizes_of
from tokenmill.jobs.stage import Planned, Stage, Workspace
from tokenmill.output import metadata
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.receipts import Receipt
from tokenmill.runners.progress import Report

if TYPE_CHECKING:
    from tokenmill.jobs.tokenize_stages import InputChunk

Table = NDArray[np.int64]
"""Three rows: the bins in order, their records and their tokens."""

_TABLE = "tokens.npy"
_TOLERANCE = 0.01


def _bins(draws: NDArray[np.float64]) -> NDArray[np.int64]:
    """A float's exponent and its first ten bits."""
    return draws.view(np.int64) >> 42


def _add_up(tables: Sequence[Table]) -> Table:
    every = np.concatenate([np.zeros((3, 0), np.int64), *tables], axis=1)
    bins, places = np.unique(every[0], return_inverse=True)
    return np.stack([bins, *(np.bincount(places, row, len(bins)).astype(np.int64) for row in every[1:])])


class Quota(NamedTuple):
    """A chunk gives its records in the bins below `last_bin`, and the first `from_last_bin` of that one."""

    last_bin: int
    from_last_bin: int

    def chooser(self) -> Choose:
        left = self.from_last_bin

        def choose(draws: NDArray[np.float64]) -> NDArray[np.bool_]:
            nonlocal left
            chosen = (bins := _bins(draws)) < self.last_bin
            on_edge = np.flatnonzero(bins == self.last_bin)[:left]
            chosen[on_edge], left = True, left - len(on_edge)
            return chosen

        return choose


@dataclass(frozen=True)
class Measure(Stage[Sequence["InputChunk"], "InputChunk"]):
    """Counts each chunk's records and tokens by bin. Bad records count no tokens, and are reported by `Tokenize`."""

    label = "Measuring"

    sources: Sequence[SourceReader]
    limits: str

    def plan(self, inputs: Sequence["InputChunk"]) -> list[Planned["InputChunk"]]:
        sized = zip(inputs, sizes_of(item.chunk for item in inputs), strict=True)
        return [Planned(f"measure-{metadata.digest(item.key, self.limits)}", size, item) for item, size in sized]

    def prepare(self) -> None:
        for source in self.sources:
            source.builder.warm_up()

    def run(self, item: "InputChunk", workspace: Workspace, report: Report) -> Receipt:
        source, table = self.sources[item.source], _add_up([])
        bins = np.zeros(0, np.int64)

        def note_bins(draws: NDArray[np.float64]) -> NDArray[np.bool_]:
            nonlocal bins
            bins = _bins(draws)
            return np.ones(len(bins), np.bool_)

        for records in RecordStream(source, note_bins).batches(item.chunk, lambda reject: None, report):
            _, draft, reasons = source.builder.prepare(records)
            good = np.delete(np.arange(len(records)), list(reasons))
            owners = good if draft.records is None else good[draft.records]
            tokens = np.bincount(owners, np.diff(draft.ends), len(records)).astype(np.int64)
            table = _add_up([table, np.stack([bins, np.ones_like(bins), tokens])])
            report(0, int(draft.ends[-1]))
        with workspace.scratch.create(workspace.folder.path(_TABLE)) as file:
            np.save(file, table)
        return Receipt(spills=(workspace.folder.describe(_TABLE),))


def load_tables(folder: OutputFolder, receipts: Sequence[Receipt]) -> list[Table]:
    names = [receipt.spills[0].name for receipt in receipts]
    return folder.each(lambda name: np.load(io.BytesIO(folder.storage.read(folder.path(name)))), names)


def share_out(name: str, tables: Sequence[Table], wanted: int, allow_repeats: bool) -> tuple[int, list[Quota]]:
    """How often all of a source is used to give `wanted` tokens, and then the quota of each of its chunks, if any."""
    bins, _, tokens = _add_up(tables)
    total = int(tokens.sum())
    if not total or (total < (1 - _TOLERANCE) * wanted and not allow_repeats):
        raise InputError(
            f"{name} has {total:,} tokens, but its share of the budget is {wanted:,}; "
            + ("lower --token-budget or its weight, or pass --allow-repeats" if total else "give it more records")
        )
    passes, rest = divmod(wanted if allow_repeats else min(wanted, total), total)
    if passes and not rest:
        return passes, []
    last = int(np.searchsorted(np.cumsum(tokens), rest))
    rest -= int(tokens[:last].sum())
    quotas = []
    for table in tables:
        records, held = table[1:, table[0] == bins[last]].sum(axis=1).tolist()
        taken = records if held <= rest else max(round(records * rest / held), 0) if held else 0
        quotas.append(Quota(int(bins[last]), taken))
        rest -= held
    return passes, quotas
