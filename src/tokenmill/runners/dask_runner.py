"""Keep Beam's Dask runner from giving a wrong result in silence.

It runs only a pipeline's last leaf, keeps a task's output for the task's next run, sends every tagged output to every
consumer, and ignores windows. The first two are put right here, and the others refused.
"""

import copy
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.pvalue import PCollection
from apache_beam.runners.runner import PipelineResult, PipelineRunner

from tokenmill.errors import ConfigError
from tokenmill.runners.beam_internals import with_mended_tasks

DASK_RUNNER = "apache_beam.runners.dask.dask_runner.DaskRunner"
"""Beam has no short name for it."""


def is_dask(runner: PipelineRunner) -> bool:
    """By name, since importing that runner needs Dask."""
    return any(kind.__name__ in ("DaskRunner", _WholePipeline.__name__) for kind in type(runner).__mro__)


def adapt_to_dask(pipeline: beam.Pipeline, one_element_a_task: bool = False) -> None:
    """Every transform calls this as it is applied. The checks wait for `run`, when the whole graph is known."""
    if not is_dask(pipeline.runner):
        return
    if not isinstance(pipeline.runner, _WholePipeline):
        pipeline.runner = _WholePipeline(pipeline.runner)
    if one_element_a_task:
        from apache_beam.runners.dask.dask_runner import DaskOptions

        # By default 128 chunks would make one task, whose output must all fit in memory.
        options = pipeline.options.view_as(DaskOptions)
        if not options.npartitions and not options.partition_size:
            options.partition_size = 1


class _WholePipeline(PipelineRunner):
    def __init__(self, dask: Any) -> None:
        self._dask = dask

    def is_fnapi_compatible(self) -> bool:
        return False

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> PipelineResult:
        pipeline.visit(graph := _Graph())
        if len(leaves := graph.leaves()) > 1:
            ends = [leaf | f"EndOfBranch{number}" >> beam.FlatMap(_nothing) for number, leaf in enumerate(leaves)]
            ends | "EveryBranch" >> beam.Flatten()
        dask = copy.copy(self._dask)
        dask.to_dask_bag_visitor = lambda *settings: with_mended_tasks(self._dask.to_dask_bag_visitor(*settings))
        result: PipelineResult = dask.run_pipeline(pipeline, options)
        return result


class _Graph(PipelineVisitor):
    def __init__(self) -> None:
        self._made: list[PCollection[Any]] = []
        self._used: set[int] = set()

    def leaves(self) -> list[PCollection[Any]]:
        return [made for made in self._made if id(made) not in self._used]

    def visit_transform(self, transform_node: AppliedPTransform) -> None:
        step, outputs = transform_node.full_label, list(transform_node.outputs.values())
        collections = [output for output in outputs if isinstance(output, PCollection)]
        if len(outputs) > 1 or len(collections) < len(outputs):
            raise ConfigError(
                f"Beam's Dask runner mixes up the tagged outputs of {step!r}; use Filter, or another runner"
            )
        transform = transform_node.transform
        is_windowed = isinstance(transform, beam.WindowInto) and not transform.windowing.is_default()
        if is_windowed or not all(made.is_bounded for made in collections):
            raise ConfigError(f"Beam's Dask runner has no windows or streams, which {step!r} needs; use another runner")
        self._made += collections
        self._used.update(map(id, [*transform_node.inputs, *(side.pvalue for side in transform_node.side_inputs)]))


def _nothing(_: object) -> tuple[()]:
    return ()
