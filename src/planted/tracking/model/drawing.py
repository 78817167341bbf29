"""Draw spots on a frame."""

import math
from typing import Any

import numpy as np

from planted.core.jit import bare_kernel
from planted.tracking.model import spot as kinds
from planted.tracking.model.spot import ENTRIES, Bank


@bare_kernel
def metric_of(shape: np.ndarray, reach: float) -> tuple[float, float, float]:
    """An offset's place in the profile's table is ``a dy² + b dy dx + c dx²``."""
    size, plus, cross = np.float64(shape[0]), np.float64(shape[1]), np.float64(shape[2])
    scale = ENTRIES * math.exp(-2 * size) / reach**2
    mean = math.sqrt(1 + plus**2 + cross**2)
    return scale * (mean + plus), 2 * scale * cross, scale * (mean - plus)


@bare_kernel
def extents(row: Any, place: np.ndarray, bank: Bank) -> float:
    """How far a place is from a spot, in units of its extent in that direction."""
    a, b, c = metric_of(row["shape"], bank.numbers[row.kind, kinds.EXTENT])
    dy, dx = place[0] - row.centre[0], place[1] - row.centre[1]
    return math.sqrt((a * dy * dy + b * dy * dx + c * dx * dx) / ENTRIES)


@bare_kernel
def rows_within(y: float, a: float, b: float, c: float, height: int) -> tuple[int, int]:
    tall = math.sqrt(ENTRIES * c / (a * c - b * b / 4))
    return max(math.ceil(y - tall), 0), min(math.floor(y + tall) + 1, height)


@bare_kernel
def columns_within(
    x: float, dy: float, a: float, b: float, c: float, width: int
) -> tuple[int, int]:
    middle = x - b * dy / (2 * c)
    half = math.sqrt(max((ENTRIES - dy * dy * (a - b * b / (4 * c))) / c, 0.0))
    return max(math.ceil(middle - half), 0), min(math.floor(middle + half) + 1, width)


@bare_kernel
def stamp(
    plane: np.ndarray,
    width: int,
    y: float,
    x: float,
    metric: tuple[float, float, float],
    profile: np.ndarray,
    peak: float,
) -> None:
    """Add a profile to a plane."""
    a, b, c = metric
    top, bottom = rows_within(y, a, b, c, len(plane))
    for row in range(top, bottom):
        left, right = columns_within(x, row - y, a, b, c, width)
        first, second = a * (row - y) ** 2, b * (row - y)
        for column in range(np.uint64(left), np.uint64(max(right, 0))):
            dx = column - x
            place = min(first + dx * (second + c * dx), ENTRIES)
            entry = np.uint64(np.int64(max(place, 0.0)))
            low = profile[entry]
            value = low + (place - entry) * (profile[entry + np.uint64(1)] - low)
            plane[np.uint64(row), column] += peak * value


@bare_kernel
def stamp_round(
    plane: np.ndarray, width: int, place: np.ndarray, reach: float, profile: np.ndarray, peak: float
) -> None:
    """`stamp` with no ellipticity."""
    scale = ENTRIES / reach**2
    stamp(plane, width, place[0], place[1], (scale, 0.0, scale), profile, peak)


@bare_kernel
def draw(plane: np.ndarray, width: int, row: Any, bank: Bank, sign: float) -> None:
    """Add a row's spot to a frame, or with a negative sign take it out."""
    metric = metric_of(row["shape"], bank.numbers[row.kind, kinds.REACH])
    y, x = row.centre[0], row.centre[1]
    stamp(plane, width, y, x, metric, bank.profiles[row.kind], sign * row.amplitude)


@bare_kernel
def draw_all(planes: np.ndarray, width: int, rows: np.ndarray, bank: Bank, sign: float) -> None:
    """`draw` each row on its own frame."""
    for index in range(len(rows)):
        draw(planes[rows[index].frame], width, rows[index], bank, sign)


@bare_kernel
def at(image: np.ndarray, width: int, place: np.ndarray) -> float:
    """The value of the pixel nearest to a place."""
    y, x = int(place[0] + 0.5), int(place[1] + 0.5)
    return np.float64(image[min(max(y, 0), len(image) - 1), min(max(x, 0), width - 1)])
