"""What a job asks of a runner: to run a function over chunks of work, as a Beam pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tokenmill.runners.progress import Progress, Report

if TYPE_CHECKING:
    from tokenmill.output.output_folder import OutputFolder

Item = TypeVar("Item")
Result = TypeVar("Result")


class Step(NamedTuple):
    """The chunks come largest first, and `size` is their bytes."""

    task: Callable[[Any, Report], Any]
    chunks: Sequence[Any]
    size: int
    label: str
    scratch: "OutputFolder"


class Runner(ABC):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def map(
        self,
        task: Callable[[Item, Report], Result],
        chunks: Sequence[Item],
        *,
        sizes: Sequence[int],
        label: str,
        scratch: "OutputFolder",
    ) -> list[Result]:
        """Return `task(chunk, report)` for each chunk, in order, or raise the first error of a task.

        The task, the chunks and the results must pickle, and the results should be small. The task is sent once to
        each process, and a `prepare()` method, if it has one, is called before its first chunk. A runner may repeat
        a chunk, so a task must write the same files each time. `sizes` are the chunks' bytes, and `scratch` is a
        folder that every worker can reach, for the runner's own temporary files.
        """
        if not chunks:
            return []
        # Largest first, so that no core waits long at the end, whether chunks are claimed or dealt out in turn.
        order = sorted(range(len(chunks)), key=lambda index: -sizes[index])
        try:
            results = self._run(Step(task, [chunks[index] for index in order], sum(sizes), label, scratch))
        finally:
            self._progress.finish()
        by_index = dict(zip(order, results, strict=True))
        return [by_index[index] for index in range(len(chunks))]

    @abstractmethod
    def _run(self, step: Step) -> list[Any]:
        """Start the step's progress, and give the results in the order of its chunks."""

    @abstractmethod
    def close(self) -> None:
        """End every process that the runner started."""
