"""Bayes-optimal learning of a generalised linear model, for any prior and channel.

N weights are drawn from the prior. Each of αN samples has independent N(0, 1) features x, and an
observation y drawn by the channel from z = w·x / √N.
"""

import numpy as np
from numpy.typing import ArrayLike

from planted.replica.branches import Branches, Thresholds
from planted.replica.channels import Channel, check_channel
from planted.replica.checks import numbers
from planted.replica.curves import Curve, curve
from planted.replica.priors import Prior, check_prior

MAX_ALPHA = 1e6
PANELS = [["mse", "optimal_mse"], ["generalization_error", "optimal_generalization_error"]]


def solve(prior: Prior, channel: Channel, *, alpha: ArrayLike) -> Curve:
    """What can be learned from `alpha` samples for each unknown.

    Returns
    -------
    Curve
        ``mse`` is the error per weight that message passing reaches. ``generalization_error`` is
        its error on a new y: the misclassification rate for labels, else the mean square, noise
        included. ``optimal_mse`` and ``optimal_generalization_error`` are the best possible.
        ``overlap`` is E w² - mse, and ``free_entropy`` is E ln p(y | X) / N. ``phase`` is "hard"
        where message passing is not optimal, "impossible" below the information-theoretic
        threshold, and otherwise "easy".

    Examples
    --------
    >>> from planted.replica import GaussBernoulli, Linear
    >>> solve(GaussBernoulli(0.2), Linear(0), alpha=[0.1, 0.3, 0.5]).phase.tolist()
    ['impossible', 'hard', 'easy']
    """
    ratios = numbers("alpha", alpha, 0, MAX_ALPHA)
    branches = _branches(prior, channel)
    found = branches.thresholds()
    states = branches.states(ratios.ravel(), found)
    entropy = channel.entropy(np.array([prior.mean**2]), np.array([prior.variance]))
    columns = {
        "alpha": ratios,
        **errors(prior.second_moment, channel, states.mse, states.optimal_mse),
        "overlap": prior.second_moment - states.mse,
        "free_entropy": -states.potential - ratios.ravel() * entropy,
        "phase": states.phase,
    }
    settings = {"prior": prior, "channel": channel}
    return curve(f"{prior} seen through {channel}", columns, PANELS, settings, vars(found))


def thresholds(prior: Prior, channel: Channel) -> Thresholds:
    """The samples for each unknown at which recovery becomes possible, and then practical.

    Examples
    --------
    >>> from planted.replica import Binary, Sign
    >>> found = thresholds(Binary(), Sign())
    >>> round(found.information, 3), round(found.algorithmic, 3)
    (1.245, 1.493)
    """
    return _branches(prior, channel).thresholds()


def errors(
    second_moment: float, channel: Channel, mse: np.ndarray, optimal_mse: np.ndarray
) -> dict[str, np.ndarray]:
    """The four error columns, given the errors left in z."""
    both = np.concatenate([mse, optimal_mse])
    pieces = [both[start : start + 1024] for start in range(0, len(both), 1024)]
    predicted = np.concatenate([channel.error(np.maximum(second_moment - v, 0), v) for v in pieces])
    return {
        "mse": mse,
        "optimal_mse": optimal_mse,
        "generalization_error": predicted[: len(mse)],
        "optimal_generalization_error": predicted[len(mse) :],
    }


def _branches(prior: Prior, channel: Channel) -> Branches:
    check_prior(prior)
    check_channel(channel)
    return Branches(prior, channel.fisher, channel.revealed)
