"""From bit masks to lists of positions."""

from typing import Any

from numpy.typing import NDArray

from tokenmill.kernels.intrinsics import count_bits, lowest_bit, u
from tokenmill.kernels.jit import inline


@inline
def _list_four(bits: int, base: int, positions: NDArray[Any], count: int) -> int:
    second = bits & bits - u(1)
    third = second & second - u(1)
    fourth = third & third - u(1)
    positions[u(count)], positions[u(count + 1)] = base + lowest_bit(bits), base + lowest_bit(second)
    positions[u(count + 2)], positions[u(count + 3)] = base + lowest_bit(third), base + lowest_bit(fourth)
    return fourth & fourth - u(1)


@inline
def list_bits(bits: int, base: int, positions: NDArray[Any], count: int) -> int:
    """Append `base` plus the position of each set bit. Writes twenty at a time, as a branch would cost more."""
    total = count + count_bits(bits)
    while True:
        bits = _list_four(_list_four(bits, base, positions, count), base, positions, count + 4)
        bits = _list_four(_list_four(bits, base, positions, count + 8), base, positions, count + 12)
        bits = _list_four(bits, base, positions, count + 16)
        count += 20
        if count >= total:
            return total


@inline
def list_few_bits(bits: int, base: int, positions: NDArray[Any], count: int) -> int:
    """As `list_bits`, eight at a time."""
    total = count + count_bits(bits)
    while True:
        bits = _list_four(_list_four(bits, base, positions, count), base, positions, count + 4)
        count += 8
        if count >= total:
            return total
