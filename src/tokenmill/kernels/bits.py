"""From bit masks to lists of positions, eight bits at a time and with no branch that depends on them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.intrinsics import count_bits, pick8, u, widen8
from tokenmill.kernels.jit import inline

# For each byte, the positions of its set bits and then of the others.
_POSITIONS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint8).ravel()


@inline
def list_bits(bits: int, base: int, positions: NDArray[Any], count: int) -> int:
    """Append `base` plus the position of each set bit. May overwrite the eight items that follow."""
    for first in range(0, 64, 16):
        low, high = u(bits) >> u(first) & u(255), u(bits) >> u(first + 8) & u(255)
        widen8(positions, count, _POSITIONS, low * u(8), base + first)
        count += count_bits(low)
        widen8(positions, count, _POSITIONS, high * u(8), base + first + 8)
        count += count_bits(high)
    return count


@inline
def list_bytes(bits: int, data: NDArray[Any], at: int, kept: NDArray[Any], positions: NDArray[Any], count: int) -> int:
    """As `list_bits` for the 64 bytes from `at`, and append the bytes themselves to `kept`."""
    for first in range(at, at + 64, 8):
        low, bits = bits & u(255), bits >> u(8)
        widen8(positions, count, _POSITIONS, low * u(8), first)
        pick8(kept, count, data, first, _POSITIONS, low * u(8))
        count += count_bits(low)
    return count
