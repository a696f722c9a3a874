"""A Beam job of your own around tokenmill's transforms: drop short documents, tokenize the rest, write shards.

python pipelines/filter_and_tokenize.py samples/corpus --tokenizer samples/tokenizer.json --output out/filtered

Any other flag, such as --runner, goes to Beam.
"""

import argparse

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.options.pipeline_options import PipelineOptions

import tokenmill
from tokenmill.transforms import ReadCorpus, Tokenize, WriteShards


def drop_short(batch: pa.RecordBatch, min_characters: int) -> pa.RecordBatch:
    return batch.filter(pc.greater_equal(pc.utf8_length(batch["text"]), min_characters))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("input")
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--output", required=True)
    parser.add_argument("--min-characters", type=int, default=80)
    # Beam's own default downloads a runner.
    parser.add_argument("--runner", default="FnApiRunner")
    arguments, beam_flags = parser.parse_known_args(argv)

    with beam.Pipeline(arguments.runner, PipelineOptions(beam_flags)) as pipeline:
        (
            pipeline
            | ReadCorpus(arguments.input)
            | beam.Map(drop_short, arguments.min_characters)
            | Tokenize(tokenmill.load(arguments.tokenizer))
            | WriteShards(arguments.output)
        )


if __name__ == "__main__":
    main()
