"""The vectorised pieces of one transfer step, for use inside other kernels.

They work on flat arrays with a margin of zeros, so that each is one long loop without
branches.
"""

from typing import Any

import numpy as np

from planted.core import lanes
from planted.core.jit import bare_kernel, kernel
from planted.core.lanes import LANES, if_below, load, load_within, store, store_within


@bare_kernel
def convolve(
    source: np.ndarray, start: int, stride: int, taps: np.ndarray, out: np.ndarray
) -> None:
    """``out[i]`` sums, over moves d, ``taps[radius + d] * source[start + i - d * stride]``.

    The number of taps is odd, and `source` must extend that far on both sides.
    """
    first, size = start + taps.size // 2 * stride, out.size
    done = size - size % (4 * LANES)
    # Four sums at a time, so that no addition waits for the one before.
    for i in range(0, done, 4 * LANES):
        at = first + i
        a, b, c, d = _four(source, at, taps[0])
        for tap in range(1, taps.size):
            at -= stride
            e, f, g, h = _four(source, at, taps[np.uint64(tap)])
            a, b, c, d = a + e, b + f, c + g, d + h
        store(out, (i,), a)
        store(out, (i + LANES,), b)
        store(out, (i + 2 * LANES,), c)
        store(out, (i + 3 * LANES,), d)
    if size < LANES:
        for i in range(size):
            out[i] = 0
            for tap in range(taps.size):
                out[i] += taps[tap] * source[first + i - tap * stride]
        return
    for left in range(done, size, LANES):
        i = min(left, size - LANES)  # The last vector overlaps the one before.
        a = load(source, (first + i,)) * taps[0]
        for tap in range(1, taps.size):
            a += load(source, (first + i - tap * stride,)) * taps[tap]
        store(out, (i,), a)


@bare_kernel
def _four(source: np.ndarray, at: int, weight: float) -> tuple[Any, Any, Any, Any]:
    a, b = load(source, (at,)), load(source, (at + LANES,))
    c, d = load(source, (at + 2 * LANES,)), load(source, (at + 3 * LANES,))
    return a * weight, b * weight, c * weight, d * weight


@kernel
def workspace(plane: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The scratch array that `blur` needs for fields shaped like `plane`."""
    width = max(plane.shape[1] + across.size - 1, down.size)
    return np.zeros((down.size + 2, width), plane.dtype)


@bare_kernel
def blur(
    field: np.ndarray, down: np.ndarray, across: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    """Convolve a plane along both axes. NaN and all beyond the edge count as zero.

    Only the last few rows are kept, in a ring that stays in cache, so `out` may be `field` itself.
    """
    height, width = field.shape
    margin, rim = across.size // 2, down.size // 2
    line, turned, ring = work[0], work[1, : down.size], work[2:].reshape(-1)
    inside, zero = line[margin : margin + width], work.dtype.type(0)
    for y in range(-rim, height + rim):
        slot = y % down.size
        target = ring[slot * width : (slot + 1) * width] if rim else out[y]
        if 0 <= y < height:
            _copy_present(field[y], inside)
            convolve(line, margin, 1, across, target)
        else:
            for x in range(width):
                target[x] = zero
        if rim and y >= rim:
            for tap in range(down.size):
                turned[tap - slot - 1] = down[tap]
            convolve(ring, rim * width, width, turned, out[y - rim])


@bare_kernel
def _copy_present(source: np.ndarray, out: np.ndarray) -> None:
    for x in range(0, source.size, LANES):
        value = load_within(source, x)
        store_within(out, x, if_below(value, np.inf, value, 0))


@bare_kernel
def weigh(prior: np.ndarray, log_likelihood: np.ndarray, out: np.ndarray) -> float:
    """Bayes' rule: write the posterior to `out` and return the log of its normaliser.

    Weights too small for the precision become exactly zero, since denormals are slow. If no
    site is possible, `out` is all zero and the result is minus infinity.
    """
    tiny = out.dtype.type(np.finfo(out.dtype).tiny * 2**24)
    nothing = if_below(load_within(prior, 0), -np.inf, 1, 0)  # Zeros of the arrays' precision.
    highest, sums = nothing - np.inf, nothing
    for i in range(0, out.size, LANES):
        value = if_below(tiny, load_within(prior, i), load_within(log_likelihood, i), -np.inf)
        highest = lanes.maximum(highest, value)
    peak = lanes.largest(highest)
    for i in range(0, out.size, LANES):
        before = load_within(prior, i)
        weight = if_below(
            tiny, before, before * lanes.exp(load_within(log_likelihood, i) - peak), 0
        )
        store_within(out, i, weight)
        sums += weight
    if peak == -np.inf:
        return -np.inf
    total = lanes.total(sums)
    for i in range(0, out.size, LANES):
        weight = load_within(out, i) * (1 / total)
        store_within(out, i, if_below(tiny, weight, weight, 0))
    return peak + np.log(np.float64(total))
