"""The base-128 integers of Parquet and Protocol Buffers, for use inside kernels."""

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.jit import inline


@inline
def put_varint(out: NDArray[np.uint8], at: int, number: int) -> int:
    """Write the 64 bits of `number` at `out[at]`, and return where they end."""
    rest = np.uint64(number)
    while rest > np.uint64(127):
        out[np.uint64(at)] = rest | np.uint64(128)
        rest >>= np.uint64(7)
        at += 1
    out[np.uint64(at)] = rest
    return at + 1


@inline
def varint_size(number: int) -> int:
    """The bytes that `put_varint` takes for a number that is not negative."""
    size = 1
    while number > 127:
        number >>= 7
        size += 1
    return size
