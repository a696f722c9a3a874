"""From word counts to the files of a tokenizer. What loads Numba is imported when training starts."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

import msgspec

from tokenmill.counting.counters import Counter
from tokenmill.counting.counts import Counts
from tokenmill.counting.folder import CONFIG_FILE, config_bytes
from tokenmill.counting.options import TrainOptions
from tokenmill.counting.summary import ModelFigures, WordTotals
from tokenmill.counting.training.cutting import WordCounter
from tokenmill.errors import ConfigError
from tokenmill.output import metadata
from tokenmill.storage.files import Storage, absolute, join
from tokenmill.tokenizers.files import read_model_text

if TYPE_CHECKING:
    from tokenmill.tokenizers.huggingface.tokenizer import HuggingFaceTokenizer

MODEL_FILE, NEW_TOKENS_FILE = "tokenizer.json", "new_tokens.jsonl"
# The words of a model with byte fallback: letters or signs after at most one space, single digits, and white space.
_MARKED_WORDS = r"[ ▁]?[\p{L}\p{M}]+|[ ▁]?[^\s▁\p{L}\p{M}\p{N}]+|\p{N}|[ ▁]+(?![^\s▁\p{N}])|\n+|\t+|\s"


@dataclass(frozen=True)
class TrainedTokenizer:
    """The content of each file by name, and what it was trained on."""

    files: dict[str, bytes]
    figures: ModelFigures

    def save(self, folder: str | os.PathLike[str], storage: Storage | None = None) -> None:
        for name, content in self.files.items():
            (storage or Storage()).write(join(absolute(folder), name), content)


class Trainer:
    """The options with the files that they name read in, so that a worker needs nothing else."""

    def __init__(self, options: TrainOptions) -> None:
        options = TrainOptions(**{field.name: getattr(options, field.name) for field in fields(TrainOptions)})
        self._base: HuggingFaceTokenizer | None = None
        self._settings: dict[str, Any] = {}
        self._templates: dict[str, str] = {}
        self.counter: Counter
        if options.base:
            from tokenmill.counting.training.base_model import BaseWordCounter, load_base

            self._base, self._settings = load_base(options.base, options.revision)
            self._templates = dict(self._base.chat_templates)
            self.counter = BaseWordCounter(self._base, options.hold_out)
        elif options.algorithm == "bpe" and options.byte_fallback:
            self.counter = WordCounter(TrainOptions(split_pattern=_MARKED_WORDS, lowercase=options.lowercase))
        else:
            self.counter = WordCounter(options)
        if options.chat_template:
            self._templates = {"default": read_model_text(options.chat_template, "a chat template")}
            options = _with_tokens_of(self._templates["default"], options)
        self._options = options

    @property
    def fingerprint(self) -> str:
        """A digest of what is taken from files and does not show in the counts. Empty if there is nothing."""
        settings = config_bytes(self._settings)  # as JSON, since model_max_length is often beyond 64 bits
        return metadata.digest(settings, self._templates) if self._settings or self._templates else ""

    @property
    def names(self) -> list[str]:
        names = [MODEL_FILE, CONFIG_FILE, *map(_template_file, self._templates)]
        return (
            names + ["tokenizer.model"] * (self._options.algorithm == "unigram") + [NEW_TOKENS_FILE] * bool(self._base)
        )

    def train(self, ordered: Iterable[Counts]) -> TrainedTokenizer:
        """Train on word counts that come in `Vocab`'s order."""
        from tokenmill.counting.training.words import choose_words, plus

        options = self._options
        chosen = choose_words(ordered, options, self._base)
        figures = ModelFigures(options.vocab_size, plus(WordTotals(), chosen.words.counts), chosen.left_out)
        if self._base is None:
            files = _train_afresh(chosen.words, options)
        else:
            from tokenmill.counting.training.extend import extend

            made, measured = extend(self._base, chosen, options)
            lines = msgspec.json.Encoder().encode_lines(made.new_tokens)
            files = {NEW_TOKENS_FILE: lines, MODEL_FILE: msgspec.json.format(msgspec.json.encode(made.config))}
            added, measure = made.size - self._base.max_id - 1, measured if measured.tokens_before else None
            figures = msgspec.structs.replace(figures, size=made.size, added=added, held_out=measure)
        config = {"tokenizer_class": "PreTrainedTokenizerFast", **self._settings, **options.roles}
        others = {_template_file(name): template.encode() for name, template in self._templates.items()}
        return TrainedTokenizer({CONFIG_FILE: config_bytes(config), **others, **files}, figures)


def _train_afresh(words: Counts, options: TrainOptions) -> dict[str, bytes]:
    from tokenizers import processors

    from tokenmill.counting.training import bpe

    files = {}
    if options.algorithm == "unigram":
        from tokenmill.counting.training import unigram

        files["tokenizer.model"] = unigram.train_sentencepiece(words, options)
        tokenizer = unigram.as_tokenizer(files["tokenizer.model"])
    elif options.byte_fallback:
        from tokenmill.counting.training.byte_fallback import train_byte_fallback_bpe

        tokenizer = train_byte_fallback_bpe(words, options)
    else:
        trainers = {"byte-bpe": bpe.train_byte_bpe, "bpe": bpe.train_character_bpe, "wordpiece": bpe.train_wordpiece}
        tokenizer = trainers[options.algorithm](words, options)
    tokenizer.add_special_tokens(options.specials)
    if markers := options.markers:
        # A token's own spelling could be mistaken for the template's syntax, so each goes by its role.
        single = ["bos"] * options.add_bos + ["$A"] + ["eos"] * options.add_eos
        pair = single + [f"{part.replace('$A', '$B')}:1" for part in single]
        named = [
            {"id": role, "ids": [tokenizer.token_to_id(token)], "tokens": [token]} for role, token in markers.items()
        ]
        tokenizer.post_processor = processors.TemplateProcessing(single, pair, named)
    return {**files, MODEL_FILE: tokenizer.to_str(pretty=True).encode()}


def _with_tokens_of(template: str, options: TrainOptions) -> TrainOptions:
    """Check a chat template, and make special tokens of those that it spells, such as `<|im_start|>`."""
    from tokenmill.rows.chat.template import ChatTemplate

    text = ChatTemplate(template, str(options.chat_template), {}, datetime.min).literal_text
    for role in re.findall(r"\b([be]os)_token\b", template):
        if not options.base and f"{role}_token" not in options.roles:
            raise ConfigError(f"the chat template uses {role}_token; name one with --special-token '{role}=TOKEN'")
    spelled = dict.fromkeys(token for token in re.findall(r"<\|[\w:.-]+\|>", text) if token not in options.specials)
    return replace(options, special_token=(*options.named_tokens, *spelled))


def _template_file(name: str) -> str:
    if not re.fullmatch(r"[\w -][\w .-]*", name):
        raise ConfigError(f"the base model has a chat template named {name!r:.80}, which cannot be a file's name")
    return "chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja"
