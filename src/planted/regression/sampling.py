"""The exact posterior by Gibbs sampling, for columns that are nearly copies of each other.

If either of two columns could explain y, the posterior has two peaks, and message passing picks
one with false confidence. The sampler visits both. It switches each column in or out with all
coefficients integrated away. That needs only the column's cavity, and a switch updates all other
cavities by one step of Gaussian elimination.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from planted.core import progress
from planted.regression.gaussian import Belief, inverse_factor
from planted.regression.messages import Residuals
from planted.regression.sparsity import Posterior, imagined_counts, mix

_SWEEPS = (200, 400)
_OPERATIONS = 2e10
_CACHED_CELLS = 50_000_000
_LOOK_AHEAD = 256


class _Design:
    """X and y, with the rows of XᵀX computed as they are needed."""

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        X = np.asfortranarray(X)
        self.X, self.y = X, y
        self.sizes = np.einsum("ij,ij->j", X, X)
        self.products = lru_cache(_CACHED_CELLS // X.shape[1])(lambda column: X[:, column] @ X)


class _Active:
    """The Gaussian posterior of the coefficients that are in, given the noise's `variance`."""

    def __init__(
        self, design: _Design, variance: float, slabs: np.ndarray, inside: np.ndarray
    ) -> None:
        self.design, self.variance, self.slabs, self.inside = design, variance, slabs, inside
        self.columns, sd = design.X[:, inside], np.sqrt(slabs[inside])
        rows = [design.products(column) for column in np.flatnonzero(inside).tolist()]
        self.cross = np.reshape(rows, (-1, len(inside)))
        self.root = inverse_factor(self.cross[:, inside] * np.outer(sd, sd / variance)) * sd
        self.mean = self.root @ (design.y @ self.columns) @ self.root / variance

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """The coefficients of the columns that are in."""
        return self.mean + random.normal(size=len(self.mean)) @ self.root


class _Cavities:
    """What the data and the other columns say about each coefficient.

    For a column that is out, `pivots` and `fields` are its cavity's precision and precision ×
    mean. For one that is in, they are minus its variance, and its mean. Two columns are coupled
    by minus the product of their `factors`, plus their entry of XᵀX / variance if both are out.
    """

    def __init__(self, active: _Active) -> None:
        design, inside, self.slabs = active.design, active.inside, active.slabs
        self.design, self.inside, self.outside = design, inside, ~inside / active.variance
        self.fields = (design.y - active.columns @ active.mean) @ design.X * self.outside
        self.fields[inside] = active.mean
        self.factors = active.cross.T @ (active.root.T / active.variance)
        self.factors[inside] = -active.root.T
        self.pivots = design.sizes * self.outside
        self.pivots -= np.einsum("ij,ij->i", self.factors, self.factors)

    def beliefs(self, part: slice = slice(None)) -> Belief:
        """The cavities as means and variances."""
        pivots, fields, inside = self.pivots[part], self.fields[part], self.inside[part]
        slabs = self.slabs[part]
        divisor = np.where(inside, np.minimum(pivots, -1e-30 * slabs), 1)
        precision = np.maximum(np.where(inside, -1 / divisor - 1 / slabs, pivots), 1e-9 / slabs)
        return Belief(np.where(inside, -fields / divisor, fields) / precision, 1 / precision)

    def _next_switch(self, start: int, hurdles: np.ndarray) -> int | None:
        for first in range(start, len(hurdles), _LOOK_AHEAD):
            part = slice(first, first + _LOOK_AHEAD)
            seen = self.beliefs(part)
            gain = self.slabs[part] / seen.variance
            evidence = (seen.mean**2 / seen.variance * gain / (1 + gain) - np.log1p(gain)) / 2
            switches = (evidence > hurdles[part]) != self.inside[part]
            if switches.any():
                return first + int(switches.argmax())
        return None

    def sweep(self, hurdles: np.ndarray) -> np.ndarray:
        """In turn, put each column in if its log Bayes factor clears its hurdle, else out."""
        inside, start, steps = self.inside.copy(), 0, np.empty(0)
        history = np.empty((_LOOK_AHEAD, len(inside)))
        while (column := self._next_switch(start, hurdles)) is not None:
            done, start = len(steps), column + 1
            if done == len(history):
                history = np.vstack([history, history])
            couplings = -(self.factors[start:] @ self.factors[column])
            couplings -= (history[:done, column] * steps) @ history[:done, start:]
            if inside[column]:
                step = 1 / self.pivots[column]
            else:
                step = 1 / (max(self.pivots[column], 0) + 1 / self.slabs[column])
                couplings += self.design.products(column)[start:] * self.outside[start:]
            self.fields[start:] -= couplings * (self.fields[column] * step)
            self.pivots[start:] -= couplings**2 * step
            history[done, start:], steps = couplings, np.append(steps, step)
            inside[column] = not inside[column]
        return inside


def sample(
    X: np.ndarray,
    rows: Belief,
    noise: Residuals | None,
    ladder: np.ndarray,
    inside: np.ndarray,
    random: np.random.Generator,
) -> tuple[Posterior, float, np.ndarray]:
    """The posterior under a spike and `ladder`'s slab variances, the noise's variance, and draws.

    `rows` holds y with one variance, which is sampled too if `noise` is given. `inside` marks the
    columns to start from.
    """
    cost = X.size * (inside.sum() + 20)
    sweeps = int(np.clip(_OPERATIONS / cost, *_SWEEPS))
    chain = _chain(X, rows, noise, ladder, inside, random)
    means, variances, inclusion, noises, draws = [], 0.0, 0.0, [], []
    for sweep in progress.steps(range(-sweeps // 4, sweeps), "Sampling"):
        posterior, variance, drawn = next(chain)
        if sweep >= 0:
            means.append(posterior.mean)
            noises.append(variance)
            draws.append(drawn)
            variances += posterior.variance / sweeps
            inclusion += posterior.inclusion / sweeps
    total = np.var(means, axis=0) + variances
    posterior = Posterior(np.mean(means, axis=0), total, np.minimum(inclusion, 1), 0)
    return posterior, float(np.mean(noises)), np.array(draws)


def _chain(
    X: np.ndarray,
    rows: Belief,
    noise: Residuals | None,
    ladder: np.ndarray,
    inside: np.ndarray,
    random: np.random.Generator,
) -> Iterator[tuple[Posterior, float, np.ndarray]]:
    """Each sweep's posterior of every coefficient given the other columns' states, and a draw."""
    y, variance = rows
    design, width = _Design(X, y), X.shape[1]
    slabs, rungs = np.full(width, ladder[-1]), np.zeros(width, dtype=int)
    while True:
        active = _Active(design, variance, slabs, inside)
        drawn = active.draw(random)
        if noise is not None:
            residual = y - active.columns @ drawn
            variance = max(residual @ residual / random.chisquare(noise.count), noise.floor)
        counts = np.bincount(inside * (1 + rungs), minlength=len(ladder) + 1)
        weights = random.dirichlet(counts + imagined_counts(width)) + 1e-12
        scores = np.log(weights[1:]) + random.gumbel(size=(width, len(ladder)))
        scores[inside] -= (drawn[:, None] ** 2 / ladder + np.log(ladder)) / 2
        rungs = scores.argmax(axis=1)
        slabs = ladder[rungs]
        hurdles = random.logistic(size=width) + np.log(weights[0] / weights[1:].sum())
        cavities = _Cavities(_Active(design, variance, slabs, inside))
        draw = np.zeros(width)
        draw[inside] = drawn
        yield mix(weights[:, None], 0, np.r_[0, ladder], cavities.beliefs())[0], variance, draw
        inside = cavities.sweep(hurdles)
