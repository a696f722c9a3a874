"""Build a vocabulary of words and write the corpus as its ids, in one pipeline."""

from pathlib import Path

import apache_beam as beam
from example_flags import parse

from tokenmill import Vocab
from tokenmill.transforms import ApplyVocab, BuildVocab, CountTokens, ReadCorpus, Tokenize, WriteShards


def save(vocab: Vocab, path: Path) -> Vocab:
    path.parent.mkdir(parents=True, exist_ok=True)
    vocab.save(path)
    return vocab


def main(argv: list[str] | None = None) -> None:
    flags, pipeline = parse(
        __doc__, argv, input="samples/corpus", tokenizer="whitespace", min_count=2, output="out/words"
    )
    with pipeline:
        words = pipeline | ReadCorpus(flags.input) | Tokenize(flags.tokenizer)
        vocab = (
            words
            | CountTokens()
            | BuildVocab(min_count=flags.min_count)
            | beam.Map(save, Path(flags.output, "vocab.json").resolve())
        )
        words | ApplyVocab(vocab) | WriteShards(f"{flags.output}/shards")


if __name__ == "__main__":
    main()
