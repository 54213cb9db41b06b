"""What a launch is compiled for: its arguments' types, flattened to pointers and scalars."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from .declarations import Local, Static

Style = Literal["items", "teams", "groups"]

C_TYPES = {"int64": ctypes.c_int64, "float32": ctypes.c_float, "float64": ctypes.c_double}
"""For each kind of scalar that travels."""

_ELEMENTS = {np.dtype(bool): "uint8"} | {
    np.dtype(name): name
    for name in "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()
}
_POINTERS = {dtype: ("pointer", name) for dtype, name in _ELEMENTS.items()}
# A Python float travels as float32, so that a kernel holds a double only when it asks for one.
_SCALARS: dict[type, tuple[str, str]] = {
    **dict.fromkeys((int, bool, np.bool_, np.int32, np.int64, np.uint32), ("scalar", "int64")),
    **dict.fromkeys((float, np.float32), ("scalar", "float32")),
    np.float64: ("scalar", "float64"),
}


class Signature(NamedTuple):
    """One compiled form of a kernel.

    Each argument is `("pointer", dtype)`, `("scalar", dtype)`, `("static", value)`,
    `("local", dtype, size)` or `("record", class, fields)`.
    """

    kernel: Callable[..., None]
    style: Style
    width: int  # lanes in a team or group
    arguments: tuple[Any, ...]

    def parameters(self) -> list[tuple[str, str]]:
        """The pointers and scalars that travel to the device, in order."""
        return [leaf for leaf in walk(self.arguments) if leaf[0] in ("pointer", "scalar")]

    def records(self) -> list[type]:
        """The named tuple classes among the arguments."""
        return list(dict.fromkeys(node[1] for node in walk(self.arguments) if node[0] == "record"))


def walk(arguments: Iterable[Any]) -> Iterable[Any]:
    """Every argument, each record followed by its fields."""
    for argument in arguments:
        yield argument
        if argument[0] == "record":
            yield from walk(argument[2])


def flatten(arguments: Iterable[Any], array_type: type, values: list[Any]) -> tuple[Any, ...]:
    """Describe the arguments, and append their arrays and scalars to `values`."""
    described: list[Any] = []
    for argument in arguments:
        kind = type(argument)
        if kind in _SCALARS:
            described.append(_SCALARS[kind])
            values.append(argument)
        elif kind is array_type or issubclass(kind, array_type):
            if not argument.flags.c_contiguous:
                raise TypeError("A kernel takes only C-contiguous arrays.")
            described.append(_POINTERS[argument.dtype])
            values.append(argument)
        elif kind is Static:
            described.append(("static", int(argument)))
        elif kind is Local:
            described.append(("local", _ELEMENTS[np.dtype(argument.dtype)], argument.size))
        elif hasattr(kind, "_fields"):
            described.append(("record", kind, flatten(argument, array_type, values)))
        else:
            raise TypeError(
                f"A kernel on this device cannot take a {kind.__module__}.{kind.__name__}."
            )
    return tuple(described)
