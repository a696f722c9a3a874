"""Every use of a part of Beam that is not public. Each says what it gains, and what happens if Beam changes it."""

import tempfile
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import apache_beam as beam
import cloudpickle
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.errors import ConfigError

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


def with_fresh_tasks(translator: Any) -> Any:
    """Mend two things in the tasks that the Dask runner's translator makes.

    Beam shares a DoFn and the list for its output between the runs of a task, so one that is run again repeats its
    rows. And it drops timestamps between steps, which carry the order of rows. If the translator no longer keeps its
    bags where we look, the pipeline is refused.
    """
    from dask.bag import Bag

    class FreshBag(Bag):
        def map_partitions(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
            plain = Bag(self.dask, self.name, self.npartitions)  # type: ignore[no-untyped-call]
            return plain.map_partitions(_run_on_a_copy, function, *arguments, **keywords)  # type: ignore[no-untyped-call]

    def visit_transform(step: Any) -> None:
        if len(step.inputs) != 1 or (bag := bags.get(source := step.inputs[0].producer)) is None:
            return visit(step)  # type: ignore[no-any-return]
        is_pardo = type(step.transform) is beam.ParDo
        bags[source] = FreshBag(bag.dask, bag.name, bag.npartitions) if is_pardo else bag.map(_bare)  # type: ignore[no-untyped-call]
        visit(step)
        bags[source] = bag

    if not isinstance(bags := getattr(translator, "bags", None), dict):
        raise ConfigError("the Dask runner of this version of Beam could repeat rows; use another version or runner")
    visit, translator.visit_transform = translator.visit_transform, visit_transform
    return translator


def _run_on_a_copy(items: Any, function: Any, *arguments: Any, **keywords: Any) -> Any:
    arguments = cloudpickle.loads(cloudpickle.dumps(arguments))
    values = function(items, *arguments, **keywords)
    stamped = getattr(arguments[-1], "values", ())
    return stamped if len(stamped) == len(values) else values


def _bare(element: Any) -> Any:
    return element.value if isinstance(element, WindowedValue) else element
