"""Run a job's pipeline on a Beam runner, with no port open to other machines, and cancel it on Ctrl-C."""

import io
import logging
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import create_runner

from tokenmill.errors import ConfigError, TokenmillError
from tokenmill.job import Job
from tokenmill.run_options import RunOptions
from tokenmill.runners import private_network
from tokenmill.runners.beam_internals import loopback_workers_are_private
from tokenmill.runners.dask_runner import DASK_RUNNER, is_dask
from tokenmill.runners.private_runner import PrivateRunner
from tokenmill.storage.files import is_local

# Beam's DirectRunner, under any of its names, would download Prism and start it.
_IN_MEMORY = ("beam", "direct", "switchingdirect", "testdirect", "interactive")
_WITH_JOB_SERVER = ("flink", "spark", "prism")
# `--workers` in each runner's own terms.
_WORKERS = {"flink": "--parallelism={}", "spark": "--spark_master_url=local[{}]"}
_OUR_ERROR = re.compile(r"\btokenmill\.[\w.]+Error\b")


class Engine:
    """The Beam runner that a job's options name. Nothing starts before `run`.

    Raises `ConfigError` for a runner that would open a port to other machines.
    """

    def __init__(self, options: RunOptions) -> None:
        self._options, name = options, options.runner.rpartition(".")[2].lower().removesuffix("runner")
        self._started = ExitStack()
        self._flags = [_WORKERS[name].format(options.workers)] if options.workers and name in _WORKERS else []
        self._flags += options.beam_options  # of a repeated flag, the last counts
        self._runner = _load(name, options.runner)
        given = _parsed(self._flags)
        if given["direct_running_mode"] != "in_memory" or given["job_endpoint"] == "embed":
            raise ConfigError(
                "with --direct_running_mode or --job_endpoint embed, Beam lets anyone on the network run code here; "
                "to use all of this machine's cores, leave out --runner"
            )
        if name in _WITH_JOB_SERVER and not given["job_endpoint"]:
            if reason := _needs_network(options, given) or private_network.why_unavailable():
                raise ConfigError(
                    f"--runner {name} would start a server that lets anyone on the network run code here, and it "
                    f"cannot be kept private, because {reason}. Start Beam's job server on a network that you trust, "
                    "and name it: -- --job_endpoint HOST:PORT"
                )
            self._runner = PrivateRunner(self._runner, name, self._flags)
        elif _has_workers_here(name, given) and not loopback_workers_are_private():
            raise ConfigError(
                f"Beam {beam.__version__} lets anyone on the network run code through its LOOPBACK workers; "
                "use Beam 2.79 or later, or another --environment_type"
            )

    def run(self, transform: beam.PTransform[Any, Any]) -> None:
        """Run a pipeline of this one transform to its end."""
        if is_dask(self._runner):
            self._find_dask_cluster()
        pipeline = beam.Pipeline(self._runner, PipelineOptions(self._flags))
        pipeline | transform
        with _without_our_stacks(), ExitStack() as stack:
            result: Any = pipeline.run()
            if is_dask(self._runner):
                stack.enter_context(result.client)  # Beam leaves it open, and with it the tasks of a failed pipeline
            with self._cancelling(result):
                result.wait_until_finish()

    def close(self) -> None:
        self._started.close()

    @contextmanager
    def _cancelling(self, result: Any) -> Iterator[None]:
        """On Ctrl-C or SIGTERM, cancel the pipeline, and then let the signal do what it would have done."""

        def interrupt(number: int, frame: object) -> NoReturn:
            raise _Interrupted(number)

        signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        try:
            with ExitStack() as handlers:
                for number in signals:
                    if signal.getsignal(number) not in (signal.SIG_IGN, None):
                        handlers.callback(signal.signal, number, signal.signal(number, interrupt))
                yield
        except _Interrupted as interrupted:
            try:
                result.cancel()
            except Exception as error:
                logging.getLogger(__name__).warning("the job could not be cancelled; do so on the cluster: %s", error)
            self.close()
            signal.raise_signal(interrupted.args[0])
            raise TokenmillError("the job was cancelled") from None

    def _find_dask_cluster(self) -> None:
        """With no scheduler named, Beam would start a cluster with a dashboard, and leave it up."""
        import dask
        from apache_beam.runners.dask.dask_runner import DaskOptions
        from distributed import LocalCluster

        named = PipelineOptions(self._flags).view_as(DaskOptions)
        if not (named.address or named.scheduler_file or dask.config.get("scheduler-address", None)):
            cluster = LocalCluster(  # type: ignore[no-untyped-call]
                n_workers=self._options.local_workers,
                threads_per_worker=1,
                host="127.0.0.1",
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            )
            self._flags.append(f"--dask_client_address={self._started.enter_context(cluster).scheduler_address}")


class _Interrupted(BaseException):
    """Not an `Exception`, which the runners would take for a failure of the pipeline."""


def unknown_options(flags: Sequence[str]) -> list[str]:
    """The options that Beam's Python SDK would pass over, though a job server may know them. A bad value is refused."""
    return sorted(_parsed(flags).keys() - _parsed([]).keys())


def _parsed(flags: Sequence[str]) -> dict[str, Any]:
    try:
        with redirect_stderr(io.StringIO()) as usage:
            return PipelineOptions(list(flags)).get_all_options(retain_unknown_options=True)
    except SystemExit:
        raise ConfigError(f"a Beam option is wrong: {usage.getvalue().rpartition('error: ')[2].strip()}") from None


def _load(name: str, as_given: str) -> Any:
    try:
        if name == "dask":
            import distributed  # noqa: F401 - without it, Beam fails with an AttributeError
        return create_runner(DASK_RUNNER if name == "dask" else "FnApiRunner" if name in _IN_MEMORY else as_given)
    except ImportError as error:
        advice = "; install tokenmill's dask extra" if name == "dask" else ""
        raise ConfigError(f"--runner {as_given} cannot be loaded: {error}{advice}") from None
    except (ValueError, AttributeError):
        raise ConfigError(f"--runner {as_given} is neither local nor a runner that Beam knows") from None


def _has_workers_here(name: str, flags: dict[str, Any]) -> bool:
    """Whether a named job server would be given threads of this process as its workers."""
    is_default = name in _WITH_JOB_SERVER and not flags["environment_type"] and not _has_remote_master(flags)
    return bool(flags["job_endpoint"]) and (is_default or flags["environment_type"] == "LOOPBACK")


def _has_remote_master(flags: dict[str, Any]) -> bool:
    return flags["flink_master"] not in ("[auto]", "[local]") or not flags["spark_master_url"].startswith("local")


def _needs_network(job: RunOptions, flags: dict[str, Any]) -> str | None:
    """Why an engine on this machine must be able to reach others, if it must."""
    if _has_remote_master(flags):
        return "it has to reach the cluster"
    if flags["spark_submit_uber_jar"] or flags["environment_type"] not in (None, "LOOPBACK", "PROCESS"):
        return "its workers run elsewhere"
    places = [job.output, *job.all_inputs] if isinstance(job, Job) else []
    return None if all(map(is_local, places)) else "its workers have to reach remote storage"


@contextmanager
def _without_our_stacks() -> Iterator[None]:
    """A task's own error is raised at the end. For each try, Beam would also log and print pages of stack."""

    def keep(record: logging.LogRecord) -> bool:
        is_ours = isinstance(record.exc_info and record.exc_info[1], TokenmillError)
        return not (is_ours or _OUR_ERROR.search(record.getMessage()))

    with redirect_stderr(_WithoutOurStacks(sys.stderr)), ExitStack() as stack:
        for handler in logging.getLogger().handlers:
            handler.addFilter(keep)
            stack.callback(handler.removeFilter, keep)
        yield


class _WithoutOurStacks:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        is_ours = text.startswith("Traceback") and _OUR_ERROR.search(text)
        return len(text) if is_ours else int(self._stream.write(text))
