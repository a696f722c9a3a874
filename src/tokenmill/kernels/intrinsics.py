"""Machine operations that Numba has no words for, in portable LLVM. They obey NUMBA_BOUNDSCHECK.

Each takes one-dimensional contiguous arrays, and positions counted in items of that array.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

u = cast(Callable[[Any], int], np.uint64)
"""Indexing with an unsigned number skips the test for a negative index."""

i64 = cast(Callable[[Any], int], np.int64)
"""Numba keeps the sign of an unsigned item, and arithmetic that mixes uint64 with a signed number gives a float."""

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class _Call:
    """The arguments of an intrinsic while its code is generated."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.types, self.values = context, builder, signature.args, values

    def integer(self, argument: int, kind: Any = types.int64) -> Any:
        return self.context.cast(self.builder, self.values[argument], self.types[argument], kind)

    def pointer(self, argument: int, target: Any, size: int) -> Any:
        """A pointer to `size` bytes of the array at `argument`, from the position in the next argument."""
        array = self.context.make_array(self.types[argument])(self.context, self.builder, self.values[argument])
        position = self.integer(argument + 1)
        if self.context.enable_boundscheck and size:
            from numba.core import cgutils  # only the tests turn these checks on

            last = self.builder.add(position, _I64(size * 8 // self.types[argument].dtype.bitwidth - 1))
            for index in (position, last):
                cgutils.do_boundscheck(self.context, self.builder, index, array.nitems, 0)
        return self.builder.bitcast(self.builder.gep(array.data, [position]), target.as_pointer())

    def load(self, argument: int, target: Any, size: int) -> Any:
        return self.builder.load(self.pointer(argument, target, size), align=1)

    def store(self, argument: int, value: Any, size: int) -> None:
        self.builder.store(value, self.pointer(argument, value.type, size), align=1)

    def splat(self, value: Any, lanes: int) -> Any:
        vector = self.builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _I32(0))
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_I32, lanes)(None))

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.context.codegen().magic_tuple()[2].split(",")

    def shuffle(self, table: Any, indices: Any) -> Any:
        """`table[index % 16]` for each index."""
        indices = self.builder.and_(indices, indices.type([15] * indices.type.count))
        # LLVM should make one instruction of the portable form below, but for some x86 processors does not.
        if self.has("avx2"):
            wide = ir.VectorType(_I32, 32)
            table = self.builder.shuffle_vector(table, table, wide([lane % table.type.count for lane in range(32)]))
            lanes = self.builder.shuffle_vector(indices, indices, wide([n % indices.type.count for n in range(32)]))
            found = self.llvm("llvm.x86.avx2.pshuf.b", table.type, table, lanes)
            kept = ir.VectorType(_I32, indices.type.count)
            return self.builder.shuffle_vector(found, found, kept(list(range(kept.count))))
        found = indices.type(ir.Undefined)
        for lane in map(_I32, range(indices.type.count)):
            item = self.builder.extract_element(table, self.builder.extract_element(indices, lane))
            found = self.builder.insert_element(found, item, lane)
        return found

    def least(self, lanes: Any) -> Any:
        return self.builder.sext(self.llvm("llvm.vector.reduce.smin.v16i32", _I32, lanes), _I64)

    def llvm(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        module = self.builder.module
        return self.builder.call(module.globals.get(name) or ir.Function(module, kind, name), values)


def _operation(result: Any) -> Callable[[Callable[[_Call], Any]], Callable[..., int]]:
    def define(generate: Callable[[_Call], Any]) -> Any:
        def typer(_context: Any, *arguments: Any) -> Any:
            def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                unpacked = [builder.extract_value(values[0], place) for place in range(len(signature.args[0]))]
                value = generate(_Call(context, builder, result(*signature.args[0]), unpacked))
                return context.get_dummy_value() if value is None else value

            return result(types.StarArgTuple.from_types(arguments)), codegen

        typer.__name__ = typer.__qualname__ = generate.__name__
        return intrinsic(typer)

    return define


@_operation(types.uint64)
def load8(call: _Call) -> Any:
    """load8(array, at): eight bytes as a little-endian number."""
    return call.load(0, _I64, 8)


@_operation(types.void)
def store8(call: _Call) -> None:
    """store8(array, at, value): write eight bytes."""
    call.store(0, call.integer(2), 8)


@_operation(types.void)
def copy16(call: _Call) -> None:
    """copy16(target, at, source, start): copy sixteen bytes."""
    call.store(0, call.load(2, ir.VectorType(_I8, 16), 16), 16)


@_operation(types.void)
def copy64(call: _Call) -> None:
    """copy64(target, at, source, start): copy sixty-four bytes."""
    call.store(0, call.load(2, ir.VectorType(_I8, 64), 64), 64)


@_operation(types.void)
def widen8(call: _Call) -> None:
    """widen8(target, at, source, start, add): store x + add for eight bytes x, as the target's wider items."""
    kind = call.types[0].dtype
    items = call.builder.zext(call.load(2, ir.VectorType(_I8, 8), 8), ir.VectorType(ir.IntType(kind.bitwidth), 8))
    call.store(0, call.builder.add(items, call.splat(call.integer(4, kind), 8)), kind.bitwidth)


@_operation(types.void)
def pick8(call: _Call) -> None:
    """pick8(target, at, source, start, indices, row): store source[start + i] for eight indices i, each below 8."""
    call.store(0, call.shuffle(*(call.load(argument, ir.VectorType(_I8, 8), 8) for argument in (2, 4))), 8)


@_operation(types.int64)
def low_sixes(call: _Call) -> Any:
    """low_sixes(array, at): the low six bits of each of six bytes in a row, the first highest. Reads eight."""
    builder = call.builder
    bits, (_, processor, _) = builder.bswap(call.load(0, _I64, 8)), call.context.codegen().magic_tuple()
    if call.has("bmi2") and processor not in ("bdver4", "znver1", "znver2"):  # these take it a bit at a time
        return call.llvm("llvm.x86.bmi.pext.64", _I64, bits, _I64(0x3F3F3F3F3F3F0000))
    sixes = _I64(0)
    for byte in range(6):
        sixes = builder.or_(sixes, builder.and_(builder.lshr(bits, _I64(16 + 2 * byte)), _I64(63 << 6 * byte)))
    return sixes


@_operation(types.void)
def mask16(call: _Call) -> None:
    """mask16(target, at, source, start, forms, row): copy 16 bytes, anded with 16 at `row` and ored with the next."""
    builder, lanes = call.builder, ir.VectorType(_I64, 2)
    form = call.pointer(4, lanes, 32)
    keep, add = (builder.load(builder.gep(form, [_I32(half)]), align=1) for half in range(2))
    call.store(0, builder.or_(builder.and_(call.load(2, lanes, 16), keep), add), 16)


@_operation(types.boolean)
def differ16(call: _Call) -> Any:
    """differ16(one, at, other, start): whether sixteen bytes differ."""
    wide = ir.IntType(128)
    changed = call.builder.xor(call.load(0, ir.VectorType(_I64, 2), 16), call.load(2, ir.VectorType(_I64, 2), 16))
    return call.builder.icmp_unsigned("!=", call.builder.bitcast(changed, wide), wide(0))


@_operation(types.void)
def prefetch(call: _Call) -> None:
    """prefetch(array, at): start to fetch a cache line."""
    call.llvm("llvm.prefetch.p0", ir.VoidType(), call.pointer(0, _I8, 0), _I32(0), _I32(3), _I32(1))


@_operation(types.uint64)
def fold_multiply(call: _Call) -> Any:
    """fold_multiply(a, b): the two halves of the 128-bit product, xored."""
    builder, wide = call.builder, ir.IntType(128)
    product = builder.mul(builder.zext(call.integer(0), wide), builder.zext(call.integer(1), wide))
    return builder.xor(builder.trunc(product, _I64), builder.trunc(builder.lshr(product, wide(64)), _I64))


@_operation(types.int64)
def lowest_bit(call: _Call) -> Any:
    """lowest_bit(x): the number of trailing zero bits, 64 for zero."""
    return call.builder.cttz(call.integer(0), ir.IntType(1)(0))


@_operation(types.int64)
def highest_bit(call: _Call) -> Any:
    """highest_bit(x): the position of the highest set bit, -1 for zero."""
    return call.builder.sub(_I64(63), call.builder.ctlz(call.integer(0), ir.IntType(1)(0)))


@_operation(types.int64)
def count_bits(call: _Call) -> Any:
    """count_bits(x): the number of set bits."""
    return call.builder.ctpop(call.integer(0))


@_operation(types.int64)
def choose(call: _Call) -> Any:
    """choose(condition, a, b): a if condition else b, without a branch to mispredict."""
    chosen = call.builder.select(call.integer(0, types.boolean), call.integer(1), call.integer(2))
    chosen.set_metadata("unpredictable", call.builder.module.add_metadata([]))
    return chosen


@_operation(types.uint64)
def bytes_between(call: _Call) -> Any:
    """bytes_between(array, at, low, high): bit i tells whether low <= array[at + i] <= high, for 64 bytes."""
    builder, low, high = call.builder, call.integer(2, types.uint8), call.integer(3, types.uint8)
    above = builder.sub(call.load(0, ir.VectorType(_I8, 64), 64), call.splat(low, 64))
    return builder.bitcast(builder.icmp_unsigned("<=", above, call.splat(builder.sub(high, low), 64)), _I64)


@_operation(types.void)
def translate32(call: _Call) -> None:
    """translate32(target, at, source, start, table, 0): map 32 bytes through a table of 128, by their low 7 bits."""
    builder, text, row = call.builder, call.load(2, ir.VectorType(_I8, 32), 32), ir.VectorType(_I8, 16)
    rows = call.pointer(4, row, 128)
    found = [call.shuffle(builder.load(builder.gep(rows, [_I32(number)]), align=1), text) for number in range(8)]
    for bit in (16, 32, 64):
        is_set = builder.icmp_unsigned("!=", builder.and_(text, text.type([bit] * 32)), text.type(None))
        found = [builder.select(is_set, high, low) for low, high in zip(found[::2], found[1::2], strict=True)]
    call.store(0, found[0], 32)


@_operation(types.uint64)
def windows32(call: _Call) -> Any:
    """windows32(array, at, tables, 0): bit i tells whether tables[16 * k + array[at + i + k]] share a bit for k < 4."""
    builder, lanes, row = call.builder, ir.VectorType(_I8, 32), ir.VectorType(_I8, 16)
    first, rows, shared = call.pointer(0, _I8, 35), call.pointer(2, row, 64), lanes([255] * 32)
    for step in map(_I32, range(4)):
        items = builder.load(builder.bitcast(builder.gep(first, [step]), lanes.as_pointer()), align=1)
        shared = builder.and_(shared, call.shuffle(builder.load(builder.gep(rows, [step]), align=1), items))
    return builder.zext(builder.bitcast(builder.icmp_unsigned("!=", shared, lanes(None)), _I32), _I64)


@_operation(types.void)
def count_up32(call: _Call) -> None:
    """count_up32(target, at, first): store 32 consecutive 16-bit numbers."""
    first = call.splat(call.integer(2, types.uint16), 32)
    call.store(0, call.builder.add(first, first.type(list(range(32)))), 64)


@_operation(types.int64)
def least_of_16(call: _Call) -> Any:
    """least_of_16(array, at): the least of sixteen int32."""
    return call.least(call.load(0, ir.VectorType(_I32, 16), 64))


@_operation(types.int64)
def least_of_16_or(call: _Call) -> Any:
    """least_of_16_or(array, at, bits, start): the least of sixteen int32, each ored with its own of `bits`."""
    return call.least(call.builder.or_(*(call.load(argument, ir.VectorType(_I32, 16), 64) for argument in (0, 2))))


@_operation(types.void)
def unpack4(call: _Call) -> None:
    """unpack4(target, at, source, start, shift, mask, add): store (x >> shift & mask) + add for four 32-bit x."""
    builder = call.builder
    shift, mask, add = (call.splat(call.integer(argument, types.int32), 4) for argument in (4, 5, 6))
    packed = call.load(2, ir.VectorType(_I32, 4), 16)
    call.store(0, builder.add(builder.and_(builder.lshr(packed, shift), mask), add), 16)


@_operation(types.int64)
def narrow32(call: _Call) -> Any:
    """narrow32(target, at, source, start, base): store 32 int32 less `base` as bytes, and give those bytes ored."""
    builder, base = call.builder, call.splat(call.integer(4, types.int32), 32)
    narrow = builder.trunc(builder.sub(call.load(2, base.type, 128), base), ir.VectorType(_I8, 32))
    call.store(0, narrow, 32)
    return builder.zext(call.llvm("llvm.vector.reduce.or.v32i8", _I8, narrow), _I64)


@_operation(types.void)
def nibbles32(call: _Call) -> None:
    """nibbles32(array, at): pack 32 bytes, each below 16, into the first 16 of them, low half first."""
    builder, pairs = call.builder, call.load(0, ir.VectorType(ir.IntType(16), 16), 32)
    packed = builder.or_(pairs, builder.lshr(pairs, pairs.type([4] * 16)))
    call.store(0, builder.trunc(packed, ir.VectorType(_I8, 16)), 16)
