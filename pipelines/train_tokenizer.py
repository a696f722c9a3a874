"""Train a subword tokenizer on a corpus."""

from example_flags import parse

from tokenmill.transforms import ReadCorpus, TrainTokenizer, WriteTokenizer


def main(argv: list[str] | None = None) -> None:
    flags, pipeline = parse(
        __doc__, argv, input="samples/corpus", algorithm="wordpiece", vocab_size=400, output="out/wordpiece"
    )
    with pipeline:
        (
            pipeline
            | ReadCorpus(flags.input)
            | TrainTokenizer(algorithm=flags.algorithm, vocab_size=flags.vocab_size, lowercase=True)
            | WriteTokenizer(flags.output, overwrite=True)
        )


if __name__ == "__main__":
    main()
