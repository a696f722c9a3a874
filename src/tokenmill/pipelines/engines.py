"""Start a Beam runner's engine once for all the pipelines of a job, and stop it afterwards."""

import logging
from contextlib import ExitStack
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import create_runner

from tokenmill.errors import ConfigError, TokenmillError
from tokenmill.pipelines.run_options import RunOptions
from tokenmill.transforms.dask_runner import DASK_RUNNER, is_dask


class Engine:
    """Nothing starts before the first `run`, so a job that has nothing to do needs no engine."""

    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self._started = ExitStack()
        self._job_server: Any = None
        self._flags = [*_parallelism(options), *options.beam_options]  # of a repeated flag, the last counts
        try:
            if _short_name(options) == "dask":
                import distributed  # noqa: F401 - without it, Beam fails with an AttributeError
            runner: Any = create_runner(DASK_RUNNER if _short_name(options) == "dask" else options.runner)
        except ImportError as error:
            advice = "; pip install 'tokenmill[dask]'" if _short_name(options) == "dask" else ""
            raise ConfigError(f"--runner {options.runner} cannot be loaded: {error}{advice}") from None
        except (ValueError, AttributeError):
            raise ConfigError(f"--runner {options.runner} is neither local nor a runner that Beam knows") from None
        if _short_name(options) == "prism":  # or we would stop one that the caller's own pipelines share
            self._flags.append("--experiments=disable_prism_server_singleton")
        if _short_name(options) in ("flink", "spark", "prism"):
            self._new_job_server, runner.default_job_server = runner.default_job_server, self._one_job_server
        self._runner = runner

    def run(self, transform: beam.PTransform[Any, Any]) -> None:
        if is_dask(self._runner):
            self._find_dask_cluster()
        pipeline = beam.Pipeline(self._runner, PipelineOptions(self._flags))
        pipeline | transform
        with ExitStack() as stack:
            for handler in logging.getLogger().handlers:
                handler.addFilter(_is_news)
                stack.callback(handler.removeFilter, _is_news)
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


def _is_news(record: logging.LogRecord) -> bool:
    """A task's own error is raised at the end. Beam would also log pages of stack for each try."""
    is_ours = record.exc_info and isinstance(record.exc_info[1], TokenmillError)
    return not is_ours and f"{TokenmillError.__module__}." not in record.getMessage()


def _short_name(options: RunOptions) -> str:
    return options.runner.rpartition(".")[2].lower().removesuffix("runner")


def _parallelism(options: RunOptions) -> list[str]:
    """`--workers` in each runner's own terms."""
    flags = {
        "flink": ["--parallelism={}"],
        "spark": ["--spark_master_url=local[{}]"],
    }
    return [flag.format(options.workers) for flag in flags.get(_short_name(options), []) if options.workers]
