"""The vectorised pieces of one transfer step, for use inside other kernels.

They work on flat arrays with a margin of zeros, so that each is one long loop without
branches. Indices are unsigned, because Numba's check for negative ones stops vectorisation.
"""

import numpy as np

from planted.core.jit import kernel
from planted.core.vector import exp, maximum


@kernel
def convolve(
    source: np.ndarray, start: int, stride: int, taps: np.ndarray, out: np.ndarray
) -> None:
    """``out[i]`` sums, over moves d, ``taps[radius + d] * source[start + i - d * stride]``.

    The number of taps is odd, and `source` must extend that far on both sides.
    """
    radius = taps.size // 2
    size, gap = np.uint64(out.size), np.uint64(stride)
    first = np.uint64(start + radius * stride)
    # Several taps to a pass, since the loads and stores of `out` are what takes the time.
    if radius % 2:
        a, b, c = taps[0], taps[1], taps[2]
        for i in range(size):
            at = first + i
            out[i] = a * source[at] + b * source[at - gap] + c * source[at - gap - gap]
    else:
        a = taps[0]
        for i in range(size):
            out[i] = a * source[first + i]
    for tap in range(3 if radius % 2 else 1, taps.size, 4):
        a, b, c, d = taps[tap], taps[tap + 1], taps[tap + 2], taps[tap + 3]
        p = first - np.uint64(tap) * gap
        q, r, s = p - gap, p - gap - gap, p - gap - gap - gap
        for i in range(size):
            out[i] += a * source[p + i] + b * source[q + i] + c * source[r + i] + d * source[s + i]


@kernel
def weigh(prior: np.ndarray, log_likelihood: np.ndarray, out: np.ndarray) -> float:
    """Bayes' rule: write the posterior to `out` and return the log of its normaliser.

    Weights too small for the precision become exactly zero, since denormals are slow. If no
    site is possible, `out` is all zero and the result is minus infinity.
    """
    real = out.dtype.type
    zero, impossible = real(0), real(-np.inf)
    tiny = real(np.finfo(out.dtype).tiny * 2**24)
    peak = impossible
    for i in range(out.size):
        value = log_likelihood[i]
        peak = maximum(peak, value if prior[i] > tiny else impossible)
    if peak == impossible:
        for i in range(out.size):
            out[i] = zero
        return -np.inf
    total = zero
    for i in range(out.size):
        weight = prior[i] * exp(log_likelihood[i] - peak)
        weight = weight if prior[i] > tiny else zero
        out[i] = weight
        total += weight
    scale = real(1) / total
    for i in range(out.size):
        weight = out[i] * scale
        out[i] = weight if weight > tiny else zero
    return peak + np.log(np.float64(total))
