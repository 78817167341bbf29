"""Tell whether a function is still the one that made some saved numbers.

A name is not enough: two lambdas share one, and an edit or a changed constant keeps it. So joblib
hashes its code, the arguments bound to it, and the values and same-module functions that it reads.
"""

import dis
import inspect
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

_PLAIN = (numbers.Number, str, bytes, range, PurePath, type(None), np.ndarray, pd.DataFrame)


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
    function = function if inspect.ismethod(function) else inspect.unwrap(function)
    if isinstance(function, partial):
        yield from _parts(function.func, label, seen)
        for name, value in [*enumerate(function.args), *function.keywords.items()]:
            yield f"{label} argument {name}", digest(value)
    elif inspect.ismethod(function):
        yield from _parts(function.__func__, label, seen)
        yield f"{label} object", digest(function.__self__)
    elif not isinstance(function, FunctionType):
        yield label, digest(function)
    elif function not in seen:
        seen.add(function)
        blocks = list(_blocks(function.__code__))
        yield label, digest(repr([_without_lines(block) for block in blocks]))
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        yield f"{label} defaults", digest(list(filter(_is_plain, defaults)))
        steps = (step for block in blocks for step in dis.get_instructions(block))
        named = {s.argval for s in steps if s.opname == "LOAD_GLOBAL"} & function.__globals__.keys()
        captured = dict(inspect.getclosurevars(function).nonlocals)
        for name, value in sorted(({n: function.__globals__[n] for n in named} | captured).items()):
            own = callable(value) and (
                name in captured or getattr(value, "__module__", 0) == function.__module__
            )
            if _is_plain(value):
                yield f"{name} in {label}", digest(value)
            elif isinstance(value, partial) or (own and inspect.isfunction(inspect.unwrap(value))):
                yield from _parts(value, f"{name} in {label}", seen)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list | dict):
        return all(map(_is_plain, list(value.values() if isinstance(value, dict) else value)))
    return isinstance(value, _PLAIN)


def _blocks(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _blocks(inner)


def _without_lines(code: CodeType) -> tuple[Any, ...]:
    """What a block does, but not where it stands, so that a new comment is no change."""
    constants = [item for item in code.co_consts if not isinstance(item, CodeType)]
    ordered = [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in constants]
    return code.co_name, code.co_code, ordered, code.co_names, code.co_varnames, code.co_freevars
