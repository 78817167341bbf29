"""Two models whose whole-number moments can be counted exactly, to try the replica trick on."""

import itertools
import math

import numpy as np
from scipy.special import gammaln, logsumexp

from planted.core.errors import PlantedError, check_count
from planted.core.randomness import Seed, generator
from planted.replica.checks import number
from planted.replica.trick import MAX_ORDER, Continuation, continuation

MAX_SPINS = 20
_MAX_TERMS = 1_000_000


def random_energy_trick(
    beta: float, *, spins: int = 12, order: int = 5, samples: int = 400, rng: Seed = None
) -> Continuation:
    """The trick on the random energy model: 2^spins energies, each N(0, spins / 2).

    The model freezes at `beta` = 2 √ln 2 ≈ 1.67, and the continuation fails well before that.
    """
    _check(beta, spins, order, samples)
    random, scale = generator(rng), beta * np.sqrt(spins / 2)
    draws = [logsumexp(random.normal(0, scale, 2**spins)) for _ in range(samples)]
    return continuation(random_energy_moments(beta, spins, order), draws)


def spin_glass_trick(
    beta: float, *, spins: int = 10, order: int = 4, samples: int = 400, rng: Seed = None
) -> Continuation:
    """The trick on the Sherrington-Kirkpatrick model, whose glass phase has `beta` above 1."""
    _check(beta, spins, order, samples)
    moments = [spin_glass_moment(beta, spins, n) for n in range(order, 0, -1)][::-1]
    random, half = generator(rng), spins // 2
    left, right = _states(half), _states(spins - half)
    draws = []
    for _ in range(samples):
        # The energies of all states form a table: one half's states against the other's.
        bonds = np.triu(random.normal(0, beta / np.sqrt(spins), (spins, spins)), 1)
        within_left = np.sum(left @ bonds[:half, :half] * left, axis=1)
        within_right = np.sum(right @ bonds[half:, half:] * right, axis=1)
        across = left @ bonds[:half, half:] @ right.T
        draws.append(logsumexp(within_left[:, None] + across + within_right))
    return continuation(moments, draws)


def random_energy_moments(beta: float, spins: int, order: int) -> np.ndarray:
    """ln E Zⁿ for n = 1 to `order`, by the ways in which replicas can share levels."""
    n = np.arange(order + 1)
    # One level has E wⁿ / n! as its series; doubling the levels squares that series.
    series = beta**2 * spins * n**2 / 4 - gammaln(n + 1)
    for _ in range(spins):
        series = np.array([logsumexp(series[: k + 1] + series[k::-1]) for k in n])
    return (series + gammaln(n + 1))[1:]


def spin_glass_moment(beta: float, spins: int, replicas: int) -> float:
    """ln E Zⁿ, as a sum over how many sites show each pattern of the replicas' spins."""
    kinds = 2 ** (replicas - 1)  # Flipping all replicas at a site changes no overlap.
    if math.comb(spins + kinds - 1, spins) > _MAX_TERMS:
        raise PlantedError(
            f"Moment {replicas} of {spins} spins has too many terms. Lower the order or the spins."
        )
    patterns = _states(replicas)[:kinds]
    products = (patterns[:, :, None] * patterns[:, None, :]).reshape(kinds, -1)
    sites = np.array(list(itertools.combinations_with_replacement(range(kinds), spins)), np.int16)
    counts = np.stack([np.sum(sites == kind, axis=1) for kind in range(kinds)], axis=1)
    squared_overlaps = np.sum((counts @ products) ** 2, axis=1)
    ways = gammaln(spins + 1) - gammaln(counts + 1).sum(axis=1) + spins * np.log(2)
    return logsumexp(ways + beta**2 / (4 * spins) * (squared_overlaps - spins * replicas**2))


def _states(spins: int) -> np.ndarray:
    return np.array(list(itertools.product([1.0, -1.0], repeat=spins)))


def _check(beta: float, spins: int, order: int, samples: int) -> None:
    number("beta", beta, 0, 100)
    check_count("spins", spins, 2, MAX_SPINS)
    check_count("order", order, 2, MAX_ORDER)
    check_count("samples", samples, 2, 1_000_000)
