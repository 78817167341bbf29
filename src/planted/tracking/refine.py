"""Turn a search's rough tracks into final ones.

Each round smooths the unsettled tracks against the residual, learns what they share, drops those
without evidence, and mends identities. Tracks that never meet are smoothed at the same time.
"""

import math
from dataclasses import dataclass

import numpy as np

from planted.core.threads import slices, thread_count, thread_map
from planted.tracking import appearance, identity, motion, smoother, spots, tubes
from planted.tracking import points as records
from planted.tracking.appearance import Population, Trait
from planted.tracking.grid import TURN_ON
from planted.tracking.levels import Levels
from planted.tracking.search import HALO, HALO_WIDTH
from planted.tracking.settings import Given

_NEAR, _TOUCHING, _SAME = 5.0, 2.7, 1.3
"""In spot widths: tracks affect each other; they could swap; they could be one particle."""
_NARROWEST = 0.65
_MARGIN = 5.0
"""Log odds beyond those of the luckiest track that noise is expected to hold."""


@dataclass
class Refiner:
    """Tracks, and the residual from which they have been taken out."""

    residual: np.ndarray
    width: int
    given: Given
    strength: float | None
    """The strength of every particle, if it was given."""
    levels: Levels
    log_width: Trait
    widest: float
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.points = records.blank(0)
        self.length, height, _ = self.residual.shape
        self.dimensions = 2 if height > 1 else 1
        self.volume = self.length * height * self.width
        self.threshold = math.log(self.volume * TURN_ON) + _MARGIN

    @property
    def psf(self) -> float:
        return math.exp(self.log_width.mean)

    def population(self) -> Population:
        """What the tracks have in common, as they stand."""
        given = self.strength
        strength = Trait(given, 0.0, 0.0) if given else appearance.learn_strength(self.points)
        # Taking out haze lowers the noise of a spot's sum, but not that of its slope.
        noise = max(self.levels.noise, 0.95 * self.levels.jitter)
        return Population(
            strength, self.log_width, noise, self.levels.grain, self.threshold + 5
        )

    def add(self, found: np.ndarray) -> None:
        """Take over the tracks of a search, which has already taken them out of the residual."""
        if not len(found):
            return
        found["track"] += self.points["track"][-1] + 1 if len(self.points) else 0
        found["grid_y"], found["grid_x"] = found["y"], found["x"]
        # The search blurs a bright spot's position on purpose.
        found["spacing"] /= 2
        self.points = records.join([self.points, found])
        self._rejoin(np.ones(self.points["track"][-1] + 1, bool), None)

    def clear(self) -> None:
        """Put every track back into the residual."""
        self._give_back(self.points)
        self.points = records.blank(0)

    def run(self, rounds: int, *, everything: bool = False) -> None:
        """Refine until all tracks are settled, or for this many rounds."""
        self.points["settled"] &= not everything
        for _ in range(rounds):
            if self.points["settled"].all():
                return
            self._round()

    def finish(self) -> np.ndarray:
        """Smooth what is still unsettled without mending it again, and return the tracks."""
        if not self.points["settled"].all():
            self._round(mend=False)
        return self.points

    def _round(self, *, mend: bool = True) -> None:
        points = self.points = tubes.extend(self.points, self.length)
        pairs = records.neighbours(points, _NEAR * self.psf)
        distance = records.gap(points, *pairs.T) / points["width"][pairs].max(axis=1, initial=0)
        touching = pairs[distance < _TOUCHING]
        points["crowded"] = False
        points["crowded"][touching[points["presence"][touching[:, ::-1]] > 0.2]] = True
        tubes.choose_spacing(points)
        self._smooth(pairs)

        ends = records.is_first(points) | np.roll(records.is_first(points), -1)
        ends &= (points["frame"] > 0) & (points["frame"] < self.length - 1)
        points["settled"] &= ~ends | (points["presence"] < 0.1)
        points["settled"] &= ~tubes.unresolved(points)
        self.log_width = appearance.learn_width(points, self.log_width, self.given.psf)
        population = self.population()
        if mend:
            motion.update_motion(points, self.length, self.dimensions, self.given.step)
        wanted = self._judge(pairs)
        if mend:
            touching = touching[wanted[points["track"][touching]].all(axis=1)]
            swapped = identity.unswap(points, touching, population, self.dimensions)
            self.points = points if swapped is None else swapped
        self._rejoin(wanted, population if mend else None)

    def _smooth(self, pairs: np.ndarray) -> None:
        points, population = self.points, self.population()
        edges, track = records.bounds(points), points["track"]
        due = records.per_track(points, ~points["settled"]) > 0
        colours = _colour(track[pairs[due[track[pairs]].all(axis=1)]], due)
        drawn, uniform = records.join([points]), self.rng.random(len(points))
        longest = int(np.diff(edges).max())
        scratch = [smoother.scratch(longest) for _ in range(thread_count())]
        points["settled"] = True
        for colour in range(colours.max() + 1):
            chosen = np.flatnonzero(colours == colour)
            spans = np.stack([edges[chosen], edges[chosen + 1]], axis=1)
            shares = min(len(scratch), 1 + np.diff(spans).sum() // 300)
            thread_map(
                lambda job: smoother.smooth_tracks(
                    self.residual, self.width, drawn, points, job[0], population, uniform, job[1]
                ),
                [(spans[k::shares].copy(), scratch[k]) for k in range(shares)],
            )
            self._redraw(drawn, points, np.flatnonzero(colours[track] == colour))

    def _redraw(self, old: np.ndarray, new: np.ndarray, rows: np.ndarray) -> None:
        """Threads take different frames, so none writes where another does."""
        frame = old["frame"][rows]
        parts = slices(self.length, None if len(rows) > 2000 else 1)
        thread_map(
            lambda part: spots.redraw(self.residual, self.width, old, new, part, spots.scratch()),
            [rows[(frame >= part.start) & (frame < part.stop)] for part in parts],
        )

    def _give_back(self, dropped: np.ndarray) -> None:
        self._redraw(dropped, records.blank(0), np.flatnonzero(dropped["presence"] > 0))

    def _judge(self, pairs: np.ndarray) -> np.ndarray:
        """Which tracks are particles, and not noise, clutter or the echo of another track."""
        points = self.points
        presence, strength = points["presence"], points["strength"]
        evidence = points["evidence"][records.is_first(points)].astype(float)
        weak, strong = np.concatenate([pairs, pairs[:, ::-1]]).T
        distance = records.gap(points, weak, strong) / points["width"][strong]
        halo = HALO * strength[strong] * np.exp(-0.5 * (distance / HALO_WIDTH) ** 2)
        twin = (distance < _SAME) & (points["evidence"][weak] < points["evidence"][strong])
        shadowed = np.zeros(len(points))
        shadowed[weak[(twin | (strength[weak] < halo)) & (presence[strong] > 0.5)]] = 1
        evidence *= np.maximum(1 - records.track_mean(points, shadowed, presence) / 0.7, 0)

        height = records.track_mean(points, points["seen_strength"], presence)
        # Flashes do not come in successive frames, and hot pixels are narrow and stay put.
        seen = presence > 0.5
        travel = _extent(points, seen) / self.psf
        plausible = height > self.levels.least_height(travel)
        in_a_row = seen & np.roll(seen, 1) & ~records.is_first(points)
        plausible &= 3 * records.per_track(points, in_a_row) > records.per_track(points, seen)
        log_width = records.track_mean(points, points["seen_width"], points["width_weight"])
        plausible &= (travel > 1) | (log_width > math.log(_NARROWEST))
        # A spot that is very wide, or nowhere in particular, is a bump in the background.
        plausible &= log_width < math.log(self.widest)
        blur = records.track_mean(points, points["x_var"] / self.psf**2, seen)
        plausible &= blur < 0.8
        # Where particles are known to be common, the next one needs less proof.
        certain = np.sum(plausible & (evidence > self.threshold + 5))
        wanted = plausible & (evidence > self.threshold - math.log1p(certain) * 1.2)
        # A track that loses its neighbour has its light to reconsider.
        points["settled"][strong[~wanted[points["track"][weak]] & (presence[weak] > 0.5)]] = False
        return wanted

    def _rejoin(self, wanted: np.ndarray, population: Population | None) -> None:
        """Trim the tracks and, given the population, link those that continue one another."""
        self.points, dropped = tubes.trim(self.points, wanted)
        self._give_back(dropped)
        if population is None or not len(self.points):
            return
        if pairs := identity.links(self.points, population, self.dimensions, self.volume):
            self.points, dropped = identity.joined(self.points, pairs)
            self._give_back(dropped)


def _extent(points: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """How far each track ranges: the length of an even line with the same spread."""
    spread = 0.0
    for name in "yx":
        centre = records.track_mean(points, points[name], seen)[points["track"]]
        spread = spread + records.track_mean(points, (points[name] - centre) ** 2, seen)
    return np.sqrt(12 * spread)


def _colour(meetings: np.ndarray, due: np.ndarray) -> np.ndarray:
    """Number the tracks that are due so that no two that meet are alike; the others get -1."""
    later, earlier = np.divmod(np.unique(np.sort(meetings, axis=1) @ [1, len(due)]), len(due))
    starts = np.searchsorted(later, np.arange(len(due) + 1))
    colours = due - 1
    for track in np.unique(later):
        used = set(colours[earlier[starts[track] : starts[track + 1]]].tolist())
        colours[track] = min(set(range(len(used) + 1)) - used)
    return colours
