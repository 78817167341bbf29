"""The response d = R(s + r s²) + n, expanded in r.

With M = Rᵀ N⁻¹ R, j = Rᵀ N⁻¹ d and D = (S⁻¹ + M)⁻¹, the Hamiltonian is

    H = H₀ − j·s + ½ s·D⁻¹s + Σₖ Λ⁽ᵏ⁾[s, …, s]/k!,   k = 2, 3, 4.

In a diagram a line is D, a leaf is m = Dj and a vertex is −Λ. To first order in r the diagrams sum
to products of fields, so `FirstOrder` needs no matrix and serves whole images. `dense` sets it up
from small matrices, and `vertices` writes the Λ out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]


class Vertices(NamedTuple):
    """The pieces of the Hamiltonian: j, D and the three Λ."""

    source: np.ndarray
    propagator: np.ndarray
    second: np.ndarray
    third: np.ndarray
    fourth: np.ndarray


@dataclass(frozen=True)
class FirstOrder:
    """The posterior to first order in `strength`, r.

    Attributes
    ----------
    propagate, weigh : callable
        Apply D and M to a field.
    linear_mean, misfit : array
        m, and g = j − Mm.
    variance, leverage : array
        diag(D) and diag(MD). With blur, the second does not follow from the first.
    """

    strength: float
    propagate: Operator
    weigh: Operator
    linear_mean: np.ndarray
    misfit: np.ndarray
    variance: np.ndarray
    leverage: np.ndarray

    def log_partition_shift(self) -> float:
        """ln Z − ln Z₀."""
        terms = self.misfit * self._square() - 2 * self.linear_mean * self.leverage
        return self.strength * float(np.sum(terms, dtype=float))

    def mean(self) -> np.ndarray:
        """The posterior mean."""
        force = 2 * self.misfit * self.linear_mean - self.weigh(self._square()) - 2 * self.leverage
        return self.linear_mean + self.strength * self.propagate(force)

    def covariance(self, vector: np.ndarray) -> np.ndarray:
        """Apply the posterior covariance. For large r it is no longer positive."""
        linear = self.propagate(vector)
        return linear + 2 * self._response(linear)

    def sample(self, linear: np.ndarray) -> np.ndarray:
        """Turn a zero-mean sample of D into one of the covariance, which so stays positive."""
        return linear + self._response(linear)

    def _square(self) -> np.ndarray:
        return self.linear_mean**2 + self.variance

    def _response(self, field: np.ndarray) -> np.ndarray:
        mean = self.linear_mean
        force = self.misfit * field - self.weigh(mean * field) - mean * self.weigh(field)
        return self.strength * self.propagate(force)


def dense(
    data: np.ndarray, prior: np.ndarray, response: np.ndarray, noise: np.ndarray, strength: float
) -> FirstOrder:
    """The expansion for covariance matrices `prior` (S) and `noise` (N).

    >>> one = np.eye(1)
    >>> dense(np.array([2.0]), one, one, one, strength=0.01).mean()
    array([0.9975])
    """
    source, weight, propagator = _free_theory(data, prior, response, noise)
    mean = propagator @ source
    return FirstOrder(
        strength,
        propagator.__matmul__,
        weight.__matmul__,
        mean,
        source - weight @ mean,
        np.diag(propagator),
        np.diag(weight @ propagator),
    )


def vertices(
    data: np.ndarray, prior: np.ndarray, response: np.ndarray, noise: np.ndarray, strength: float
) -> Vertices:
    """j, D and the symmetric Λ⁽²⁾, Λ⁽³⁾ and Λ⁽⁴⁾, for a few pixels."""
    source, weight, propagator = _free_theory(data, prior, response, noise)
    same = np.eye(len(source))
    third = sum(np.einsum(f"{axes}->xyz", weight, same) for axes in ("xy,yz", "yz,zx", "zx,xy"))
    pairings = ("xy,zw,xz", "xz,yw,xy", "xw,yz,xy")
    fourth = sum(np.einsum(f"{axes}->xyzw", same, same, weight) for axes in pairings)
    second = -2 * strength * np.diag(source)
    return Vertices(
        source,
        propagator,
        second,
        2 * strength * np.asarray(third),
        4 * strength**2 * np.asarray(fourth),
    )


def _free_theory(
    data: np.ndarray, prior: np.ndarray, response: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    back = np.linalg.solve(noise, response).T
    weight = back @ response
    return back @ data, weight, np.linalg.solve(np.eye(len(prior)) + prior @ weight, prior)
