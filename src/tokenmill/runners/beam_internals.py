"""Every use of a part of Beam that is not public. Each says what it gains, and what happens if Beam changes it."""

import inspect
import tempfile
import uuid
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import apache_beam as beam
import cloudpickle
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.errors import ConfigError

FEW_ELEMENTS = "FewElements"
"""The label of a `GroupByKey` that one Dask task can do. Dask's own shuffle takes up to 64 tasks for each partition."""

_JOB_SERVERS = {
    "flink": ("FlinkJarJobServer", "flink_job_server_jar"),
    "spark": ("SparkJarJobServer", "spark_job_server_jar"),
    "prism": ("PrismJobServer", "prism_location"),
}


def runs_in_this_process(pipeline: beam.Pipeline) -> bool:
    """Whether the pipeline's workers are threads of this process, so that a model can stay out of its graph.

    That saves compressing the model with bzip2 several times. If Beam hides the runner's environment, the answer is
    no, and the model travels in the graph as it does on other runners.
    """
    environment = getattr(pipeline.runner, "_default_environment", None)
    is_embedded = type(pipeline.runner) is FnApiRunner and isinstance(environment, EmbeddedPythonEnvironment)
    return is_embedded and pipeline.options.view_as(DirectOptions).direct_running_mode == "in_memory"


def loopback_workers_are_private() -> bool:
    """Whether Beam's `LOOPBACK` workers listen on loopback alone. Before Beam took a `host`, they did not.

    If we cannot tell, the answer is no.
    """
    from apache_beam.runners.worker import worker_pool_main

    start = getattr(getattr(worker_pool_main, "BeamFnExternalWorkerPoolServicer", None), "start", None)
    host = inspect.signature(start).parameters.get("host") if start else None
    return host is not None and host.default == "localhost"


def download_engine(name: str, flags: Sequence[str]) -> list[str]:
    """Have Beam download an engine now, since it will start where there is no network. Gives the flag that names it.

    Beam has no public call for this. If these change, the user is asked to name the file.
    """
    server, flag = _JOB_SERVERS[name]
    if (named := PipelineOptions(flags).get_all_options()[flag]) and "://" not in named:
        return []
    with tempfile.TemporaryDirectory() as unused:  # or Beam would make one and leave it
        try:
            kind = getattr(import_module(f"apache_beam.runners.portability.{name}_runner"), server)
            command = kind(PipelineOptions(flags, artifacts_dir=unused)).subprocess_cmd_and_endpoint()[0]
        except Exception as error:
            raise ConfigError(f"{name} could not be downloaded ({error}); name a copy with -- --{flag} FILE") from None
    return [f"--{flag}={command[command.index('-jar') + 1 if '-jar' in command else 0]}"]


def with_mended_tasks(translator: Any) -> Any:
    """Mend the tasks that the Dask runner's translator makes.

    Beam shares a DoFn and the list for its output between the runs of a task, so one that is run again repeats its
    rows. It drops timestamps between steps, and those carry the order of rows. And it gives all steps one name, so
    Dask takes the slow ones for quick, and leaves them all to one worker. If the translator no longer keeps its bags
    where we look, the pipeline is refused.
    """
    import dask.bag

    new_bag: Any = dask.bag.Bag

    class ParDoInput(dask.bag.Bag):
        def map_partitions(self, func: Any, *args: Any, **kwargs: Any) -> Any:
            plain = new_bag(self.dask, self.name, self.npartitions)
            return plain.map_partitions(_OnACopy(func), *args, **kwargs)

    def visit_transform(step: Any) -> None:
        if len(step.inputs) != 1 or (bag := bags.get(source := step.inputs[0].producer)) is None:
            visit(step)
            return
        is_few = step.full_label.endswith(f"/{FEW_ELEMENTS}/GroupByKey")
        if type(step.transform) is beam.ParDo:
            bags[source] = ParDoInput(bag.dask, bag.name, bag.npartitions)
        else:
            bags[source] = (bag.repartition(1) if is_few else bag).map(_bare)
        visit(step)
        bags[source] = bag
        if is_few:
            bags[step] = bags[step].repartition(bag.npartitions)

    bags: Any = getattr(translator, "bags", None)
    if not isinstance(bags, dict):
        raise ConfigError("the Dask runner of this version of Beam could repeat rows; use another version or runner")
    visit, translator.visit_transform = translator.visit_transform, visit_transform
    return translator


class _OnACopy:
    def __init__(self, function: Any) -> None:
        self._function, self.__name__ = function, f"pardo_{uuid.uuid4().hex[:8]}"

    def __call__(self, items: Any, *arguments: Any, **keywords: Any) -> Any:
        arguments = cloudpickle.loads(cloudpickle.dumps(arguments))
        values = self._function(items, *arguments, **keywords)
        stamped = getattr(arguments[-1], "values", ())
        return stamped if len(stamped) == len(values) else values


def _bare(element: Any) -> Any:
    return element.value if isinstance(element, WindowedValue) else element
