"""Priors on the coefficients that are learned while they are used.

Message passing shows each coefficient in Gaussian noise of known size. Under a mixture of a spike
at zero and Gaussian slabs, that gives each part's responsibility for each coefficient, and the
responsibilities give better weights. A slab is never much narrower than the noise, so that
"included" means an effect that could be seen, and pure noise includes next to nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from planted.regression.gaussian import Belief
from planted.replica.priors import Prior, gaussian_posterior

_SCALES = 10


class Posterior(NamedTuple):
    """Each coefficient's mean, variance and probability of not being zero."""

    mean: np.ndarray
    variance: np.ndarray
    inclusion: np.ndarray
    log_evidence: float


def mix(weights: np.ndarray, means: Any, variances: np.ndarray, seen: Belief) -> Any:
    """The posterior under a mixture of Gaussians, and each part's responsibilities."""
    logs, centres, spreads = gaussian_posterior(means, variances[:, None], *seen)
    top = logs.max(axis=0)
    shares = weights * np.exp(np.maximum(logs - top, -300))
    total = shares.sum(axis=0)
    shares /= total
    mean = np.sum(shares * centres, axis=0)
    variance = np.sum(shares * (spreads + (centres - mean) ** 2), axis=0)
    inclusion = np.minimum(((variances > 0) | (np.ravel(means) != 0)) @ shares, 1)
    return Posterior(mean, variance, inclusion, np.sum(top + np.log(total))), shares


def ladder(seen: Belief, widest: float, cap: float) -> np.ndarray:
    """Slab variances in equal ratios, from just visible up to `widest`."""
    narrowest = min(1.5 * np.min(seen.variance), cap / 100)
    return np.geomspace(narrowest, min(max(widest, 10 * narrowest), cap), _SCALES)


def imagined_counts(width: int) -> np.ndarray:
    """The Dirichlet prior on the spike's and the ladder's weights: some 100 effects at most."""
    return np.r_[max(width / 50, 1), np.full(_SCALES, 2 / _SCALES)]


class Given:
    """A prior that the user supplied."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.widest = np.max(prior.variances + (prior.means - prior.mean) ** 2)

    def update(self, seen: Belief) -> Posterior:
        """The posterior of each coefficient."""
        prior = self.prior
        return mix(prior.weights[:, None], prior.means[:, None], prior.variances, seen)[0]


class OneSlab:
    """Zero, or with probability `density` a Gaussian of variance `widest`, at most `cap`."""

    def __init__(self, density: float, widest: float, cap: float) -> None:
        self.density, self.widest, self.cap = density, widest, cap

    def update(self, seen: Belief) -> Posterior:
        """The posterior of each coefficient, after a few steps of expectation-maximisation."""
        for _ in range(3):
            weights = np.array([[1 - self.density], [self.density]])
            posterior = mix(weights, 0, np.array([0, self.widest]), seen)[0]
            included = posterior.inclusion.sum()
            self.density = (included + 0.5) / (len(seen.mean) + 1)
            size = np.sum(posterior.mean**2 + posterior.variance) / max(included, 1e-100)
            self.widest = min(max(size, np.min(seen.variance) / 2), self.cap)
        return posterior


class ManySlabs:
    """Zero, or one of a ladder of Gaussians, for effects that are few or of very unequal size.

    Each coefficient's weights are learned from the others, plus a few imagined ones.
    That keeps a coefficient from vouching for itself when there are only a handful.
    """

    def __init__(self, widest: float, cap: float) -> None:
        self.widest, self.cap = widest, cap
        self.shares: np.ndarray | None = None

    def update(self, seen: Belief, steps: int = 4) -> Posterior:
        """The posterior of each coefficient, after `steps` updates of the weights."""
        variances = np.r_[0, ladder(seen, self.widest, self.cap)]
        imagined = imagined_counts(len(seen.mean))[:, None]
        for _ in range(steps):
            shares = self.shares
            counts = imagined if shares is None else imagined + shares.sum(1)[:, None] - shares
            posterior, self.shares = mix(counts / counts.sum(axis=0), 0, variances, seen)
        self.widest = np.clip(np.max(posterior.mean**2), 10 * variances[1], self.cap)
        return posterior
