"""Noise that grows with brightness, as that of counted photons does.

The finest detail of a log-normal image has the variance a + b·l + c·l² where its brightness is l.
The first term is the detector's noise and the second is shot noise. The third is the field's own
roughness; where it outweighs the others even in the dark, it may as well be noise in proportion.
"""

import numpy as np
from scipy import ndimage

_EDGES = (0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.88, 0.94, 0.98)
_FEWEST = 1000


def relative_variance(data: np.ndarray, known: np.ndarray) -> np.ndarray | float:
    """Each pixel's noise variance, up to a factor: 1 unless it clearly depends on brightness."""
    from scipy.optimize import nnls

    detail = np.where(known, data, np.nan)
    for axis in np.flatnonzero(np.array(data.shape) > 8):
        detail = ndimage.correlate1d(detail, [1, -2, 1], axis, mode="constant", cval=np.nan)
    usable = np.isfinite(detail)
    if np.count_nonzero(usable) < _FEWEST:
        return 1.0
    # A pixel's own noise must not set its weight, so its brightness is that of its neighbours.
    ring = np.ones((3,) * data.ndim)
    ring.flat[ring.size // 2] = 0
    total, count = (
        ndimage.correlate(x, ring, mode="constant") for x in (data * known, known * 1.0)
    )
    level = np.where(count > 0, total / np.maximum(count, 1), data)
    level = np.maximum(level - level[usable].min(), 0)

    order = np.argsort(level[usable], kind="stable")
    groups = np.split(order, (np.array(_EDGES) * len(order)).astype(int))[:-1]
    levels, energies = (
        np.array([np.quantile(values[group], share) for group in groups])
        for values, share in ((level[usable], 0.5), (detail[usable] ** 2, 0.7))
    )
    if not (energies.min() > 0 and levels[-1] > 0):
        return 1.0
    level, levels = level / levels[-1], levels / levels[-1]
    terms = levels[:, None] ** np.arange(3) / energies[:, None]
    fitted = nnls(terms, np.ones(len(groups)))[0]
    shares = terms * fitted / (terms @ fitted)[:, None]
    if shares[2, 2] < 0.3:
        fitted[2] = 0
        if shares[:, 1].max() < 0.6:
            return 1.0
    variance = np.polynomial.polynomial.polyval(np.maximum(level, levels[1]), fitted)
    return variance / np.median(variance[known])
