"""Find particles in one pass over the frames, each frame seen once: state in, state out.

Particles not yet found are one field, the *odds* that an unnoticed particle is at each pixel. Each
frame blurs the odds by one step and multiplies them by its likelihood ratio, so they gather the
evidence along every possible path at once. Where they pass a threshold a track starts. A live
track is filtered on its own small grid and taken out of the frame, so that it neither feeds the
odds nor attracts its neighbours.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from planted.core import lanes
from planted.core.jit import bare_kernel
from planted.core.lanes import LANES, load, ramp, store
from planted.core.threads import slices, thread_map
from planted.tracking import grid, points, spots
from planted.tracking.filters import Blur
from planted.tracking.grid import VISIBLE
from planted.tracking.levels import Levels
from planted.transfer import gaussian_step

HALO, HALO_WIDTH = 0.2, 2.0
"""A real spot is never quite Gaussian. A newcomer must outshine a halo around it, of this share of
its strength and this many of its widths."""
PATIENCE = 12
"""Frames for which a dark particle is still looked for."""
_CLEAREST = 5.0
"""Live tracks are filtered as if no stronger than this, which their coarse grids can resolve."""


class Target(NamedTuple):
    """What a search looks for. Any brighter particle is found too, and sooner."""

    width: float
    step: float
    strength: float
    """Negative for dark spots."""
    noise: float
    threshold: float
    """The log odds that start a track."""
    skew: float = 0.0
    """Of one pixel's noise, in the direction of the spots."""


def target_for(found: Levels, psf: float, step: float, volume: float, strength: float) -> Target:
    """A search for particles of this `strength`, in a movie of `volume` pixels."""
    # Above clutter the noise hardly matters; evidence should still take a few frames to build.
    noise = max(found.noise, strength / 2.6)
    skew = found.skew * found.noise / noise
    return Target(psf, max(step, 0.2 * psf), strength, noise, math.log(volume) - 2, skew)


class Odds:
    """The field of particles not yet found."""

    def __init__(self, shape: tuple[int, ...], width: int, target: Target) -> None:
        self.width, self.target = width, target
        self.field = np.zeros(shape, np.float32)
        self.matched = np.zeros(shape, np.float32)
        self.row_peaks = np.zeros(shape[0], np.float32)
        self.match = Blur.matched(shape, target.width)
        self.move = Blur(shape, gaussian_step(target.step, 3.0))
        self.work = spots.scratch()
        # The cost of a frame is the log of the likelihood ratio's mean in noise, so that the odds
        # do not grow by themselves. The closed form is for Poisson counts of this skew.
        tilt = self.match.spot() * abs(target.strength) / target.noise
        skew = max(target.skew, 1e-4)
        self.cost = float(np.sum(np.expm1(tilt * skew) - tilt * skew) / skew**2)

    def update(self, plane: np.ndarray, *known: np.ndarray) -> float:
        """Take in one frame of residual, from which the `known` spots are gone.

        Return the highest odds.
        """
        self.match(plane, self.matched)
        for spots_known in known:
            _cast_halos(self.matched, self.width, spots_known, self.work)
        self.move(self.field, self.field)
        gain = self.target.strength / self.target.noise**2
        most = 0.6 * self.target.threshold
        return _weigh(self.field, self.matched, self.width, gain, self.cost, most, self.row_peaks)

    def harvest(self) -> np.ndarray:
        """Start a track at each peak of the odds above the threshold, and clear the odds there."""
        threshold = math.exp(self.target.threshold)
        rows = np.flatnonzero(self.row_peaks > threshold)
        row, x = np.nonzero(self.field[rows] > threshold)
        y = rows[row]
        # The odds of a bright spot are capped, so the frame itself must break the tie.
        height = np.log(self.field[y, x]) + self.matched[y, x] / self.target.noise
        sites = np.stack([y, x], axis=1)[np.argsort(-height, kind="stable")]
        born = points.blank(len(sites))
        return born[: _start(self.field, self.matched, sites, self.target, born)]


@dataclass(frozen=True)
class Live:
    """The tracks being followed."""

    points: np.ndarray
    beliefs: np.ndarray
    ages: np.ndarray
    """For each, the frames in which it was seen, and the frames since it last was."""
    started: int = 0

    @staticmethod
    def none() -> "Live":
        return Live(points.blank(0), np.zeros((0, 2, LANES, LANES), np.float32), np.zeros((0, 2)))


def advance(live: Live, odds: Odds, plane: np.ndarray, frame: int, known: np.ndarray) -> Live:
    """Follow the live tracks into a frame, take them out of it, and start new ones.

    `known` are spots in this frame that an earlier search took out. `odds` and `plane` change.
    """
    if len(live.points):
        live = _carry_on(live, odds, plane, frame)
    if odds.update(plane, live.points, known) <= math.exp(odds.target.threshold):
        return live
    born = odds.harvest()
    born["frame"], born["track"] = frame, live.started + np.arange(len(born))
    first_beliefs = np.zeros((len(born), 2, LANES, LANES), np.float32)
    _settle_in(plane, odds.width, born, first_beliefs, odds.work)
    return Live(
        points=points.join([live.points, born]),
        beliefs=np.concatenate([live.beliefs, first_beliefs]),
        ages=np.concatenate([live.ages, np.zeros((len(born), 2))]),
        started=live.started + len(born),
    )


def _carry_on(live: Live, odds: Odds, plane: np.ndarray, frame: int) -> Live:
    kept = np.flatnonzero(live.ages[:, 1] < PATIENCE)
    before, beliefs, ages = live.points.take(kept), live.beliefs[kept], live.ages[kept]
    now = live.points.take(kept)
    now["frame"], now["crowded"] = frame, False
    now["crowded"][points.neighbours(now, 5 * odds.target.width + 2 * odds.target.step)] = True
    scratch = (odds.work, grid.scratch(), np.empty((2, 2, LANES, LANES), np.float32))
    _follow(plane, odds.width, before, now, beliefs, ages, odds.target, scratch)
    return Live(now, beliefs, ages, live.started)


def search(residual: np.ndarray, width: int, target: Target, known: np.ndarray) -> np.ndarray:
    """Find new tracks in a residual, and take them out of it.

    A large movie is searched in pieces of time, side by side, so tracks break at the seams.
    """
    known = _with_preludes(known)
    order = np.argsort(known["frame"], kind="stable")
    edges = np.searchsorted(known["frame"][order], np.arange(len(residual) + 1))

    def search_piece(frames: slice) -> np.ndarray:
        odds, live = Odds(residual.shape[1:], width, target), Live.none()
        found = []
        for frame in range(frames.start, frames.stop):
            here = known.take(order[edges[frame] : edges[frame + 1]])
            live = advance(live, odds, residual[frame], frame, here)
            found.append(live.points)
        return points.join(found)

    # A particle must be able to prove itself within one piece.
    shortest = 100 if target.strength < 1.4 * target.noise else 50
    pieces = min(len(residual) // shortest, residual.size // 2**23, 8)
    found = thread_map(search_piece, slices(len(residual), max(pieces, 1)))
    for earlier, later in itertools.pairwise(piece for piece in found if len(piece)):
        later["track"] += earlier["track"].max() + 1
    return points.arrange(points.join(found))


def _with_preludes(known: np.ndarray) -> np.ndarray:
    """Add halos for the frames in which a search gathered its evidence, and took nothing out."""
    starts = points.is_first(known) | (np.diff(known["frame"], prepend=0) > 1)
    preludes = known.take(np.repeat(np.flatnonzero(starts & (known["evidence"] == 0)), 4))
    preludes["frame"] -= np.arange(len(preludes), dtype=np.int32) % 4
    preludes["strength"] /= HALO
    return points.join([known, preludes])


@bare_kernel
def _cast_halos(matched: np.ndarray, width: int, known: np.ndarray, work: np.ndarray) -> None:
    for index in range(len(known)):
        point = known[index]
        if point.presence > 0.1:
            variance = (HALO_WIDTH * point.width) ** 2
            peak = -HALO * point.strength * point.presence
            spots.add_bell(matched, width, point, (peak, variance, variance), work)


@bare_kernel
def _weigh(
    field: np.ndarray,
    matched: np.ndarray,
    width: int,
    gain: float,
    cost: float,
    most: float,
    row_peaks: np.ndarray,
) -> float:
    """Add one newborn particle to every pixel's odds, and multiply by the likelihood ratio."""
    peak = 0.0
    for y in range(len(field)):
        highest = lanes.full(0)
        for x in range(0, field.shape[1], LANES):
            log_ratio = load(matched, (y, x)) * gain - cost
            log_ratio = lanes.maximum(lanes.if_below(log_ratio, most, log_ratio, most), -30)
            value = (load(field, (y, x)) + 1) * lanes.exp(log_ratio)
            value = lanes.if_below(ramp(), width - x, lanes.if_below(value, 1e26, value, 1e26), 0)
            store(field, (y, x), value)
            highest = lanes.maximum(highest, value)
        row_peaks[y] = lanes.largest(highest)
        peak = max(peak, row_peaks[y])
    return peak


@bare_kernel
def _start(
    field: np.ndarray, matched: np.ndarray, sites: np.ndarray, target: Target, born: np.ndarray
) -> int:
    """Fill `born` from the sites, best first, that no better one has cleared. Return how many."""
    count = 0
    for index in range(len(sites)):
        y, x = sites[index, 0], sites[index, 1]
        if field[y, x] == 0:
            continue
        point = born[count]
        count += 1
        point.y = point.grid_y = y
        point.x = point.grid_x = x
        point.y_var = 0.2 * target.width**2 if len(field) > 1 else 0.0
        point.x_var = 0.2 * target.width**2
        point.width, point.step, point.presence = target.width, target.step, 1
        point.spacing = min(target.step, target.width)
        # A frame that tips the odds over is lucky, so it overstates the strength.
        point.strength = max(target.strength, matched[y, x] - 1.5 * target.noise)
        point.noise = target.noise
        point.seen_strength, point.strength_weight = point.strength, 0.1 / target.noise**2
        # Clear as far as this spot alone could have made the odds grow.
        excess = math.log(2 * point.strength / target.strength)
        reach = 2 * target.width * math.sqrt(excess) + target.width + target.step
        radius = int(reach)
        for row in range(max(y - radius, 0), min(y + radius + 1, len(field))):
            for column in range(max(x - radius, 0), min(x + radius + 1, field.shape[1])):
                if (row - y) ** 2 + (column - x) ** 2 <= reach**2:
                    field[row, column] = 0
    return count


@bare_kernel
def _settle_in(
    plane: np.ndarray, width: int, born: np.ndarray, beliefs: np.ndarray, work: np.ndarray
) -> None:
    """Give new tracks their first beliefs, and take them out of the frame."""
    nodes = LANES if len(plane) > 1 else 1
    for index in range(len(born)):
        point, belief = born[index], beliefs[index, VISIBLE]
        across = ramp() - grid.MIDDLE
        curvature = -0.5 / max(point.x_var / point.spacing**2, 0.5)
        for row in range(nodes):
            square = across * across + (row - (nodes - 1) / 2) ** 2
            store(belief, (row, 0), lanes.exp(square * curvature))
        weight = grid.mass(belief, nodes)
        for row in range(nodes):
            store(belief, (row, 0), load(belief, (row, 0)) * (1 / weight))
        spots.draw(plane, width, point, -1.0, work)


@bare_kernel
def _follow(
    plane: np.ndarray,
    width: int,
    before: np.ndarray,
    now: np.ndarray,
    beliefs: np.ndarray,
    ages: np.ndarray,
    target: Target,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """One step of every live track's filter. `now` starts as a copy of `before`."""
    work, tiles, spare = scratch
    nodes = LANES if len(plane) > 1 else 1
    score, norm, likelihood, posterior = tiles[grid.SCORE], tiles[grid.NORM], spare[0], spare[1]
    for index in range(len(now)):
        point = now[index]
        point.y = point.grid_y = point.y + point.vy
        point.x = point.grid_x = point.x + point.vx
        point.y_var += point.step**2 if nodes > 1 else 0.0
        point.x_var += point.step**2
        point.spacing = min(point.step, point.width)
        point.noise = max(target.noise, point.strength / _CLEAREST)
        grid.predict(beliefs[index], before[index], point, nodes, tiles, beliefs[index])
        spots.draw(plane, width, point, -1.0, work)
    # Tracks with neighbours first answer to their predictions, and then to their answers.
    for last in range(2):
        for index in range(len(now)):
            point = now[index]
            if not (last or point.crowded):
                continue
            spots.score_grid(plane, width, point, point, work, score, norm)
            spots.draw(plane, width, point, 1.0, work)
            grid.likelihood(score, norm, point, nodes, likelihood)
            out = beliefs[index] if last else posterior
            grid.combine(beliefs[index], likelihood, nodes, out)
            grid.locate(out, score, norm, nodes, point)
            if last:
                _adapt(before[index], point, ages[index], target, 2 if nodes > 1 else 1)
            spots.draw(plane, width, point, -1.0, work)


@bare_kernel
def _adapt(before: Any, point: Any, age: np.ndarray, target: Target, dimensions: int) -> None:
    """Let a live track learn its strength, velocity and step, as running means."""
    age[0] += point.presence
    age[1] = 0 if point.presence > 0.5 else age[1] + 1
    seen = point.strength_weight * point.noise**2
    point.strength += seen * (point.seen_strength - point.strength) / min(age[0] + 2, 20)
    point.strength = max(point.strength, 0.8 * target.strength)
    dy, dx = point.y - point.grid_y, point.x - point.grid_x
    rate = point.presence / min(age[0] + 12, 60)
    point.vy += rate * dy
    point.vx += rate * dx
    doubt = point.y_var + point.x_var - before.y_var - before.x_var
    square = point.step**2 + rate * ((dy * dy + dx * dx + doubt) / dimensions - point.step**2)
    point.step = math.sqrt(max(square, 0.5 * target.step**2))
