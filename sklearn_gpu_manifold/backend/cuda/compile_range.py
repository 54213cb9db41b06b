"""`range` as a plain counted loop.

numba's own divides to find the number of steps, and advances only while it has some left. NVVM
keeps that condition as 64-bit selections, which take more instructions than a short loop's body.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.cuda import cgutils, extending
from numba.cuda.core.imputils import RefType, iternext_impl

from ..declarations import intrinsic
from ..intrinsics import Lowering


class _Cursor(types.SimpleIteratorType):
    """Pointers to a start, a stop and a step, of which the start advances."""


class _Range(types.SimpleIterableType):
    """A start, a stop and a step."""


_CURSOR = _Cursor("counted_cursor", types.int64)
_RANGE = _Range("counted_range", _CURSOR)
_INT = ir.IntType(64)


@extending.register_model(_Range)
@extending.register_model(_Cursor)
class _Model(extending.core_models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(
            manager, kind, ir.ArrayType(_INT if kind == _RANGE else _INT.as_pointer(), 3)
        )


@intrinsic
def counted_range(_: Any, start: Any, stop: Any = None, step: Any = None) -> Lowering:
    """What `range` means in a kernel. Its values are always int64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [
            context.cast(builder, value, types.unliteral(kind), types.int64)
            for value, kind in zip(values, signature.args, strict=True)
            if isinstance(kind, types.Integer)
        ]
        bounds = [_INT(0), *given] if len(given) == 1 else given
        return cgutils.pack_array(builder, [*bounds, _INT(1)][:3])

    kinds = (types.Omitted(None) if kind is None else kind for kind in (start, stop, step))
    return _RANGE(*kinds), generate


@extending.lower_builtin("getiter", _Range)
def _begin(context: Any, builder: Any, _: Any, values: Any) -> Any:
    bounds = cgutils.unpack_tuple(builder, values[0])
    return cgutils.pack_array(builder, [cgutils.alloca_once_value(builder, b) for b in bounds])


@extending.lower_builtin("iternext", _Cursor)
@iternext_impl(RefType.UNTRACKED)
def _advance(context: Any, builder: Any, _: Any, values: Any, result: Any) -> None:
    pointers = cgutils.unpack_tuple(builder, values[0])
    value, stop, step = map(builder.load, pointers)
    is_rising = builder.icmp_signed(">", step, step.type(0))
    below, above = (builder.icmp_signed(order, value, stop) for order in "<>")
    result.set_valid(builder.select(is_rising, below, above))
    result.yield_(value)
    builder.store(builder.add(value, step, flags=["nsw"]), pointers[0])
