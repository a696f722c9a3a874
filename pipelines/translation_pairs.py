"""Cut English with Moses and its Chinese translation with jieba. With no flags it runs on the samples."""

from example_flags import parse

import tokenmill
from tokenmill.transforms import ReadCorpus, Tokenize, WriteShards


def main(argv: list[str] | None = None) -> None:
    flags, pipeline = parse(__doc__, argv, input="samples/examples/translations.jsonl", output="out/translations-beam")
    english, chinese = tokenmill.create("moses", "en"), tokenmill.create("jieba")
    with pipeline:
        (
            pipeline
            | ReadCorpus(flags.input, text_column="en", keep=["id", "zh"])
            | Tokenize(english, text_column="en", extra_columns={"zh": chinese}, append_eos=True, eos_token="</s>")
            | WriteShards(flags.output)
        )


if __name__ == "__main__":
    main()
