"""The simplest hierarchical model: independent values whose variance nobody knows.

Each of u data is d = s + n, with noise sd σ and a signal of variance p = e^η. Integrating out s
leaves a Hamiltonian in η. Putting its minimum into the Wiener filter has a flaw: when the data
are quieter than the noise, p is negative and the filter flips their sign. Clipping p at zero
only trades that for error bars of zero width.

The cure is to average over p with a proper prior. `shrink` takes the gain p/(p + σ²) to be
uniform between 0 and 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


class Shrinkage(NamedTuple):
    """The posterior of the signal, and the mean of the gain."""

    mean: np.ndarray
    sd: np.ndarray
    gain: float


def hamiltonian(log_variance: ArrayLike, data: ArrayLike, noise: float) -> np.ndarray:
    """H(d, η) = −ln P(d, η) for a flat prior on η, up to a constant."""
    total = np.exp(log_variance) + noise**2
    return np.size(data) / 2 * np.log(total) + np.sum(np.square(data)) / (2 * total)


def hamiltonian_slope(log_variance: ArrayLike, data: ArrayLike, noise: float) -> np.ndarray:
    """dH/dη."""
    variance = np.exp(log_variance)
    total = variance + noise**2
    return variance * (np.size(data) * total - np.sum(np.square(data))) / (2 * total**2)


def map_variance(data: ArrayLike, noise: float) -> float:
    """The p at which dH/dη vanishes. Where it is negative, H has no minimum."""
    return float(np.mean(np.square(data)) - noise**2)


def map_filter(data: ArrayLike, noise: float) -> np.ndarray:
    """The Wiener filter with `map_variance` put in, flaw included.

    >>> map_filter([0.5, -0.5], noise=1)
    array([-1.5,  1.5])
    """
    variance = map_variance(data, noise)
    return variance / (variance + noise**2) * np.asarray(data, float)


def shrink(data: ArrayLike, noise: float) -> Shrinkage:
    """The posterior of a zero-mean signal, averaged over its unknown variance.

    B = σ²/(σ² + p) has the posterior B^(k−1) e^(−xB) on (0, 1], with k = u/2 + 1 and x = d·d/2σ².

    >>> shrink([0.5, -0.5], noise=1).mean.round(2)
    array([ 0.17, -0.17])
    """
    values = np.asarray(data, float)
    shape, rate = values.size / 2 + 1, float(np.sum(values**2)) / (2 * noise**2)
    loss = _truncated_gamma_mean(shape, rate)
    spread = max(loss * (_truncated_gamma_mean(shape + 1, rate) - loss), 0.0)
    variance = noise**2 * (1 - loss) + spread * values**2
    return Shrinkage((1 - loss) * values, np.sqrt(variance), 1 - loss)


def _truncated_gamma_mean(shape: float, rate: float) -> float:
    if rate >= shape + 1:
        return shape / rate * special.gammainc(shape + 1, rate) / special.gammainc(shape, rate)
    # Both incomplete gamma functions underflow here; their ratio does not.
    ratio = special.hyp1f1(1, shape + 2, rate) / special.hyp1f1(1, shape + 1, rate)
    return shape / (shape + 1) * ratio
