"""Checks of the numbers that the theory is asked about."""

import numpy as np
from numpy.typing import ArrayLike

from planted.core.errors import PlantedError

MAX_POINTS = 10_000_000


def numbers(name: str, values: ArrayLike, low: float = -np.inf, high: float = np.inf) -> np.ndarray:
    """Convert to an array of finite floats from `low` to `high`, or say what is wrong."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise PlantedError(f"{name} must be a number or an array of numbers.") from error
    if not 0 < array.size <= MAX_POINTS:
        raise PlantedError(f"{name} must hold 1 to {MAX_POINTS:,} numbers, not {array.size:,}.")
    good = np.isfinite(array) & (array >= low) & (array <= high)
    if not good.all():
        wanted = "finite" if np.isinf(low) else f"finite and at least {low:g}"
        wanted = wanted if np.isinf(high) else f"from {low:g} to {high:g}"
        raise PlantedError(f"{name} must be {wanted}, not {array[~good][0]:g}.")
    return array


def number(name: str, value: float, low: float = -np.inf, high: float = np.inf) -> float:
    """Like `numbers`, for one number."""
    array = numbers(name, value, low, high)
    if array.ndim:
        raise PlantedError(f"{name} must be one number, not an array.")
    return float(array)


def instance(name: str, value: object, kind: type, example: str) -> None:
    """Refuse a prior or channel that is something else, such as its class or its name."""
    if not isinstance(value, kind):
        raise PlantedError(f"{name} must be like planted.replica.{example}, not {value!r}.")
