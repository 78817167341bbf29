"""Turn a search's rough tracks into final ones.

Each round smooths the unsettled tracks against the residual, learns what they share, drops those
without evidence, and mends identities. Tracks that never meet are smoothed at the same time.
"""

import math
from dataclasses import dataclass

import numpy as np

from planted.core.threads import slices, thread_count, thread_map
from planted.tracking import appearance, identity, motion, smoother, spots, tubes, verdict
from planted.tracking import points as records
from planted.tracking.appearance import Population, Trait
from planted.tracking.grid import TURN_ON
from planted.tracking.levels import Levels
from planted.tracking.settings import Given

_NEAR, _TOUCHING = 5.0, 2.7
"""In spot widths: tracks affect each other; they could swap."""
_STRAGGLERS = 0.02
"""A share of unsettled tracks that is not worth another round."""
_MANY, _FEW_DUE = 100, 0.15
"""Of this many tracks, so small a share cannot change what they have in common."""
_MARGIN = 5.0
"""Log odds beyond those of the luckiest track that noise is expected to hold."""


@dataclass
class Refiner:
    """Tracks, and the residual from which they have been taken out."""

    residual: np.ndarray
    width: int
    given: Given
    peak: float | None
    """The height of every spot, if it was given."""
    levels: Levels
    log_width: Trait
    widest: float
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.points = records.blank(0)
        self.population: Population | None = None
        self.parked = 0
        """Settled tracks that are set aside for now."""
        self.length, height, _ = self.residual.shape
        self.dimensions = 2 if height > 1 else 1
        self.volume = self.length * height * self.width
        self.threshold = math.log(self.volume * TURN_ON) + _MARGIN

    @property
    def psf(self) -> float:
        return math.exp(self.log_width.mean)

    def _population(self, points: np.ndarray) -> Population:
        if self.parked and self.population:
            return self.population
        given = self.peak and self.peak * spots.spot_norm(self.psf, self.dimensions)
        strength = Trait(given, 0.0, 0.0) if given else appearance.learn_strength(points)
        # Taking out haze lowers the noise of a spot's sum, but not that of its slope.
        noise = max(self.levels.noise, 0.95 * self.levels.jitter)
        self.population = Population(
            strength, self.log_width, noise, self.levels.grain, self.threshold + 5
        )
        return self.population

    def add(self, found: np.ndarray) -> None:
        """Take over the tracks of a search, which has already taken them out of the residual."""
        if not len(found):
            return
        found["grid_y"], found["grid_x"] = found["y"], found["x"]
        # The search assumes more noise than there is, and its blurred spots seem fainter for it.
        blur = found["x_var"] * np.maximum(1 - (self.levels.noise / found["noise"]) ** 2, 0)
        found["seen_strength"] *= (1 + blur / (2 * found["width"] ** 2)) ** (self.dimensions / 2)
        found, dropped = tubes.trim(found, np.ones(found["track"][-1] + 1, bool))
        self._give_back(dropped)
        if len(found):
            found = self._link(found, self._population(found), longest_gap=4)
            if self.given.step:
                motion.update_motion(found, self.length, self.dimensions, self.given.step)
            found["track"] += self.points["track"][-1] + 1 if len(self.points) else 0
            self.points = records.join([self.points, found])

    def clear(self) -> None:
        """Put every track back into the residual."""
        self._give_back(self.points)
        self.points = records.blank(0)

    def run(self, rounds: int, *, everything: bool = False) -> None:
        """Refine for this many rounds, or until next to no track is unsettled."""
        self.points["settled"] &= not everything
        for done in range(rounds):
            due = self._due()
            if due.sum() <= _STRAGGLERS * (len(due) + self.parked):
                return
            if done and not self.parked and len(due) >= _MANY and due.mean() < _FEW_DUE:
                return self._run_around(due, rounds - done)
            self._round(mend=True)

    def _run_around(self, due: np.ndarray, rounds: int) -> None:
        """Refine only these tracks, those that they meet, and those that they could continue."""
        points, track = self.points, self.points["track"]
        meetings = track[records.neighbours(points, _NEAR * self.psf)]
        meetings = np.concatenate([meetings, np.stack(identity.candidates(points), axis=1)])
        active = due.copy()
        active[meetings[due[meetings].any(axis=1)]] = True
        self.points = records.arrange(records.select(points, active[track]))
        self.parked = max(int(np.sum(~active)), 1)
        self.run(rounds)
        self.points["track"] += len(due)
        self.points = records.arrange(
            records.join([records.select(points, ~active[track]), self.points])
        )
        self.parked = 0

    def finish(self) -> None:
        """Smooth what is still unsettled, without mending it again."""
        if not self.points["settled"].all():
            self._round(mend=False)

    def _due(self) -> np.ndarray:
        return records.per_track(self.points, ~self.points["settled"]) > 0

    def _round(self, *, mend: bool) -> None:
        points = self.points = tubes.extend(self.points, self.length)
        pairs = records.neighbours(points, _NEAR * self.psf)
        distance = records.gap(points, *pairs.T) / points["width"][pairs].max(axis=1, initial=0)
        touching = pairs[distance < _TOUCHING]
        points["crowded"] = False
        points["crowded"][touching[points["presence"][touching[:, ::-1]] > 0.2]] = True
        population = self._population(points)
        self._smooth(pairs, population)
        wanted = verdict.particles(
            points, pairs, self.levels, self.psf, self.widest, self.threshold, self.parked
        )
        if mend and not self.parked:
            self.log_width = appearance.learn_width(points, self.log_width, self.given.psf)
            motion.update_motion(points, self.length, self.dimensions, self.given.step)
        if mend:
            touching = touching[wanted[points["track"][touching]].all(axis=1)]
            points = identity.unswap(points, touching, population, self.dimensions)
        self.points, dropped = tubes.trim(points, wanted)
        self._give_back(dropped)
        if mend and len(self.points):
            self.points = self._link(self.points, population, identity.LONGEST_GAP)

    def _link(self, points: np.ndarray, population: Population, longest_gap: int) -> np.ndarray:
        if pairs := identity.links(points, population, self.dimensions, self.volume, longest_gap):
            points, dropped = identity.joined(points, pairs)
            self._give_back(dropped)
        return points

    def _smooth(self, pairs: np.ndarray, population: Population) -> None:
        points, due = self.points, self._due()
        edges, track = records.bounds(points), points["track"]
        colours = _colour(track[pairs[due[track[pairs]].all(axis=1)]], due)
        drawn, uniform = records.join([points]), self.rng.random(len(points))
        longest = int(np.diff(edges).max())
        scratch = [smoother.scratch(longest) for _ in range(thread_count())]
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


def _colour(meetings: np.ndarray, due: np.ndarray) -> np.ndarray:
    """Number the tracks that are due so that no two that meet are alike; the others get -1."""
    later, earlier = np.divmod(np.unique(np.sort(meetings, axis=1) @ [1, len(due)]), len(due))
    starts = np.searchsorted(later, np.arange(len(due) + 1))
    colours = due - 1
    for track in np.unique(later):
        used = set(colours[earlier[starts[track] : starts[track + 1]]].tolist())
        colours[track] = min(set(range(len(used) + 1)) - used)
    return colours
