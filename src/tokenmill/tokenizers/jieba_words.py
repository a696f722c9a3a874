"""Chinese word segmentation, run by a private instance of `jieba`."""

import functools
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from tokenmill.errors import ConfigError, InputError, ModelError
from tokenmill.tokenizers.base import Common, FastPath
from tokenmill.tokenizers.files import FilePath, read_model_text
from tokenmill.tokenizers.state import derived
from tokenmill.tokenizers.word_level import WordTokenizer
from tokenmill.vocab.vocab import VocabSource

_HAN = re.compile("[\u4e00-\u9fd5]+")
# jieba's time is quadratic in an unbroken run of characters that are not in its dictionary.
_LONGEST_RUNS = {
    "Chinese characters": (_HAN, 20_000),
    "letters, digits and Chinese characters": (re.compile("[\u4e00-\u9fd5a-zA-Z0-9+#&._%-]+"), 500_000),
}
_ENTRY = re.compile(r"[^ ]+ [0-9]+( .*)?")
_USER_ENTRY = re.compile(r"(.+?)(?: ([0-9]+))?(?: [a-z]+)?")


class JiebaTokenizer(WordTokenizer):
    """jieba's precise mode with its HMM.

    `dictionary` replaces the bundled one. `user_dictionary` (lines of `word [frequency] [tag]`) and `user_words`
    (words, or words with their frequencies) add to it.
    """

    _library_limit = 4 * 2**20

    def __init__(
        self,
        dictionary: FilePath | None = None,
        vocab: VocabSource | None = None,
        *,
        user_dictionary: FilePath | None = None,
        user_words: Iterable[str] | Mapping[str, int | None] = (),
        **common: Unpack[Common],
    ) -> None:
        super().__init__(vocab, **common)
        self._dictionary = None if dictionary is None else _read_dictionary(dictionary)
        self._user_words: tuple[tuple[str, int | None], ...] = ()
        if user_dictionary is not None:
            self.load_userdict(user_dictionary)
        if not isinstance(user_words, Mapping):
            user_words = dict.fromkeys([user_words] if isinstance(user_words, str) else user_words)
        self._add(user_words.items())

    def add_word(self, word: str, freq: int | None = None) -> None:
        """Add a word, by default with a frequency just high enough for it to be cut out whole."""
        self._add([(word, freq)])

    def del_word(self, word: str) -> None:
        self._add([(word, 0)])

    def load_userdict(self, path: FilePath) -> None:
        lines = read_model_text(path, "a jieba user dictionary").split("\n")
        entries = [entry.groups() for line in lines if (entry := _USER_ENTRY.fullmatch(line.strip()))]
        self._add((word, None if frequency is None else int(frequency)) for word, frequency in entries)

    def _add(self, words: Iterable[tuple[str, int | None]]) -> None:
        words = tuple(words)
        for word, frequency in words:
            if not (word and isinstance(word, str) and isinstance(frequency or 0, int) and (frequency or 0) >= 0):
                raise ConfigError(f"expected a word and a frequency from 0 up, not {word!r} and {frequency!r}")
        self._user_words += words

    @derived
    def library(self) -> Any:
        import jieba

        library = jieba.Tokenizer()
        # Filled by hand, since jieba's own start-up trusts a cache file in the shared temporary folder.
        frequencies, library.total = _frequencies(self._dictionary)
        library.FREQ, library.initialized = dict(frequencies) if self._user_words else frequencies, True
        for word, frequency in self._user_words:
            if frequency == 0:  # jieba would record this deletion for every instance in the process
                library.FREQ.update({word[:end]: library.FREQ.get(word[:end], 0) for end in range(1, len(word))})
                library.FREQ[word] = 0
            else:
                library.add_word(word, frequency)
        return library

    @derived
    def deleted_words(self) -> set[str]:
        """Words that are cut into characters if the HMM finds them."""
        return {word for word, frequency in dict(self._user_words).items() if frequency == 0 and _HAN.fullmatch(word)}

    def _build_engine(self) -> FastPath | None:
        from importlib.metadata import version

        from tokenmill.engine.build import build_tables
        from tokenmill.engine.models.segmenter import Segmenter, build_segmenter
        from tokenmill.engine.slices import Slices

        def build() -> Segmenter:
            from jieba import finalseg

            return build_segmenter(self.library.FREQ, self.library.total, self.deleted_words, finalseg)

        segmenter = build_tables((self._dictionary, self._user_words, version("jieba")), build)
        return segmenter and Slices(segmenter.split)

    def find_tokens(self, text: str) -> list[str]:
        for what, (run, limit) in _LONGEST_RUNS.items():
            if len(text) > limit and max(map(len, run.findall(text)), default=0) > limit:
                raise InputError(f"the jieba library cannot afford an unbroken run of over {limit:,} {what}")
        tokens: list[str] = self.library.lcut(text)
        if deleted := self.deleted_words:
            return [part for token in tokens for part in (token if token in deleted else [token])]
        return tokens

    def _join(self, tokens: Sequence[str]) -> str:
        return "".join(tokens)


def _read_dictionary(path: FilePath) -> str:
    expected = "a jieba dictionary with `word frequency [tag]` lines"
    lines = [line.strip(" \t\r") for line in read_model_text(path, expected).split("\n")]
    for number, line in enumerate(lines, 1):
        if line and not _ENTRY.fullmatch(line):
            raise ModelError(f"{path} is not {expected}: line {number} is {line[:60]!r}")
    if not any(int(line.split(" ")[1]) for line in lines if line):
        raise ModelError(f"{path} is not {expected}: it has no word with a frequency")
    return "\n".join(filter(None, lines))


@functools.lru_cache(maxsize=1)
def _frequencies(dictionary: str | None) -> tuple[dict[str, int], int]:
    import jieba

    file = jieba.Tokenizer().get_dict_file() if dictionary is None else io.BytesIO(dictionary.encode())
    parsed: tuple[dict[str, int], int] = jieba.Tokenizer.gen_pfdict(file)
    return parsed
