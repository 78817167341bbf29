"""The one error that a user's mistake raises, and the checks that many verbs share."""

import importlib
import math
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from types import ModuleType


class PlantedError(ValueError):
    """Input that cannot be used. The message is one line: the cause, then the remedy."""


@contextmanager
def reading(path: str | PathLike[str], what: str, *, naming: bool = False) -> Iterator[None]:
    """Turn whatever a format's library raises on a bad file into one error that names it.

    With `naming`, the name also goes in front of our own errors that lack it.
    """
    try:
        yield
    except PlantedError as error:
        if not naming or str(error).startswith((str(path), str(Path(path)))):
            raise
        raise type(error)(f"{path}: {error}") from error
    except OSError as error:
        if not Path(path).exists():
            raise PlantedError(f"{path}: no such file. Check the name.") from error
        raise _unreadable(path, what, error.strerror or error) from error
    except Exception as error:
        raise _unreadable(path, what, error) from error


def _unreadable(path: str | PathLike[str], what: str, cause: object) -> PlantedError:
    detail = (str(cause).splitlines() or [type(cause).__name__])[0].rstrip(".")
    return PlantedError(
        f"{path}: cannot be read as {what} ({detail}). Check that it is whole, or save it again."
    )


def unwritable(folder: Path, error: OSError) -> PlantedError:
    """The error for a folder that takes no files."""
    return PlantedError(
        f"{folder}: cannot write there ({error.strerror or error}). "
        "Make room or choose another folder."
    )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PlantedError(
            f'This needs {module}. In the planted folder, run: pip install ".[{extra}]"'
        ) from error


def check_positive(name: str, value: float | None, *, zero: bool = False) -> None:
    """Refuse a setting that is not a finite number above zero. None means "learn it"."""
    if value is None:
        return
    if not isinstance(value, numbers.Real) or not 0 <= value < math.inf or not (zero or value):
        wanted = "zero or a positive number" if zero else "a positive number"
        raise PlantedError(f"{name} must be {wanted}, not {value!r}.")


def check_count(name: str, value: int | None, least: int = 1, most: int | None = None) -> None:
    """Refuse a setting that is not a whole number in range. None means "learn it"."""
    if value is None:
        return
    if not isinstance(value, numbers.Integral) or value < least or (most and value > most):
        wanted = f"from {least} to {most:,}" if most else f"of at least {least}"
        raise PlantedError(f"{name} must be a whole number {wanted}, not {value!r}.")
