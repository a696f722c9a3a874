"""Unigram models, trained by sentencepiece from word counts."""

import io
import re
from collections.abc import Iterator
from typing import Any

import sentencepiece
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from tokenmill.counting.counts import Counts
from tokenmill.counting.options import TrainOptions
from tokenmill.errors import ConfigError, InputError
from tokenmill.tokenizers.sentence_piece_proto import ModelProto

# The library adds up floats thread by thread, so the result depends on this number. It must not follow the machine.
_THREADS = 8
_DOUBLED_FROM = 4
# Its time grows with the square of a word's length. No piece is over 16 characters, so cutting changes next to nothing.
_LONGEST_WORD = 1000
_LONGEST_PIECE = 512  # the most that the library allows
# The tokenizers library can find a byte's piece in text that spells it, such as `<0x41>`, unless it scores this badly
# and each of those characters is a piece.
_BYTE_SCORE, _BYTE_TYPE = -1000.0, 6


def train_sentencepiece(words: Counts, options: TrainOptions) -> bytes:
    """The content of a .model file."""
    # The library keeps longer special tokens from being learned, but a character cannot be done without.
    for token in options.specials:
        if len(token) == 1 and any(token in f"▁{word}" for word in words.strings()):
            raise ConfigError(options.clashing(token))
    settings: dict[str, Any] = {"bos_id": -1, "eos_id": -1, "pad_id": -1}
    for role, token in options.roles.items():
        if (name := role.removesuffix("_token")) in ("unk", "bos", "eos", "pad"):
            settings |= {f"{name}_id": options.specials.index(token), f"{name}_piece": token}
    # These fill the lowest ids that have no role, which keeps the order of the special tokens.
    if others := [token for token in options.specials if token not in settings.values()]:
        settings["control_symbols"] = others
    if options.max_token_length:
        settings["max_sentencepiece_length"] = min(options.max_token_length, _LONGEST_PIECE)
    if options.byte_fallback:
        settings |= {"byte_fallback": True, "required_chars": "<>x0123456789ABCDEF"}
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=_lines(words),
            input_format="tsv",
            model_writer=model,
            vocab_size=options.vocab_size,
            normalization_rule_name="nmt_nfkc_cf" if options.lowercase else "nmt_nfkc",
            character_coverage=0.9995 if options.byte_fallback else 1.0,
            max_sentence_length=2**30,
            num_threads=_THREADS,
            minloglevel=2,
            **settings,
        )
    except (RuntimeError, ValueError) as error:
        if found := re.search(r"too high .* <= (\d+)", str(error)):
            raise ConfigError(options.too_large(int(found[1]))) from None
        if found := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise ConfigError(options.too_small(int(found[1]) - len(options.specials))) from None
        raise InputError(f"sentencepiece cannot train on these words: {error}") from None
    return model.getvalue()


def _lines(words: Counts) -> Iterator[str]:
    """`word<TAB>count`, with frequent words two to a line at half the count.

    The library seeds its pieces with substrings that are followed by different things. A word that is always alone
    on its line would never become a piece whole, which costs about 1% more tokens.
    """
    for whole, count in zip(words.strings(), words.counts.tolist(), strict=True):
        pairs = count // 2 if count >= _DOUBLED_FROM else 0
        for start in range(0, len(whole), _LONGEST_WORD):
            word = whole[start : start + _LONGEST_WORD]
            if pairs:
                yield f"{word} {word}\t{pairs}"
            if count > 2 * pairs:
                yield f"{word}\t{count - 2 * pairs}"


def as_tokenizer(model: bytes) -> Tokenizer:
    proto = ModelProto.FromString(model)
    pieces = [(piece.piece, _BYTE_SCORE if piece.type == _BYTE_TYPE else piece.score) for piece in proto.pieces]
    has_bytes = any(piece.type == _BYTE_TYPE for piece in proto.pieces)
    tokenizer = Tokenizer(models.Unigram(pieces, proto.trainer_spec.unk_id, has_bytes))
    tokenizer.normalizer = normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    from_bytes = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(from_bytes) if has_bytes else decoders.Metaspace()
    return tokenizer
