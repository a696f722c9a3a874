"""The command line that the example-building jobs in this folder share."""

import argparse

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions


def parse(description: str, argv: list[str] | None, **defaults: str | int) -> tuple[argparse.Namespace, beam.Pipeline]:
    """A flag for each of `defaults`, and an empty pipeline that takes all other flags."""
    parser = argparse.ArgumentParser(description=description)
    # Beam's own default runner is a download.
    for name, default in {**defaults, "runner": "FnApiRunner"}.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default, help=f"({default})")
    flags, beam_flags = parser.parse_known_args(argv)
    return flags, beam.Pipeline(flags.runner, PipelineOptions(beam_flags))
