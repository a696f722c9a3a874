"""Any Beam runner other than the local one.

The pipeline uses only single-output ParDos and one list side input, which every runner gets right. Its elements are
numbers: the task and the chunks wait in storage, so the job graph stays small whatever the plan or the tokenizer.
"""

import uuid
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from tokenmill.errors import TokenmillError
from tokenmill.output.metadata import META
from tokenmill.run_options import RunOptions
from tokenmill.runners.beam_chunks import Done, RunChunks, StagedWork
from tokenmill.runners.engines import Engine, unknown_options
from tokenmill.runners.progress import Progress
from tokenmill.runners.runner import Runner, Step


class ClusterRunner(Runner):
    def __init__(self, options: RunOptions, progress: Progress) -> None:
        super().__init__(progress)
        self._name, self._engine = options.runner, Engine(options)
        for name in unknown_options(options.beam_options):
            progress.note(f"Beam's Python SDK has no option --{name}; it is ignored unless the runner knows it")

    def _run(self, step: Step) -> list[Any]:
        work = StagedWork(step.scratch.storage, step.scratch.path(f"{META}/runner/{uuid.uuid4().hex}"))
        self._progress.start(step.label, 0)
        try:
            work.stage(step.task, step.chunks)
            self._engine.run(step.label >> RunChunks(work, len(step.chunks)))
            done = work.results(len(step.chunks))
        except TokenmillError:
            raise
        except Exception as error:
            raise work.error() or TokenmillError(f"the {self._name} runner failed: {error}") from None
        finally:
            work.clear()
        if len(done) > 1:
            self._progress.note(f"{step.label}: {_spread(done)}")
        return [one.result for one in done]

    def close(self) -> None:
        self._engine.close()


def _spread(done: Sequence[Done]) -> str:
    """Shows a cluster that ran on one core, which is easy to set up by mistake."""
    changes = sorted(change for one in done for change in ((one.started, 1), (one.ended, -1)))
    at_once, processes = max(accumulate(step for _, step in changes)), len({one.process for one in done})
    return f"{len(done):,} chunks, up to {at_once:,} at once, in {processes:,} process{'es' * (processes > 1)}"
