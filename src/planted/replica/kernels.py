"""Learning curves of kernel ridge regression and Gaussian processes, from the kernel's spectrum.

With n samples a mode is learned if its eigenvalue l exceeds a level κ, which falls as n grows:
n = Σ l / (l + κ) + ridge / κ. What is not learned acts as noise, and fitting that noise multiplies
the error by 1 / (1 - Σ (l / (l + κ))² / n).
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from planted.core.errors import PlantedError
from planted.replica.checks import number, numbers
from planted.replica.curves import Curve, curve


def kernel_curve(
    eigenvalues: ArrayLike,
    target: ArrayLike,
    *,
    samples: ArrayLike,
    ridge: float = 0.0,
    noise: float = 0.0,
) -> Curve:
    """The error of kernel ridge regression, which solves with K + ridge × I.

    Parameters
    ----------
    eigenvalues : array
        Of the kernel, under the law of the inputs.
    target : array
        The true function's coefficient on each eigenfunction.
    noise : float
        The standard deviation of the noise in y.

    Returns
    -------
    Curve
        ``mse`` of the function, ``generalization_error``, which adds the noise, and the
        ``degrees_of_freedom``.
    """
    spectrum = numbers("eigenvalues", eigenvalues, 0).ravel()
    power = numbers("target", target).ravel() ** 2
    if power.shape != spectrum.shape or not spectrum.any():
        raise PlantedError(
            "Give one target coefficient for each eigenvalue, not all of those zero."
        )
    counts = numbers("samples", samples, 1e-6)
    penalty = max(number("ridge", ridge, 0), 1e-12 * spectrum[spectrum > 0].min())
    floor = number("noise", noise, 0) ** 2
    rows = []
    for count in counts.flat:
        level = _level(spectrum, count, penalty)
        missed = level / (spectrum + level)
        # This is n - Σ (1 - missed)², without the cancellation at the interpolation peak.
        spare = penalty / level + missed @ (1 - missed)
        rows.append(((floor + power @ missed**2) * count / spare, np.sum(1 - missed)))
    error, freedom = np.transpose(rows)
    columns = {
        "samples": counts,
        "mse": error - floor,
        "generalization_error": error,
        "degrees_of_freedom": freedom,
    }
    model = (
        f"Kernel regression on {len(spectrum):,} modes, with ridge {ridge:g} and noise {noise:g}"
    )
    return curve(model, columns, [["mse"]], {"ridge": ridge, "noise": noise})


def gp_curve(eigenvalues: ArrayLike, *, samples: ArrayLike, noise: float) -> Curve:
    """The Bayes error of a Gaussian process whose kernel and `noise` match the truth.

    Examples
    --------
    >>> round(gp_curve(np.arange(1, 301) ** -2.0, samples=50, noise=0.1**0.5).mse, 4)
    0.0921
    """
    spectrum = numbers("eigenvalues", eigenvalues, 0)
    ridge = number("noise", noise, 0) ** 2
    return kernel_curve(spectrum, np.sqrt(spectrum), samples=samples, ridge=ridge, noise=noise)


def _level(spectrum: np.ndarray, count: float, ridge: float) -> float:
    def surplus(log_level: float) -> float:
        level = np.exp(log_level)
        return np.sum(spectrum / (spectrum + level)) + ridge / level - count

    bracket = np.log([ridge / count / 2, 2 * (ridge + spectrum.sum()) / count])
    return np.exp(brentq(surplus, *bracket, xtol=1e-13))
