"""The vocabulary that gives ids to a word-level tokenizer's tokens."""

from collections.abc import Callable
from functools import partial

from tokenmill.errors import InputError
from tokenmill.vocab.vocab import Vocab, VocabSource, load_vocab


class MissingTokenError(InputError, KeyError):
    """The token, and its place among those that were looked up."""

    def __str__(self) -> str:
        return (
            f"the vocabulary has no id for {self.args[0]!r:.80} and no unknown token; "
            "use a vocab.json that names one, or --hash-buckets"
        )


def load_for_words(source: VocabSource) -> Vocab:
    """A `Vocab`, a file or a URL. Only in a layout that cannot record roles is `<unk>` taken for the unknown token."""
    load: Callable[..., Vocab] = partial(load_vocab, source)
    if isinstance(source, str) and "://" in source:
        from tokenmill.storage.files import Storage, absolute
        from tokenmill.storage.options import redact

        load = partial(Vocab.from_bytes, Storage().read(absolute(source)), redact(source))
    vocab = load()
    return load(unk_token="<unk>") if not vocab.roles and "<unk>" in vocab else vocab
