"""The steps of a shuffled job that follow tokenizing: from the chunks' spills to the shards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from tokenmill.formats.writing.shards import ShardFile, ShardWriter
from tokenmill.jobs.shuffle import Bucket, KeyRange, Shuffle
from tokenmill.output import metadata
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.receipts import Receipt
from tokenmill.runners.progress import Report
from tokenmill.runners.runner import Runner


@dataclass(frozen=True)
class ShuffleSteps:
    """`identity` stands for every spill, so work under another is never reused."""

    shuffle: Shuffle
    writer: ShardWriter
    folder: OutputFolder
    identity: str

    def run(self, runner: Runner, spills: Sequence[ShardFile], done: Mapping[str, Receipt]) -> list[Receipt]:
        """The receipts of the shards, in order."""
        buckets = plan_buckets(runner, self.shuffle, spills, identity=self.identity, scratch=self.folder)
        receipts = dict(done)
        left = [bucket for bucket in buckets if self._key(bucket) not in receipts]
        sizes = [bucket.size for bucket in left]
        for receipt in runner.map(self._write, left, sizes=sizes, label="Shuffling", scratch=self.folder):
            receipts[receipt.key] = receipt
        return [receipts[self._key(bucket)] for bucket in buckets]

    def _key(self, bucket: Bucket) -> str:
        return f"{self.identity}-{bucket.number:05d}"

    def _write(self, bucket: Bucket, report: Report) -> Receipt:
        shards = self.writer.write(self.shuffle.folder, bucket.number, self.shuffle.read(bucket))
        receipt = Receipt(metadata.FORMAT_VERSION, self._key(bucket), shards=tuple(shards))
        receipt.save(self.shuffle.storage, self.shuffle.folder)
        report(bucket.size, sum(shard.tokens for shard in shards))
        return receipt


def plan_buckets(
    runner: Runner, shuffle: Shuffle, spills: Sequence[ShardFile], *, identity: str, scratch: OutputFolder
) -> list[Bucket]:
    """The buckets to write, given every chunk's spills in order. Only a very large job runs anything here.

    `identity` is a digest of everything that decides the job's output.
    """
    ranges = [KeyRange(tuple(spills))]
    while narrower := shuffle.respills(ranges):
        buckets = [bucket for group in narrower for bucket in group]
        sizes = [bucket.size for bucket in buckets]
        task = partial(_respill, shuffle, identity)
        made = iter(runner.map(task, buckets, sizes=sizes, label="Spreading", scratch=scratch))
        ranges = [KeyRange(tuple(islice(made, len(group))), group[0].source.depth + 1) for group in narrower]
    return shuffle.buckets(ranges)


def _respill(shuffle: Shuffle, identity: str, bucket: Bucket, report: Report) -> ShardFile:
    spill = shuffle.respill(bucket, identity)
    report(bucket.size, 0)
    return spill
