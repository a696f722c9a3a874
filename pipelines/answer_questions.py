"""Pair each question with windows of its context, and locate the answer. With no flags it runs on the samples."""

from example_flags import parse

import tokenmill
from tokenmill.transforms import ReadCorpus, Tokenize, WriteShards

SAMPLES = {"input": "samples/examples/questions.jsonl", "tokenizer": "samples/tokenizer.json"}


def main(argv: list[str] | None = None) -> None:
    flags, pipeline = parse(__doc__, argv, output="out/questions-beam", max_length=96, overlap=32, **SAMPLES)
    tokenizer = tokenmill.load(flags.tokenizer)
    windows = Tokenize(
        tokenizer,
        text_column="question",
        pair_column="context",
        answer_column="answers",
        max_length=flags.max_length,
        overlap=flags.overlap,
        pad=True,
        pad_token=tokenizer.roles.get("pad_token", tokenizer.roles.get("eos_token")),
    )
    with pipeline:
        questions = pipeline | ReadCorpus(flags.input, text_column="question", keep=["id", "context", "answers"])
        questions | windows | WriteShards(flags.output)


if __name__ == "__main__":
    main()
