"""Plant groups in a random network, and in features of its nodes.

With q equal groups and mean degree d, two nodes are linked with probability a/n within a group
and b/n between groups. The signal-to-noise ratio is λ = (a − b)/(q√d). The number of edges in
each block is drawn first and their ends after, so the time is linear in the edges.
"""

import math
import numbers
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from planted.core.errors import PlantedError, check_count, check_positive
from planted.core.randomness import Seed, generator

_MOST_VALUES = 500_000_000


class Simulation(NamedTuple):
    """A network and the truth behind it."""

    graph: sparse.csr_array
    """(nodes, nodes): the symmetric adjacency matrix."""
    groups: np.ndarray
    """(nodes,): each node's group, from 0."""
    features: np.ndarray | None
    """(nodes, features), if any were asked for."""


def block_rates(degree: float, snr: float, groups: int) -> tuple[float, float]:
    """The rates a within and b between equal groups that give this mean degree and λ."""
    check_positive("degree", degree)
    check_count("groups", groups, least=2)
    root = math.sqrt(degree)
    low, high = -root / (groups - 1), root
    if not isinstance(snr, numbers.Real) or not low - 1e-9 <= snr <= high + 1e-9:
        raise PlantedError(
            f"snr must lie between {low:.3g} and {high:.3g} for {groups} groups of degree "
            f"{degree:g}, not {snr!r}. A stronger signal needs a higher degree."
        )
    return max(degree + (groups - 1) * snr * root, 0.0), max(degree - snr * root, 0.0)


def simulate(
    *,
    nodes: int = 10_000,
    degree: float = 5.0,
    snr: float = 1.5,
    groups: int = 2,
    sizes: Sequence[float] | None = None,
    tail: float | None = None,
    features: int = 0,
    feature_snr: float = 0.0,
    rng: Seed = None,
) -> Simulation:
    """Draw a network from the block model, plain or contextual.

    Parameters
    ----------
    nodes : int
        The number of nodes, n.
    degree : float
        The mean degree.
    snr : float
        λ. Equal groups can be found above 1 in size; a negative value links unlike nodes.
    groups : int
        The number of groups.
    sizes : sequence of float, optional
        The relative size of each group; equal by default. All keep the same mean degree.
    tail : float, optional
        Give the degrees a power law with this exponent, above 2. By default they are Poisson.
    features : int
        The number of features of each node, p. The ratio n/p is γ.
    feature_snr : float
        μ. Two groups can be found when λ² + μ²/γ exceeds 1.
    rng : int or Generator, optional
        The seed. By default every call draws afresh.

    Examples
    --------
    >>> simulate(nodes=100, features=20, feature_snr=3, rng=0).features.shape
    (100, 20)
    """
    check_count("nodes", nodes, least=2, most=_MOST_VALUES)
    check_count("groups", groups, least=2, most=min(nodes, 5000))
    check_count("features", features, least=0)
    check_positive("feature_snr", feature_snr, zero=True)
    check_positive("tail", tail)
    between = block_rates(degree, snr, groups)[1] / degree
    shares = np.ones(groups) if sizes is None else np.array(sizes, float)
    if shares.shape != (groups,) or not (np.isfinite(shares) & (shares > 0)).all():
        raise PlantedError(f"sizes must be {groups} positive numbers, one for each group.")
    shares /= shares.sum()
    contrast = between + np.diag((1 - between) / shares)
    if contrast.min() < -1e-9:
        raise PlantedError("snr is too negative for groups of these sizes. Bring it nearer to 0.")
    if contrast.max() * degree > nodes:
        raise PlantedError("degree is too high for so few nodes. Lower it, or add nodes.")
    if tail is not None and tail <= 2:
        raise PlantedError(f"tail must be above 2, or the mean degree is infinite; not {tail!r}.")
    if feature_snr and not features:
        raise PlantedError("feature_snr needs features. Say how many each node has.")
    if nodes * max(degree, features) > _MOST_VALUES:
        raise PlantedError(f"nodes times degree, or features, must be at most {_MOST_VALUES:,}.")

    random = generator(rng, repeatable=False)
    truth = random.choice(groups, nodes, p=shares)
    graph = _edges(truth, contrast.clip(0) * degree / nodes, tail, random)
    if not features:
        return Simulation(graph, truth, None)
    # For two groups the centres are ±u, so that a row is (√(μ/n) σ u + z)/√p with u, z standard.
    centres = random.standard_normal((groups, features))
    centres = (centres - centres.mean(axis=0)) * math.sqrt(groups * feature_snr / nodes)
    values = random.standard_normal((nodes, features), np.float32)
    values += centres.astype(np.float32)[truth]
    return Simulation(graph, truth, values / math.sqrt(features))


def _edges(
    truth: np.ndarray, chances: np.ndarray, tail: float | None, random: np.random.Generator
) -> sparse.csr_array:
    nodes, groups = len(truth), len(chances)
    weights = np.ones(nodes) if tail is None else 1 + random.pareto(tail - 1, nodes)
    weights /= weights.mean()
    mass = np.bincount(truth, weights, groups)
    # Repeated draws of a pair merge, so a pair is linked with probability 1 − exp(−rate).
    rates = -np.log1p(-chances.clip(max=1 - 1e-4))
    counts = random.poisson(rates * np.outer(mass, mass) / 2).ravel()
    members = np.argsort(truth, kind="stable").astype(np.int32)
    cumulative = np.cumsum(weights[members])
    ends = []
    for group in np.divmod(np.repeat(np.arange(groups**2), counts), groups):
        position = np.cumsum(mass)[group] - random.random(len(group)) * mass[group]
        place = position.astype(int) if tail is None else np.searchsorted(cumulative, position)
        ends.append(members[place.clip(0, nodes - 1)])
    sources, targets = (end[ends[0] != ends[1]] for end in ends)
    once = sparse.csr_array((np.ones(len(sources), bool), (sources, targets)), (nodes, nodes))
    return (once + once.T).astype(np.float32)
