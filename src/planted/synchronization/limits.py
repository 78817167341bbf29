"""What any method could achieve for signs, in M = (λ/n) σσᵀ + W with Gaussian W.

The likelihood ratio L against pure noise is an average over all 2ⁿ vectors of signs. Under noise
its second moment stays bounded for λ < 1, so whatever is rare without the signal is rare with it
(contiguity), and no test is always right. Above λ = 1, the top eigenvalue detects the signal, and
message passing attains the best overlap.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from planted.core.errors import PlantedError, check_count, check_positive
from planted.synchronization.inputs import symmetric_array

MOST_ENUMERATED = 26
_MOST_NODES = 10**7
_MOST_SNR = 1e6


def log_likelihood_ratio(matrix: ArrayLike, *, snr: float) -> float:
    """ln L = ln E exp(λ vᵀMv/2 − nλ²/4) over uniform signs v, exactly, for up to 26 nodes.

    Examples
    --------
    >>> round(log_likelihood_ratio([[0, 1], [1, 0]], snr=1.0), 4)  # ln cosh 1 − 1/2
    -0.0662
    """
    _check_snr(snr)
    values = _whole(matrix)
    nodes = len(values)
    if nodes > MOST_ENUMERATED:
        raise PlantedError(
            f"The exact ratio sums 2ⁿ terms, so n can be at most {MOST_ENUMERATED}, not {nodes}. "
            "For a large matrix use optimal_test."
        )
    # Each half's signs are listed once, and one product couples them. −v weighs the same as v.
    half = nodes // 2
    left, right = _all_signs(half)[: 2 ** (half - 1)], _all_signs(nodes - half)
    exponents = left @ values[:half, half:] @ right.T
    exponents += np.vecdot(left @ values[:half, :half], left)[:, None] / 2
    exponents += np.vecdot(right @ values[half:, half:], right) / 2
    top = exponents.max()
    mean = np.mean([np.exp(snr * (row - top)).mean() for row in exponents])
    return float(snr * top + math.log(mean) - nodes * snr**2 / 4)


def second_moment(snr: float, *, nodes: int | None = None) -> float:
    """E L² under noise, which is E exp(λ²⟨v, v′⟩²/2n); without `nodes`, its limit (1 − λ²)^(−½).

    Examples
    --------
    >>> round(second_moment(0.8, nodes=1000), 3), round(second_moment(0.8), 3), second_moment(1)
    (1.665, 1.667, inf)
    """
    _check_snr(snr)
    check_count("nodes", nodes, most=_MOST_NODES)
    if nodes is None:
        return (1 - snr**2) ** -0.5 if snr < 1 else math.inf
    agreeing = np.arange(nodes + 1)
    logs = -special.betaln(agreeing + 1, nodes - agreeing + 1) - math.log(nodes + 1)
    logs += snr**2 * (2.0 * agreeing - nodes) ** 2 / (2 * nodes) - nodes * math.log(2)
    with np.errstate(over="ignore"):
        return float(np.exp(special.logsumexp(logs)))


def least_error(snr: float) -> float:
    """The least type I plus type II error of any test, for large n: erfc(¼ √(−ln(1 − λ²))).

    Examples
    --------
    >>> least_error(0), round(least_error(0.8), 3), least_error(1)
    (1.0, 0.721, 0.0)
    """
    _check_snr(snr)
    return math.erfc(math.sqrt(-math.log1p(-(snr**2))) / 4) if snr < 1 else 0.0


def optimal_test(matrix: ArrayLike, *, snr: float) -> bool:
    """Whether to say that a signal of a known strength λ < 1 is there. This attains `least_error`.

    It says so if −ln det((1 + λ²)I − λM) + nλ²/2 > −ln(1 − λ²), or if an eigenvalue lies so high
    that the logarithm fails. The noise must have variance 1/n off the diagonal, and 2/n on it.
    """
    _check_snr(snr)
    if not 0 < snr < 1:
        raise PlantedError("This test is for snr between 0 and 1. Above that, use synchronize.")
    values = _whole(matrix)
    try:
        factor = np.linalg.cholesky((1 + snr**2) * np.eye(len(values)) - snr * values)
    except np.linalg.LinAlgError:
        return True
    statistic = len(values) * snr**2 / 2 - 2 * np.log(factor.diagonal()).sum()
    return bool(statistic > -math.log1p(-(snr**2)))


def best_overlap(snr: ArrayLike) -> Any:
    """The greatest squared cosine between an estimate and the signs, from replica theory."""
    from planted.replica import Binary, rank_one

    return rank_one(Binary(), snr=snr).optimal_overlap


def pca_overlap(snr: ArrayLike) -> Any:
    """The squared cosine between the top eigenvector and the signs: 1 − 1/λ², or 0."""
    return 1 - 1 / np.maximum(snr, 1.0) ** 2


def block_model_snr(within: float, between: float) -> float:
    """λ = (a − b)/√(2(a + b)), for two groups linked with probability a/n within and b/n between.

    For large degrees d = (a + b)/2, the matrix (A − d/n)/√d of such a network follows this model.
    """
    check_positive("within", within, zero=True)
    check_positive("between", between, zero=True)
    return (within - between) / math.sqrt(2 * (within + between)) if within + between else 0.0


def limit(
    *,
    snr: float | None = None,
    nodes: int = 1000,
    within: float | None = None,
    between: float | None = None,
) -> dict[str, Any]:
    """Say whether signs can be detected and recovered, and how well at best.

    Parameters
    ----------
    snr : float, optional
        λ. Give either this or the two rates.
    nodes : int
        The size n of the matrix, for the second moment. The rest is for large n.
    within, between : float, optional
        The rates a and b of a block model, which is mapped to the λ with the same threshold.

    Returns
    -------
    dict
        ``snr``; whether there is ``detection`` without error, or else the ``least_error`` of a
        test; the ``second_moment`` and its ``second_moment_limit``, None where they are too large
        to hold; the best squared cosine, ``overlap``, and share of right signs, ``accuracy``; and
        ``pca_overlap`` and ``pca_accuracy``.
    """
    if snr is None and within is not None and between is not None:
        snr = abs(block_model_snr(within, between))
    elif snr is None or within is not None or between is not None:
        raise PlantedError("Give either snr, or both within and between.")
    moments = second_moment(snr, nodes=nodes), second_moment(snr)
    overlap = float(best_overlap(snr)) if snr > 1 else 0.0
    return {
        "snr": snr,
        "nodes": nodes,
        "detection": snr > 1,
        "least_error": least_error(snr),
        "second_moment": moments[0] if math.isfinite(moments[0]) else None,
        "second_moment_limit": moments[1] if math.isfinite(moments[1]) else None,
        "overlap": overlap,
        "accuracy": float(special.ndtr(snr * math.sqrt(overlap))),
        "pca_overlap": float(pca_overlap(snr)),
        "pca_accuracy": float(special.ndtr(math.sqrt(max(snr**2 - 1, 0)))),
    }


def _check_snr(snr: float) -> None:
    check_positive("snr", snr, zero=True)
    if snr is None or snr > _MOST_SNR:
        raise PlantedError(f"snr must be a number from 0 to {_MOST_SNR:g}, not {snr!r}.")


def _whole(matrix: ArrayLike) -> np.ndarray:
    values = np.asarray(symmetric_array(matrix), float)
    if not np.isfinite(values).all():
        raise PlantedError("This needs every entry of the matrix, and some are missing. Fill them.")
    return values


def _all_signs(count: int) -> np.ndarray:
    return 1.0 - 2 * (np.arange(2**count)[:, None] >> np.arange(count) & 1)
