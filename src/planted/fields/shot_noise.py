"""Noise that grows with brightness, as that of counted photons does.

The finest detail of a log-normal image has the variance a + b·l + c·l² where its brightness is l.
The first term is the detector's noise and the second is shot noise. The third is the field's own
roughness, or else noise in proportion. It counts as noise if it is large and nearly white.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from planted.fields import noise_profile

_EDGES = (0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.88, 0.94, 0.98)
_FEWEST = 1000
_BLUR = 1.3
_WHITE = 1.45
"""Up to this ratio of coarser to finest detail, most of the finest is noise."""


class ShotNoise(NamedTuple):
    """Each pixel's noise sd. Unless it is `pure`, the field's roughness may be most of it."""

    sd: np.ndarray
    pure: bool


def measure(data: np.ndarray, known: np.ndarray) -> ShotNoise | None:
    """The noise, or None unless it clearly follows the brightness."""
    from scipy.optimize import nnls

    plain = np.where(known, data, np.nan).squeeze()
    detail = noise_profile.finest(plain).reshape(data.shape)
    usable = np.isfinite(detail)
    if np.count_nonzero(usable) < _FEWEST:
        return None
    # A pixel's own noise must not set its weight, so its brightness is that of its surroundings.
    total, count = (ndimage.gaussian_filter(x, _BLUR) for x in (data * known, known * 1.0))
    level = total / np.maximum(count, 1e-30)
    level = np.maximum(level - level[usable].min(), 0)

    order = np.argsort(level[usable], kind="stable")
    groups = np.split(order, (np.array(_EDGES) * len(order)).astype(int))[:-1]
    levels = np.array([np.median(level[usable][group]) for group in groups])
    squares = [detail[usable][group] ** 2 for group in groups]
    energies = np.array([np.minimum(s, 6 * np.quantile(s, 0.9)).mean() for s in squares])
    if not (energies.min() > 0 and levels[-1] > 0):
        return None
    level, levels = level / levels[-1], levels / levels[-1]
    terms = levels[:, None] ** np.arange(3) / energies[:, None]
    fitted = nnls(terms, np.ones(len(groups)))[0]
    shares = terms * fitted / (terms @ fitted)[:, None]
    if shares[2, 2] < 0.3:
        shot, rough = (nnls(terms[:, [0, power]], np.ones(len(groups))) for power in (1, 2))
        fitted = np.append(shot[0] if shot[1] < rough[1] else fitted[:2], 0)
        if fitted[1] * terms[-1, 1] < 0.6:
            return None
    level = np.maximum(level, levels[1])
    sd = np.sqrt(np.polynomial.polynomial.polyval(level, fitted))
    beyond = usable & (level > 3)
    if beyond.any() and np.mean((detail / sd)[beyond] ** 2) < 0.4:
        # A lone source lies far past the fitted levels, where only shot noise is sure to grow.
        sd = np.where(level > 1, np.sqrt(fitted.sum() * level), sd)
    coarse = noise_profile.coarser(plain).reshape(data.shape)
    both = usable & np.isfinite(coarse)
    fine, coarser = (np.sum(abs(part[both]) / sd[both]) for part in (detail, coarse))
    pure = coarser < _WHITE * fine
    return ShotNoise(sd, pure) if pure or not fitted[2] else None
