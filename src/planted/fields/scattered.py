"""Reconstruct a field from scattered points in two or three dimensions.

The covariance is a Matérn function, stretched along each axis. Its parameters maximise
the likelihood of compact blocks of points, and of a thin sample of them all. Each patch of the
wanted points is then filtered exactly with the data around it, so the cost is linear in size.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from planted.core import progress
from planted.core.threads import thread_map
from planted.fields import detection, outliers, white
from planted.fields.estimate import Estimate, Problem

_SMOOTHNESS = (1.5, 0.5, 2.5, 4.5)
_POLYNOMIALS: dict[float, list[float]] = {
    0.5: [1],
    1.5: [1, 1],
    2.5: [1 / 3, 1, 1],
    4.5: [1 / 105, 2 / 21, 3 / 7, 1, 1],
}
_BLOCK, _BLOCKS, _PATCH, _NEARBY = 160, 10, 200, 500
_WAVES = 2000


@dataclass(frozen=True)
class Matern:
    """`parameters` are the logarithms of the noise factor, the variance and each axis's length."""

    smoothness: float
    parameters: np.ndarray

    @property
    def noise(self) -> float:
        """The factor on the points' noise variances."""
        return math.exp(self.parameters[0])

    @property
    def variance(self) -> float:
        """The field's variance."""
        return math.exp(self.parameters[1])

    @property
    def rates(self) -> np.ndarray:
        """What turns a separation along each axis into the argument of the covariance."""
        return math.sqrt(2 * self.smoothness) * np.exp(-self.parameters[2:])

    def covariance(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Between two sets of points. The constant leaves the mean almost free."""
        distance = cdist(left * self.rates, right * self.rates)
        shape = np.polyval(_POLYNOMIALS[self.smoothness], distance) * np.exp(-distance)
        return self.variance * shape + 1

    def density(self, frequency: np.ndarray) -> np.ndarray:
        """The power spectral density along an average axis, at cycles per unit length."""
        half, rate = len(self.rates) / 2, math.exp(np.mean(np.log(self.rates)))
        norm = special.poch(self.smoothness, half) * (4 * np.pi / rate**2) ** half
        return (
            self.variance
            * norm
            * (1 + (2 * np.pi * frequency / rate) ** 2) ** -(self.smoothness + half)
        )

    def draw(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A field from the prior, as a sum of waves drawn from the spectrum."""
        stretch = np.sqrt(rng.chisquare(2 * self.smoothness, _WAVES))
        waves = rng.normal(size=(len(self.rates), _WAVES)) / stretch * self.rates[:, None]
        phases = rng.uniform(0, 2 * np.pi, _WAVES)
        parts = np.array_split(points, len(points) // 1000 + 1)
        total = np.concatenate([np.cos(part @ waves + phases).sum(axis=1) for part in parts])
        return total * math.sqrt(2 * self.variance / _WAVES) + rng.normal()


def reconstruct_scattered(
    problem: Problem, positions: np.ndarray, at: np.ndarray | None, rng: np.random.Generator
) -> Estimate:
    """The posterior at the points `at`, or else at the data's own."""
    values, noise, samples = problem.values, problem.noise, problem.samples
    known = np.isfinite(values)
    lone = np.zeros(len(values), bool)
    shape = None if at is None else (len(at),)
    plain = white.unstructured(problem, lone, shape, rng)
    level, scale = float(np.mean(values[known])), float(np.std(values[known]))
    weights = np.ones(known.sum()) if noise is None else noise[known] ** -2.0
    centred = values[known] - np.average(values[known], weights=weights)
    varies = noise is not None and detection.excess(centred, weights) < detection.FALSE_ALARMS
    plain.learned["found"] = bool(varies)
    if np.ptp(values[known]) == 0 or known.sum() < 6:
        return plain

    origin, extent = positions[known].min(axis=0), np.ptp(positions[known], axis=0)
    extent = np.where(extent > 0, extent, 1.0)
    points, data = (positions - origin) / extent, (values - level) / scale
    variances = np.ones(len(values)) if noise is None else np.maximum((noise / scale) ** 2, 1e-8)
    with progress.stage("Learning the covariance"):
        for _ in range(3):
            good = known & ~lone
            model, gain = _fit(points[good], data[good], variances[good], noise is None)
            filtered = _Kriging(model, points[good], variances[good])
            residual = np.full(len(values), np.nan)
            residual[good] = filtered.left_out(data[good])
            new = _worst(points, residual) if problem.outliers else np.zeros_like(lone)
            if not new.any() or np.ptp(data[good & ~new]) == 0:
                break
            lone |= new
    cells = points[good] * min(
        2 * good.sum() ** (1 / points.shape[1]), 4e6 ** (1 / points.shape[1])
    )
    chance = detection.structure_of_points(
        cells, data[good] - data[good].mean(), 1 / variances[good]
    )
    found = varies or gain > 10 or (gain > 3 and chance < detection.FALSE_ALARMS) or chance < 1e-7
    if gain < 3 and chance > 1e-7:
        plain = white.unstructured(problem, lone, shape, rng)
        plain.learned["found"] = bool(varies)
        return plain

    wanted = points if at is None else np.vstack([points, (at - origin) / extent])
    fields = np.reshape([model.draw(wanted, rng) for _ in range(samples)], (samples, len(wanted)))
    spread = np.sqrt(model.noise * variances[good]) * rng.normal(size=(samples, good.sum()))
    simulated = fields[:, : len(points)][:, good] + spread
    mean, variance = filtered.predict(wanted, np.vstack([data[good], data[good] - simulated]))
    own = slice(len(points))
    residual[lone] = ((data - mean[0, own]) / np.sqrt(variance[own] + model.noise * variances))[
        lone
    ]
    output = own if at is None else slice(len(points), None)
    typical = model.noise * float(np.median(variances[good]))
    frequency = np.geomspace(0.5, good.sum() ** (1 / points.shape[1]), 60)
    volume, length = scale**2 * np.prod(extent), math.exp(np.mean(np.log(extent)))
    power, floor = model.density(frequency) * volume, typical / good.sum() * volume
    return Estimate(
        mean=level + scale * mean[0, output],
        sd=scale * np.sqrt(variance[output]),
        samples=level + scale * (mean[1:] + fields)[:, output],
        fitted=level + scale * mean[0, own],
        residual=residual,
        outliers=lone,
        noise=scale * np.sqrt(model.noise * variances),
        spectrum=pd.DataFrame({"frequency": frequency / length, "power": power, "noise": floor}),
        learned={
            "found": bool(found),
            "model": "linear",
            "smoothness": model.smoothness,
            "lengths": np.exp(model.parameters[2:]) * extent,
            "log_evidence": filtered.log_evidence(data[good]) - good.sum() * math.log(scale),
        },
    )


def _worst(points: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """Points far off their prediction, and further than any neighbour, which they also spoil."""
    size = np.nan_to_num(np.abs(residual))
    far = size > outliers.threshold(len(size)) * outliers.robust_sd(residual)
    neighbours = KDTree(points).query(points[far], min(7, len(points)))[1]
    far[far] = size[far] >= size[neighbours].max(axis=1)
    return far


def _patches(points: np.ndarray, size: int, members: np.ndarray | None = None) -> list[np.ndarray]:
    """Halve the points along their widest axis until no part has more than `size`."""
    members = np.arange(len(points)) if members is None else members
    if len(members) <= size:
        return [members]
    along = points[members, np.argmax(np.ptp(points[members], axis=0))]
    halves = np.array_split(members[np.argsort(along, kind="stable")], 2)
    return [patch for half in halves for patch in _patches(points, size, half)]


def _log_likelihood(covariance: np.ndarray, data: np.ndarray) -> float:
    factor = linalg.cholesky(covariance, lower=True, check_finite=False)
    scaled = linalg.solve_triangular(factor, data, lower=True, check_finite=False)
    return (
        -float(scaled @ scaled + len(data) * math.log(2 * np.pi)) / 2
        - np.log(np.diag(factor)).sum()
    )


def _fit(
    points: np.ndarray, data: np.ndarray, variances: np.ndarray, learn_noise: bool
) -> tuple[Matern, float]:
    """The best model, and how much likelier it makes the blocks than a flat field does."""
    blocks = _patches(points, 2 * _BLOCK if len(points) <= 2 * _BLOCK else _BLOCK)
    blocks = blocks[:: -(-len(blocks) // _BLOCKS)]
    if len(points) > 8 * _BLOCK:
        order = np.concatenate(_patches(points, 8))
        blocks.append(order[:: len(points) // _BLOCK])

    def cost(parameters: np.ndarray, smoothness: float) -> float:
        model = Matern(smoothness, parameters)
        total = np.var(parameters[2:]) / 2
        for block in blocks:
            covariance = model.covariance(points[block], points[block])
            covariance[np.diag_indices(len(block))] += model.noise * variances[block]
            total -= _log_likelihood(covariance, data[block])
        return float(total)

    dimensions = points.shape[1]
    spacing = math.log(len(points)) / -dimensions
    bounds = [(-18, 1) if learn_noise else (0, 0), (-10, 5), *[(spacing - 1, 5)] * dimensions]
    starts = [
        np.array([noise * learn_noise, 0, *[length] * dimensions])
        for noise in (-4.0, -1.0)
        for length in np.linspace(spacing + 1, -1, 3)
    ]
    start = min(starts, key=lambda parameters: cost(parameters, _SMOOTHNESS[0]))
    fits = {}
    for smoothness in _SMOOTHNESS:
        options = {"ftol": 1e-4, "eps": 1e-4, "maxiter": 30}
        fits[smoothness] = optimize.minimize(
            cost, start, (smoothness,), bounds=bounds, options=options
        )
        best = min(fits, key=lambda tried: fits[tried].fun)
        start = fits[best].x
        if (smoothness != _SMOOTHNESS[0] and best < smoothness) or best == 0.5:
            break
    unexplained = np.var(data) - (0 if learn_noise else np.mean(variances))
    own = math.log(max(unexplained, 1e-6))
    flat = np.array([*((own, -30) if learn_noise else (0, own)), *[-20] * dimensions])
    return Matern(best, start), cost(flat, 0.5) - fits[best].fun


class _Kriging:
    """The exact filter of each patch, from the data nearest to it."""

    def __init__(self, model: Matern, points: np.ndarray, variances: np.ndarray) -> None:
        self.model, self.points, self.noise = model, points, model.noise * variances
        self.tree = KDTree(points * model.rates)

    def predict(self, wanted: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean for each row of data, and the variance."""
        mean, variance = np.empty((len(rows), len(wanted))), np.empty(len(wanted))

        def solve(patch: np.ndarray) -> None:
            near = self._near(wanted[patch])
            factor = linalg.cholesky(self._covariance(near), lower=True, check_finite=False)
            right = np.hstack(
                [self.model.covariance(self.points[near], wanted[patch]), rows[:, near].T]
            )
            links, scaled = np.split(
                linalg.solve_triangular(factor, right, lower=True), [len(patch)], 1
            )
            mean[:, patch] = scaled.T @ links
            variance[patch] = self.model.variance + 1 - np.sum(links**2, axis=0)

        thread_map(solve, self._split(wanted))
        return mean, np.maximum(variance, 1e-14)

    def left_out(self, data: np.ndarray) -> np.ndarray:
        """Each datum's error, in sd, when it is predicted from the others."""
        scores = np.empty(len(data))

        def solve(patch: np.ndarray) -> None:
            near = np.concatenate([np.setdiff1d(self._near(self.points[patch]), patch), patch])
            factor = linalg.cho_factor(self._covariance(near), check_finite=False)
            rows = linalg.cho_solve(factor, np.eye(len(near))[:, -len(patch) :]).T
            scores[patch] = rows @ data[near] / np.sqrt(np.diag(rows[:, -len(patch) :]))

        thread_map(solve, self._split(self.points))
        return scores

    def log_evidence(self, data: np.ndarray) -> float:
        """ln P(d), exact for one patch; several are taken to be independent."""
        patches = _patches(self.points * self.model.rates, 2 * _NEARBY)
        return sum(_log_likelihood(self._covariance(patch), data[patch]) for patch in patches)

    def _split(self, wanted: np.ndarray) -> list[np.ndarray]:
        share = min(max(len(wanted) / len(self.points), 0.05), 10)
        size = 2000 if len(self.points) <= 2 * _NEARBY else max(int(_PATCH * share), 8)
        return _patches(wanted * self.model.rates, size)

    def _near(self, wanted: np.ndarray) -> np.ndarray:
        if len(self.points) <= 2 * _NEARBY:
            return np.arange(len(self.points))
        neighbours = self.tree.query(wanted * self.model.rates, 64)[1]
        # Every point's nearest neighbour is taken before anyone's second nearest.
        distinct, first = np.unique(neighbours.T, return_index=True)
        return distinct[np.argsort(first)][: 2 * _NEARBY]

    def _covariance(self, chosen: np.ndarray) -> np.ndarray:
        covariance = self.model.covariance(self.points[chosen], self.points[chosen])
        covariance[np.diag_indices(len(chosen))] += self.noise[chosen]
        return covariance
