"""Tell whether a function is still the one that made some saved numbers.

A name is not enough: two lambdas share one, and an edit or a changed constant keeps it. So we note
the compiled code, which comments do not change, the arguments bound to it, and the constants,
arrays and same-module functions that it reads. Lists and dicts of constants count too, unless the
function changes one: they then hold state, such as a cache, that says nothing about the result.
"""

import dis
import inspect
import itertools
import numbers
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import pandas as pd

from planted.core.errors import PlantedError
from planted.core.version import __version__

_CONSTANT = (numbers.Number, str, bytes, range, PurePath, type(None), np.ndarray, pd.DataFrame)
_CHANGING = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"}


def describe_function(function: Callable[..., Any]) -> dict[str, str]:
    """Digests of all that is known to decide what `function` returns, under readable names."""
    return {"planted version": __version__} | dict(_parts(function, "function", set()))


def digest(value: Any) -> str:
    """A hash of a value's content that is the same in every process."""
    import joblib

    if isinstance(value, FunctionType | partial):
        return digest(describe_function(value))
    if isinstance(value, list | tuple):
        value = [digest(item) if callable(item) else item for item in value]
    try:
        return joblib.hash(value)
    except Exception as error:
        raise PlantedError(
            f"A folder cannot record a setting of type {type(value).__name__} ({error}). "
            "Make it inside the function."
        ) from error


def _parts(function: Any, label: str, seen: set[Any]) -> Iterator[tuple[str, str]]:
    if isinstance(function, partial):
        yield from _parts(function.func, label, seen)
        for name, value in [*enumerate(function.args), *function.keywords.items()]:
            yield f"{label} argument {name}", digest(value)
    elif inspect.ismethod(function):
        yield from _parts(function.__func__, label, seen)
        yield f"{label} object", digest(function.__self__)
    elif hasattr(function, "__wrapped__"):
        yield from _parts(function.__wrapped__, label, seen)
    elif not isinstance(function, FunctionType):
        yield label, digest(function)
    elif function not in seen:
        seen.add(function)
        code = list(_instructions(function.__code__))
        yield label, digest([function.__name__, repr(code)])
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        yield f"{label} defaults", digest([value for value in defaults if _is_constant(value)])
        yield from _values_read(function, code, label, seen)


def _values_read(
    function: FunctionType, code: list[tuple[str, Any]], label: str, seen: set[Any]
) -> Iterator[tuple[str, str]]:
    read = {name for action, name in code if action == "LOAD_GLOBAL"}
    assigned = {name for action, name in code if action in ("STORE_GLOBAL", "STORE_DEREF")}
    captured = inspect.getclosurevars(function).nonlocals
    values = {name: function.__globals__[name] for name in read & function.__globals__.keys()}
    values |= captured
    containers = {name for name, value in values.items() if isinstance(value, list | dict)}
    stateful = containers & set(_changed_names(function.__code__))
    for name, value in sorted(values.items()):
        own = callable(value) and getattr(value, "__module__", None) == function.__module__
        if name in assigned:
            continue
        if _is_constant(value) and not (stateful and name in containers):
            yield f"{name} in {label}", digest(value)
        elif isinstance(value, partial) or (
            inspect.isfunction(inspect.unwrap(value)) if own or name in captured else False
        ):
            yield from _parts(value, f"{name} in {label}", seen)


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple | list | dict):
        return all(map(_is_constant, value.values() if isinstance(value, dict) else value))
    return isinstance(value, _CONSTANT)


def _changed_names(code: CodeType) -> Iterator[str]:
    """The outside names in ``name[key] = value``, ``name.append(value)`` and the like."""
    steps = list(dis.get_instructions(code))
    places = [(step.positions or ())[::2] for step in steps]  # Each one's first line and column.
    changes = [step.opname.endswith("E_SUBSCR") or str(step.argval) in _CHANGING for step in steps]
    changed = set(itertools.compress(places, changes))
    for step, place in zip(steps, places, strict=True):
        if isinstance(step.argval, CodeType):
            yield from _changed_names(step.argval)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and place in changed:
            yield step.argval


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if isinstance(value, CodeType):
            yield from _instructions(value)
        elif instruction.opname != "NOP":
            constant = sorted(map(repr, value)) if isinstance(value, frozenset) else value
            yield instruction.opname, constant
