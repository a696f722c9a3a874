"""A Beam runner that keeps the engine of another (Flink, Spark or Prism) on a private network."""

import os
import pickle
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState

from tokenmill.runners import private_network
from tokenmill.runners.beam_internals import download_engine

_LOG_TAIL = 2000
_SECONDS_TO_STOP = 10


class PrivateRunner(PipelineRunner):
    """Hands the finished graph to `runner` in a child process. The engine and the workers all run in there."""

    def __init__(self, runner: PipelineRunner, name: str, flags: list[str]) -> None:
        self._runner, self._name, self._flags = runner, name, flags

    def default_environment(self, options: PipelineOptions) -> Any:
        return self._runner.default_environment(options)

    def run_portable_pipeline(self, pipeline: Any, options: PipelineOptions) -> PipelineResult:
        flags = self._flags + download_engine(self._name, self._flags)
        return _Running(pickle.dumps((self._runner, pipeline.SerializeToString(), flags)))


class _Running(PipelineResult):
    def __init__(self, pipeline: bytes) -> None:
        super().__init__(PipelineState.RUNNING)  # type: ignore[no-untyped-call]
        self._scratch = tempfile.TemporaryDirectory(prefix="tokenmill-engine-")
        self._folder = Path(self._scratch.name)
        (self._folder / "pipeline").write_bytes(pipeline)
        with (self._folder / "log").open("wb") as log:
            self._process = private_network.start(str(self._folder), stdout=log, stderr=log)

    def wait_until_finish(self, duration: Any = None) -> str:
        status = self._process.wait()
        error, log = self._folder / "error", (self._folder / "log").read_text(errors="replace")
        reason = error.read_text() if error.exists() else f"its process ended with status {status}: {log[-_LOG_TAIL:]}"
        self.cancel()
        if status:
            raise RuntimeError(reason)
        return PipelineState.DONE

    def cancel(self) -> None:
        """End the process and all that it started. A Java engine removes its temporary files on SIGTERM."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=_SECONDS_TO_STOP)
        self._scratch.cleanup()
