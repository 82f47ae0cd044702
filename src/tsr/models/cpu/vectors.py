"""Vector registers for Numba, whose own loops leave them unused on rows this short.

A `Vectors` value is a few registers of eight float32 lanes. LLVM maps them to whatever the processor has.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
REGISTER, INDEX = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


class Vectors(types.Type):
    def __init__(self, count: int) -> None:
        super().__init__(f"Vectors({count})")
        self.count = count


@register_model(Vectors)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vectors) -> None:
        super().__init__(manager, kind, ir.ArrayType(REGISTER, kind.count))


def _operation(define: Callable[..., Any]) -> Any:
    """`define` takes the arguments' types, and gives the signature and what writes the instructions."""
    return intrinsic(prefer_literal=True)(define)


@_operation
def zeros(_: Any, floats: Any) -> Any:
    kind = Vectors(floats.literal_value // LANES)
    return kind(floats), lambda context, *_: context.get_value_type(kind)(None)


@_operation
def spread(_: Any, value: Any) -> Any:
    """One register, with the value in each lane."""
    return Vectors(1)(types.float32), lambda _, builder, __, values: _packed(builder, [_spread(builder, values[0])])


@_operation
def load(_: Any, array: Any, start: Any, length: Any, rows: Any, stride: Any) -> Any:
    """`rows` runs of `length` floats, `stride` apart. Each is padded with zeros, and nothing past its end is read."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        registers = []
        for address, lanes in _places(context, builder, signature, values):
            if lanes == LANES:
                registers.append(builder.load(address, align=4))
            else:
                mask = ir.Constant(ir.VectorType(ir.IntType(1), LANES), [lane < lanes for lane in range(LANES)])
                arguments = address, INDEX(4), mask, REGISTER(None)
                kind = ir.FunctionType(REGISTER, [argument.type for argument in arguments])
                function = cgutils.get_or_insert_function(builder.module, kind, "llvm.masked.load.v8f32.p0")
                registers.append(builder.call(function, arguments))
        return _packed(builder, registers)

    count = rows.literal_value * padded(length.literal_value) // LANES
    return Vectors(count)(array, types.int64, length, rows, types.int64), write


@_operation
def store(_: Any, array: Any, start: Any, vectors: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for index, register in enumerate(_unpacked(builder, values[2])):
            builder.store(register, _address(context, builder, array, values[0], values[1], index * LANES), align=4)

    return types.void(array, types.int64, vectors), write


@_operation
def add_scaled(_: Any, total: Any, factor: Any, vectors: Any) -> Any:
    """total + factor * vectors"""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scale, fused = _spread(builder, values[1]), ["contract"]
        pairs = zip(_unpacked(builder, values[0]), _unpacked(builder, values[2]), strict=True)
        return _packed(builder, [builder.fadd(t, builder.fmul(scale, v, flags=fused), flags=fused) for t, v in pairs])

    return total(total, types.float32, vectors), write


@_operation
def where_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """In each lane of one register: `then` if a > b or either is not a number, else `otherwise`."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, then, otherwise = (builder.extract_value(value, 0) for value in values)
        return _packed(builder, [builder.select(builder.fcmp_unordered(">", a, b), then, otherwise)])

    return then(a, b, then, otherwise), write


def _places(context: Any, builder: Any, signature: Any, values: Any) -> list[tuple[Any, int]]:
    array, _, length, rows, _ = signature.args
    starts = [builder.add(values[1], builder.mul(values[4], values[4].type(row))) for row in range(rows.literal_value)]
    return [
        (_address(context, builder, array, values[0], start, offset), min(LANES, length.literal_value - offset))
        for start in starts
        for offset in range(0, length.literal_value, LANES)
    ]


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any, offset: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [builder.add(start, start.type(offset))]), REGISTER.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(REGISTER(None), value, INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INDEX, LANES)(None))


def _packed(builder: Any, registers: list[Any]) -> Any:
    return cgutils.pack_array(builder, registers)


def _unpacked(builder: Any, vectors: Any) -> list[Any]:
    return cgutils.unpack_tuple(builder, vectors)
