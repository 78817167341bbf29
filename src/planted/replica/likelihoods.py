"""Channels known only by their likelihood, whose Gaussian averages are done by numbers.

For the theory, p(y | z) is tabulated once on a fine grid of z. Averaging over a Gaussian is then
a banded matrix product, which copes with steps and sharp peaks. That is done for a few dozen
ratios of overlap to variance, and interpolated between them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, gammaln, xlogy

from planted.core.errors import PlantedError
from planted.core.randomness import Seed, generator
from planted.replica.channels import Channel, Score, normal_nodes, prediction_error
from planted.replica.checks import number, numbers
from planted.replica.priors import evaluate

MAX_OUTCOMES = 4097
_REACH = 8
_FEW = 16
_BAND_ROWS = 16


class Likelihood(Channel):
    """Your own channel.

    Parameters
    ----------
    likelihood : function
        ``likelihood(y, z)``: the probability, or density, of y. It must broadcast its arrays.
    outcomes : array, optional
        The values that y takes, if it is discrete. Two values are treated as labels.
    support : (low, high), optional
        The range of y, if it is continuous.

    Examples
    --------
    Labels, a tenth of them flipped:

    >>> flipped = Likelihood(lambda y, z: np.where(y * z > 0, 0.9, 0.1), outcomes=[-1, 1])
    """

    def __init__(
        self,
        likelihood: Callable[[np.ndarray, np.ndarray], ArrayLike],
        *,
        outcomes: ArrayLike | None = None,
        support: tuple[float, float] | None = None,
    ) -> None:
        given = support if outcomes is None else outcomes
        if given is None or (outcomes is not None and support is not None):
            raise PlantedError("Give either outcomes=[...] or support=(low, high) for y.")
        self._given = np.unique(numbers("The values of y", given))
        self._discrete = support is None
        if not 2 <= len(self._given) <= (MAX_OUTCOMES if self._discrete else 2):
            raise PlantedError(f"Give 2 to {MAX_OUTCOMES:,} outcomes, or two ends of a support.")
        self.likelihood = likelihood
        self.labels = self._discrete and len(self._given) == 2
        self._tables: dict[float, Callable[[np.ndarray], np.ndarray]] = {}

    def _values(self, sd: float) -> tuple[np.ndarray, np.ndarray]:
        """Values of y, and the measure of each, that cover z ~ N(0, sd²)."""
        z, weights = normal_nodes(100)
        for count in (256, 512, 1024, 2048, 4096):
            y, measure = self._given, np.ones(len(self._given))
            if not self._discrete:
                edges = np.linspace(self._given[0], self._given[1], count + 1)
                y, measure = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
            totals = evaluate("The likelihood", self.likelihood, y, sd * z[:, None]) @ measure
            if weights @ np.abs(totals - 1) < 2e-3:
                return y, measure
        raise PlantedError(
            f"The likelihood does not sum to 1 over y (it gives about {weights @ totals:.3g}). "
            "Normalise it, or give outcomes or a support that fit y closely."
        )

    def _chances(self, z: np.ndarray, sd: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        y, measure = self._values(sd)
        chances = evaluate("The likelihood", self.likelihood, y, z[..., None]) * measure + 1e-150
        return y, measure, chances / chances.sum(axis=-1, keepdims=True)

    def _node_count(self, sd: float) -> int:
        return 256

    def score(self, y: Any, mean: Any, variance: Any) -> Score:
        sd = np.sqrt(np.maximum(variance, 1e-8))
        nodes, weights = normal_nodes(self._node_count(np.max(sd)))
        z = np.asarray(mean)[..., None] + sd[..., None] * nodes
        values = evaluate("The likelihood", self.likelihood, np.asarray(y)[..., None], z) + 1e-300
        evidence = values @ weights
        shift = values @ (weights * nodes) / evidence
        spread = values @ (weights * nodes**2) / evidence - shift**2
        return np.log(evidence), shift / sd, (weights @ nodes**2 - spread) / sd**2

    def outcomes(self, mean: np.ndarray, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        y, measure = self._values(np.sqrt(np.max(variance + (mean / _REACH) ** 2)))
        log_evidence = self.score(y, mean[..., None], np.asarray(variance)[..., None])[0]
        return y, np.exp(log_evidence) * measure

    def sample(self, z: np.ndarray, rng: Seed = None) -> np.ndarray:
        random = generator(rng, repeatable=False)
        y, measure, chances = self._chances(z, np.sqrt(np.mean(z**2)))
        chosen = random.multinomial(1, chances).argmax(axis=-1)
        if self._discrete:
            return y[chosen]
        return y[chosen] + measure[chosen] * random.uniform(-0.5, 0.5, z.shape)

    def fisher(self, overlap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return np.exp(self._look_up(overlap, variance)[..., 0])

    def entropy(self, overlap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return self._look_up(overlap, variance)[..., 1]

    def error(self, overlap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return np.exp(self._look_up(overlap, variance)[..., 2])

    def _look_up(self, overlap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        total = float(f"{np.max(overlap + variance):.9g}")
        if total not in self._tables:
            self._tables[total] = self._tabulate(total)
        return self._tables[total](variance / np.maximum(overlap, 1e-100))

    def _tabulate(self, total: float) -> Callable[[np.ndarray], np.ndarray]:
        """The three averages as a function of variance / overlap, for z ~ N(0, total)."""
        from scipy.interpolate import make_interp_spline

        sd = np.sqrt(total)
        cells = 4096 if len(self._values(sd)[0]) <= _FEW else 1024
        z = sd * _REACH * np.linspace(-1, 1, cells)
        y, measure, chances = self._chances(z, sd)
        finest = (0.8 * (z[1] - z[0])) ** 2 / total
        ratios = np.r_[np.linspace(np.log(finest), 3, 20), 4, 5.2, 6.5, 8, 10, 12, 14.5, 17]
        rows = [
            self._averages(z, y, measure, chances, total * expit(-ratio), total * expit(ratio))
            for ratio in ratios
        ]
        spline = make_interp_spline(ratios, rows, k=5)
        # The grid cannot resolve a variance below its spacing, so the curve levels off there.
        return lambda ratio: spline(np.minimum(np.log(np.hypot(ratio, finest)), ratios[-1]))

    def _averages(
        self,
        z: np.ndarray,
        y: np.ndarray,
        measure: np.ndarray,
        chances: np.ndarray,
        overlap: float,
        variance: float,
    ) -> tuple[float, float, float]:
        needed = 16 * np.sqrt(overlap / variance)
        count = 97 + 2 * needed if len(y) <= _FEW else min(25 + needed, 401)
        nodes, weights = normal_nodes(int(count), 6.5)
        averaged, slopes = _blur(z, chances, np.sqrt(overlap) * nodes, variance)
        fisher = weights @ np.sum(slopes**2 / averaged, axis=1)
        entropy = -weights @ np.sum(xlogy(averaged, averaged / measure), axis=1)
        error = weights @ prediction_error(y, averaged, self.labels)
        return np.log(fisher + 1e-100), entropy, np.log(error + 1e-100)

    def __repr__(self) -> str:
        return f"Likelihood({getattr(self.likelihood, '__name__', 'function')})"


def _blur(
    z: np.ndarray, table: np.ndarray, means: np.ndarray, variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Average the rows of `table` over N(mean, variance); also give the slope in the mean."""
    step, blocks = z[1] - z[0], []
    reach = 7.5 * np.sqrt(variance) + step
    # The means ascend, so a few at a time need only a slab of the table, and one dense product.
    for some in np.array_split(means, -(-len(means) // _BAND_ROWS)):
        first, last = (some[[0, -1]] + [-reach, reach] - z[0]) / step
        cells = np.arange(round(first), round(last) + 1)
        offsets = z[0] + step * cells - some[:, None]
        kernel = np.exp(np.minimum(offsets**2, reach**2) / (-2 * variance))
        kernel *= np.abs(offsets) < reach
        kernel /= kernel.sum(axis=1, keepdims=True)
        slab = table.take(cells, axis=0, mode="clip")
        blocks.append([kernel @ slab, kernel * offsets @ slab / variance])
    averaged, slopes = np.concatenate(blocks, axis=1)
    return averaged, slopes


class Logistic(Likelihood):
    """y = ±1, with log odds `gain` × z."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = number("gain", gain, 1e-6)
        super().__init__(lambda y, z: expit(self.gain * y * z), outcomes=[-1, 1])

    def _node_count(self, sd: float) -> int:
        return int(min(20 + 12 * self.gain * sd, 512))

    def __repr__(self) -> str:
        return f"Logistic(gain={self.gain:g})"


class Poisson(Likelihood):
    """Counts whose mean is `rate` × exp(z)."""

    def __init__(self, rate: float = 1.0) -> None:
        self.rate = number("rate", rate, 1e-6, 1e4)
        super().__init__(self._probability, outcomes=[0, 1, 2])

    def _probability(self, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        log_mean = np.log(self.rate) + z
        return np.exp(y * log_mean - np.exp(log_mean) - gammaln(y + 1))

    def _values(self, sd: float) -> tuple[np.ndarray, np.ndarray]:
        # The root of a count has sd 1/2, so large counts are thinned to even steps in it.
        largest = np.log(self.rate) / 2 + sd * (2.2 + sd / 2)
        if largest > np.log(MAX_OUTCOMES / 2):
            raise PlantedError("The counts would span too many decades. Narrow the prior.")
        y = np.unique(np.rint(np.r_[np.arange(30), np.arange(5.5, 9 + np.exp(largest), 0.5) ** 2]))
        return y, np.gradient(y)

    def sample(self, z: np.ndarray, rng: Seed = None) -> np.ndarray:
        return generator(rng, repeatable=False).poisson(self.rate * np.exp(z)).astype(float)

    def __repr__(self) -> str:
        return f"Poisson(rate={self.rate:g})"
