"""Turn entity spans into a BIO tag for each token. With no flags it runs on the samples."""

from example_flags import parse

from tokenmill.transforms import ReadCorpus, Tokenize, WriteShards

SAMPLES = {"input": "samples/examples/entities.jsonl", "tokenizer": "samples/tokenizer.json", "labels": "PER,LOC,ORG"}


def main(argv: list[str] | None = None) -> None:
    flags, pipeline = parse(__doc__, argv, output="out/entities-beam", max_length=128, **SAMPLES)
    tag = Tokenize(
        flags.tokenizer, span_column="entities", labels=flags.labels, max_length=flags.max_length, attention_mask=True
    )
    with pipeline:
        pipeline | ReadCorpus(flags.input, keep=["id", "entities"]) | tag | WriteShards(flags.output)


if __name__ == "__main__":
    main()
