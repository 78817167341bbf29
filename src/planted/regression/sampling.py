"""The exact posterior by Gibbs sampling, for columns that are nearly copies of each other.

If either of two columns could explain y, the posterior has two peaks, and message passing picks
one with false confidence. The sampler visits both. It switches each column in or out with all
coefficients integrated away. That needs only the column's cavity, and a switch updates all other
cavities by one step of Gaussian elimination.
"""

from collections.abc import Iterator

import numpy as np

from planted.core import progress
from planted.regression.gaussian import Belief, inverse_factor
from planted.regression.messages import Residuals
from planted.regression.sparsity import Posterior, imagined_counts, mix

_SWEEPS = (200, 600)
_OPERATIONS = 4e10


class _Active:
    """The Gaussian posterior of the columns that are in, and the cavities of all columns.

    The rows have unit noise. For a column that is out, `pivots` and `fields` are its cavity's
    precision and precision × mean. For one that is in, they are minus its variance, and its mean.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray, slabs: np.ndarray, inside: np.ndarray) -> None:
        self.X, self.slabs, self.inside = X, slabs, inside
        self.chosen = np.flatnonzero(inside)
        self.columns, sd = X[:, self.chosen], np.sqrt(slabs[self.chosen])
        cross = self.columns.T @ X
        self.root = inverse_factor(cross[:, self.chosen] * np.outer(sd, sd)) * sd
        self.half = self.root @ cross
        self.mean = self.root @ (y @ self.columns) @ self.root
        self.fields = (y - self.columns @ self.mean) @ X
        self.fields[self.chosen] = self.mean
        self.pivots = np.einsum("ij,ij->j", X, X) - np.einsum("ij,ij->j", self.half, self.half)
        self.pivots[self.chosen] = -np.sum(self.root**2, axis=0)

    def cavities(self, part: slice = slice(None)) -> Belief:
        """What the data and the other columns say about each coefficient."""
        pivots, fields, inside = self.pivots[part], self.fields[part], self.inside[part]
        slabs = self.slabs[part]
        divisor = np.where(inside, np.minimum(pivots, -1e-30 * slabs), 1)
        precision = np.maximum(np.where(inside, -1 / divisor - 1 / slabs, pivots), 1e-9 / slabs)
        return Belief(np.where(inside, -fields / divisor, fields) / precision, 1 / precision)

    def _couplings(self, column: int) -> np.ndarray:
        """How every cavity depends on this column's state."""
        if self.inside[column]:
            within = -self.root[:, np.searchsorted(self.chosen, column)] @ self.root
        else:
            within = self.half[:, column] @ self.root
        couplings = (self.X[:, column] * ~self.inside[column] - self.columns @ within) @ self.X
        couplings[self.chosen] = within
        return couplings

    def sweep(self, hurdles: np.ndarray) -> np.ndarray:
        """In turn, put each column in if its log Bayes factor clears its hurdle, else out."""
        inside, start = self.inside.copy(), 0
        history, steps = np.empty((0, len(inside))), np.empty(0)
        while True:
            rest = slice(start, None)
            seen, slabs = self.cavities(rest), self.slabs[rest]
            gain = slabs / seen.variance
            evidence = (seen.mean**2 / seen.variance * gain / (1 + gain) - np.log1p(gain)) / 2
            switches = np.flatnonzero((evidence > hurdles[rest]) != inside[rest])
            if not len(switches):
                return inside
            column = start + int(switches[0])
            couplings = self._couplings(column) - (history[:, column] * steps) @ history
            pivot = self.pivots[column]
            step = 1 / pivot if inside[column] else 1 / (max(pivot, 0) + 1 / self.slabs[column])
            self.fields -= couplings * (self.fields[column] * step)
            self.pivots -= couplings**2 * step
            history, steps = np.vstack([history, couplings]), np.append(steps, step)
            inside[column], start = not inside[column], column + 1

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """The coefficients of the columns that are in."""
        return self.mean + random.normal(size=len(self.mean)) @ self.root


def sample(
    X: np.ndarray,
    rows: Belief,
    noise: Residuals | None,
    ladder: np.ndarray,
    inside: np.ndarray,
    random: np.random.Generator,
) -> tuple[Posterior, float]:
    """The posterior under a spike and the slab variances in `ladder`, and the noise's variance.

    `rows` holds y with one variance, which is sampled too if `noise` is given. `inside` marks the
    columns to start from.
    """
    cost = X.size * (inside.sum() + 20)
    sweeps = int(np.clip(_OPERATIONS / cost, *_SWEEPS))
    chain = _chain(X, rows, noise, ladder, inside, random)
    means, variances, inclusion, noises = [], 0.0, 0.0, []
    for sweep in progress.steps(range(-sweeps // 4, sweeps), "Sampling"):
        posterior, variance = next(chain)
        if sweep >= 0:
            means.append(posterior.mean)
            noises.append(variance)
            variances += posterior.variance / sweeps
            inclusion += posterior.inclusion / sweeps
    total = np.var(means, axis=0) + variances
    return Posterior(np.mean(means, axis=0), total, np.minimum(inclusion, 1), 0), np.mean(noises)


def _chain(
    X: np.ndarray,
    rows: Belief,
    noise: Residuals | None,
    ladder: np.ndarray,
    inside: np.ndarray,
    random: np.random.Generator,
) -> Iterator[tuple[Posterior, float]]:
    """Each sweep's posterior of every coefficient given the other columns' states."""
    y, variance = rows
    width = X.shape[1]
    slabs, rungs = np.full(width, ladder[-1]), np.zeros(width, dtype=int)
    while True:
        active = _Active(X / np.sqrt(variance), y / np.sqrt(variance), slabs, inside)
        drawn = active.draw(random)
        if noise is not None:
            residual = y - X[:, inside] @ drawn
            variance = max(residual @ residual / random.chisquare(noise.count), noise.floor)
        counts = np.bincount(inside * (1 + rungs), minlength=len(ladder) + 1)
        weights = random.dirichlet(counts + imagined_counts(width)) + 1e-12
        yield mix(weights[:, None], 0, np.r_[0, ladder], active.cavities())[0], variance
        scores = np.log(weights[1:]) + random.gumbel(size=(width, len(ladder)))
        scores[inside] -= (drawn[:, None] ** 2 / ladder + np.log(ladder)) / 2
        rungs = scores.argmax(axis=1)
        slabs = ladder[rungs]
        hurdles = random.logistic(size=width) + np.log(weights[0] / weights[1:].sum())
        inside = _Active(X / np.sqrt(variance), y / np.sqrt(variance), slabs, inside).sweep(hurdles)
