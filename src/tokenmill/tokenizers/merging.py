"""Merge files, and BPE in plain Python for the two formats that have no library fit to run them."""

import heapq
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

from tokenmill.errors import ModelError
from tokenmill.tokenizers.files import FilePath, read_model_text

Symbol = TypeVar("Symbol", bound=Hashable)


def read_merges(path: FilePath) -> tuple[str | None, list[tuple[str, str]]]:
    """The version in the header, if there is one, and the pairs, best first."""
    expected = "a merges file with two symbols a line"
    lines = read_model_text(path, expected).split("\n")
    version = "".join(lines[0].removeprefix("#version:").split()[:1]) if lines[0].startswith("#version:") else None
    pairs = []
    for number, line in enumerate(lines, 1):
        symbols = line.strip("\r ").split(" ")
        if symbols == [""] or (number == 1 and version is not None):
            continue
        if len(symbols) != 2:
            raise ModelError(f"{path} is not {expected}: line {number} is {line[:60]!r}")
        pairs.append((symbols[0], symbols[1]))
    if not pairs and version is None:
        raise ModelError(f"{path} is not {expected}: it is empty")
    return version, pairs


def merge(
    word: Sequence[Symbol],
    rules: Mapping[tuple[Symbol, Symbol], tuple[int, Symbol]],
    *,
    in_rounds: bool,
    is_dropped: Callable[[], bool] | None = None,
) -> list[tuple[int, Symbol]]:
    """Apply `rules`, of pair to rank and result. Return each piece with the index of its first symbol.

    A step merges the best pair that `is_dropped` lets through or, `in_rounds`, all such occurrences of that pair.
    """
    symbols, size = list(word), len(word)
    after, before = list(range(1, size + 1)), list(range(-1, size - 1))  # after[i] is -1 once i is merged away

    def rule_at(at: int) -> tuple[int, Symbol] | None:
        return rules.get((symbols[at], symbols[after[at]])) if at >= 0 and 0 <= after[at] < size else None

    queue = sorted((rule[0], at) for at in range(size - 1) if (rule := rule_at(at)))
    while True:
        merged_rank, for_next_step = None, set()
        while queue and (merged_rank is None or (in_rounds and queue[0][0] == merged_rank)):
            rank, at = heapq.heappop(queue)
            rule = rule_at(at)
            if rule is None or rule[0] != rank or (rank, at) in for_next_step:
                continue
            if is_dropped is not None and is_dropped():
                for_next_step.add((rank, at))
                continue
            merged_rank, symbols[at], gone = rank, rule[1], after[at]
            after[at], after[gone] = after[gone], -1
            if after[at] < size:
                before[after[at]] = at
            for_next_step.update((new[0], place) for place in (before[at], at) if (new := rule_at(place)))
        if merged_rank is None:
            return [(at, symbols[at]) for at in range(size) if after[at] >= 0]
        for candidate in for_next_step:
            heapq.heappush(queue, candidate)
