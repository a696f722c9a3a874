"""Running the `tokenizers` library on one text, with the corrections that keep its offsets on the right characters."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import tokenizers

from tokenmill.arrays.batch import Wanted
from tokenmill.errors import InputError
from tokenmill.tokenizers.columns import Pieces
from tokenmill.tokenizers.huggingface.config import Config, normalize_with, steps, with_anchored_charsmaps
from tokenmill.tokenizers.huggingface.trimming import Trim, without_trimming


class Library:
    """A loaded tokenizer.json. `matched` are the added tokens that a text can match; errors call the model `name`."""

    def __init__(self, config: Config, name: str, matched: Sequence[Config] = (), trim: Trim | None = None) -> None:
        self._name, self._charsmap = name, first_charsmap(config)
        self._trim = trim if trim and trim.real else None
        # `encode` deals with the start of the text; added tokens and earlier steps make other starts.
        if self._charsmap is not None and (matched or next(steps(config["normalizer"]))["type"] != "Precompiled"):
            config = with_anchored_charsmaps(config)
        if self._trim is not None:
            config = {**config, "post_processor": without_trimming(config["post_processor"])}
        self.tokenizer = tokenizers.Tokenizer.from_buffer(msgspec.json.encode(config))
        self.tokenizer.encode_special_tokens = not any(token["special"] for token in matched)
        self._raw_added = {self.tokenizer.token_to_id(token["content"]) for token in matched if not token["normalized"]}

    def split(self, text: str, wanted: Wanted) -> Pieces:
        if wanted.offsets == "none" and not wanted.tokens and not wanted.word_ids:
            return Pieces(None, self.encode(text, with_offsets=False)[0].ids)
        found, skipped = self.encode(text)
        offsets = None if wanted.offsets == "none" else found.offsets
        if offsets and skipped:
            offsets = [(start + skipped, end + skipped) for start, end in offsets]
        if offsets and self._trim is not None:
            offsets = self._trim.apply(text, found.ids, found.tokens, offsets)
        word_ids = found.word_ids if wanted.word_ids else None
        return Pieces(found.tokens if wanted.tokens else None, found.ids, offsets, word_ids)

    def encode(self, text: str, with_offsets: bool = True) -> tuple[Any, int]:
        """The library's `Encoding`, and how many leading characters it was not shown."""
        skipped = 0 if self._charsmap is None else _deleted_prefix(text, self._charsmap)
        if skipped and self._raw_added:
            # Such an added token is found before anything is deleted, and keeps the characters that it takes.
            whole = self._encode(text, with_offsets=True)
            if whole.offsets and whole.offsets[0][0] < skipped and whole.ids[0] in self._raw_added:
                return whole, 0
        return self._encode(text[skipped:], with_offsets), skipped

    def _encode(self, text: str, with_offsets: bool) -> Any:
        encode_batch = self.tokenizer.encode_batch if with_offsets else self.tokenizer.encode_batch_fast
        try:
            # A batch of one runs on this thread. More would wait on the library's pool, for ever in a forked child.
            return encode_batch([text], add_special_tokens=False)[0]
        except Exception as error:
            if type(error) is not Exception:
                raise
            raise InputError(f"{self._name} cannot tokenize this text: {error}") from None


def first_charsmap(config: Config) -> Callable[[str], str] | None:
    """The first `Precompiled` normalizer, on its own."""
    found = [step for step in steps(config.get("normalizer")) if step.get("type") == "Precompiled"]
    return normalize_with(found[:1]) if found else None


def _deleted_prefix(text: str, normalize: Callable[[str], str]) -> int:
    """How many leading characters `normalize` deletes. The library would shift every offset left by as many."""
    count = 0
    while count < len(text) and not normalize(text[count]):
        if normalize(text[count : count + 8]) != normalize(text[count + 1 : count + 8]):
            break  # it is replaced together with the marks that follow it
        count += 1
    return count
