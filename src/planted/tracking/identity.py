"""Who is who: join the pieces of one particle's track, and undo swaps where particles meet.

Each track is smoothed given the others, so neither mistake can mend itself. Both are judged by
the same two things: whether the path is continuous, and whether the particle looks and moves
alike before and after.
"""

import math

import numpy as np

from planted.tracking import points as records
from planted.tracking.appearance import Population, trust
from planted.tracking.grid import frame_error
from planted.tracking.motion import moves

LONGEST_GAP = 30
"""Frames for which a particle may be dark and keep its identity."""
_MEMORY = 50
"""Frames on each side that describe a particle."""


class _Likeness:
    """Compares the stretch of track up to one record with the stretch from another on."""

    def __init__(self, points: np.ndarray, population: Population, dimensions: int) -> None:
        moved, counted = moves(points)
        error = frame_error(points["strength"] / points["noise"], points["width"])
        sure = counted * trust(points) / (points["step"] ** 2 + error / 10)
        readings = [(points["seen_strength"], points["strength_weight"] * trust(points))]
        readings += [(axis, sure) for axis in moved[-dimensions:]]
        self.sums, self.weights = np.zeros((2, len(readings), len(points) + 1))
        for row, (values, weights) in enumerate(readings):
            np.cumsum(values * weights, dtype=float, out=self.sums[row, 1:])
            np.cumsum(weights, dtype=float, out=self.weights[row, 1:])
        strength = population.strength
        velocities = [points[name].var() for name in ("vy", "vx")[-dimensions:]]
        self.spread = np.array([strength.spread, *velocities])[:, None]
        wander = (strength.rate * _MEMORY / 2 + 0.015**2) * strength.mean**2
        self.wander = np.array([wander, *(0.02 * spread for spread in velocities)])[:, None]
        edges = records.bounds(points)
        self.starts, self.stops = edges[points["track"]], edges[points["track"] + 1]

    def _mean(self, start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weight = np.maximum(self.weights[:, stop] - self.weights[:, start], 1e-6)
        return (self.sums[:, stop] - self.sums[:, start]) / weight, 1 / weight

    def __call__(self, last: np.ndarray, first: np.ndarray) -> np.ndarray:
        """The log Bayes factor for one particle against two."""
        before, doubt = self._mean(np.maximum(last + 1 - _MEMORY, self.starts[last]), last + 1)
        after, more = self._mean(first, np.minimum(first + _MEMORY, self.stops[first]))
        same = doubt + more + self.wander
        apart = same + 2 * self.spread
        factor = np.log(apart / same) / 2 - (before - after) ** 2 / 2 * (1 / same - 1 / apart)
        # Now and then a particle does change at once.
        return np.logaddexp(factor, -7).sum(axis=0)


def _continuity(
    points: np.ndarray, last: np.ndarray, first: np.ndarray, dimensions: int, slack: float
) -> np.ndarray:
    """The log density of record `first`'s position, for the particle of record `last`."""
    one, other = points.take(last), points.take(first)
    frames = other["frame"] - one["frame"]
    variance = np.abs(frames) * (one["step"] ** 2 + other["step"] ** 2) / 2
    variance += (slack * one["width"]) ** 2
    density = np.zeros(len(last))
    for name in "yx"[-dimensions:]:
        miss = other[name] - one[name] - frames * (one[f"v{name}"] + other[f"v{name}"]) / 2
        spread = variance + one[f"{name}_var"] + other[f"{name}_var"]
        density -= (miss**2 / spread + np.log(2 * math.pi * spread)) / 2
    return density


def unswap(
    points: np.ndarray, pairs: np.ndarray, population: Population, dimensions: int
) -> np.ndarray:
    """Exchange the tails of tracks that met, where that fits better.

    `pairs` are neighbouring records. Each track takes part in one exchange at most.
    """
    goes_on = ~np.append(records.is_first(points)[1:], True)
    one, other = pairs[goes_on[pairs].all(axis=1)].T
    if not len(one):
        return points
    likeness = _Likeness(points, population, dimensions)

    def fit(last: np.ndarray, first: np.ndarray) -> np.ndarray:
        return likeness(last, first) + _continuity(points, last, first, dimensions, 0.5)

    gain = fit(one, other + 1) + fit(other, one + 1) - fit(one, one + 1) - fit(other, other + 1)
    track, edges = points["track"].copy(), records.bounds(points)
    used: set[int] = set()
    for index in np.argsort(-gain)[: np.sum(gain > 1)]:
        a, b = track[one[index]], track[other[index]]
        if used.isdisjoint((a, b)):
            used.update((a, b))
            points["track"][one[index] + 1 : edges[a + 1]] = b
            points["track"][other[index] + 1 : edges[b + 1]] = a
            points["settled"][[one[index], other[index]]] = False
    return records.arrange(points) if used else points


def links(
    points: np.ndarray,
    population: Population,
    dimensions: int,
    volume: int,
    longest_gap: int = LONGEST_GAP,
) -> list[tuple[int, int]]:
    """Pairs of tracks, earlier and later, that are one particle. Tracks must end where last seen.

    A link must be likelier than a new particle, of which `volume` pixels have had one a track.
    """
    edges = records.bounds(points)
    firsts, lasts = edges[:-1], edges[1:] - 1
    frame = points["frame"]
    earlier, later = candidates(points, longest_gap)
    # Where two pieces overlap in time they may share the particle's light, so look just outside.
    overlap = np.maximum(frame[lasts[earlier]] - frame[firsts[later]] + 1, 0)
    last, first = lasts[earlier] - overlap // 2, firsts[later] + (overlap + 1) // 2
    valid = (last >= firsts[earlier]) & (first <= lasts[later])
    earlier, later, last, first = earlier[valid], later[valid], last[valid], first[valid]
    if not len(earlier):
        return []
    gain = _continuity(points, last, first, dimensions, 0.4)
    gain += _Likeness(points, population, dimensions)(last, first)
    gain += math.log(0.08 * volume / (len(firsts) + 1)) - (frame[first] - frame[last]) / 6
    chosen: dict[int, int] = {}
    taken: set[int] = set()
    for index in np.argsort(-gain)[: np.sum(gain > 0)]:
        if earlier[index] not in chosen and later[index] not in taken:
            chosen[earlier[index]] = later[index]
            taken.add(later[index])
    return sorted(chosen.items(), key=lambda link: frame[firsts[link[0]]])


def candidates(points: np.ndarray, longest_gap: int = LONGEST_GAP) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of tracks of which the second starts soon after, and near where, the first ends."""
    edges = records.bounds(points)
    firsts, lasts = edges[:-1], edges[1:] - 1
    ends, starts = points.take(lasts), points.take(firsts)
    soonest = np.maximum(ends["frame"] - 8, starts["frame"] + 1)
    latest = ends["frame"] + longest_gap + 1
    speed = np.hypot(ends["vy"], ends["vx"])

    def reach(track: np.ndarray, frames: np.ndarray | int) -> np.ndarray:
        wander = 5 * ends["step"][track] * np.sqrt(frames)
        return 3 * ends["width"][track] + wander + speed[track] * frames

    furthest = reach(np.arange(len(ends)), max(longest_gap + 2, 9))
    earlier, later = _within(
        (starts["frame"], soonest, latest),
        (starts["x"], ends["x"] - furthest, ends["x"] + furthest),
    )
    frames = np.abs(starts["frame"][later] - ends["frame"][earlier]) + 1
    near = records.gap(points, lasts[earlier], firsts[later]) < reach(earlier, frames)
    near &= ends["frame"][later] > ends["frame"][earlier]
    return earlier[near], later[near]


def _within(*windows: tuple[np.ndarray, np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The pairs i, j with ``low[i] <= value[j] <= high[i]`` in each (value, low, high).

    Only the pairs of the most telling window are ever listed.
    """
    sweeps = []
    for value, low, high in windows:
        order = np.argsort(value, kind="stable")
        start = np.searchsorted(value[order], low)
        count = np.maximum(np.searchsorted(value[order], high, side="right") - start, 0)
        sweeps.append((order, start, count))
    order, start, count = min(sweeps, key=lambda sweep: sweep[2].sum())
    i = np.repeat(np.arange(len(count)), count)
    j = order[np.arange(count.sum()) + np.repeat(start - np.cumsum(count) + count, count)]
    for value, low, high in windows:
        inside = (low[i] <= value[j]) & (value[j] <= high[i])
        i, j = i[inside], j[inside]
    return i, j


def joined(points: np.ndarray, pairs: list[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray]:
    """Join linked tracks. Also return the records left over where they overlapped."""
    names = np.arange(points["track"][-1] + 1)
    edges = records.bounds(points)
    for earlier, later in pairs:
        names[later] = names[earlier]
        points["settled"][edges[later]] = False
    points["track"] = names[points["track"]]
    points = records.arrange(points)
    again = ~records.is_first(points) & (np.diff(points["frame"], prepend=0) == 0)
    return records.select(points, ~again), records.select(points, again)
