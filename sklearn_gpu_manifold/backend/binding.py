"""Turns one kernel source into one compiler's functions."""

from __future__ import annotations

import dis
import inspect
import itertools
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .declarations import DEVICE_FUNCTIONS, INTRINSICS
from .signature import Signature

AnyFunction = Callable[..., Any]


def is_device_function(value: object) -> bool:
    """Whether kernels can call `value`."""
    return isinstance(value, types.FunctionType) and value in DEVICE_FUNCTIONS


def used_globals(function: AnyFunction) -> dict[str, Any]:
    """The module-level values that a function names."""
    names = (op.argval for op in dis.get_instructions(function) if op.opname == "LOAD_GLOBAL")
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def device_methods(record: type) -> dict[str, AnyFunction]:
    """The methods of a named tuple class that kernels can call."""
    members = {name: getattr(record, name) for name in dir(record)}
    return {name: member for name, member in members.items() if is_device_function(member)}


@dataclass
class Dialect:
    """A compiler of the numba family, and its bindings of the vocabulary."""

    jit: Callable[[AnyFunction], Any]
    intrinsic: Callable[[AnyFunction], Any]
    overload_method: Callable[[str], Callable[[AnyFunction], Any]]
    vocabulary: Mapping[AnyFunction, AnyFunction]
    local_memory: AnyFunction
    _bound: dict[AnyFunction, Any] = field(default_factory=dict)
    _methods: dict[str, AnyFunction] = field(default_factory=dict)

    def entry(self, signature: Signature, template: str, **names: Any) -> AnyFunction:
        """The function that a device calls: it rebuilds the arguments and runs the kernel.

        No compiler here takes tuples or a variable number of arguments at a launch, so the entry
        is written out from `template`, a Python definition of `entry` that calls `body`.
        """
        namespace = {"np": np, "body": signature.kernel, "local_memory": self.local_memory, **names}
        records = signature.records()
        for number, record in enumerate(records):
            namespace[f"Record{number}"] = record
            self._register_methods(record)
        counter = itertools.count()

        def spell(arguments: Iterable[Any]) -> str:
            return ", ".join(map(spell_one, arguments))

        def spell_one(argument: Any) -> str:
            match argument:
                case ("record", record, fields):
                    return f"Record{records.index(record)}({spell(fields)})"
                case ("static", value):
                    return f"np.int64({value})"
                case ("local", dtype, size):
                    return f"local_memory({size}, np.{dtype})"
            return f"p{next(counter)}"

        arguments = spell(signature.arguments)
        parameters = "".join(f"p{number}, " for number in range(next(counter)))
        source = template.format(parameters=parameters, arguments=arguments, width=signature.width)
        exec(source, namespace)
        return self._clone(namespace["entry"])

    def bind(self, function: AnyFunction) -> Any:
        """This compiler's version of a device function."""
        function = self.vocabulary.get(function, function)
        if function not in self._bound:
            if function in INTRINSICS:
                self._bound[function] = self.intrinsic(function)
            else:
                self._bound[function] = self.jit(self._clone(function))
        return self._bound[function]

    def _clone(self, function: AnyFunction) -> AnyFunction:
        names = {"__name__": function.__module__ or __name__}
        for name, value in used_globals(function).items():
            names[name] = self.bind(value) if is_device_function(value) else value
            if hasattr(value, "_fields") and isinstance(value, type):
                self._register_methods(value)
        clone = types.FunctionType(function.__code__, names, None, function.__defaults__)
        clone.__qualname__ = function.__qualname__
        return clone

    def _register_methods(self, record: type) -> None:
        """numba knows a method by its name alone, so one name has one number of parameters."""
        for name, method in device_methods(record).items():
            if name not in self._methods:
                self._methods[name] = method
                self.overload_method(name)(self._resolver(name, inspect.signature(method)))
            elif self._methods[name].__code__.co_argcount != method.__code__.co_argcount:
                other = self._methods[name].__qualname__
                raise TypeError(f"{method.__qualname__} and {other} differ in their parameters.")

    def _resolver(self, name: str, parameters: inspect.Signature) -> AnyFunction:
        def resolve(record: Any, *arguments: Any) -> AnyFunction | None:
            method = getattr(record.instance_class, name, None)
            return self._clone(method) if method and is_device_function(method) else None

        resolve.__signature__ = parameters  # type: ignore[attr-defined]
        return resolve
