"""Where a job runs. None of these options changes what it writes."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tokenmill.arrays.threads import usable_cores
from tokenmill.errors import ConfigError
from tokenmill.options import Options, option

LOCAL = "local"


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    """Where the job runs"""

    workers: int | None = option(None, "chunks to work on at once (default: one per core)", metavar="N")
    runner: str = option(
        LOCAL, "local (a pool of processes), or a Beam runner: beam, dask, flink, spark, dataflow...", metavar="NAME"
    )
    task: str | None = option(None, "as one task of an array job, do share I (from 0) of the next stage", metavar="I/N")
    beam_options: tuple[str, ...] = option((), "Beam's own flags, for a runner other than local")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers is not None and self.workers < 1:
            raise ConfigError(f"--workers must be at least 1, not {self.workers}")
        if self.beam_options and self.runner == LOCAL:
            raise ConfigError("the local runner takes no Beam options; choose another with --runner")
        if self.task is not None and (self.runner != LOCAL or not self.share[0] < self.share[1]):
            raise ConfigError(f"--task takes I/N with I from 0 to N-1, such as 0/8, and no --runner; not {self.task!r}")

    @property
    def share(self) -> tuple[int, int]:
        """This task's number, and how many tasks there are."""
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", "0/1" if self.task is None else self.task)
        return (int(match[1]), int(match[2])) if match else (0, 0)

    @property
    def local_workers(self) -> int:
        return self.workers or _cores()


def _cores() -> int:
    cores = usable_cores()
    with suppress(OSError, ValueError):  # a container sees all of its host's cores, but may have a quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, -(-quota // period))
    return cores
