"""The hash of a token. Ids in users' shards depend on it, so it never changes."""

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.intrinsics import u
from tokenmill.kernels.jit import loop
from tokenmill.kernels.utf8 import Bytes

_OFFSET_BASIS, _PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


def fnv1a(data: Bytes, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.uint64]:
    """The 64-bit FNV-1a hash of each range."""
    hashes = np.empty(len(starts), np.uint64)
    _fnv1a(data, starts, ends, hashes)
    return hashes


@loop
def _fnv1a(data: Bytes, starts: NDArray[np.int64], ends: NDArray[np.int64], hashes: NDArray[np.uint64]) -> None:
    for token in range(len(starts)):
        value = _OFFSET_BASIS
        for at in range(starts[token], ends[token]):
            value = (value ^ u(data[u(at)])) * _PRIME
        hashes[token] = value
