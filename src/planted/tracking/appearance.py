"""How particles look: each has its own strength and width, which may change slowly.

Every frame gives a noisy reading of both. Readings are smoothed along the track as a random walk
and drawn towards the population. How much particles differ, and how fast they change, is learned
from all tracks together: a scene of identical beads ends up with one width, and spheres that
drift out of focus each get their own.
"""

import math
from typing import NamedTuple

import numpy as np

from planted.core.jit import bare_kernel
from planted.tracking.points import per_track, track_mean
from planted.tracking.pooling import ODD_ONE_OUT, pool, spread_about_zero

CROWDED_WEIGHT = 0.03
"""Where spots overlap, either can take the other's light, so those frames count for little."""
_BLOCK = 12
_DAMPING = 0.75


class Trait(NamedTuple):
    """A quantity's mean, its variance between particles, and the variance it gains in a frame."""

    mean: float
    spread: float
    rate: float


class Population(NamedTuple):
    """What all particles share. The strength's rate is relative; the width is a logarithm."""

    strength: Trait
    width: Trait
    noise: float
    """At the scale of a spot."""
    grain: float
    """The noise of single pixels."""
    most_gain: float
    """The most evidence that one frame may give."""


def trust(points: np.ndarray) -> np.ndarray:
    """How much each record's readings count."""
    return np.where(points["crowded"], CROWDED_WEIGHT, 1.0)


def learn_strength(points: np.ndarray) -> Trait:
    """The population's strength. Its spread is generous: one particle may be unlike the rest."""
    weights = points["strength_weight"] * trust(points)
    means = track_mean(points, points["seen_strength"], weights)
    mean, spread = pool(means, per_track(points, weights))
    relative = points["seen_strength"] / np.maximum(means, 1e-3)[points["track"]]
    rate = _rate(points, relative, weights * means[points["track"]] ** 2)
    return Trait(mean, spread + (0.2 * mean) ** 2, rate + 2e-6)


def learn_width(points: np.ndarray, before: Trait, psf: float | None) -> Trait:
    """The population's log width. A `psf` that is given stays its mean."""
    weights = points["width_weight"] * trust(points)
    seen = np.clip(points["seen_width"], before.mean - 3, before.mean + 3)
    mean, spread = pool(track_mean(points, seen, weights), per_track(points, weights))
    mean = math.log(psf) if psf else before.mean + _DAMPING * np.clip(mean - before.mean, -0.4, 0.4)
    return Trait(float(mean), spread + 0.02**2, _rate(points, seen, weights))


def _rate(points: np.ndarray, values: np.ndarray, weights: np.ndarray) -> float:
    """Compare the means of successive blocks of frames with what their noise explains."""
    block = points["frame"] // _BLOCK + 2 * points["track"].astype(np.int64) * (1 << 20)
    label = np.cumsum(np.diff(block, prepend=-1) != 0) - 1
    precision = np.bincount(label, weights) + 1e-12
    means = np.bincount(label, values * weights) / precision
    solid = np.bincount(label, (points["presence"] > 0.9) & ~points["crowded"]) > 0.7 * _BLOCK
    owner = np.zeros(len(means), np.int64)
    owner[label] = points["track"]
    paired = solid[1:] & solid[:-1] & (owner[1:] == owner[:-1])
    if paired.sum() < 2:
        return 0.0
    noise = 1 / precision[1:][paired] + 1 / precision[:-1][paired]
    return spread_about_zero(np.diff(means)[paired], 1 / (1.15 * noise)) / (2 * _BLOCK / 3)


@bare_kernel
def _smooth(lines: np.ndarray, trait: Trait, rate: float) -> None:
    """Given readings in ``lines[:, 0]`` and precisions in ``lines[:, 1]``, smooth the readings."""
    count = len(lines)
    precision = weighted = 1e-12
    for t in range(count):
        precision += lines[t, 1]
        weighted += lines[t, 1] * (lines[t, 0] - trait.mean)
    own = (weighted / precision) ** 2 - ODD_ONE_OUT / precision if trait.spread else 0.0
    pull = 1 / (max(trait.spread, own) * count + 1e-12)
    precision = weighted = 0.0
    for t in range(count):
        lines[t, 0] = lines[t, 0] * lines[t, 1] + pull * trait.mean
        lines[t, 1] += pull
        lines[t, 2], lines[t, 3] = weighted, precision
        precision += lines[t, 1]
        fading = 1 / (1 + rate * precision)
        weighted = (weighted + lines[t, 0]) * fading
        precision *= fading
    precision = weighted = 0.0
    for t in range(count - 1, -1, -1):
        weighted += lines[t, 0]
        precision += lines[t, 1]
        lines[t, 0] = (weighted + lines[t, 2]) / (precision + lines[t, 3])
        fading = 1 / (1 + rate * precision)
        weighted *= fading
        precision *= fading


@bare_kernel
def fit_strength(track: np.ndarray, population: Population, lines: np.ndarray) -> None:
    """Set one track's strength and noise from its readings. `lines` is working space."""
    counted = strength = misfit = 1e-9
    for t in range(len(track)):
        point = track[t]
        share = CROWDED_WEIGHT if point.crowded else 1.0
        lines[t, 0], lines[t, 1] = point.seen_strength, point.strength_weight * share
        counted += point.presence * share
        strength += point.presence * share * point.strength
        misfit += point.presence * share * point.misfit
    strength = strength / counted
    _smooth(lines[: len(track)], population.strength, population.strength.rate * strength**2)

    # The misfit of pure noise scatters, with some twenty degrees of freedom in a frame.
    excess = misfit / counted / population.grain**2 - 0.7 / math.sqrt(counted)
    for t in range(len(track)):
        point = track[t]
        point.strength = max(lines[t, 0], 0.2 * strength, 0.5 * population.noise)
        unexplained = max(1.0, excess, point.misfit / (3 * population.grain**2)) - 1
        point.noise = math.sqrt(population.noise**2 + unexplained * population.grain**2)


@bare_kernel
def fit_width(track: np.ndarray, population: Population, lines: np.ndarray) -> None:
    """Move one track's width towards its readings; not all the way, or odd shapes oscillate."""
    for t in range(len(track)):
        point = track[t]
        here = math.log(point.width)
        lines[t, 0] = min(max(point.seen_width, here - 3), here + 3)
        lines[t, 1] = point.width_weight * (CROWDED_WEIGHT if point.crowded else 1.0)
    _smooth(lines[: len(track)], population.width, population.width.rate)
    typical = population.width.mean
    for t in range(len(track)):
        wanted = max(math.exp(min(max(lines[t, 0], typical - 0.7), typical + 0.8)), 0.5)
        track[t].width *= (wanted / track[t].width) ** _DAMPING
