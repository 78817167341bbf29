"""Several proposers, one criterion.

Local moves propose partitions where groups are dense, and belief propagation where they are faint,
link across, or lie in the weights, the directions or the features. Each proposal has a gain: the
nats by which it shortens the description of the data. The greatest wins, and it is also the test,
beside the rank test of `detection`, which is more sensitive near the threshold.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from planted.core import progress
from planted.networks import confidence, moves, neighbours, selection, starts, triangles
from planted.networks.blocks import Fit, Problem, fit
from planted.networks.description import Description
from planted.networks.detection import LEVEL, clumps, detect
from planted.networks.direction import Direction
from planted.networks.features import Features
from planted.networks.ladder import Ladder, Level, distinct
from planted.networks.marks import Marks, direction_vectors, weight_vectors
from planted.networks.simplify import Network
from planted.networks.spectrum import Spectrum, hubs, spectrum
from planted.networks.weights import weigh

Array = np.ndarray

_GAIN_SHARE = 0.01
"""The share of the 5% that goes to the test by gain."""
_PLAIN = 0.04
"""Nats a link. Groups that save this much are plain, and need no search by eigenvectors."""
_BEYOND_BLOCKS = 1.1
"""With this many times a block model's triangles across groups, its posterior means little."""


@dataclass
class Answer:
    """The verdict, the probabilities of the table's groups, and the other levels that hold."""

    p_value: float
    beliefs: Array
    levels: list[Array] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    features_used: bool = False


@dataclass(frozen=True)
class Fitted:
    """A proposal by belief propagation, and the eigenvectors that it started from."""

    problem: Problem
    vectors: Spectrum
    fit: Fit
    sketch: bool = False
    """Whether those are of the weights or directions, and so cannot show what the fit misses."""


class Search:
    """One network's proposals. `groups` is their number, if given, and `most` a bound on it."""

    def __init__(
        self,
        network: Network,
        problem: Problem,
        groups: int | None,
        most: int,
        random: np.random.Generator,
    ) -> None:
        self.network, self.links, self.problem = network, network.links, problem
        self.given = problem
        self.groups, self.most, self.random = groups, most, random
        # Each source has its own stream, so that one which is noise leaves the answer as it was.
        self.for_weights, self.for_direction, for_moves = random.spawn(3)
        self.ladder = Ladder(Description(network.links, network.sides), for_moves)
        self.fits: list[Fitted] = []
        self.by_marks: list[float] = []
        self.notes: list[str] = []

    def run(self, learn_correction: bool) -> Answer:
        """Propose, test and choose."""
        links, problem = self.links, self.problem
        free = self.groups is None and problem.labels is None
        with progress.stage("Looking for dense groups"):
            dense = triangles.clustered(links) or self.network.sides is not None
            needed = neighbours.nearness_needed(self.network) if free and dense else None
            if needed and (answer := self._clouds(neighbours.tiles(self.ladder, needed))):
                return answer
            if dense:
                self._climb()
                if needed and (answer := self._clouds(neighbours.finest(self.ladder, needed))):
                    return answer
            by_links = max((level.gain for level in self.ladder.levels), default=0.0)
        with progress.stage("Testing for structure"):
            self._add_weights()
            self._add_direction()
            gains = [each.gain for each in self.ladder.levels] + self.by_marks
            sorting, saved = self._sort_by_features()
            gains += [saved] * bool(problem.features and problem.features.counts)
            p_value, p_ranks, vectors = _chance(max(gains, default=0)), 0.0, None
            if _chance(by_links) > 1e-3:
                least = (self.groups or 2) + 1
                p_ranks, vectors = detect(problem, least, self.most + 1, self.random)
                p_value = min(p_value, p_ranks / (1 - _GAIN_SHARE) if gains else p_ranks)
        if self.most == 1 or (self.groups is None and p_value > LEVEL):
            return Answer(p_value, np.ones((links.nodes, 1), np.float32))

        with progress.stage("Fitting the groups"):
            self._weigh_features()
            level = self._level()
            has_own = self._plain(level)
            if (p_ranks <= LEVEL or not free or not (level or self.fits)) and self._faint(level):
                found = self._propagate(vectors, learn_correction)
                has_own |= found.vectors.sure_outliers > 0
                if not dense and selection.may_miss_groups(found.vectors, found.fit):
                    self._climb()
            if sorting is not None:
                self._add_features(sorting, has_own)
            level = self._level()
            rivals = (
                [(self._merit(f, level), f) for f in self.fits]
                if level or self.fits[1:]
                else [(0, self.fits[0])]
            )
            merit, found = max(rivals, key=lambda rival: rival[0], default=(-math.inf, None))
        with progress.stage("Weighing the doubt"):
            if level and level.gain > merit:
                answer = self._from_level(level, p_value)
            else:
                assert found is not None
                answer = self._from_fit(found, p_value)
            if p_value > LEVEL and problem.labels is None:
                # A partition forced on what may be noise: its own certainty cannot be trusted.
                trust, count = LEVEL / p_value, answer.beliefs.shape[1]
                answer.beliefs = trust * answer.beliefs + np.float32((1 - trust) / count)
            answer.levels = self._others(answer.beliefs.argmax(axis=1))
        return answer

    def _climb(self) -> None:
        if self.problem.labels is None:
            self.ladder.climb(self.ladder.description.plain, groups=self.groups or 0)

    def _level(self) -> Level | None:
        return self.ladder.with_groups(self.groups) if self.groups else self.ladder.best()

    def _describe(self, **data: Any) -> None:
        """Let more of the data count toward every level's gain."""
        self.ladder.description = description = replace(self.ladder.description, **data)
        for level in self.ladder.levels:
            level.gain = description.gain(level.groups)

    def _clouds(self, tiles: Array | None) -> Answer | None:
        """The answer for a neighbour graph, unless it is none or its features know better."""
        if tiles is None:
            return None
        groups, p_value = neighbours.clouds(self.ladder.description, tiles)
        features = self.problem.features
        if not groups.any() and features and clumps(features) <= LEVEL / 10:
            return None
        summary = {"null": "one smooth cloud", "converged": True, "confidence_from": "neighbours"}
        if not groups.any():
            return Answer(p_value, np.ones((len(groups), 1), np.float32), summary=summary)
        self.ladder.climb(self.ladder.description.plain, finest=neighbours.FINEST)
        beliefs = confidence.keeping_order(groups, neighbours.votes(self.links, groups))
        return Answer(p_value, beliefs, self._others(groups), summary | {"used": ["links"]})

    def _add_weights(self) -> None:
        """Weights count if they have groups of their own, or differ inside the links' groups."""
        given, links, ladder = self.network.weights, self.links, self.ladder
        self.weights = weights = None if given is None else weigh(links, given)
        if given is None or weights is None:
            return
        vectors = weight_vectors(links, weights, self.for_weights)
        insides = (ladder.description.inside(level.groups) for level in ladder.levels)
        if not vectors.size and not any(weights.contrast(own)[0] > 0 for own in insides):
            return
        self._describe(marks=Marks(weights))
        self.problem = replace(self.problem, marks=Marks(weights))
        if self.problem.labels is None:
            ladder.climb(ladder.description.scored(np.sqrt(given)), groups=self.groups or 0)
            excess = links.spread(weights.excess.astype(np.float32))
            ladder.propose(ladder.description.plain._replace(scores=excess), 0.0)
            for level in {ladder.levels[-1], max(ladder.levels, key=lambda level: level.gain)}:
                ladder.follow_weights(level)
        if vectors.size and self._faint(max(ladder.levels, key=lambda l: l.gain, default=None)):
            self._fit_from(self.problem, vectors, self.for_weights)

    def _add_direction(self) -> None:
        """Direction counts if some groups explain it better than the nodes' own tendencies do."""
        arrows, sides = self.network.arrows, self.network.sides
        if sides is not None:
            across = np.where(sides[self.links.ends()[0]], 1, -1)
            self.problem = replace(self.problem, arrows=across)
            arrows = None if arrows is None or np.ptp(across * arrows) == 0 else arrows
        level = max(self.ladder.levels, key=lambda level: level.gain, default=None)
        known = level.groups if level and self._plain(level) else None
        if arrows is None or (known is not None and 2 * known.max() >= selection.FEW_GROUPS):
            return
        direction = Direction(self.links, arrows)
        if direction.by_nodes and sides is None:
            self.problem = replace(self.problem, arrows=arrows)
        if (vectors := direction_vectors(self.links, direction, self.for_direction)).size:
            marks = replace(self.ladder.description.marks, direction=direction)
            self._fit_from(replace(self.problem, marks=marks), vectors, self.for_direction, known)

    def _fit_from(
        self,
        problem: Problem,
        points: Array,
        random: np.random.Generator,
        known: Array | None = None,
    ) -> None:
        problem = replace(problem, features=None)
        found = selection.from_points(problem, points, known, self.groups, self.most, random)
        if found is not None:
            # The links' own part is for the rank test, whose null has no simple graph's faults.
            bare = fit(
                replace(problem, marks=None), found.beliefs, found.form, selection.TRIAL_SWEEPS
            )
            acyclic = problem.marks and problem.marks.direction and problem.marks.direction.acyclic
            self.by_marks.append(0 if acyclic else found.gain - max(bare.gain + bare.cost, 0))
            strengths = np.full(points.shape[1], 1.02)  # They stand out, but imply no more groups.
            self.fits.append(Fitted(problem, Spectrum(strengths, points.astype("f")), found, True))

    def _weigh_features(self) -> None:
        """Where the links have plain groups, features count only if they differ between those."""
        features, level = self.problem.features, self.ladder.best()
        if features is None:
            return
        if level and self._plain(level) and not features.differ(level.groups):
            self.problem = replace(self.problem, features=None)
        elif self.ladder.levels:
            self._describe(features=features)

    def _sort_by_features(self) -> tuple[Array | None, float]:
        """The features' own groups, if they have any, and their gain with the links left aside."""
        features = self.problem.features
        if features is None or features.faint is not None or self.problem.labels is not None:
            return None, 0.0
        if not features.counts and clumps(features) > LEVEL:
            return None, 0.0
        return selection.by_features(features, self.groups, self.most, self.random)

    def _add_features(self, groups: Array, has_own: bool) -> None:
        """Propose the features' groups, unless the links have groups of their own and ignore them."""
        description = replace(self.ladder.description, features=self.given.features)
        if has_own and not description.borne_out(groups):
            return
        problem = replace(self.problem, features=self.given.features)
        joint = selection.best_form(problem, starts.soften(groups, groups.max() + 1), 100)
        gains = description.gain(groups), description.gain(moves.renumbered(joint.assigned))
        if gains[0] > max(gains[1], joint.gain) or len(joint.used) < joint.groups:
            joint = replace(joint, beliefs=confidence.keeping_order(groups, joint.beliefs))
        none = Spectrum(np.zeros(joint.groups), np.zeros((len(groups), joint.groups), np.float32))
        self.fits.append(Fitted(problem, none, replace(joint, gain=max(*gains, joint.gain))))

    def _merit(self, found: Fitted, level: Level | None) -> float:
        """A fit's gain. Beside plain groups, only a model that fits gets credit for free rates.

        In a real graph, free rates gain by cutting each group into a core and a fringe.
        """
        problem, plain = found.problem, self._plain(level)
        if not plain and not problem.features:
            return found.fit.gain
        marks = problem.marks or self.ladder.description.marks
        description = replace(self.ladder.description, marks=marks, features=problem.features)
        hard = description.gain(moves.renumbered(found.fit.assigned))
        doubted = (
            level
            and plain
            and (
                found.sketch
                or level.count > found.fit.groups
                or confidence.misfits(problem, found.vectors, found.fit, self.random)
            )
        )
        return hard if doubted else max(hard, found.fit.gain)

    def _plain(self, level: Level | None) -> bool:
        return level is not None and level.gain > _PLAIN * self.links.edges

    def _faint(self, level: Level | None) -> bool:
        """Whether eigenvectors may show what this level misses."""
        if level is None or not self._plain(level) or self.problem.features:
            return True
        few = level.count <= selection.FEW_GROUPS
        return few and triangles.straddling(self.links, level.groups) < _BEYOND_BLOCKS

    def _propagate(self, vectors: Spectrum | None, learn_correction: bool) -> Fitted:
        """Propose the best block model that the eigenvectors of the links lead to."""
        problem, groups, random = self.problem, self.groups, self.random
        sizes = (groups or 2) + 1, self.most + 1

        def fitted(problem: Problem, vectors: Spectrum) -> Fitted:
            if groups is None:
                found = selection.choose_groups(problem, vectors, self.most, random)
            else:
                found = selection.with_groups(problem, vectors, groups, random)
            return Fitted(problem, vectors, found)

        best = fitted(problem, vectors or spectrum(self.links, *sizes, random, problem.sides))
        if selection.misled_by_features(problem, best.vectors, best.fit):
            best = fitted(replace(problem, features=None), best.vectors)
            self.problem = problem = best.problem
            self._describe(features=None)
        alone = not (problem.features or problem.marks or problem.sides is not None)
        if groups and alone and selection.sets_hubs_apart(problem, best.fit):
            # That spends one of the groups asked for on a few nodes. Can the rest fill them all?
            rest = self.links.without(hubs(self.links.degrees))
            if (others := spectrum(rest, *sizes, random)).sure_outliers >= groups - 1:
                best, self.fits, self.ladder.levels = (
                    fitted(replace(problem, links=rest), others),
                    [],
                    [],
                )
                self.notes.append(
                    "The hubs would take a group of their own, so their links were unused."
                )
        if self.weights and not best.problem.marks and best.problem.links is self.links:
            if self.weights.contrast(self.ladder.description.inside(best.fit.assigned))[0] > 0:
                weighted = replace(best.problem, marks=Marks(self.weights))
                best = Fitted(
                    weighted, best.vectors, fit(weighted, best.fit.beliefs, best.fit.form)
                )
        if learn_correction and (plain := selection.without_correction(best.problem, best.fit)):
            plain = replace(plain, gain=best.fit.gain)
            best = Fitted(replace(best.problem, corrected=False), best.vectors, plain)
        self.fits.append(best)
        return best

    def _from_fit(self, found: Fitted, p_value: float) -> Answer:
        arguments = found.problem, found.vectors, found.fit, self.random
        misfit = confidence.misfits(*arguments)
        beliefs = confidence.resampled(*arguments) if misfit else found.fit.beliefs
        if (
            self.groups is None
            and 0.9 * self.most < len(found.fit.used)
            and self.most < len(beliefs)
        ):
            self.notes.append(
                f"There may be more groups than the {self.most} that were tried. Set groups to "
                "try more."
            )
        method = "resampling" if misfit else "posterior"
        return self._answer(p_value, beliefs, found.problem, found.fit, method)

    def _from_level(self, level: Level, p_value: float) -> Answer:
        """Where a block model describes these groups, its posterior polishes and weighs them."""
        problem, affordable = self.problem, level.count <= self.most
        if (
            affordable
            and problem.sides is None
            and triangles.straddling(self.links, level.groups) < _BEYOND_BLOCKS
        ):
            start = starts.soften(level.groups, level.count)
            found = fit(problem, start, "within", selection.TRIAL_SWEEPS)
            whole = len(found.used) == level.count
            if whole and not confidence.too_many_triangles(problem, found, self.random):
                return self._answer(p_value, found.beliefs, problem, found, "posterior")
        beliefs = confidence.keeping_order(level.groups, self.ladder.probabilities(level))
        return self._answer(p_value, beliefs, replace(problem, corrected=True), None, "resampling")

    def _answer(
        self, p_value: float, beliefs: Array, problem: Problem, found: Fit | None, method: str
    ) -> Answer:
        marks = problem.marks or Marks()
        sources = {"links": True, "weights": marks.weights, "direction": marks.direction}
        sources |= {"features": problem.features}
        if self.given.features and not problem.features:
            self.notes.append("The features were left out: their groups are not the links'.")
        summary = {
            "rates": found.form if found else "equal",
            "degree_corrected": problem.corrected,
            "converged": found.converged if found else True,
            "confidence_from": method,
            "used": [name for name, source in sources.items() if source],
        }
        return Answer(p_value, beliefs, [], summary, self.notes)

    def _others(self, groups: Array) -> list[Array]:
        held = sorted(self.ladder.holding(), key=lambda level: -self.ladder.stability(level))
        return distinct([groups, *(level.groups for level in held)], self.ladder.description)[1:]


def _chance(gain: float) -> float:
    """The p-value of a gain."""
    return min(math.exp(-min(max(gain, 0), 690)) / _GAIN_SHARE, 1.0)
