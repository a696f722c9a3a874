"""Give an output the shards that were asked for, however its input was cut, by joining those that its chunks wrote."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from tokenmill.formats.writing.joining import Piece, can_fill, divide, fill, join_shards
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.shards import Shard, ShardFile, ShardWriter
from tokenmill.jobs.stage import Planned, Stage, Stages, Workspace
from tokenmill.output import metadata
from tokenmill.output.manifest import InputRange, ShardEntry
from tokenmill.output.output_folder import WORK, OutputFolder
from tokenmill.output.receipts import Receipt, final_name
from tokenmill.runners.progress import Report

SMALL_SHARD_BYTES = 1_000_000
"""When no size is asked for, smaller shards are joined."""
# Megatron keeps three files open for each shard, and the usual limit is 1,024.
_FEW_FLAT_SHARDS, _MOST_FLAT_SHARDS = 64, 256
_LARGEST_LLMC_BYTES = 3_500_000_000
_FILL_BYTES = 128 << 20


class _NewShard(NamedTuple):
    """`name` is its chunk number, as it goes into the file's name."""

    name: int | str
    pieces: Sequence[Piece]

    @property
    def files(self) -> list[ShardFile]:
        return [file for piece in self.pieces for file in piece.shard.files]

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    def key(self, identity: str) -> str:
        parts = [([file.checksum for file in piece.shard.files], piece.start, piece.stop) for piece in self.pieces]
        return metadata.digest(identity, self.name, parts)


@dataclass(frozen=True)
class ShardSizer:
    """`identity` stands for the options and the schema."""

    writer: ShardWriter
    folder: OutputFolder
    identity: str

    def run(self, stages: Stages, runs: Sequence[Sequence[Receipt]]) -> tuple[list[list[ShardEntry]], list[Receipt]]:
        """The finished shards of each run of receipts, and the receipts of this work. Runs are never joined."""
        options = self.writer.format.options
        sources = {id(shard): receipt.sources for run in runs for receipt in run for shard in receipt.shards}
        pieces = [
            [Piece.whole(self.folder.url, s) for receipt in run for s in receipt.shards if s.rows] for run in runs
        ]
        divided: list[Receipt] = []
        if options.shards is None and options.shard_size is None:
            wanted = [[_keeping_name(group) for group in _gather(run, pieces, options)] for run in pieces]
        elif all(_fits(run, options) for run in pieces):
            wanted = [[_keeping_name([piece]) for piece in run] for run in pieces]
        else:
            divided = stages.run(_Divide(self), [_NewShard(0, run) for run in pieces])
            numbers = iter(range(sum(len(receipt.result) for receipt in divided)))
            wanted = [
                [_NewShard(next(numbers), [_cut(run, *cut) for cut in cuts]) for cuts in receipt.result]
                for run, receipt in zip(pieces, divided, strict=True)
            ]
        if not any(wanted):
            wanted = [[_NewShard(0, [])], *wanted[1:]]
        new = [shard for run in wanted for shard in run if shard.name != ""]
        join = _Join(self)
        stages.run(_Fill(self), [one.item for one in join.plan(new) if one.key not in stages.receipts])
        made = dict(zip(map(id, new), stages.run(join, new), strict=True))

        def entries(run: list[_NewShard]) -> Iterator[ShardEntry]:
            for one in run:
                ranges: dict[InputRange, None] = {r: None for piece in one.pieces for r in sources[id(piece.shard)]}
                for shard in made[id(one)].shards if id(one) in made else [one.pieces[0].shard]:
                    yield ShardEntry(shard.files, shard.rows, shard.tokens, tuple(ranges))

        return [list(entries(run)) for run in wanted], [*divided, *made.values()]

    def draft(self, shard: _NewShard) -> str | None:
        """The file that all workers fill, for a shard that is large enough to share out."""
        is_shared = shard.size > 2 * _FILL_BYTES and can_fill(self.writer, self.folder.url)
        return self.folder.path(f"{WORK}/drafts/{shard.key(self.identity)}") if is_shared else None


def _gather(run: list[Piece], every: list[list[Piece]], options: WriteOptions) -> Iterator[list[Piece]]:
    """Groups of whole shards for an output that asks for no size. Copying takes time, so most are left alone."""
    small, full = SMALL_SHARD_BYTES, options.shard_bytes
    if options.ids_only and sum(map(len, every)) > _FEW_FLAT_SHARDS:
        full = max(full, sum(piece.size for pieces in every for piece in pieces) // _MOST_FLAT_SHARDS)
        small = full = min(full, _LARGEST_LLMC_BYTES) if options.format == "llmc" else full
    elif options.shuffle is not None:
        small = full
    group: list[Piece] = []
    size = 0
    for piece in run:
        if group and (size >= full or piece.size >= small or group[-1].size >= small):
            yield group
            group, size = [], 0
        group.append(piece)
        size += piece.size
    if group:
        yield group


def _keeping_name(group: list[Piece]) -> _NewShard:
    """A joined shard is named after its first part, and so sorts among the others. One left alone gets no name."""
    files = [file for piece in group for file in piece.shard.files]
    if len(group) == 1 or not files:
        return _NewShard("" if len(group) == 1 else 0, group)
    number, _, index = final_name(files[0].name).removeprefix("part-").partition(".")[0].rpartition("-")
    # A chunk's later shards follow its first, so a join that starts with one of them must not take the first's name.
    return _NewShard(number if not int(index) else f"{number}-{index}", group)


def _fits(run: list[Piece], options: WriteOptions) -> bool:
    if options.shards is not None:
        return options.shards == len(run) == 1
    return all(piece.size >= 0.85 * options.shard_bytes for piece in run[:-1])


def _cut(run: list[Piece], number: int, start: int, stop: int, tokens: int) -> Piece:
    return replace(run[number], start=start, stop=stop, tokens=tokens)


@dataclass(frozen=True)
class _Divide(Stage[Sequence[_NewShard], _NewShard]):
    """Decides where to cut. That reads some shards, which are gone once they are joined, so it keeps a receipt."""

    label = "Dividing"

    sizer: ShardSizer

    def plan(self, inputs: Sequence[_NewShard]) -> list[Planned[_NewShard]]:
        return [Planned(f"divide-{run.key(self.sizer.identity)}", 0, run, run.files) for run in inputs]

    def run(self, item: _NewShard, workspace: Workspace, report: Report) -> Receipt:
        options, rows = self.sizer.writer.format.options, sum(piece.rows for piece in item.pieces)
        count = options.shards or min(max(item.size / options.shard_bytes, 1), rows)
        shards = divide(self.sizer.writer, item.pieces, count) if rows else []
        numbers = {id(piece.shard): number for number, piece in enumerate(item.pieces)}
        return Receipt(result=[[(numbers[id(p.shard)], p.start, p.stop, p.tokens) for p in shard] for shard in shards])


@dataclass(frozen=True)
class _Fill(Stage[Sequence[_NewShard], tuple[_NewShard, range]]):
    label = "Copying"

    sizer: ShardSizer

    def plan(self, inputs: Sequence[_NewShard]) -> list[Planned[tuple[_NewShard, range]]]:
        planned = []
        for shard in filter(self.sizer.draft, inputs):
            key, count = shard.key(self.sizer.identity), min(shard.size // _FILL_BYTES, len(shard.pieces))
            for start, stop in pairwise(len(shard.pieces) * part // count for part in range(count + 1)):
                part = _NewShard(0, shard.pieces[start:stop])
                planned.append(Planned(f"fill-{key}-{start}", part.size, (shard, range(start, stop)), part.files))
        return planned

    def run(self, item: tuple[_NewShard, range], workspace: Workspace, report: Report) -> Receipt:
        shard, numbers = item
        fill(self.sizer.writer, str(self.sizer.draft(shard)), shard.pieces, numbers)
        report(sum(shard.pieces[number].size for number in numbers), 0)
        return Receipt()


@dataclass(frozen=True)
class _Join(Stage[Sequence[_NewShard], _NewShard]):
    label = "Joining"

    sizer: ShardSizer

    def plan(self, inputs: Sequence[_NewShard]) -> list[Planned[_NewShard]]:
        return [Planned(f"join-{one.key(self.sizer.identity)}", one.size, one, one.files) for one in inputs]

    def run(self, item: _NewShard, workspace: Workspace, report: Report) -> Receipt:
        writer, folder = self.sizer.writer, workspace.folder.url
        shards: list[Shard] = writer.write_empty(folder) if not item.pieces else []
        shards += [join_shards(writer, folder, item.name, item.pieces, self.sizer.draft(item))] if item.pieces else []
        report(item.size, 0)
        return Receipt(shards=tuple(shards))
