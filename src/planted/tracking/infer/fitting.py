"""Draw one spot on a frame, and fit one to its pixels by weighted least squares.

A fit sees the residual with its own spot put back, so spots that overlap are fitted jointly by
taking turns. Where there is a haze, a tilted plane is fitted under the spot, so that neither its
width nor its amplitude is biased.
"""

import math
from typing import Any

import numpy as np

from planted.core.jit import bare_kernel
from planted.tracking.model import spot as kinds
from planted.tracking.model.spot import ENTRIES, Bank

_LIGHT, _Y, _X, _SIZE, _PLUS, _CROSS, _LEVEL, _TILT_Y, _TILT_X = range(9)
_DY, _DX, _VALUE, _MISS, _WEIGHT, _WEIGHTED, _HEIGHT, _SLOPE = range(9, 17)
"""Rows of the workspace: the derivatives by each parameter, and then these, for every pixel."""
LARGEST = 0.9
"""The limit of the log size."""
_LONGEST = 1.8
"""The limit of each ellipticity."""
Work = tuple[np.ndarray, np.ndarray, np.ndarray]


def workspace(bank: Bank, shape: tuple[int, ...]) -> Work:
    """One thread's scratch arrays."""
    side = 2 * int(bank.numbers[:, kinds.REACH].max() * math.exp(LARGEST) * 2.4) + 3
    pixels = min(side, shape[0]) * min(side, shape[1])
    return np.zeros((17, pixels), np.float32), np.zeros((14, 9)), np.zeros(9, np.int64)


@bare_kernel
def metric_of(size: float, plus: float, cross: float, reach: float) -> tuple[float, float, float]:
    """An offset's place in the profile's table is ``a dy² + b dy dx + c dx²``."""
    scale = ENTRIES * math.exp(-2 * size) / reach**2
    mean = math.sqrt(1 + plus**2 + cross**2)
    return scale * (mean + plus), 2 * scale * cross, scale * (mean - plus)


@bare_kernel
def _rows_within(y: float, a: float, b: float, c: float, height: int) -> tuple[int, int]:
    tall = math.sqrt(ENTRIES * c / (a * c - b * b / 4))
    return max(math.ceil(y - tall), 0), min(math.floor(y + tall) + 1, height)


@bare_kernel
def _columns_within(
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
    top, bottom = _rows_within(y, a, b, c, len(plane))
    for row in range(top, bottom):
        left, right = _columns_within(x, row - y, a, b, c, width)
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
    metric = metric_of(row.shape[0], row.shape[1], row.shape[2], bank.numbers[row.kind, kinds.REACH])
    y, x = row.centre[0], row.centre[1]
    stamp(plane, width, y, x, metric, bank.profiles[row.kind], sign * row.amplitude)


@bare_kernel
def draw_all(planes: np.ndarray, width: int, rows: np.ndarray, bank: Bank, sign: float) -> None:
    """`draw` each row on its own frame."""
    for index in range(len(rows)):
        draw(planes[rows[index].frame], width, rows[index], bank, sign)


@bare_kernel
def _gather(plane: np.ndarray, width: int, row: Any, reach: float, pixels: np.ndarray) -> int:
    """List the pixels under a spot, and return how many."""
    a, b, c = metric_of(row.shape[0], row.shape[1], row.shape[2], reach)
    y, x, count = row.centre[0], row.centre[1], np.uint64(0)
    top, bottom = _rows_within(y, a, b, c, len(plane))
    for line in range(top, bottom):
        left, right = _columns_within(x, line - y, a, b, c, width)
        for column in range(np.uint64(left), np.uint64(max(right, 0))):
            value = plane[np.uint64(line), column]
            if value == value:
                pixels[_DY, count], pixels[_DX, count] = line - y, column - x
                pixels[_VALUE, count] = value
                count += np.uint64(1)
    return np.int64(count)


@bare_kernel
def _linearise(
    pixels: np.ndarray, count: int, now: np.ndarray, row: Any, bank: Bank, variance: float
) -> None:
    """Each pixel's residual and weight, and the model's derivatives there."""
    reach, profile = bank.numbers[row.kind, kinds.REACH], bank.profiles[row.kind]
    f, (a64, b64, c64) = np.float32, metric_of(now[_SIZE], now[_PLUS], now[_CROSS], reach)
    a, b, c, y, x, light = f(a64), f(b64), f(c64), f(now[_Y]), f(now[_X]), f(now[_LIGHT])
    down, across, height, slope = pixels[_DY], pixels[_DX], pixels[_HEIGHT], pixels[_SLOPE]
    for i in range(count):
        dy, dx = down[i] - y, across[i] - x
        place = min(max(a * dy * dy + dx * (b * dy + c * dx), f(0)), f(ENTRIES))
        entry = np.uint32(np.int32(place))
        change = profile[entry + np.uint32(1)] - profile[entry]
        height[i], slope[i] = profile[entry] + (place - f(entry)) * change, light * change
    level, tilt_y, tilt_x = f(now[_LEVEL]), f(now[_TILT_Y]), f(now[_TILT_X])
    base, shot = f(variance), f(bank.shot) * light
    value, miss, weight = pixels[_VALUE], pixels[_MISS], pixels[_WEIGHT]
    for i in range(count):
        miss[i] = value[i] - light * height[i] - level - tilt_y * down[i] - tilt_x * across[i]
    for i in range(count):
        weight[i] = f(1) / (base + max(shot * height[i], f(0)))
    by_light, by_y, by_x = pixels[_LIGHT], pixels[_Y], pixels[_X]
    for i in range(count):
        by_light[i] = height[i]
    for i in range(count):
        by_y[i] = -slope[i] * ((a + a) * (down[i] - y) + b * (across[i] - x))
    for i in range(count):
        by_x[i] = -slope[i] * ((c + c) * (across[i] - x) + b * (down[i] - y))
    if bank.numbers[row.kind, kinds.SIZE_SD] > 0:
        by_size = pixels[_SIZE]
        for i in range(count):
            by_size[i] = by_y[i] * (down[i] - y) + by_x[i] * (across[i] - x)
    if bank.numbers[row.kind, kinds.ELLIPTICITY_SD] > 0:
        mean = math.sqrt(1 + now[_PLUS] ** 2 + now[_CROSS] ** 2)
        scale, plus, cross = f((a + c) / 2 / mean), f(now[_PLUS] / mean), f(now[_CROSS] / mean)
        for i in range(count):
            dy, dx, gain = down[i] - y, across[i] - x, slope[i] * scale
            pixels[_PLUS, i] = gain * (plus * (dy * dy + dx * dx) + dy * dy - dx * dx)
            pixels[_CROSS, i] = gain * (cross * (dy * dy + dx * dx) + (dy + dy) * dx)
    if bank.numbers[row.kind, kinds.HAZE] > 0:
        for i in range(count):
            pixels[_LEVEL, i], pixels[_TILT_Y, i], pixels[_TILT_X, i] = 1, down[i], across[i]


@bare_kernel
def _dot(one: np.ndarray, other: np.ndarray, count: int) -> float:
    total = np.float32(0)
    for i in range(count):
        total += one[i] * other[i]
    return total


@bare_kernel
def _invert(matrix: np.ndarray, size: int) -> None:
    """Of a positive definite matrix, in place, by sweeping each pivot."""
    for k in range(size):
        pivot = 1 / max(matrix[k, k], 1e-12)
        for i in range(size):
            if i != k:
                factor = matrix[i, k] * pivot
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
                matrix[i, k] = -factor
        for j in range(size):
            matrix[k, j] *= pivot
        matrix[k, k] = pivot


@bare_kernel
def fit(
    plane: np.ndarray,
    width: int,
    row: Any,
    bank: Bank,
    noise: float,
    prior: np.ndarray,
    steps: int,
    work: Work,
) -> float:
    """Fit a spot that is not drawn, and return how far it changed, in sds.

    `prior` is (2, 3): the mean and the precision of the amplitude, y and x. The row gets the
    posterior's peak as its image, and what this frame alone says as `seen` and `light`.
    """
    pixels, numbers, free = work
    matrix, now, start, pull, step = numbers[:9], numbers[9], numbers[10], numbers[11], numbers[12]
    firm, kind = numbers[13], bank.numbers[row.kind]
    count = _gather(plane, width, row, kind[kinds.REACH], pixels)
    noise *= kind[kinds.JITTER]
    size = 0
    for p in range(9):
        now[p] = start[p] = firm[p] = 0
        if p == _LIGHT:
            now[p], start[p], firm[p] = row.amplitude, prior[0, 0], prior[1, 0] + 1e-8 / noise**2
        elif p <= _X:
            start[p] = prior[0, p] - row.centre[p - 1]
            firm[p] = prior[1, p] + 0.1 / kind[kinds.WIDTH] ** 2
        elif p <= _CROSS:
            spread = kind[kinds.SIZE_SD if p == _SIZE else kinds.ELLIPTICITY_SD]
            now[p], firm[p] = row.shape[p - _SIZE] * (spread > 0), spread and spread**-2
        elif kind[kinds.HAZE] > 0:
            firm[p] = 1e-3 / noise**2
        if firm[p] > 0:
            free[size] = p
            size += 1
    for p in _Y, _X:
        start[p] *= prior[1, p] > 0
    moved = 0.0
    for turn in range(steps):
        _linearise(pixels, count, now, row, bank, noise**2)
        weighted, weight = pixels[_WEIGHTED], pixels[_WEIGHT]
        for i in range(size):
            derivative = pixels[free[i]]
            for k in range(count):
                weighted[k] = derivative[k] * weight[k]
            for j in range(i + 1):
                matrix[i, j] = matrix[j, i] = _dot(weighted, pixels[free[j]], count)
            p = free[i]
            pull[i] = _dot(weighted, pixels[_MISS], count) + firm[p] * (start[p] - now[p])
            matrix[i, i] += firm[p]
        _invert(matrix, size)
        change = 0.0
        for i in range(size):
            step[i] = 0
            for j in range(size):
                step[i] += matrix[i, j] * pull[j]
            change += step[i] * pull[i] * (free[i] < _LEVEL)
        # A step is trusted for most of a width, or a third of the size.
        excess = math.hypot(step[_Y], step[_X]) / (0.7 * kind[kinds.WIDTH])
        for i in range(_SIZE, size):
            excess = max(excess, abs(step[i]) / 0.3 * (free[i] < _LEVEL))
        for i in range(size):
            now[free[i]] += step[i] / max(excess, 1.0)
        now[_LIGHT] = max(now[_LIGHT], 0.05 * row.amplitude)
        now[_SIZE] = min(max(now[_SIZE], -LARGEST), LARGEST)
        for p in _PLUS, _CROSS:
            now[p] = min(max(now[p], -_LONGEST), _LONGEST)
        moved = moved if turn else math.sqrt(abs(change))
        if change < 0.3 + 1e-3 * now[_LIGHT] ** 2 / matrix[0, 0]:
            break
    row.amplitude = now[_LIGHT]
    row.light, row.light_var = _alone(now[_LIGHT], matrix[0, 0], prior[0, 0], prior[1, 0])
    for axis in range(2):
        p = _Y + axis
        limit = width if axis else len(plane)
        row.centre[axis] = min(max(row.centre[axis] + now[p], -1.5), limit + 0.5)
        seen = _alone(row.centre[axis], matrix[p, p], prior[0, p], prior[1, p])
        row.seen[axis], row.seen_var[axis] = seen
    for axis in range(3):
        row.shape[axis] = now[_SIZE + axis]
    return moved


@bare_kernel
def _alone(mean: float, variance: float, before: float, precision: float) -> tuple[float, float]:
    """Divide a Gaussian posterior by its prior."""
    own = max(1 / variance - precision, 0.02 / variance)
    return mean + (mean - before) * precision / own, 1 / own
