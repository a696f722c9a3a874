"""The steps between a shuffled job's two passes."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

from tokenmill.formats.shards import ShardFile
from tokenmill.formats.shuffle import Bucket, KeyRange, Shuffle
from tokenmill.pipelines.progress import Report
from tokenmill.pipelines.runner import Runner


def plan_buckets(
    runner: Runner, shuffle: Shuffle, spills: Sequence[ShardFile], *, identity: str, scratch: str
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
