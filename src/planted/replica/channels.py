"""Channels: how a pre-activation z = w·x becomes an observation y.

Given the data so far, z is Gaussian, with a ``mean`` that varies between samples (variance q,
the overlap) and a ``variance`` v that is left over. A channel is defined by the likelihood of y
averaged over that Gaussian. The solver uses its slope in the mean, the score; the theory uses the
score's mean square, the Fisher information g(q, v).
"""

from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr

from planted.core.randomness import Seed, generator
from planted.replica.checks import instance, number

Score = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The logarithm of the averaged likelihood, its slope, and minus its second derivative."""

_LOG_ROOT_TAU = np.log(2 * np.pi) / 2


def normal_nodes(count: int, reach: float = 7.5) -> tuple[np.ndarray, np.ndarray]:
    """Even nodes and weights that average a smooth function over N(0, 1)."""
    nodes = np.linspace(-reach, reach, count)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def layer_nodes(sd: Any, layer: Any, count: int = 97) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for N(0, sd²), on a last axis, that resolve a thin layer around zero."""
    ratio = np.minimum(layer / np.maximum(sd, 1e-150), 2.0)[..., None]
    stretch = np.arcsinh(8 / ratio) * np.linspace(-1, 1, count)
    nodes = ratio * np.sinh(stretch)
    weights = np.exp(-(nodes**2) / 2) * np.cosh(stretch)
    return np.asarray(sd)[..., None] * nodes, weights / weights.sum(axis=-1, keepdims=True)


class Channel:
    """A likelihood p(y | z). The theory's averages follow from `score` and `outcomes`."""

    labels = False
    """Whether y is a class, so that an error is a misclassification and not a square."""
    revealed = 0.0
    """The fraction of samples that give z exactly, up to its sign."""
    noise = 0.0

    def score(self, y: Any, mean: Any, variance: Any) -> Score:
        """ln ∫ p(y | z) N(z; mean, variance) dz, and its first two derivatives in the mean."""
        raise NotImplementedError

    def outcomes(self, mean: np.ndarray, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        """Values of y and their probabilities, along a new last axis."""
        raise NotImplementedError

    def sample(self, z: np.ndarray, rng: Seed = None) -> np.ndarray:
        """Draw y for each z."""
        raise NotImplementedError

    def fisher(self, overlap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """What one more sample tells about the mean of its z."""
        y, mean, left, weights = self._joint(overlap, variance)
        return np.sum(weights * self.score(y, mean, left)[1] ** 2, axis=(-2, -1))

    def entropy(self, overlap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The entropy of a new y, in nats."""
        y, mean, left, weights = self._joint(overlap, variance)
        return -np.sum(weights * self.score(y, mean, left)[0], axis=(-2, -1))

    def error(self, overlap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The least error in predicting a new y, its noise included."""
        y, _, _, weights = self._joint(overlap, np.maximum(variance, 1e-30))
        return np.sum(prediction_error(y, weights, self.labels), axis=-1)

    def _joint(self, overlap: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, ...]:
        mean, weights = layer_nodes(np.sqrt(overlap), np.sqrt(variance + self.noise**2), 81)
        y, chances = self.outcomes(mean, variance[..., None])
        return y, mean[..., None], variance[..., None, None], weights[..., None] * chances


def prediction_error(y: np.ndarray, weights: np.ndarray, labels: bool) -> np.ndarray:
    """The weighted loss of the best single guess among the values on the last axis."""
    total = weights.sum(axis=-1)
    if labels:
        return total - weights.max(axis=-1)
    guess = np.sum(weights * y, axis=-1) / np.maximum(total, 1e-300)
    return np.sum(weights * (y - guess[..., None]) ** 2, axis=-1)


class _Activation(Channel):
    """A fixed function of z plus Gaussian noise, whose standard deviation is `noise`."""

    _reveals = 1.0
    _nodes = normal_nodes(33)

    def __init__(self, noise: float = 0.0) -> None:
        self.noise = number("noise", noise, 0)
        self.revealed = 0.0 if self.noise else self._reveals

    def _apply(self, z: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def sample(self, z: np.ndarray, rng: Seed = None) -> np.ndarray:
        return self._apply(generator(rng, repeatable=False).normal(z, self.noise))

    def outcomes(self, mean: np.ndarray, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        nodes, weights = self._nodes
        y = self._apply(mean[..., None] + np.sqrt(variance + self.noise**2)[..., None] * nodes)
        return y, np.broadcast_to(weights, y.shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(noise={self.noise:g})"


class Linear(_Activation):
    """y = z + noise: regression and compressed sensing."""

    def _apply(self, z: np.ndarray) -> np.ndarray:
        return z

    def score(self, y: Any, mean: Any, variance: Any) -> Score:
        return _seen(y, mean, variance + self.noise**2)

    def fisher(self, overlap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return 1 / self.error(overlap, variance)

    def entropy(self, overlap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return _LOG_ROOT_TAU + (1 + np.log(self.error(overlap, variance))) / 2

    def error(self, overlap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return variance + self.noise**2


class Probit(_Activation):
    """y = sign(z + noise): labels of ±1."""

    labels = True
    _reveals = 0.0

    def __init__(self, noise: float = 1.0) -> None:
        super().__init__(noise)

    def _apply(self, z: np.ndarray) -> np.ndarray:
        return np.where(z > 0, 1.0, -1.0)

    def score(self, y: Any, mean: Any, variance: Any) -> Score:
        return _sided(y, mean, variance + self.noise**2)

    def outcomes(self, mean: np.ndarray, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        y = np.array([-1.0, 1.0])
        return y, ndtr((mean / np.sqrt(variance + self.noise**2))[..., None] * y)

    def fisher(self, overlap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        # Only means within √v of zero inform. Folding that factor into the Gaussian measure
        # leaves a smooth integrand, however thin the layer.
        left = variance + self.noise**2
        nodes, weights = self._nodes
        margin = np.sqrt(overlap / (overlap + left))[..., None] * nodes
        average = (np.exp(-(margin**2) / 2) / ndtr(margin)) @ weights
        return average / (np.pi * np.sqrt(left * (overlap + left)))

    def error(self, overlap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return np.arctan2(np.sqrt(variance + self.noise**2), np.sqrt(overlap)) / np.pi


class Sign(Probit):
    """y = sign(z): the perceptron, and one-bit sensing."""

    def __init__(self) -> None:
        super().__init__(0.0)

    def __repr__(self) -> str:
        return "Sign()"


class Abs(_Activation):
    """y = |z + noise|: real phase retrieval."""

    _nodes = normal_nodes(65)

    def _apply(self, z: np.ndarray) -> np.ndarray:
        return np.abs(z)

    def score(self, y: Any, mean: Any, variance: Any) -> Score:
        total = variance + self.noise**2
        field = y * mean / total
        sign = np.tanh(field)
        log_evidence = _seen(y, np.abs(mean), total)[0] + np.log1p(np.exp(-2 * np.abs(field)))
        return log_evidence, (y * sign - mean) / total, (1 - y**2 * (1 - sign**2) / total) / total


class ReLU(_Activation):
    """y = max(0, z + noise): a rectified unit, or a censored measurement."""

    _reveals = 0.5

    def _apply(self, z: np.ndarray) -> np.ndarray:
        return np.maximum(z, 0)

    def score(self, y: Any, mean: Any, variance: Any) -> Score:
        total = variance + self.noise**2
        pairs = zip(_seen(y, mean, total), _sided(-1, mean, total), strict=True)
        log_evidence, slope, curvature = (np.where(y > 0, on, off) for on, off in pairs)
        return log_evidence, slope, curvature

    def outcomes(self, mean: np.ndarray, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        sd = np.sqrt(variance + self.noise**2)[..., None]
        cut = -mean[..., None] / sd
        start = np.clip(cut, -7, 7)
        nodes, weights = np.polynomial.legendre.leggauss(32)
        steps = start + (7 - start) * (nodes + 1) / 2
        chances = np.exp(-(steps**2) / 2 - _LOG_ROOT_TAU) * weights * (7 - start) / 2
        y = np.concatenate([np.zeros_like(cut), sd * np.maximum(steps - cut, 0)], axis=-1)
        return y, np.concatenate([ndtr(cut), chances], axis=-1)


def check_channel(channel: Channel) -> None:
    """Refuse what is not a channel."""
    instance("channel", channel, Channel, "Linear(0.1)")


def _seen(y: Any, mean: Any, variance: Any) -> Score:
    slope = (y - mean) / variance
    log_evidence = -(slope * (y - mean) + np.log(variance)) / 2 - _LOG_ROOT_TAU
    return log_evidence, slope, np.broadcast_to(1 / variance, slope.shape)


def _sided(y: Any, mean: Any, variance: Any) -> Score:
    sd = np.sqrt(variance)
    margin = np.clip(y * mean / sd, -1e3, 1e3)
    log_evidence = log_ndtr(margin)
    hazard = np.exp(-(margin**2) / 2 - _LOG_ROOT_TAU - log_evidence)
    return log_evidence, y * hazard / sd, hazard * (hazard + margin) / variance
