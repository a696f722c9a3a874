"""Count a corpus's tokens, and write them with their counts as Parquet, in no particular order."""

import apache_beam as beam
import pyarrow as pa
from example_flags import parse

from tokenmill.transforms import CountTokens, ReadCorpus

SCHEMA = pa.schema([("token", pa.large_string()), ("count", pa.int64()), ("documents", pa.int64())])


def main(argv: list[str] | None = None) -> None:
    flags, pipeline = parse(__doc__, argv, input="samples/corpus", tokenizer="whitespace", output="out/token-counts")
    with pipeline:
        (
            pipeline
            | ReadCorpus(flags.input)
            | CountTokens(flags.tokenizer, document_frequency=True)
            | beam.Map(lambda batch: pa.Table.from_batches([batch]))
            | beam.io.WriteToParquetBatched(f"{flags.output}/counts", SCHEMA, file_name_suffix=".parquet")
        )


if __name__ == "__main__":
    main()
