"""BPE over characters with `▁` for a space, which spells any character that it lacks in bytes, as Gemma's does."""

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers

from tokenmill.counting.counts import Counts
from tokenmill.counting.options import TrainOptions
from tokenmill.counting.training.base_model import SPACE_MARK
from tokenmill.counting.training.bpe import characters_of
from tokenmill.counting.training.extend import grow
from tokenmill.errors import ConfigError


def train_byte_fallback_bpe(words: Counts, options: TrainOptions) -> Tokenizer:
    known = [*options.specials, *(f"<0x{byte:02X}>" for byte in range(256)), SPACE_MARK]
    points, bounds = characters_of(words)
    symbols = points.astype(np.int32) + len(known)
    symbols[(points == ord(" ")) | (points == ord(SPACE_MARK))] = len(known) - 1
    wanted = options.vocab_size - len(known)
    growth = grow(known, symbols, bounds, words.counts, wanted, options.max_token_length)
    if len(growth.tokens) < wanted:
        raise ConfigError(options.too_large(len(known) + len(growth.tokens)))
    if clashes := sorted(set(options.specials).intersection([*known[len(options.specials) :], *growth.tokens])):
        raise ConfigError(options.clashing(clashes[0]))
    vocab = {token: number for number, token in enumerate([*known, *growth.tokens])}
    # The model does not cut text into words. With runs of spaces merged last, a word still gets the space before it.
    merges = sorted(growth.merges, key=lambda pair: not "".join(pair).strip(SPACE_MARK))
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token=options.unknown, fuse_unk=True, byte_fallback=True))
    marking = normalizers.Replace(" ", SPACE_MARK)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), marking]) if options.lowercase else marking
    tokenizer.decoder = decoders.Sequence([decoders.Replace(SPACE_MARK, " "), decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer
