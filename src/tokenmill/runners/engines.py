"""Start a Beam runner's engine once for all the pipelines of a job, and stop it afterwards."""

import io
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any
from unittest import mock

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import create_runner
from apache_beam.runners.worker import sdk_worker

from tokenmill.errors import ConfigError, TokenmillError
from tokenmill.run_options import RunOptions
from tokenmill.runners.dask_runner import DASK_RUNNER, is_dask

# `--workers` in each runner's own terms.
_WORKERS = {"flink": "--parallelism={}", "spark": "--spark_master_url=local[{}]"}


class Engine:
    """Nothing starts before the first `run`, so a job that has nothing to do needs no engine."""

    def __init__(self, options: RunOptions) -> None:
        self._options, name = options, options.runner.rpartition(".")[2].lower().removesuffix("runner")
        self._started = ExitStack()
        self._job_server: Any = None
        self._flags = [_WORKERS[name].format(options.workers)] if options.workers and name in _WORKERS else []
        self._flags += options.beam_options  # of a repeated flag, the last counts
        try:
            if name == "dask":
                import distributed  # noqa: F401 - without it, Beam fails with an AttributeError
            runner: Any = create_runner(DASK_RUNNER if name == "dask" else options.runner)
        except ImportError as error:
            advice = "; pip install 'tokenmill[dask]'" if name == "dask" else ""
            raise ConfigError(f"--runner {options.runner} cannot be loaded: {error}{advice}") from None
        except (ValueError, AttributeError):
            raise ConfigError(f"--runner {options.runner} is neither local nor a runner that Beam knows") from None
        if name == "prism":  # or we would stop one that the caller's own pipelines share
            self._flags.append("--experiments=disable_prism_server_singleton")
        if name in ("flink", "spark", "prism"):
            self._new_job_server, runner.default_job_server = runner.default_job_server, self._one_job_server
        self._runner = runner

    def run(self, transform: beam.PTransform[Any, Any]) -> None:
        if is_dask(self._runner):
            self._find_dask_cluster()
        pipeline = beam.Pipeline(self._runner, PipelineOptions(self._flags))
        pipeline | transform
        with _without_our_stacks(), ExitStack() as stack:
            result: Any = pipeline.run()
            if is_dask(self._runner):
                stack.enter_context(result.client)  # Beam leaves it open, and with it the tasks of a failed pipeline
            result.wait_until_finish()

    def close(self) -> None:
        self._started.close()

    def _one_job_server(self, options: PipelineOptions) -> Any:
        """Beam would start a server for each pipeline, and keep them all until the process ends."""
        server = self._new_job_server(options)  # which also completes the options
        if self._job_server is None:
            self._job_server = server
            self._started.callback(server.stop)
        return self._job_server

    def _find_dask_cluster(self) -> None:
        """With no scheduler named, Beam would start a cluster for each pipeline, with a dashboard, and leave it up."""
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


def unknown_options(flags: Sequence[str]) -> list[str]:
    """The options that Beam's Python SDK would pass over, though a job server may know them. A bad value is refused."""
    try:
        with redirect_stderr(io.StringIO()) as usage:
            given = PipelineOptions(list(flags)).get_all_options(retain_unknown_options=True)
    except SystemExit:
        raise ConfigError(f"a Beam option is wrong: {usage.getvalue().rpartition('error: ')[2].strip()}") from None
    return sorted(given.keys() - PipelineOptions([]).get_all_options().keys())


@contextmanager
def _without_our_stacks() -> Iterator[None]:
    """A task's own error is raised at the end. For each try, Beam would also log and print pages of stack."""

    def is_news(text: object) -> bool:
        return f"{TokenmillError.__module__}." not in str(text)

    def keep(record: logging.LogRecord) -> bool:
        return is_news(record.getMessage()) and not isinstance(record.exc_info and record.exc_info[1], TokenmillError)

    def print_news(*values: object, **settings: Any) -> None:
        if all(map(is_news, values)):
            print(*values, **settings)

    with mock.patch.object(sdk_worker, "print", print_news, create=True), ExitStack() as stack:
        for handler in logging.getLogger().handlers:
            handler.addFilter(keep)
            stack.callback(handler.removeFilter, keep)
        yield
