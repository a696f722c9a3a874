"""Unigram as SentencePiece runs it, with one float32 score that runs through the whole text.

Where two splits of a word score almost the same, the rounding of that running sum picks the winner, so no cached answer
can be right everywhere. For such a stretch the cache holds its bytes in place of tokens, and a last pass over the text
adds up the score as the library does and splits those stretches with it. Unknown characters take the same way.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int32s, Texts, Tokens, Words, allocate
from tokenmill.engine.models.unigram import Lattice, Unigram, piece_before, reverse, search
from tokenmill.engine.trie import ROOT
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes

Progress = tuple[int, int, int, float]  # the text, the next token to read, the next to write, and the running score

UNSETTLED = 2**21 - 256
"""Plus a byte, the id that stands for it until the last pass. Real ids are smaller."""

_SCORE_LIMIT = 100_000.0  # past this size the library moves the running score back to zero
_ROUNDING = 0.0081  # under that limit, each of two sums is off by at most 2**-8 for each piece


class RunningUnigram(NamedTuple):
    model: Unigram
    scores: NDArray[np.float32]  # by id
    pieces: Texts  # by id
    byte_ids: Int32s  # for unknown characters, if there are 256
    margin: float  # how far below the best path the score inside one of its pieces can be

    def tokenize(self, data: Bytes, words: Words) -> Tokens:
        tokens = Tokens.with_room(len(words.starts), len(data))
        _tokenize(self.model, data, words, self.model.lattice(int((words.ends - words.starts).max(initial=0))), tokens)
        return tokens

    def finish(self, tokens: Tokens) -> Tokens:
        """Settle every text, in place."""
        room, progress = 1 << 12, (0, 0, 0, 0.0)
        while progress[0] < len(tokens.splits) - 1:
            progress = _settle(self, tokens, self.model.lattice(room), allocate(room, np.uint8), progress)
            room *= 4
        count = tokens.splits[-1]
        return Tokens(tokens.splits, tokens.ids[:count], tokens.starts[:count], tokens.ends[:count])


@tight_loop
def _tokenize(model: Unigram, data: Bytes, words: Words, lattice: Lattice, tokens: Tokens) -> None:
    count = 0
    for word in range(len(words.starts)):
        origin, first = words.starts[word], count
        end = words.ends[word] - origin
        search(model, data[origin : origin + end], lattice, 0.0, np.inf, True)
        while end:
            # A stretch runs back to a position that no piece crosses, which every path goes through.
            stretch_end, stretch_first, lead = end, count, np.inf
            while end == stretch_end or lattice.crossed[u(end)]:
                start, node = piece_before(lattice, end)
                lead = 0.0 if node == ROOT else min(lead, lattice.best[u(end)] - lattice.second[u(end)])
                tokens.ids[u(count)] = model.trie.values[u(node)]
                tokens.starts[u(count)], tokens.ends[u(count)] = origin + start, origin + end
                count, end = count + 1, start
            if lead <= _ROUNDING * (stretch_end - end) * (1 + abs(lattice.best[u(stretch_end)]) / _SCORE_LIMIT * 2):
                count = stretch_first
                for at in range(origin + stretch_end - 1, origin + end - 1, -1):
                    tokens.ids[u(count)] = UNSETTLED + i64(data[u(at)])
                    tokens.starts[u(count)], tokens.ends[u(count)] = at, at + 1
                    count += 1
        reverse(tokens, first, count)
        tokens.splits[word + 1] = count


@inline
def _move(tokens: Tokens, source: int, target: int) -> None:
    tokens.ids[u(target)] = tokens.ids[u(source)]
    if len(tokens.starts):
        tokens.starts[u(target)], tokens.ends[u(target)] = tokens.starts[u(source)], tokens.ends[u(source)]


@inline
def _spell_word(
    self: RunningUnigram, tokens: Tokens, first: int, stop: int, whole: bool, text: Bytes
) -> tuple[int, int]:
    """Write out the rest of a word or, unless `whole`, of its unsettled stretch.

    Returns the token after it, and its size, which may be more than `text` could take.
    """
    size = 0
    for token in range(first, stop):
        id_ = i64(tokens.ids[token])
        start, end = (0, 1) if id_ >= UNSETTLED else (self.pieces.bounds[id_], self.pieces.bounds[id_ + 1])
        settled_again = not whole and id_ < UNSETTLED
        for at in range(start, end):
            byte = id_ - UNSETTLED if id_ >= UNSETTLED else i64(self.pieces.data[at])
            if size and (byte == 0x20 or settled_again):
                return token, size
            text[min(size, len(text) - 1)] = byte
            size += 1
    return stop, size


@inline
def _keep_path(self: RunningUnigram, tokens: Tokens, stop: int, kept: int, lattice: Lattice, size: int) -> int:
    """Replace the tokens before `stop` that spell the lattice's word by its best path, written from `kept` on."""
    with_offsets, fallback = len(tokens.starts) > 0, len(self.byte_ids) > 0
    # Working backwards, the result fills `written:stop`, and never overtakes the tokens still to be read.
    read, written, end, before_unknown = stop, stop, size, False
    while end:
        start, node = piece_before(lattice, end)
        last = read - 1
        if node == ROOT and fallback:
            for _ in range(end - start):
                read, written = read - 1, written - 1
                _move(tokens, read, written)
                tokens.ids[written] = self.byte_ids[tokens.ids[written] - UNSETTLED]
        else:
            read -= end - start if tokens.ids[last] >= UNSETTLED else 1
            if not (node == ROOT and before_unknown):
                written -= 1
                _move(tokens, last, written)
                tokens.ids[written] = self.model.unknown if node == ROOT else self.model.trie.values[node]
            if with_offsets:
                tokens.starts[written] = tokens.starts[read]
        end, before_unknown = start, node == ROOT
    for token in range(written, stop):
        _move(tokens, token, kept + token - written)
    return kept + stop - written


@tight_loop
def _settle(self: RunningUnigram, tokens: Tokens, lattice: Lattice, text: Bytes, progress: Progress) -> Progress:
    """Stops early at a word that is too long for `text`."""
    first_row, token, kept, score = progress[0], progress[1], progress[2], np.float32(progress[3])
    for row in range(first_row, len(tokens.splits) - 1):
        stop = tokens.splits[row + 1]
        while token < stop:
            id_, near_limit = i64(tokens.ids[u(token)]), bool(abs(score) > _SCORE_LIMIT - self.margin)
            if id_ < UNSETTLED and not near_limit:
                score += self.scores[u(id_)]
                _move(tokens, token, kept)
                token, kept = token + 1, kept + 1
                continue
            after, size = _spell_word(self, tokens, token, stop, near_limit, text)
            if size > len(text):
                return row, token, kept, float(score)
            search(self.model, text[:size], lattice, score, _SCORE_LIMIT, True)
            score = lattice.best[size]
            token, kept = after, _keep_path(self, tokens, after, kept, lattice, size)
        tokens.splits[row + 1], score = kept, np.float32(0.0)
    return len(tokens.splits) - 1, token, kept, 0.0
