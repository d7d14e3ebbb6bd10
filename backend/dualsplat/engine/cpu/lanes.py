"""Explicit SIMD for Numba: a value of 16 floats, which LLVM lowers to AVX-512, AVX2 or NEON.

Lanes take the arithmetic operators, with each other and with numbers. Comparing them gives a flag for each lane.
Memory is addressed by a flat offset into a contiguous float32 array of any shape, and nothing checks bounds.
"""

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, overload_method, register_model, type_callable

from dualsplat.engine.cpu.jit import inline
from dualsplat.engine.maths import INLINED

Lanes: TypeAlias = Any  # exists only inside compiled code

LANES = 16
LOG2_E = 1.4426950408889634

_F32, _I32 = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTEGERS, _FLAGS = (ir.VectorType(element, LANES) for element in (_F32, _I32, ir.IntType(1)))
_MANTISSA_BITS = 23
# Not "fast": a NaN must stay a NaN, so that a comparison can reject it.
_RELAXED = ("contract", "nsz")


class _LanesType(types.Type):  # type: ignore[misc]
    pass


class _FlagsType(types.Type):  # type: ignore[misc]
    pass


_lanes, _flags = _LanesType("lanes"), _FlagsType("flags")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))
register_model(_FlagsType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLAGS))


def _widened(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation that hands `emit` its arguments as vectors, with any number copied to all lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def widen(value: Any, kind: Any) -> Any:
            if kind in (_lanes, _flags):
                return value
            number = context.cast(builder, value, kind, types.float32)
            return _shuffle(builder, builder.insert_element(_FLOATS(None), number, _I32(0)), None, [0] * LANES)

        return emit(builder, *map(widen, arguments, signature.args))

    return generate


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second or first, _INTEGERS(picks))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


def _unary(emit: Callable[..., Any], result: Any = _lanes) -> Any:
    return intrinsic(lambda _, a: (result(a), _widened(emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: (_lanes(a, b), _widened(emit)))


def _operator(symbols: tuple[Any, ...], emit: Callable[..., Any], result: Any = _lanes, operand: Any = _lanes) -> None:
    for symbol in symbols:
        type_callable(symbol)(lambda _: lambda a, b: result if operand in (a, b) else None)
        for pair in ((operand, operand), (operand, types.Number), (types.Number, operand)):
            lower_builtin(symbol, *pair)(_widened(emit))


_operator((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b, flags=_RELAXED))
_operator((operator.sub, operator.isub), lambda builder, a, b: builder.fsub(a, b, flags=_RELAXED))
_operator((operator.mul, operator.imul), lambda builder, a, b: builder.fmul(a, b, flags=_RELAXED))
_operator((operator.truediv,), lambda builder, a, b: builder.fdiv(a, b, flags=_RELAXED))
_operator((operator.lt,), lambda builder, a, b: builder.fcmp_ordered("<", a, b), _flags)
_operator((operator.gt,), lambda builder, a, b: builder.fcmp_ordered(">", a, b), _flags)
_operator((operator.eq,), lambda builder, a, b: builder.fcmp_ordered("==", a, b), _flags)
_operator((operator.and_,), lambda builder, a, b: builder.and_(a, b), _flags, _flags)

full = _unary(lambda builder, a: a)
sqrt = _unary(lambda builder, a: _call(builder, "llvm.sqrt.v16f32", _FLOATS, a))
floor = _unary(lambda builder, a: _call(builder, "llvm.floor.v16f32", _FLOATS, a))
magnitude = _unary(lambda builder, a: _call(builder, "llvm.fabs.v16f32", _FLOATS, a))
log2 = _unary(lambda builder, a: _call(builder, "llvm.log2.v16f32", _FLOATS, a))
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
total = _unary(
    lambda builder, a: _call(builder, "llvm.vector.reduce.fadd.v16f32", _F32, _F32(-0.0), a, fastmath=("reassoc",)),
    types.float32,
)
# The flags as the bits of an integer, with lane 0 lowest.
bits = _unary(lambda builder, a: builder.zext(builder.bitcast(a, ir.IntType(LANES)), ir.IntType(64)), types.int64)
where: Any = intrinsic(lambda _, flags, a, b: (_lanes(flags, a, b), _widened(lambda builder, *v: builder.select(*v))))
lane_numbers: Any = intrinsic(lambda _: (_lanes(), _widened(lambda builder: _FLOATS(list(map(float, range(LANES)))))))


def _add_to_exponent(builder: Any, value: Any, whole: Any) -> Any:
    shifted = builder.shl(builder.fptosi(whole, _INTEGERS), _INTEGERS([_MANTISSA_BITS] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(value, _INTEGERS), shifted), _FLOATS)


_times_power_of_two = _binary(_add_to_exponent)


@inline
def exp2(x: Lanes) -> Lanes:
    """Within 5e-6 of 2ˣ for |x| < 126, and meaningless beyond."""
    whole = floor(x)
    f = x - whole
    return _times_power_of_two(1 + f * (0.69304390 + f * (0.24128357 + f * (0.05223900 + f * 0.01342773))), whole)


@inline
def clamp(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return minimum(maximum(x, low), high)


@inline
def exp(x: Lanes) -> Lanes:
    return exp2(clamp(x * LOG2_E, -100, 100))


def _method(name: str, body: Callable[..., Lanes]) -> None:
    overload_method(_LanesType, name, jit_options=INLINED)(wraps(body)(lambda *_: body))


# What `maths.Number` asks for.
_method("clamp", lambda x, low, high: clamp(x, low, high))
_method("clamp_min", lambda x, low: maximum(x, low))
_method("exp", lambda x: exp(x))
_method("log2", lambda x: log2(x))
_method("sqrt", lambda x: sqrt(x))
_method("where", lambda x, flags, other: where(flags, x, other))


def _totals(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Each round folds two vectors into one, by adding the halves of every run of lanes that share a source."""
    vectors, run = cgutils.unpack_tuple(builder, arguments[0]), LANES // 2
    while run:
        low = [lane for lane in range(2 * LANES) if not lane & run]
        high = [lane + run for lane in low]
        pairs = zip(vectors[::2], [*vectors[1::2], _FLOATS(None)], strict=False)
        vectors = [builder.fadd(_shuffle(builder, a, b, low), _shuffle(builder, a, b, high)) for a, b in pairs]
        run //= 2
    return vectors[0]


# Lane k of the result is the total of the tuple's vector k; lanes beyond the tuple are zero.
totals: Any = intrinsic(lambda _, vectors: (_lanes(vectors), _totals))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [context.cast(builder, arguments[1], signature.args[1], types.intp)])


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(
        builder.bitcast(_address(context, builder, signature, arguments), _FLOATS.as_pointer()), align=4
    )


def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    address = builder.bitcast(_address(context, builder, signature, arguments), _FLOATS.as_pointer())
    builder.store(arguments[2], address, align=4)


def _gather(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    first, stride, vector = _address(context, builder, signature, arguments), arguments[2], _FLOATS(None)
    for lane in range(LANES):
        value = builder.load(builder.gep(first, [builder.mul(stride, stride.type(lane))]))
        vector = builder.insert_element(vector, value, _I32(lane))
    return vector


def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))  # read, keep, data


load: Any = intrinsic(lambda _, array, offset: (_lanes(array, offset), _load))
store: Any = intrinsic(lambda _, array, offset, value: (types.void(array, offset, _lanes), _store))
gather: Any = intrinsic(lambda _, array, offset, stride: (_lanes(array, offset, types.intp), _gather))
prefetch: Any = intrinsic(lambda _, array, offset: (types.void(array, offset), _prefetch))
