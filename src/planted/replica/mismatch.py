"""A student that minimises a loss plus a penalty, and need not match the teacher.

At zero temperature the two scalar problems of the theory become proximal steps. Each weight
behaves like the shrunken value of a noisy copy of the teacher's. Each sample's output behaves like
its leave-one-out value, pulled towards the label by the loss. The problems are convex, so the
symmetric solution is exact.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import expit, ndtr

from planted.core.errors import PlantedError
from planted.replica.channels import Channel, Linear, check_channel, layer_nodes
from planted.replica.checks import number, numbers
from planted.replica.curves import Curve, curve
from planted.replica.iteration import fixed_point
from planted.replica.priors import Prior, check_prior


def student(
    prior: Prior,
    channel: Channel,
    *,
    alpha: ArrayLike,
    ridge: float = 0.0,
    lasso: float = 0.0,
    loss: str = "square",
) -> Curve:
    """Ridge, lasso or logistic regression on data from the teacher of `solve`.

    The student minimises Σ loss(y, w·x / √N) + ridge |w|² / 2 + lasso |w|₁.

    Parameters
    ----------
    ridge, lasso : float
        The penalties. With neither, the fit is the shortest of the best ones, and its error
        peaks where it first fits all the data: double descent.
    loss : {"square", "logistic"}
        (y - z)² / 2, or ln(1 + exp(-y z)) for labels of ±1.

    Returns
    -------
    Curve
        ``mse`` per weight, ``generalization_error`` as in `solve`, ``training_loss``, ``overlap``
        with the teacher and the fraction of weights that are ``nonzero``.

    Examples
    --------
    >>> from planted.replica import Gaussian
    >>> student(Gaussian(), Linear(0.5), alpha=[0.5, 0.9, 2]).mse.round(3)
    array([0.75, 2.35, 0.25])
    """
    check_prior(prior)
    check_channel(channel)
    ratios = numbers("alpha", alpha, 1e-6, 1e6)
    penalties = number("ridge", ridge, 0), number("lasso", lasso, 0)
    if loss not in ("square", "logistic"):
        raise PlantedError(f'loss must be "square" or "logistic", not {loss!r}.')
    signs = channel.labels and set(channel.outcomes(np.zeros(1), np.ones(1))[0]) == {-1, 1}
    if loss == "logistic" and not signs:
        raise PlantedError("The logistic loss needs labels of ±1. Use a channel such as Sign().")
    # A trace of ridge picks one fit where many are equally good.
    penalties = max(penalties[0], 1e-5 if loss == "logistic" and not lasso else 1e-9), penalties[1]
    rows = [_saddle(prior, channel, value, *penalties, loss, signs) for value in ratios.flat]
    names = "mse", "generalization_error", "training_loss", "overlap", "nonzero", "instability"
    columns = {"alpha": ratios, **dict(zip(names, np.transpose(rows), strict=True))}
    columns["stable"] = columns.pop("instability") < 1 + 1e-6
    model = f"A {loss} loss (ridge {ridge:g}, lasso {lasso:g}) on {prior} seen through {channel}"
    settings = {"prior": prior, "channel": channel, "ridge": ridge, "lasso": lasso, "loss": loss}
    return curve(model, columns, [["generalization_error"], ["mse"]], settings)


def lasso_threshold(density: float) -> float:
    """The exact measurements for each unknown at which least |w|₁ recovers a sparse signal."""
    density = number("density", density, 1e-9, 1)

    def needed(cut: float) -> float:
        return density * (1 + cut**2) + (1 - density) * 2 * _excess(-cut, 1.0)[2]

    return float(minimize_scalar(needed, bounds=(0, 8), options={"xatol": 1e-10}).fun)


def _saddle(
    prior: Prior, channel: Channel, alpha: float, ridge: float, lasso: float, loss: str, signs: bool
) -> tuple[float, ...]:
    total = prior.second_moment
    pull = _square_pull if loss == "square" else _logistic_pull

    def step(conjugates: np.ndarray) -> tuple[np.ndarray, tuple[float, ...]]:
        signal, noise, stiffness = conjugates
        overlap, norm, nonzero = _shrink(prior, signal, noise, lasso)
        scale = 1 / (stiffness + ridge)
        overlap, norm, response = overlap * scale, max(norm * scale**2, 1e-100), nonzero * scale
        explained = overlap**2 / norm
        left = np.array(max(total - explained, 0) + 1e-9 * total)
        layer = min(np.sqrt(left + channel.noise**2), np.sqrt(explained / norm) + 1e-3)
        unit, weights = layer_nodes(np.array(1.0), layer / np.sqrt(explained + 1e-100), 121)
        output, teacher = np.sqrt(norm) * unit[:, None], np.sqrt(explained) * unit
        y, chances = channel.outcomes(teacher, left)
        weights = weights[:, None] * chances
        force, curvature, paid = pull(y, output, response)
        lean = channel.score(y, teacher[:, None], left)[1]
        # For a linear teacher the sum is known, and would lose its digits as the noise vanishes.
        lean_force = curvature if isinstance(channel, Linear) else lean * force
        updated = [np.sum(weights * term) for term in (lean_force, force**2, curvature)]
        error = np.sum(weights * (ndtr(-1e12 * y * unit[:, None]) if signs else (y - output) ** 2))
        instability = alpha * np.sum(weights * curvature**2) * nonzero * scale**2
        mse = max(total - 2 * overlap + norm, 0)
        outputs = mse, error, np.sum(weights * paid), overlap, nonzero, instability
        return alpha * np.array(updated), outputs

    return fixed_point(step, np.full(3, alpha / 2))


def _shrink(prior: Prior, signal: float, noise: float, cut: float) -> tuple[float, float, float]:
    """E w s, E s² and P(s ≠ 0), where s is signal × w + N(0, noise), soft-thresholded."""
    centres, sd = signal * prior.means, np.sqrt(signal**2 * prior.variances + noise)
    above, below = _excess(centres - cut, sd), _excess(-centres - cut, sd)
    nonzero = above[0] + below[0]
    overlap = prior.means * (above[1] - below[1]) + signal * prior.variances * nonzero
    return prior.weights @ overlap, prior.weights @ (above[2] + below[2]), prior.weights @ nonzero


def _excess(mean: np.ndarray | float, sd: np.ndarray | float) -> tuple[np.ndarray, ...]:
    """The moments of order 0, 1 and 2 of the positive part of N(mean, sd²)."""
    chance = ndtr(mean / sd)
    first = mean * chance + sd * np.exp(-((mean / sd) ** 2) / 2) / np.sqrt(2 * np.pi)
    return chance, first, mean * first + sd**2 * chance


def _square_pull(y: np.ndarray, output: np.ndarray, response: float) -> tuple[np.ndarray, ...]:
    """The force of a sample on its output, minus that force's slope, and the loss after it."""
    force = (y - output) / (1 + response)
    return force, np.array(1 / (1 + response)), force**2 / 2


def _logistic_pull(y: np.ndarray, output: np.ndarray, response: float) -> tuple[np.ndarray, ...]:
    start = y * output
    # The equation is convex below a margin of zero and concave above it, so Newton's method
    # converges from there without overshooting.
    margin = np.zeros_like(start)
    for _ in range(60):
        wrong = expit(-margin)
        bend = wrong * (1 - wrong)
        move = (start + response * wrong - margin) / (1 + response * bend)
        margin += move
        if np.all(np.abs(move) < 1e-11 * (1 + np.abs(start))):
            break
    return y * wrong, bend / (1 + response * bend), np.logaddexp(0, -margin)
