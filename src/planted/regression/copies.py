"""Near copies of a column, whose joint effect is clear although no single one's is."""

from typing import Any

import numpy as np

NEAR_COPY = 0.85
"""The correlation above which two columns can stand in for each other."""
_CLEAR = 4
_CANDIDATES = 300


def has_near_copies(X: np.ndarray) -> bool:
    """Whether any two columns are near copies."""
    return bool(np.any(np.abs(np.triu(_correlations(X), 1)) > NEAR_COPY))


def joint_effects(
    X: np.ndarray, draws: np.ndarray, names: np.ndarray, scales: np.ndarray
) -> list[dict[str, Any]]:
    """The ``features`` of each such group, and the ``mean`` and ``sd`` of their joint effect.

    That is the effect of one unit of the first, as the others move along with it. `draws`, shape
    (sweeps, columns), is from the posterior for X, which is the user's columns over `scales`.
    """
    sizes = np.linalg.norm(X, axis=0)
    order = np.argsort(-np.mean(np.abs(draws), axis=0) * sizes)[:_CANDIDATES]
    correlations, groups = _correlations(X[:, order]), []
    free = (np.abs(draws.mean(axis=0)) < _CLEAR * draws.std(axis=0))[order]
    for place, leader in enumerate(order):
        close = free & (np.abs(correlations[place]) > NEAR_COPY)
        if not free[place] or close.sum() < 2:
            continue
        members, free = order[close], free & ~close
        slopes = correlations[place, close] * sizes[members] / sizes[leader]
        joint = draws[:, members] @ slopes / scales[leader]
        if abs(joint.mean()) > _CLEAR * joint.std():
            features = names[members].tolist()
            groups.append({"features": features, "mean": joint.mean(), "sd": joint.std(ddof=1)})
    return groups


def _correlations(X: np.ndarray) -> np.ndarray:
    gram = X.T @ X
    sizes = np.sqrt(gram.diagonal())
    return gram / np.outer(sizes, sizes)
