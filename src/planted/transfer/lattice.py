"""The vectorised pieces of one transfer step, for use inside other kernels.

They work on flat arrays with a margin of zeros, so that each is one long loop without
branches. Indices are unsigned, because Numba's check for negative ones stops vectorisation.
"""

import numpy as np

from planted.core.jit import bare_kernel, kernel
from planted.core.vector import exp, maximum


@bare_kernel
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
def workspace(plane: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The scratch array that `blur` needs for fields shaped like `plane`."""
    height, width = plane.shape
    return np.zeros((height + down.size, width + across.size - 1), plane.dtype)


@bare_kernel
def blur(
    field: np.ndarray, down: np.ndarray, across: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    """Convolve a flattened plane along both axes. NaN and all beyond the edge count as zero.

    `out` may be `field` itself.
    """
    width = work.shape[1] - across.size + 1
    height = field.size // width
    margin, rim = across.size // 2, down.size // 2
    line, rows = work[0], work[1:].reshape(-1)
    inside, zero = line[margin : margin + width], work.dtype.type(0)
    for y in range(height):
        source = field[y * width : (y + 1) * width]
        for x in range(width):
            inside[x] = source[x] if source[x] == source[x] else zero
        convolve(line, margin, 1, across, (rows[rim * width :] if rim else out)[y * width :][:width])
        if rim and y >= rim:  # Finish each row as soon as possible, while its sources are cached.
            convolve(rows, y * width, width, down, out[(y - rim) * width :][:width])
    if rim:
        done = max(height - rim, 0)
        convolve(rows, (done + rim) * width, width, down, out[done * width :])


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
