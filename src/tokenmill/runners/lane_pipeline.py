"""The Beam pipeline of a local run."""

import logging
from collections.abc import Iterable

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import fn_runner

from tokenmill.runners.lanes import Lanes

# Beam copies a step's arguments by pickling them, so the step gets a key to the live object.
_RUNNING: dict[int, Lanes] = {}

# Beam warns that in-memory workers do not run in parallel. They are threads, and ours only wait on processes.
logging.getLogger(fn_runner.__name__).addFilter(lambda record: "direct_num_workers" not in str(record.msg))


def run_lanes(lanes: Lanes) -> None:
    """Run every lane to its end. The in-memory mode opens no socket and downloads nothing."""
    options = PipelineOptions([], direct_num_workers=len(lanes), direct_running_mode="in_memory")
    _RUNNING[id(lanes)] = lanes
    try:
        with beam.Pipeline(fn_runner.FnApiRunner(), options) as pipeline:
            numbers = pipeline | beam.Impulse() | "Lanes" >> beam.FlatMap(_number_lanes, len(lanes))
            # Grouping deals one lane to each of the runner's threads, and takes less to set up than a Reshuffle.
            numbers | "Deal" >> beam.GroupByKey() | "RunChunks" >> beam.Map(_run_lane, id(lanes))
    finally:
        del _RUNNING[id(lanes)]


def _number_lanes(_: bytes, count: int) -> list[tuple[int, None]]:
    return [(lane, None) for lane in range(count)]


def _run_lane(dealt: tuple[int, Iterable[None]], key: int) -> None:
    _RUNNING[key].run(dealt[0])
