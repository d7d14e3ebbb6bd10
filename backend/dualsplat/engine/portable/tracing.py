"""Running the shared maths inside a kernel. Python runs it once, as the kernel compiles, and it leaves instructions."""

import operator
from collections.abc import Callable
from typing import Any

import quadrants as qd
from quadrants.lang import impl


def _emitting(operation: Callable[..., Any]) -> Callable[..., "Value"]:
    return lambda *operands: Value(operation(*map(_unwrap, operands)))


def _both_ways(operation: Callable[[Any, Any], Any]) -> tuple[Callable[..., "Value"], ...]:
    return _emitting(operation), _emitting(lambda right, left: operation(left, right))


class Value:
    """A `maths.Number`. Each is stored in a variable, since Quadrants would expand an expression at every use."""

    def __init__(self, expression: Any) -> None:
        self.variable = impl.expr_init(expression)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __le__, __gt__, __pow__ = _emitting(operator.le), _emitting(operator.gt), _emitting(operator.pow)
    __eq__: Any = _emitting(operator.eq)
    exp, sqrt, clamp_min = _emitting(qd.exp), _emitting(qd.sqrt), _emitting(qd.max)
    clamp = _emitting(lambda x, low, high: qd.min(qd.max(x, low), high))
    log2 = _emitting(lambda x: qd.log(x) / qd.log(2.0))
    where = _emitting(lambda x, flag, other: qd.select(flag, x, other))


def _unwrap(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_unwrap, result))
    return result.variable if isinstance(result, Value) else result


def _wrap(argument: Any) -> Any:
    if argument.is_tensor():
        return tuple(Value(impl.subscript(None, argument, k)) for k in range(argument.get_shape()[0]))
    return Value(argument)


def traced(formula: Callable[..., Any]) -> Callable[..., Any]:
    """`formula`, for a kernel to call with numbers and vectors. A vector arrives as a tuple."""

    def call(*arguments: Any) -> Any:
        return _unwrap(formula(*(_wrap(impl.expr_init(argument)) for argument in arguments)))

    vars(call)["_is_wrapped_kernel"] = True  # or Quadrants warns of a call to plain Python
    return call
