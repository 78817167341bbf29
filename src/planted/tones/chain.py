"""The transfer matrix of a tone that wanders, falls silent and starts again.

The states are the frequencies of a grid and, last, silence. A sounding tone takes a step or stops;
a new one starts, from silence or at once, at a frequency drawn from `entry`. The product of the
filter's normalisers is the Bayes factor against noise alone.
"""

import math
from typing import NamedTuple

import numpy as np

from planted.core.jit import kernel
from planted.transfer.lattice import convolve, weigh

_LEAP = 0.1
"""The share of a tone's endings at which another starts with no silence between."""
_NEGLIGIBLE = 1e-24
"""Smaller probabilities are dropped, since their products would be denormal, and slow."""


class Chain(NamedTuple):
    """Probabilities for one frame: of each move, of each new tone, of starting and of stopping."""

    taps: np.ndarray
    entry: np.ndarray
    start: float
    stop: float


def step_taps(sd: float, glides: float) -> np.ndarray:
    """A Gaussian step of `sd` cells, save for a share, `glides`, three or nine times as long."""
    radius = max(1, math.ceil(sd * (20 if glides else 4)))
    moves = np.arange(-radius, radius + 1)

    def gaussian(width: float) -> np.ndarray:
        if width < 0.6:  # A sampled Gaussian this narrow would have too small a variance.
            return (moves == 0) * (1 - width**2) + (abs(moves) == 1) * width**2 / 2
        curve = np.exp(-0.5 * (moves / width) ** 2)
        return curve / curve.sum()

    long = 0.7 * gaussian(3 * sd) + 0.3 * gaussian(9 * sd)
    return ((1 - glides) * gaussian(sd) + glides * long + 1e-12).astype(np.float32)


def log_evidence(log_ratio: np.ndarray, chain: Chain) -> float:
    """The log Bayes factor of a tone, given each frame's log likelihood ratio at each frequency."""
    return _forward(log_ratio, *chain, np.empty((1, log_ratio.shape[1] + 1), np.float32))


def smooth(log_ratio: np.ndarray, chain: Chain) -> np.ndarray:
    """The posterior over states in each frame, of shape (frames, frequencies + 1)."""
    probability = np.empty((len(log_ratio), log_ratio.shape[1] + 1), np.float32)
    _forward(log_ratio, *chain, probability)
    _backward(probability, *chain)
    return probability


@kernel
def _blur(values: np.ndarray, taps: np.ndarray, work: np.ndarray, out: np.ndarray) -> np.float32:
    """Convolve the sounding states into `out`, and return their sum."""
    margin, total = taps.size // 2, np.float32(0)
    inside = work[margin:]
    for i in range(values.size - 1):
        inside[i] = values[i] if values[i] > _NEGLIGIBLE else 0
        total += values[i]
    convolve(work, margin, 1, taps, out[:-1])
    return total


@kernel
def _advance(
    now: np.ndarray,
    taps: np.ndarray,
    entry: np.ndarray,
    start: float,
    stop: float,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    sounding = _blur(now, taps, work, out)
    stays, fresh = np.float32(1 - stop), np.float32(now[-1] * start + sounding * stop * _LEAP)
    for i in range(entry.size):
        out[i] = stays * out[i] + fresh * entry[i]
    out[-1] = now[-1] * (1 - start) + sounding * stop * (1 - _LEAP)


@kernel
def _forward(
    log_ratio: np.ndarray,
    taps: np.ndarray,
    entry: np.ndarray,
    start: float,
    stop: float,
    out: np.ndarray,
) -> float:
    work = np.zeros(entry.size + taps.size, np.float32)
    predicted, frame = np.zeros(entry.size + 1, np.float32), np.zeros(entry.size + 1, np.float32)
    for i in range(entry.size):
        predicted[i] = entry[i] / 2
    predicted[-1] = 0.5
    total = 0.0
    for t in range(len(log_ratio)):
        for i in range(entry.size):
            frame[i] = log_ratio[t, i]
        posterior = out[t % len(out)]
        total += weigh(predicted, frame, posterior)
        _advance(posterior, taps, entry, start, stop, work, predicted)
    return total


@kernel
def _backward(
    probability: np.ndarray, taps: np.ndarray, entry: np.ndarray, start: float, stop: float
) -> None:
    """Reweight each filtered state by how much the future raised the states that it leads to."""
    work = np.zeros(entry.size + taps.size, np.float32)
    ratio = np.zeros(entry.size + 1, np.float32)
    for t in range(len(probability) - 2, -1, -1):
        now, later = probability[t], probability[t + 1]
        _advance(now, taps, entry, start, stop, work, ratio)
        for i in range(ratio.size):
            ratio[i] = later[i] / ratio[i] if later[i] > 1e-20 else 0
        fresh = np.float32(0)
        for i in range(entry.size):
            fresh += entry[i] * ratio[i]
        _blur(ratio, taps, work, ratio)  # The step is symmetric, so it is its own transpose.
        stays, ends = np.float32(1 - stop), stop * (_LEAP * fresh + (1 - _LEAP) * ratio[-1])
        for i in range(entry.size):
            now[i] *= stays * ratio[i] + np.float32(ends)
        now[-1] *= start * fresh + (1 - start) * ratio[-1]


class Path(NamedTuple):
    """In each frame: the chance of a tone and, given one, its likeliest frequency and error."""

    presence: np.ndarray
    frequency: np.ndarray
    sd: np.ndarray


def summarise(probability: np.ndarray, grid: np.ndarray, reach: float) -> Path:
    """The frequency is the mean within `reach` of the mode, and `sd` its root mean square error."""
    sounding = probability[:, :-1]
    spacing = grid[1] - grid[0]
    near = np.arange(-math.ceil(reach / spacing), math.ceil(reach / spacing) + 1)
    cells = sounding.argmax(axis=1)[:, None] + near
    weights = np.take_along_axis(sounding, np.clip(cells, 0, len(grid) - 1), axis=1).astype(float)
    weights = np.where((cells >= 0) & (cells < len(grid)), weights + 1e-40, 0)
    centre = (weights * cells).sum(axis=1) / weights.sum(axis=1)
    presence, spread = _moments(sounding, centre)
    return Path(presence.clip(0, 1), grid[0] + spacing * centre, spacing * np.sqrt(spread + 1 / 12))


@kernel
def _moments(weights: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum of each row, and its mean square distance from `centre`."""
    totals, spreads = np.empty(len(weights)), np.empty(len(weights))
    for t in range(len(weights)):
        total = moment = 0.0
        for i in range(weights.shape[1]):
            total += weights[t, i]
            moment += weights[t, i] * (i - centre[t]) ** 2
        totals[t], spreads[t] = total, moment / (total + 1e-40)
    return totals, spreads
