"""Fit a few overlapping spots to their pixels jointly, by weighted least squares.

Where there is a haze, a tilted plane is fitted under them, so that neither width nor amplitude is
biased. The errors are those of the joint fit, so they widen where spots can trade light.
"""

import math

import numpy as np

from planted.core.jit import bare_kernel
from planted.tracking.model import spot as kinds
from planted.tracking.model.drawing import columns_within, metric_of, rows_within
from planted.tracking.model.spot import ENTRIES, Bank

GROUP = 5
"""The most spots in one fit."""
_LIGHT, _Y, _X, _SIZE, _PLUS, _CROSS, _EACH = range(7)
_LEVEL = GROUP * _EACH
_ALL = _LEVEL + 3
"""The parameters: six for each spot, and then the plane's level and two tilts."""
_DY, _DX, _VALUE, _MISS, _WEIGHT, _WEIGHTED, _SLOPE = range(_ALL, _ALL + 7)
"""Rows of the pixels' workspace, after the derivatives by each parameter."""
_NOW, _MEAN, _FIRM, _PULL, _STEP, _VAR = range(_ALL, _ALL + 6)
"""Rows of the parameters' workspace, after their matrix. `_FIRM` is the prior's precision, and is
zero for a parameter that is not fitted."""
_LARGEST, _LONGEST = 1.1, 1.8
"""The limits of the log size and of each ellipticity."""
_NEEDED = 20.0
"""The χ² by which a spot must improve a fit that it is part of."""
Work = tuple[np.ndarray, np.ndarray, np.ndarray]


def workspace(bank: Bank, shape: tuple[int, ...]) -> Work:
    """One thread's scratch arrays."""
    side = int(14 * bank.numbers[:, kinds.REACH].max())
    pixels = min(side, shape[0]) * min(side, shape[1]) + 16
    return np.empty((_ALL + 7, pixels), np.float32), np.zeros((_ALL + 6, _ALL)), np.zeros(_ALL, int)


@bare_kernel
def _gather(
    plane: np.ndarray,
    width: int,
    rows: np.ndarray,
    group: np.ndarray,
    bank: Bank,
    pixels: np.ndarray,
) -> int:
    """List the pixels under a group, relative to its first spot, and return how many."""
    top, bottom, count = len(plane), 0, np.uint64(0)
    y, x = rows[group[0]].centre[0], rows[group[0]].centre[1]
    metrics = pixels[_SLOPE]
    for m in range(len(group)):
        row = rows[group[m]]
        a, b, c = metric_of(row["shape"], bank.numbers[row.kind, kinds.REACH])
        metrics[3 * m], metrics[3 * m + 1], metrics[3 * m + 2] = a, b, c
        first, last = rows_within(row.centre[0], a, b, c, len(plane))
        top, bottom = min(top, first), max(bottom, last)
    for line in range(top, bottom):
        left, right = width, 0
        for m in range(len(group)):
            a, b, c = float(metrics[3 * m]), float(metrics[3 * m + 1]), float(metrics[3 * m + 2])
            centre = rows[group[m]].centre
            first, last = columns_within(
                centre[1], line - centre[0], np.float64(a), np.float64(b), np.float64(c), width
            )
            if last > first:
                left, right = min(left, first), max(right, last)
        for column in range(np.uint64(left), np.uint64(right)):
            value = plane[np.uint64(line), column]
            if value == value and count < pixels.shape[1]:
                pixels[_DY, count], pixels[_DX, count] = line - y, column - x
                pixels[_VALUE, count] = value
                count += np.uint64(1)
    return np.int64(count)  # type: ignore[return-value]


@bare_kernel
def _linearise(
    pixels: np.ndarray,
    count: int,
    first: int,
    now: np.ndarray,
    kind: np.ndarray,
    profile: np.ndarray,
) -> None:
    """Take one spot from the misses, and write the derivatives by its parameters."""
    f, (a64, b64, c64) = np.float32, metric_of(now[first + _SIZE :], kind[kinds.REACH])
    a, b, c = f(a64), f(b64), f(c64)
    y, x, light = f(now[first + _Y]), f(now[first + _X]), f(now[first + _LIGHT])
    down, across, slope, miss = pixels[_DY], pixels[_DX], pixels[_SLOPE], pixels[_MISS]
    height, by_y, by_x = pixels[first + _LIGHT], pixels[first + _Y], pixels[first + _X]
    for i in range(count):
        dy, dx = down[i] - y, across[i] - x
        place = min(max(a * dy * dy + dx * (b * dy + c * dx), f(0)), f(ENTRIES))
        entry = np.uint32(np.int32(place))
        change = profile[entry + np.uint32(1)] - profile[entry]
        height[i], slope[i] = profile[entry] + (place - f(entry)) * change, light * change
        miss[i] -= light * height[i]
    for i in range(count):
        dy, dx = down[i] - y, across[i] - x
        by_y[i] = -slope[i] * ((a + a) * dy + b * dx)
        by_x[i] = -slope[i] * ((c + c) * dx + b * dy)
    if kind[kinds.SIZE_SD] + kind[kinds.ELLIPTICITY_SD] > 0:
        mean = math.sqrt(1 + now[first + _PLUS] ** 2 + now[first + _CROSS] ** 2)
        scale = f((a + c) / 2 / mean)
        plus, cross = f(now[first + _PLUS] / mean), f(now[first + _CROSS] / mean)
        by_size, by_plus, by_cross = (
            pixels[first + _SIZE],
            pixels[first + _PLUS],
            pixels[first + _CROSS],
        )
        for i in range(count):
            dy, dx, gain = down[i] - y, across[i] - x, slope[i] * scale
            by_size[i] = by_y[i] * dy + by_x[i] * dx
            by_plus[i] = gain * (plus * (dy * dy + dx * dx) + dy * dy - dx * dx)
            by_cross[i] = gain * (cross * (dy * dy + dx * dx) + (dy + dy) * dx)


@bare_kernel
def _dot(one: np.ndarray, other: np.ndarray, count: int) -> np.float32:
    total = np.float32(0)
    for i in range(count):
        total += one[i] * other[i]
    return total


@bare_kernel
def _newton(work: Work, count: int) -> float:
    """Write the Gauss–Newton step and each variance; return the χ², with the priors', after it."""
    pixels, numbers, free = work
    now, mean, firm, pull = numbers[_NOW], numbers[_MEAN], numbers[_FIRM], numbers[_PULL]
    weighted, weight, miss = pixels[_WEIGHTED], pixels[_WEIGHT], pixels[_MISS]
    size, chi = 0, 0.0
    for p in range(_ALL + 1):
        if p < _ALL and firm[p] == 0:
            continue
        source = pixels[p] if p < _ALL else miss
        for k in range(count):
            weighted[k] = source[k] * weight[k]
        along = _dot(weighted, miss, count)
        if p == _ALL:
            chi += float(along)
            break
        free[size] = p
        for j in range(size + 1):
            numbers[size, j] = numbers[j, size] = _dot(weighted, pixels[free[j]], count)
        numbers[size, size] = numbers[size, size] * (1 + 1e-5) + firm[p]
        pull[size] = along + firm[p] * (mean[p] - now[p])
        chi += firm[p] * (mean[p] - now[p]) ** 2
        size += 1
    for k in range(size):  # Invert in place, by sweeping each pivot.
        pivot = 1 / max(numbers[k, k], 1e-12)
        for i in range(size):
            factor = numbers[i, k] * pivot * (i != k)
            for j in range(size):
                numbers[i, j] -= factor * numbers[k, j]
            numbers[i, k] = -factor
        for j in range(size):
            numbers[k, j] *= pivot
        numbers[k, k] = pivot
    for p in range(_ALL):
        numbers[_STEP, p] = 0
    gain = 0.0
    for i in range(size):
        step = 0.0
        for j in range(size):
            step += numbers[i, j] * pull[j]
        numbers[_STEP, free[i]], numbers[_VAR, free[i]] = step, abs(numbers[i, i])
        gain += step * pull[i]
    pull[0] = abs(gain)
    return chi - gain


@bare_kernel
def _start(
    rows: np.ndarray,
    group: np.ndarray,
    priors: np.ndarray,
    bank: Bank,
    noise: float,
    numbers: np.ndarray,
) -> None:
    now, mean, firm = numbers[_NOW], numbers[_MEAN], numbers[_FIRM]
    origin = rows[group[0]].centre
    for p in range(_ALL):
        now[p] = mean[p] = firm[p] = 0
    for m in range(len(group)):
        row, prior, first = rows[group[m]], priors[group[m]], m * _EACH
        kind = bank.numbers[row.kind]
        now[first], mean[first], firm[first] = (
            row.amplitude,
            prior[0, 0],
            prior[1, 0] + 1e-9 / noise**2,
        )
        for axis in range(2):
            p = first + _Y + axis
            now[p] = row.centre[axis] - origin[axis]
            mean[p] = prior[0, 1 + axis] - origin[axis] if prior[1, 1 + axis] > 0 else now[p]
            firm[p] = prior[1, 1 + axis] + 0.2 / kind[kinds.WIDTH] ** 2
        for axis in range(3):
            spread = kind[kinds.ELLIPTICITY_SD if axis else kinds.SIZE_SD]
            if spread > 0:
                now[first + _SIZE + axis], firm[first + _SIZE + axis] = (
                    row["shape"][axis],
                    spread**-2,
                )
        for p in range(_LEVEL, _ALL if kind[kinds.HAZE] > 0 else 0):
            firm[p] = 1e-3 / noise**2


@bare_kernel
def _move(rows: np.ndarray, group: np.ndarray, bank: Bank, numbers: np.ndarray) -> None:
    """Take the step, as far as it is trusted: most of a width, or a third of a size or light."""
    now, step, excess = numbers[_NOW], numbers[_STEP], 1.0
    for m in range(len(group)):
        first, width = m * _EACH, bank.numbers[rows[group[m]].kind, kinds.WIDTH]
        excess = max(
            excess, math.sqrt(step[first + _Y] ** 2 + step[first + _X] ** 2) / (0.6 * width)
        )
        excess = max(excess, -step[first] / (0.7 * now[first] + 1e-30))
        for p in range(first + _SIZE, first + _EACH):
            excess = max(excess, abs(step[p]) / 0.3)
    for p in range(_ALL):
        now[p] += step[p] / excess
        if p < _LEVEL and p % _EACH >= _SIZE:
            limit = _LARGEST if p % _EACH == _SIZE else _LONGEST
            now[p] = min(max(now[p], -limit), limit)


@bare_kernel
def _record(
    rows: np.ndarray,
    group: np.ndarray,
    priors: np.ndarray,
    bank: Bank,
    numbers: np.ndarray,
    origin: tuple[float, float],
    limits: tuple[int, int],
) -> None:
    """The posterior's peak is the spot's image; without the prior, it is what this frame says."""
    now, var = numbers[_NOW], numbers[_VAR]
    for m in range(len(group)):
        row, prior, first = rows[group[m]], priors[group[m]], m * _EACH
        kind = bank.numbers[row.kind]
        row.amplitude = now[first]
        for p in range(3):
            value, rim = now[first + p], 0.5 + kind[kinds.EXTENT]
            if p:
                value = min(max(value + origin[p - 1], -rim), limits[p - 1] - 1 + rim)
            own = max(1 / var[first + p] - prior[1, p], 0.05 / var[first + p])
            alone = value + (value - prior[0, p]) * prior[1, p] / own
            if p:
                row.centre[p - 1], row.seen[p - 1], row.seen_var[p - 1] = value, alone, 1 / own
            else:
                row.light, row.light_var = alone, 1 / own
            row["shape"][p] = now[first + _SIZE + p]


@bare_kernel
def _without_weakest(size: int, numbers: np.ndarray) -> bool:
    """Merge the spot whose light is least sure into its nearest neighbour, if any is in doubt."""
    now, weakest, host, least, nearest = numbers[_NOW], -1, -1, 25.0, np.inf
    for first in range(0, size * _EACH, _EACH):
        sureness = now[first] ** 2 / numbers[_VAR, first]
        if sureness < least:
            weakest, least = first, sureness
    for first in range(0, size * _EACH if weakest >= 0 else 0, _EACH):
        apart = (now[first + _Y] - now[weakest + _Y]) ** 2 + (
            now[first + _X] - now[weakest + _X]
        ) ** 2
        if first != weakest and apart < nearest:
            host, nearest = first, apart
    if host < 0:
        return False
    share = now[weakest] / (now[weakest] + now[host])
    for p in range(_Y, _X + 1):
        now[host + p] += 0.7 * share * (now[weakest + p] - now[host + p])
        numbers[_MEAN, host + p] = now[host + p]
    now[host], now[weakest] = now[host] + 0.6 * now[weakest], 0
    for p in range(weakest, weakest + _EACH):
        numbers[_FIRM, p] = 0
    return True


@bare_kernel
def fit(
    plane: np.ndarray,
    width: int,
    rows: np.ndarray,
    group: np.ndarray,
    priors: np.ndarray,
    bank: Bank,
    noise: float,
    work: Work,
) -> None:
    """Fit ``rows[group]``, which are not drawn, where one pixel's noise has this sd.

    `priors` is (n, 2, 3): the mean and the precision of each row's amplitude, y and x. A spot with
    no prior, which the others can do without, gets an amplitude of zero.
    """
    pixels, numbers, _ = work
    now, lead = numbers[_NOW], rows[group[0]]
    kind, origin = bank.numbers[lead.kind], (lead.centre[0], lead.centre[1])
    count = _gather(plane, width, rows, group, bank, pixels)
    noise *= kind[kinds.JITTER]
    _start(rows, group, priors, bank, noise, numbers)
    value, miss, weight = pixels[_VALUE], pixels[_MISS], pixels[_WEIGHT]
    for i in range(count if numbers[_FIRM, _LEVEL] else 0):
        pixels[_LEVEL, i], pixels[_LEVEL + 1, i], pixels[_LEVEL + 2, i] = (
            1,
            pixels[_DY, i],
            pixels[_DX, i],
        )
    down, across, bar, chi = pixels[_DY], pixels[_DX], np.inf, 0.0
    for attempt in range(2):
        for turn in range(3 + 3 * len(group)):
            level, tilt_y, tilt_x = (
                np.float32(now[_LEVEL]),
                np.float32(now[_LEVEL + 1]),
                np.float32(now[_LEVEL + 2]),
            )
            for i in range(count):
                miss[i] = value[i] - level - tilt_y * down[i] - tilt_x * across[i]
            for m in range(len(group)):
                own = rows[group[m]].kind
                _linearise(pixels, count, m * _EACH, now, bank.numbers[own], bank.profiles[own])
            base, shot = np.float32(noise**2), np.float32(bank.shot)
            for i in range(0 if turn or attempt else count):
                weight[i] = np.float32(1) / (base + max(shot * (value[i] - miss[i]), np.float32(0)))
            chi = _newton(work, count)
            _move(rows, group, bank, numbers)
            strength = (now[_LIGHT] * kind[kinds.NORM] / noise) ** 2
            if numbers[_PULL, 0] < (1 if len(group) > 1 else 1 + 0.004 * min(strength, 1000)):
                break
        if chi + numbers[_PULL, 0] > bar:
            break
        _record(rows, group, priors, bank, numbers, origin, (len(plane), width))
        bar = chi + numbers[_PULL, 0] + _NEEDED + 4 * kind[kinds.MISFIT] ** 2 * strength
        if priors[group[0], 1, 0] > 0 or not _without_weakest(len(group), numbers):
            break
