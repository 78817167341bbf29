"""Empty cells of X: leave out their rows while that is cheap, and otherwise fill them.

Leaving rows out biases nothing, but in a wide table a few scattered gaps would take every row. A
gap is then filled with its mean given the rest of its row. What that misses is uncorrelated with
the filled table, so it acts as further noise in y and leaves linear coefficients unbiased. A
column's plain mean would not do: correlated columns would take up its effect.
"""

import numpy as np

_BLOCK = 500
_ROUNDS = 12
_SOLVED_CELLS = 4_000_000


def can_leave_out(empty: np.ndarray) -> bool:
    """Whether the complete rows are half of all rows, or plenty for this many columns."""
    complete = np.sum(~empty.any(axis=1))
    return bool(complete >= min(len(empty) / 2, 100 + 20 * empty.shape[1]))


def fill(X: np.ndarray) -> np.ndarray:
    """X with each NaN predicted from its row, within a block of neighbouring columns."""
    blocks = np.array_split(X, -(-X.shape[1] // _BLOCK), axis=1)
    return np.hstack([_fill_block(block) for block in blocks])


def _fill_block(X: np.ndarray) -> np.ndarray:
    """Expectation-maximisation for a Gaussian, whose covariance is shrunk to the diagonal."""
    empty, (count, width) = np.isnan(X), X.shape
    centres, scales = np.nanmean(X, axis=0), np.nanstd(X, axis=0)
    unit = np.where(empty, 0, (X - centres) / np.where(scales > 0, scales, 1))
    batches, doubt = _batches(empty), np.diag(empty.sum(axis=0, dtype=float))
    for _ in range(_ROUNDS if batches else 0):
        centred = unit - unit.mean(axis=0)
        precision = np.linalg.inv(centred.T @ centred + doubt + width / 4 * np.eye(width))
        pull, doubt = centred @ precision, np.zeros((width, width))
        for rows, columns in batches:
            pairs = columns[:, :, None], columns[:, None, :]
            spread = np.linalg.inv(precision[pairs])
            unit[rows, columns] -= np.einsum("ijk,ik->ij", spread, pull[rows, columns])
            np.add.at(doubt, pairs, spread / (count + width / 4))
    return np.where(empty, centres + scales * unit, X)


def _batches(empty: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows with equally many gaps, shape (rows, 1), and the gaps' columns, shape (rows, gaps)."""
    counts, batches = empty.sum(axis=1), []
    for gaps in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == gaps)
        for rows in np.array_split(alike, -(-len(alike) * gaps**2 // _SOLVED_CELLS)):
            batches.append((rows[:, None], np.nonzero(empty[rows])[1].reshape(-1, gaps)))
    return batches
