"""Pack a corpus into rows of one length for a language model. With no flags it runs on the samples."""

from example_flags import parse

from tokenmill.transforms import ReadCorpus, Tokenize, WriteShards


def main(argv: list[str] | None = None) -> None:
    flags, pipeline = parse(
        __doc__, argv, input="samples/corpus", tokenizer="samples/tokenizer.json", output="out/packed-beam", length=128
    )
    pack = Tokenize(flags.tokenizer, pack=flags.length, keep=[])
    with pipeline:
        pipeline | ReadCorpus(flags.input) | pack | WriteShards(flags.output)


if __name__ == "__main__":
    main()
