"""Note which ids occur. This is the one kernel of `count`, in a module of its own so that the others load no Numba."""

from tokenmill.arrays.batch import Int32s
from tokenmill.kernels.intrinsics import u
from tokenmill.kernels.jit import loop
from tokenmill.kernels.utf8 import Bytes


@loop
def mark_seen(ids: Int32s, seen: Bytes) -> None:
    for at in range(len(ids)):
        seen[u(ids[u(at)])] = 1
