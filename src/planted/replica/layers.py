"""Several linear layers between the signal and the channel.

Each layer is a random matrix, and sees the layer above as a Gaussian channel whose noise is what
that layer has not yet learned. Errors are passed up and precisions down until they agree: once
from ignorance, which is what message passing does, and once from the truth. The lower potential
is the Bayes-optimal one.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import make_interp_spline

from planted.replica.branches import phases
from planted.replica.channels import Channel, check_channel
from planted.replica.checks import number, numbers
from planted.replica.curves import Curve, curve
from planted.replica.engine import MAX_ALPHA, PANELS, errors
from planted.replica.priors import Prior, check_prior

_PERFECT = 1e-11


def multilayer(
    prior: Prior, channel: Channel, *, alpha: ArrayLike, widths: ArrayLike, noise: float = 0.0
) -> Curve:
    """Like `solve`, for y = channel(W_L ... W_1 w), with known Gaussian matrices.

    Parameters
    ----------
    alpha : array
        Observations for each unknown.
    widths : array
        The size of each hidden layer, over the number of unknowns, from the signal's side.
    noise : float
        The standard deviation of noise added in each hidden layer.
    """
    check_prior(prior)
    check_channel(channel)
    ratios = numbers("alpha", alpha, 1e-9, MAX_ALPHA)
    network = _Network(
        prior, channel, numbers("widths", widths, 1e-6).ravel(), number("noise", noise, 0) ** 2
    )
    mse, top, potential = network.settle(ratios.ravel(), prior.variance)
    informed_mse, informed_top, informed = network.settle(ratios.ravel(), _PERFECT * prior.variance)
    better = (informed < potential) | ((informed_mse == 0) & bool(channel.revealed))
    optimal = np.where(better, informed_mse, mse)
    columns = {"alpha": ratios}
    columns |= errors(network.total, channel, top, np.where(better, informed_top, top))
    columns |= {"mse": mse, "optimal_mse": optimal}
    # Data falls short where a state of much lower error exists but is not the best, or where
    # exact measurements leave an error.
    short = (informed_mse < optimal / 2) | (optimal > prior.variance * (1 - 1e-5))
    columns["phase"] = phases(mse, optimal, short | ((optimal > 0) & bool(channel.revealed)))
    model = f"{prior} through hidden layers of width {network.widths.tolist()} and {channel}"
    settings = {"prior": prior, "channel": channel, "widths": widths, "noise": noise}
    return curve(model, columns, PANELS, settings)


class _Network:
    """The layers, between interpolated versions of the prior's mmse and the channel's g."""

    def __init__(self, prior: Prior, channel: Channel, widths: np.ndarray, noise: float) -> None:
        self.prior, self.widths, self.noise = prior, widths, noise
        self.total = prior.second_moment + noise * len(widths)
        self.t = np.arange(-17, 35, 0.1) - np.log(prior.variance)
        gained = np.exp(self.t) * prior.mmse(np.exp(self.t))
        self.log_gained = make_interp_spline(self.t, np.log(gained + 1e-100))
        self.information = make_interp_spline(self.t, gained / 2).antiderivative()
        self.odds = np.arange(-32, 17, 0.2)
        left = self.total / (1 + np.exp(-self.odds))
        known = left * np.exp(-self.odds)
        table = [np.log(channel.fisher(known, left)), channel.entropy(known, left)]
        self.output = make_interp_spline(self.odds, np.transpose(table))

    def _observed(self, variance: np.ndarray) -> np.ndarray:
        odds = np.log(variance / np.maximum(self.total - variance, 1e-100))
        return self.output(np.clip(odds, self.odds[0], self.odds[-1])).T

    def settle(self, alpha: np.ndarray, start: float) -> tuple[np.ndarray, ...]:
        """The errors of the signal and of the top layer, and the potential."""
        sizes = np.r_[1, self.widths]
        floor = _PERFECT * self.prior.variance
        variances = np.full((len(sizes), len(alpha)), start * (1 - 1e-6))
        precisions = np.empty_like(variances)
        for _ in range(20_000):
            before = variances.copy()
            # Counted for each unknown, precision is conserved on its way down.
            flow = alpha * np.exp(self._observed(variances[-1])[0])
            for layer in range(len(sizes) - 1, 0, -1):
                precisions[layer] = flow / sizes[layer]
                flow = flow / (1 + precisions[layer] * (variances[layer - 1] + self.noise))
            t = np.clip(np.log(flow), self.t[0], self.t[-1])
            variances[0] = np.maximum(np.exp(self.log_gained(t) - t), floor)
            for layer in range(1, len(sizes)):
                variances[layer] = 1 / (precisions[layer] + 1 / (variances[layer - 1] + self.noise))
            if np.abs(variances / before - 1).max() < 1e-9:
                break
        gains = np.log1p(precisions[1:] * (variances[:-1] + self.noise))
        potential = self.information(t) - flow * variances[0] / 2
        potential += self.widths @ (gains - precisions[1:] * variances[1:]) / 2
        potential += alpha * self._observed(variances[-1])[1]
        mse, top = np.where(variances > floor, variances, 0)[[0, -1]]
        return mse, top, potential
