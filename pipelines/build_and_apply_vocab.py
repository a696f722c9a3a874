"""Build a vocabulary of words and write the corpus as its ids, in one pipeline."""

from example_flags import parse

from tokenmill.transforms import ApplyVocab, BuildVocab, CountTokens, ReadCorpus, Tokenize, WriteShards, WriteVocab


def main(argv: list[str] | None = None) -> None:
    flags, pipeline = parse(
        __doc__, argv, input="samples/corpus", tokenizer="whitespace", min_count=2, output="out/words"
    )
    with pipeline:
        words = pipeline | ReadCorpus(flags.input) | Tokenize(flags.tokenizer)
        vocab = words | CountTokens() | BuildVocab(min_count=flags.min_count) | WriteVocab(flags.output)
        words | ApplyVocab(vocab) | WriteShards(f"{flags.output}/shards")


if __name__ == "__main__":
    main()
