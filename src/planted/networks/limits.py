"""What any method could achieve on a large block model with equal groups.

* Detection, and weak recovery (doing better than chance), are possible when λ² + μ²/γ > 1. With
  two groups nothing can work below that. With more, it is the limit of efficient methods only.
* Exact recovery needs (√a − √b)²/q + μ²/(2γ(1 + μ)) > ln n, so a degree that grows like ln n.
* The best overlap is that of belief propagation on the infinite random tree that the graph looks
  like locally. A population of beliefs stands for their distribution, and is renewed until it
  settles (density evolution). Features add a Gaussian channel whose strength follows the overlap.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse, special

from planted.core.errors import PlantedError, check_count, check_positive
from planted.networks.simulation import block_rates

_POPULATION, _ROUNDS = 60_000, 160
_GAUSSIAN_DEGREE = 50
_MOST_GROUPS = 64


def limit(
    *,
    nodes: int = 10_000,
    degree: float = 5.0,
    snr: float | None = None,
    within: float | None = None,
    between: float | None = None,
    groups: int = 2,
    features: int = 0,
    feature_snr: float = 0.0,
) -> dict[str, Any]:
    """Say whether groups can be detected and recovered, and how well at best.

    Parameters
    ----------
    nodes : int
        The number of nodes, n.
    degree : float
        The mean degree.
    snr : float, optional
        λ. Give either this and the degree, or the two rates.
    within, between : float, optional
        The rates a and b: two nodes are linked with probability a/n in a group and b/n across.
    groups : int
        The number of equal groups, q.
    features : int
        The number of features of each node, p. The ratio n/p is γ.
    feature_snr : float
        μ, the strength of the features.

    Returns
    -------
    dict
        ``snr``; ``combined``, which is λ² + μ²/γ; ``threshold``, the λ needed with these features;
        ``detection``, ``weak_recovery`` and ``exact_recovery``; and the best ``accuracy`` and
        ``overlap``, which is 0 for chance and 1 for no errors.

    Examples
    --------
    >>> answer = limit(within=6, between=4)
    >>> round(answer["snr"], 3), answer["detection"], answer["overlap"]
    (0.447, False, 0.0)
    """
    check_count("nodes", nodes, least=2)
    check_count("groups", groups, least=2, most=_MOST_GROUPS)
    check_count("features", features, least=0)
    for name, value in ("within", within), ("between", between), ("feature_snr", feature_snr):
        check_positive(name, value, zero=True)
    if snr is None and within is not None and between is not None and within + between > 0:
        degree = (within + (groups - 1) * between) / groups
        snr = (within - between) / (groups * math.sqrt(degree))
    elif snr is None or within is not None or between is not None:
        raise PlantedError("Give either snr (with degree), or both within and between.")
    within, between = block_rates(degree, snr, groups)
    if feature_snr and not features:
        raise PlantedError("feature_snr needs features. Say how many each node has.")
    if feature_snr and groups != 2:
        raise PlantedError("The limit with features is known for two groups only.")

    from_features = feature_snr**2 * features / nodes
    combined = snr**2 + from_features
    separation = (math.sqrt(within) - math.sqrt(between)) ** 2 / groups
    separation += from_features / (2 * (1 + feature_snr))
    overlap = best_overlap(degree, snr, groups, feature_snr, features / nodes)
    return {
        "snr": snr,
        "degree": degree,
        "within": within,
        "between": between,
        "groups": groups,
        "combined": combined,
        "threshold": math.sqrt(max(1 - from_features, 0)),
        "detection": combined > 1,
        "weak_recovery": combined > 1,
        "exact_recovery": separation > math.log(nodes),
        "overlap": overlap,
        "accuracy": (1 + (groups - 1) * overlap) / groups,
    }


def best_overlap(
    degree: float,
    snr: float,
    groups: int = 2,
    feature_snr: float = 0.0,
    features_per_node: float = 0.0,
    population: int = _POPULATION,
) -> float:
    """The overlap of the best method, to about 0.005 at the default `population`."""
    if snr**2 + feature_snr**2 * features_per_node <= 1:
        return 0.0
    within, between = block_rates(degree, snr, groups)
    random = np.random.default_rng(0)
    size = max(population // groups, 1000)
    # Every member is a node of group 0. A neighbour in group s is one with columns 0 and s swapped.
    beliefs = np.full((size, groups), 0.5 / groups)
    beliefs[:, 0] += 0.5
    history: list[float] = []
    while len(history) < _ROUNDS and not _settled(history):
        logs = _from_neighbours(
            np.log(between + (within - between) * beliefs + 1e-30), within, between, random
        )
        if feature_snr:
            known = feature_snr * np.mean((2 * beliefs[:, 0] - 1) ** 2)
            strength = feature_snr * features_per_node * known / (1 + known)
            logs[:, 0] += 2 * random.normal(strength, math.sqrt(strength), size)
        beliefs = special.softmax(logs, axis=1)
        history.append((groups * beliefs.max(axis=1).mean() - 1) / (groups - 1))
    return float(np.mean(history[-len(history) // 3 :]))


def _settled(history: list[float]) -> bool:
    third = len(history) // 3
    return bool(
        third >= 6 and abs(np.mean(history[-third:]) - np.mean(history[-2 * third : -third])) < 2e-3
    )


def _from_neighbours(
    factors: np.ndarray, within: float, between: float, random: np.random.Generator
) -> np.ndarray:
    """Sum the log factors of a Poisson number of neighbours from each group."""
    size, groups = factors.shape
    factors = factors - factors.mean(axis=1, keepdims=True)
    logs = np.zeros_like(factors)
    for group in range(groups):
        order = np.arange(groups)
        order[[0, group]] = group, 0
        rate = (between if group else within) / groups
        if rate > _GAUSSIAN_DEGREE:
            moments = rate * factors.mean(axis=0), rate * factors.T @ factors / size
            total = random.multivariate_normal(*moments, size, check_valid="ignore")
        else:
            starts = np.append(0, np.cumsum(random.poisson(rate, size)))
            chosen = random.integers(size, size=starts[-1])
            total = sparse.csr_array((np.ones(len(chosen)), chosen, starts), (size, size)) @ factors
        logs += total[:, order]
    return logs
