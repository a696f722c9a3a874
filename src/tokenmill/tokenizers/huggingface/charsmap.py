"""The rules of a `Precompiled` normalizer, read from the table that SentencePiece compiles them into.

The table is the size of a Darts double array, that array of 32-bit units, and the replacements, each ended by a zero.
"""

import base64
import functools
import unicodedata

import numpy as np

from tokenmill.arrays.batch import CODE_POINTS, Int64s
from tokenmill.engine import characters
from tokenmill.engine.build import require
from tokenmill.engine.characters import Classes, code_points
from tokenmill.engine.normalizers import precompiled
from tokenmill.engine.normalizers.precompiled import BASE, CONTROL, JOINS_NEXT, JOINS_PREVIOUS, SHORT_CLUSTER
from tokenmill.tokenizers.huggingface.config import Config, normalize_with

_LABEL, _HAS_LEAF, _VALUE = 1 << 31 | 0xFF, 1 << 8, 2**31 - 1
# Characters that cluster by rules of their own and fit a short cluster: Hangul, and the two narrow pictographs.
_UNUSUAL_BASES = [("\u1100", "\u11ff"), ("\ua960", "\ua97f"), ("\uac00", "\ud7ff"), ("©", "©"), ("®", "®")]


def read_precompiled(step: Config) -> tuple[precompiled.Precompiled, Int64s]:
    """The stage, and the characters that it may change or swallow."""
    rules, classes = read_rules(step), characters.from_library("clustering", _clustering)
    firsts = {key[0] for key in rules}
    require(
        not any(classes[ord(first)] == JOINS_NEXT for first in firsts)
        and not any(low <= first <= high for low, high in _UNUSUAL_BASES for first in firsts),
        "a Precompiled rule for a character with its own way of clustering",
    )
    require("\r\n" not in rules, "a Precompiled rule for CR LF")
    # A key of several characters can match only if they are one cluster.
    rules = {key: to for key, to in rules.items() if all(classes[ord(mark)] == JOINS_PREVIOUS for mark in key[1:])}
    changed = code_points("".join(key for key in rules if len(key) == 1))
    stage = precompiled.build_precompiled(rules, classes, functools.partial(_normalize, step["precompiled_charsmap"]))
    return stage, np.concatenate([changed, np.flatnonzero(classes == JOINS_PREVIOUS)])


def read_rules(step: Config) -> dict[str, str]:
    """The rules that the library can reach: their keys fit a short cluster, and start with no other key."""
    table = base64.b64decode(step["precompiled_charsmap"])
    size = int.from_bytes(table[:4], "little")
    units, targets = np.frombuffer(table, "<u4", size // 4, 4).astype(np.int64), table[4 + size :]
    offsets, labels = units >> 10 << ((units & 1 << 9) >> 6), np.arange(1, 256)
    rules, keys, bases = {}, [b""], offsets[:1]
    for _ in range(SHORT_CLUSTER - 1):
        nodes = bases[:, None] ^ labels
        parents, columns = np.nonzero(units.take(nodes, mode="clip") & _LABEL == labels)
        nodes = nodes[parents, columns]
        keys = [keys[parent] + bytes([byte]) for parent, byte in zip(parents, labels[columns], strict=True)]
        bases, ends = nodes ^ offsets[nodes], units[nodes] & _HAS_LEAF != 0
        for number in np.flatnonzero(ends):
            start = units[bases[number]] & _VALUE
            rules[keys[number].decode()] = targets[start : targets.index(0, start)].decode()
        keys, bases = [key for key, ended in zip(keys, ends, strict=True) if not ended], bases[~ends]
    return rules


def _normalize(charsmap: str, text: str) -> str:
    return _library(charsmap)(text)


_library = functools.lru_cache(4)(
    lambda table: normalize_with([{"type": "Precompiled", "precompiled_charsmap": table}])
)


def _clustering() -> Classes:
    """With one rule, from `a` to `b`, the library drops whatever is in a short cluster that starts with `a`."""
    units = np.zeros(1024, "<u4")
    node = 256 ^ ord("a")
    units[0], units[node], units[512] = 256 << 10, (node ^ 512) << 10 | _HAS_LEAF | ord("a"), 1 << 31
    normalize = _library(base64.b64encode(units.nbytes.to_bytes(4, "little") + units.tobytes() + b"b\0").decode())
    # The other planes hold only ideographs and private characters.
    probed = characters.every_character()[0x80:0x20000] + characters.every_character()[0xE0000:0xE1000]
    after = normalize("".join(f"a{character}\n" for character in probed)).split("\n")[:-1]
    before = normalize("".join(f"{character}a\u0301\n" for character in probed)).split("\n")[:-1]
    classes = np.full(CODE_POINTS, BASE, np.uint8)
    controls = (
        point
        for point in [*range(0x20000), *range(0xE0000, 0xE1000)]
        if unicodedata.category(chr(point)) in ("Cc", "Cf", "Zl", "Zp") or point == 0x2065 or 0xFFF0 <= point <= 0xFFF8
    )
    classes[list(controls)] = classes[0xE0000:0xE1000] = CONTROL
    classes[code_points(probed)[[found == "b" for found in after]]] = JOINS_PREVIOUS
    classes[code_points(probed)[[found.endswith("\u0301") for found in before]]] = JOINS_NEXT
    return classes
