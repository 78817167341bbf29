"""Latent-variable models: a rank-one signal in a noisy matrix, and two clusters of points.

Both have the saddle-point equations of a linear model, with another g. In a symmetric matrix each
entry of x is measured against the others, so g is the overlap. In clustering, the centre is
measured against the labels, so g is the overlap that the labels have reached.
"""

from collections.abc import Callable
from dataclasses import astuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from planted.core.errors import PlantedError
from planted.replica.branches import Branches, Thresholds
from planted.replica.checks import number, numbers
from planted.replica.curves import Curve, curve
from planted.replica.priors import Binary, Gaussian, Prior, check_prior


def rank_one(prior: Prior, *, snr: ArrayLike) -> Curve:
    """Recover x from Y = (snr / N) x xᵀ + W / √N, with W symmetric and of unit variance.

    This is sparse PCA for a sparse prior, and synchronisation of signs for `Binary`. In the other
    usual form, Y = x xᵀ / √N + √Δ W, the noise is Δ = 1 / snr².

    Returns
    -------
    Curve
        ``overlap`` (the mean of x times its estimate, up to one overall sign), ``mse`` and
        ``matrix_mse`` (of x xᵀ) for message passing; their ``optimal_`` counterparts;
        ``free_entropy``, the log likelihood ratio against noise over N; and ``phase``.

    Examples
    --------
    >>> round(rank_one(Binary(), snr=1.5).overlap, 4)
    0.6923
    """
    strengths = numbers("snr", snr, 0, 1e12)
    power = strengths.ravel() ** 2
    branches = _matrix_branches(prior)
    found = branches.thresholds()
    states = branches.states(power, found)
    columns = {"snr": strengths}
    for prefix, mse in (("", states.mse), ("optimal_", states.optimal_mse)):
        columns[prefix + "overlap"] = prior.second_moment - mse
        columns[prefix + "mse"] = mse
        columns[prefix + "matrix_mse"] = mse * (2 * prior.second_moment - mse)
    columns["free_entropy"] = power * prior.mean**4 / 4 - states.potential
    columns["phase"] = states.phase
    panels = [["overlap", "optimal_overlap"], ["matrix_mse", "optimal_matrix_mse"]]
    model = f"A rank-one matrix of {prior}"
    return curve(model, columns, panels, {"prior": prior}, vars(_as_snr(found)))


def rank_one_thresholds(prior: Prior) -> Thresholds:
    """The thresholds of `rank_one`, as values of its ``snr``."""
    return _as_snr(_matrix_branches(prior).thresholds())


def tricritical(
    family: Callable[[float], Prior], between: tuple[float, float] = (0.005, 0.9)
) -> tuple[float, float]:
    """Where the hard phase of `rank_one` ends: a parameter of `family`, and the snr there.

    Examples
    --------
    >>> from planted.replica import Bernoulli
    >>> round(tricritical(Bernoulli)[0], 4)
    0.0414
    """
    from scipy.optimize import brentq

    def flattest(parameter: float) -> tuple[float, float]:
        branches = _matrix_branches(family(parameter))
        scaled = np.linspace(-7, 7, 5601)
        t = np.minimum(scaled - np.log(branches.prior.variance), branches.t[-1])
        # For a symmetric prior the slope vanishes with r, which must not count as a turn.
        slopes = branches.curve(t, 1)[:, 0] * (1 + np.exp(-scaled))
        return slopes.min(), np.exp(branches.curve(t[slopes.argmin()])[0] / 2)

    if flattest(between[0])[0] * flattest(between[1])[0] > 0:
        raise PlantedError(f"The hard phase neither begins nor ends within {between}. Widen it.")
    parameter = brentq(lambda value: flattest(value)[0], *between, xtol=1e-9)
    return parameter, float(flattest(parameter)[1])


def clustering(*, snr: float, alpha: ArrayLike, prior: Prior | None = None) -> Curve:
    """Separate two equal Gaussian clusters without labels.

    There are `alpha` × N points in N dimensions, each ±snr × c / √N plus N(0, 1) noise. The
    entries of the centre c come from `prior`: Gaussian unless given, and sparse if few features
    tell the clusters apart.

    Returns
    -------
    Curve
        ``misclassification`` of the points and ``mse`` of c for message passing, their
        ``optimal_`` counterparts, and ``phase``.
    """
    ratios = numbers("alpha", alpha, 0, 1e6)
    power = number("snr", snr, 1e-2, 1e2) ** 2
    prior = Gaussian() if prior is None else prior
    check_prior(prior)
    labels = Binary()

    def fisher(overlap: np.ndarray, _: np.ndarray) -> np.ndarray:
        field = power * overlap
        # 1 - mmse loses its digits in a weak field, where the series is exact to rounding.
        return power * np.where(field < 1e-5, field * (1 - field), 1 - labels.mmse(field))

    branches = Branches(prior, fisher)
    found = branches.thresholds()
    states = branches.states(ratios.ravel(), found)
    columns = {"alpha": ratios}
    for prefix, mse in (("", states.mse), ("optimal_", states.optimal_mse)):
        columns[prefix + "misclassification"] = ndtr(-np.sqrt(power * (prior.second_moment - mse)))
        columns[prefix + "mse"] = mse
    columns["phase"] = states.phase
    panels = [["misclassification", "optimal_misclassification"], ["mse", "optimal_mse"]]
    model = f"Two clusters at snr {snr:g}, with a centre from {prior}"
    return curve(model, columns, panels, {"snr": snr, "prior": prior}, vars(found))


def _matrix_branches(prior: Prior) -> Branches:
    check_prior(prior)
    return Branches(prior, lambda overlap, _: overlap)


def _as_snr(found: Thresholds) -> Thresholds:
    return Thresholds(*np.sqrt(astuple(found)).tolist())
