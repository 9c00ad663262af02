"""Sixteen `float32` that stay in registers. Numba vectorizes inner loops, but keeps no tile of sums there."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("sidelab.lanes")


_lanes = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


def _load(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(builder.bitcast(_address(context, builder, *call), _VECTOR.as_pointer()), align=4)

    return _lanes(array, types.intp), generate


def _store(typing: Any, array: Any, at: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.void(array, types.intp, _lanes), generate


def _broadcast(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return _repeated(builder, builder.load(_address(context, builder, *call)))

    return _lanes(array, types.intp), generate


def _zeros(typing: Any) -> Any:
    return _lanes(), lambda *call: _VECTOR(None)


def _any_above(typing: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        above = builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(LANES))
        return cgutils.is_not_null(builder, above)

    return types.boolean(_lanes, _lanes), generate


def _define(operation: Any, instruction: str) -> None:
    def typed(typing: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return _lanes(_lanes, _lanes), generate

    emit: Any = intrinsic(typed)

    def select(first: Any, second: Any) -> Any:
        def apply(first: Any, second: Any) -> Any:
            return emit(first, second)

        return apply if first == second == _lanes else None

    overload(operation)(select)


#: The arrays are contiguous, of `float32`, and indexed as if flat. Nothing is checked.
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
broadcast: Any = intrinsic(_broadcast)
zeros: Any = intrinsic(_zeros)
any_above: Any = intrinsic(_any_above)
_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
