"""Is y related to X at all? A permutation test, which assumes nothing about the noise."""

import numpy as np

_SHUFFLES = 199
_BLOCK_CELLS = 20_000_000


def p_value(
    X: np.ndarray,
    y: np.ndarray,
    spectrum: tuple[np.ndarray, np.ndarray],
    random: np.random.Generator,
) -> float:
    """The chance that a shuffled y looks as related to the centred columns of X.

    Four statistics look for one strong column, several, many weak ones, and a combination that no
    single column shows. The test takes the one that stands out most, in every shuffle alike.
    `spectrum` is the eigenvalues and eigenvectors of the smaller of XᵀX and XXᵀ.
    """
    values, basis = spectrum[0], spectrum[1].astype(np.float32)
    single = (X / np.sqrt(values.sum() / X.shape[1])).astype(np.float32)
    unit = ((y - y.mean()) / y.std()).astype(np.float32)
    values = values * X.shape[1] / values.sum()
    size = max(1, _BLOCK_CELLS // max(X.shape))
    statistics = []
    for start in range(0, _SHUFFLES + 1, size):
        block = np.tile(unit, (min(size, _SHUFFLES + 1 - start), 1))
        shuffled = block[start == 0 :]
        random.permuted(shuffled, axis=1, out=shuffled)
        scores = block @ single
        if len(basis) < X.shape[1]:
            explained = (block @ basis) ** 2 @ (values / (values + np.median(values) + 1e-4))
        else:
            explained = (scores @ basis) ** 2 @ (1 / (values + 1e-4))
        scores **= 2
        several = np.sqrt(np.einsum("ij,ij->i", scores, scores))
        statistics.append([scores.max(axis=1), several, scores.sum(axis=1), explained])
    table = np.sqrt(np.concatenate(statistics, axis=1))
    centre = table.mean(axis=1, keepdims=True)
    surprise = np.max((table - centre) / (table.std(axis=1, keepdims=True) + 1e-4 * centre), axis=0)
    return float(np.mean(surprise >= surprise[0] - 1e-2))
