"""Where a job runs. None of these options changes what it writes."""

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
    runner: str = option(LOCAL, "local, or a Beam runner: dask, flink, spark, prism, dataflow...", metavar="NAME")
    beam_options: tuple[str, ...] = option((), "Beam's own flags, for a runner other than local")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers is not None and self.workers < 1:
            raise ConfigError(f"--workers must be at least 1, not {self.workers}")
        if self.beam_options and self.runner == LOCAL:
            raise ConfigError("the local runner takes no Beam options; choose another with --runner")

    @property
    def local_workers(self) -> int:
        return self.workers or _cores()


def _cores() -> int:
    cores = usable_cores()
    with suppress(OSError, ValueError):  # a container sees all of its host's cores, but may have a quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, -(-quota // period))
    return cores
