"""Any Beam runner other than the local one.

The pipeline uses only single-output ParDos and one list side input, which every runner gets right. Its elements are
numbers: the task and the chunks wait in storage, so the job graph stays small whatever the plan or the tokenizer.
"""

import pickle
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import create_runner

from tokenmill.errors import ConfigError
from tokenmill.formats.metadata import META
from tokenmill.formats.storage import Storage, StorageError, join
from tokenmill.pipelines.progress import Progress, Report
from tokenmill.pipelines.run_options import RunOptions
from tokenmill.pipelines.runner import Item, Result
from tokenmill.transforms.chunks import RunChunks, StagedWork


class ClusterRunner:
    def __init__(self, options: RunOptions, progress: Progress) -> None:
        self._options = options
        self._progress = progress
        self._storage = Storage(getattr(options, "storage_option", ()))
        try:
            self._beam_runner = create_runner(options.runner)
        except ValueError:
            raise ConfigError(f"--runner {options.runner} is neither local nor a runner that Beam knows") from None

    def map(
        self,
        task: Callable[[Item, Report], Result],
        chunks: Sequence[Item],
        *,
        sizes: Sequence[int],
        label: str,
        scratch: str,
    ) -> list[Result]:
        if not chunks:
            return []
        work = StagedWork(self._storage, join(scratch, META, "runner", uuid.uuid4().hex))
        self._progress.start(label, 0)
        try:
            self._storage.write(work.url, pickle.dumps((task, chunks), pickle.HIGHEST_PROTOCOL))
            with beam.Pipeline(self._beam_runner, PipelineOptions(list(self._options.beam_options))) as pipeline:
                pipeline | label >> RunChunks(work, len(chunks))
            return work.results(len(chunks))
        except Exception as error:
            raise work.error() or error from None
        finally:
            self._progress.finish()
            with suppress(StorageError):
                for file in self._storage.files(work.folder):
                    self._storage.remove(file.url)
