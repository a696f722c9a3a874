"""Cut the texts of a collection into passages for retrieval."""

from typing import Unpack

from tokenmill.errors import ConfigError
from tokenmill.keywords import TokenizeKeywords
from tokenmill.rows.builder import TokenizerOrName
from tokenmill.rows.options import ExampleOptions
from tokenmill.signatures import spelled_out
from tokenmill.tokenizers.options import TokenizerOptions
from tokenmill.transforms.tokenize import Tokenize


class CutPassages(Tokenize):
    """Cuts each record's text into passages (chunks) of at most `max_tokens` tokens.

    It takes the same elements as `Tokenize`, and has its `with_rejects`. Each passage has `text`, `start`, `end` and
    `token_count`, and the record's other fields.

    Args:
        tokenizer: A tokenizer, or a name or path for `tokenmill.load`.
        **options: The options of `tokenmill passages`, such as `overlap` and `markdown`. `max_tokens` is required.

    >>> import apache_beam as beam
    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     texts = p | beam.Create(["The mill turns. Rye goes in."])
    ...     _ = texts | CutPassages("whitespace", max_tokens=4) | beam.Map(print)
    {'text': 'The mill turns.', 'start': 0, 'end': 15, 'token_count': 3}
    {'text': 'Rye goes in.', 'start': 16, 'end': 28, 'token_count': 3}
    """

    @spelled_out(TokenizerOptions, ExampleOptions)
    def __init__(self, tokenizer: TokenizerOrName, **options: Unpack[TokenizeKeywords]) -> None:
        if options.get("max_tokens") is None:
            raise ConfigError("CutPassages needs max_tokens, the most tokens that a passage may have")
        super().__init__(tokenizer, **options)
