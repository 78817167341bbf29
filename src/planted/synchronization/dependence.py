"""Refuse a matrix whose entries share their noise, as correlations and covariances do.

The p-value and the confidences take each comparison's noise as its own. In a correlation matrix,
if i and j both chance to resemble k then they resemble each other, which looks just like signs.
"""

import math
from collections.abc import Callable

import numpy as np

from planted.core.errors import PlantedError

_FEWEST, _MOST = 6, 500
"""Rows that are examined. Fewer may be positive definite by chance."""
_SHORTFALL = 7.0
"""On the scale of Tracy and Widom's law, whose chance of falling so far short is under 10⁻⁷."""
_SKEW, _MOST_CUBED = 7.0, 1500
"""The cubes of independent noise's eigenvalues sum to zero, give or take √6."""
_REMEDY = (
    "Its entries share their noise, so pure noise would look like signs. Use principal components "
    "instead, and test them by shuffling each variable of the raw data."
)


def refuse_covariances(matrix: np.ndarray) -> None:
    """They are positive semidefinite, which comparisons are only if they have no noise at all."""
    diagonal = np.diagonal(matrix)
    rows = np.flatnonzero(np.isfinite(diagonal) & (diagonal > 0))
    if len(rows) < max(_FEWEST, len(matrix) / 2):
        return
    rows = rows[:: math.ceil(len(rows) / _MOST)]
    sizes = np.sqrt(diagonal[rows], dtype=float)
    with np.errstate(over="ignore"):
        correlations = matrix[np.ix_(rows, rows)] / sizes / sizes[:, None]
    compared = np.abs(correlations[correlations != 0])
    if not compared.max() < 1 + 1e-5 or compared.min() > 1 - 1e-5:
        return
    if np.linalg.eigvalsh(correlations)[0] > -1e-5:
        raise PlantedError(
            f"This is a correlation or covariance matrix: it has no negative eigenvalue. {_REMEDY}"
        )


def refuse_lopsided(
    matrix: np.ndarray, top: float, bottom: float, second: Callable[[], float]
) -> None:
    """The same, seen without the diagonal, from the eigenvalues once rows have unit length.

    Independent noise reaches as far below zero as above it, and shared noise stops short. A `top`
    that stands clear of the `second` is a signal either way.
    """
    nodes = len(matrix)
    skew = np.vdot(matrix @ matrix, matrix) - top**3 if nodes <= _MOST_CUBED else 0
    reach = math.sqrt(max(1 - top**2 / nodes, 0)) * (2 - _SHORTFALL * nodes ** (-2 / 3))
    short = -bottom < reach
    if not short and skew < _SKEW:
        return
    rival = second()  # It may be a signal too, and then its cube is no sign of shared noise.
    if top < 2 * rival and (short or skew - max(rival**3 - 8, 0) > _SKEW):
        raise PlantedError(
            "This looks like a correlation or covariance matrix: its eigenvalues lean to the "
            f"positive side, with none standing clear. {_REMEDY}"
        )
