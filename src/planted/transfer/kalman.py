"""The transfer step for Gaussian chains: a Kalman smoother of position and velocity.

Along each axis, ``x[t + 1] = x[t] + time[t] v[t] + step`` and ``v[t + 1] = memory[t] v[t] + kick``.
The backward pass carries the gradient and curvature of the future's log likelihood (de Jong's
form), so it inverts nothing, and a velocity that is always zero needs no case of its own.
"""

import math

import numpy as np

from planted.core.jit import bare_kernel, kernel

TIME, STEP, MEMORY, KICK = range(4)
"""The columns of `moves`. `STEP` is a variance, of the move out of a row. `MEMORY` and `KICK` (a
variance) make that row's velocity from the one before."""
MEAN, VAR, VELOCITY, PULL, CURVATURE, SAMPLE = range(6)
"""The columns of the result. The step out of a row has the posterior mean ``step × pull`` and the
variance ``step − step² × curvature``."""


@kernel
def smooth_gaussian(
    seen: np.ndarray, noise: np.ndarray, moves: np.ndarray, edges: np.ndarray, normal: np.ndarray
) -> np.ndarray:
    """Smooth the chains ``edges[k]:edges[k + 1]`` along one axis, and draw one path of each.

    `noise` is the variance of `seen`: infinite where nothing was, which a first row may not be.
    `normal` holds three standard normal numbers a row.
    """
    out, unseen = np.zeros((len(seen), 6)), np.empty((len(seen), 6))
    path, fake, filtered = np.empty(len(seen)), np.empty(len(seen)), np.empty((len(seen), 9))
    for chain in range(len(edges) - 1):
        start, stop = edges[chain], edges[chain + 1]
        x = v = 0.0
        for t in range(start, stop):
            v = moves[t, MEMORY] * v + math.sqrt(moves[t, KICK]) * normal[t, 0]
            path[t], fake[t] = x, x + math.sqrt(min(noise[t], 1e30)) * normal[t, 1]
            x += moves[t, TIME] * v + math.sqrt(moves[t, STEP]) * normal[t, 2]
        _smooth(seen, noise, moves, start, stop, filtered, out)
        _smooth(fake, noise, moves, start, stop, filtered, unseen)
        # The smoother's error on a simulated path is a draw of its error on the real one.
        for t in range(start, stop):
            out[t, SAMPLE] = out[t, MEAN] + path[t] - unseen[t, MEAN]
    return out


@bare_kernel
def _smooth(
    seen: np.ndarray,
    noise: np.ndarray,
    moves: np.ndarray,
    start: int,
    stop: int,
    kept: np.ndarray,
    out: np.ndarray,
) -> None:
    x, v, xx, xv, vv = seen[start], 0.0, noise[start], 0.0, moves[start, KICK]
    for t in range(start, stop):
        inverse = miss = gain_x = gain_v = 0.0
        if t > start:
            time, memory = moves[t - 1, TIME], moves[t, MEMORY]
            x, v = x + time * v, memory * v
            xx += time * (2 * xv + time * vv) + moves[t - 1, STEP]
            xv, vv = memory * (xv + time * vv), memory**2 * vv + moves[t, KICK]
            if noise[t] < np.inf:
                inverse, miss = 1 / (xx + noise[t]), seen[t] - x
                gain_x, gain_v = xx * inverse, xv * inverse
                x, v, vv = x + gain_x * miss, v + gain_v * miss, vv - gain_v * xv
                xx, xv = gain_x * noise[t], gain_v * noise[t]
        for column, value in enumerate((x, v, xx, xv, vv, inverse, miss, gain_x, gain_v)):
            kept[t, column] = value
    rx = rv = nxx = nxv = nvv = 0.0
    for t in range(stop - 1, start - 1, -1):
        out[t, PULL], out[t, CURVATURE] = rx, nxx
        if t + 1 < stop:
            time, memory = moves[t, TIME], moves[t + 1, MEMORY]
            rv = time * rx + memory * rv
            nvv = time**2 * nxx + 2 * time * memory * nxv + memory**2 * nvv
            nxv = time * nxx + memory * nxv
        xx, xv, vv = kept[t, 2], kept[t, 3], kept[t, 4]
        out[t, MEAN] = kept[t, 0] + xx * rx + xv * rv
        out[t, VELOCITY] = kept[t, 1] + xv * rx + vv * rv
        out[t, VAR] = xx - xx**2 * nxx - 2 * xx * xv * nxv - xv**2 * nvv
        inverse, left, gain_v = kept[t, 5], 1 - kept[t, 7], kept[t, 8]
        rx = inverse * kept[t, 6] + left * rx - gain_v * rv
        nxx = inverse + left**2 * nxx - 2 * left * gain_v * nxv + gain_v**2 * nvv
        nxv = left * nxv - gain_v * nvv
