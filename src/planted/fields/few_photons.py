"""Images and series in which much of the field gives a photon a pixel, or none.

Such noise is lopsided: to a log-normal field, or one with edges, each stray photon looks like a
source. The linear filter needs only variances, so it is the one to use. Its error bars then follow
the brightness, as the noise does.
"""

from dataclasses import replace

import numpy as np

from planted.fields import noise_profile
from planted.fields.estimate import Estimate

_EMPTY = 0.1
"""The least share of pixels without a photon; an even field has it at 2.3 photons a pixel."""
_DIMMEST = 0.3


def counts(values: np.ndarray, lone: np.ndarray) -> np.ndarray | None:
    """The values in photons, if many are empty and the rest scatter as Poisson's law says."""
    from scipy import ndimage

    good = np.where(lone, np.nan, values).squeeze()
    above = good[np.isfinite(good)] - (floor := np.nanmin(good))
    if not _EMPTY < np.mean(above == 0) < 1:
        return None
    photon = np.quantile(above[above > 0], 0.1)
    expected = good = (good - floor) / photon
    taps = noise_profile.finest_taps(good.ndim)
    for axis in range(good.ndim):
        expected = ndimage.correlate1d(expected, taps**2 / (taps @ taps), axis)
    detail = noise_profile.finest(good)
    lit = np.isfinite(detail) & (expected > 0)
    if not lit.any() or not 0.7 < np.minimum(detail[lit] ** 2 / expected[lit], 9).mean() < 1.6:
        return None
    return (values - floor) / photon


def improbable(photons: np.ndarray, lone: np.ndarray) -> np.ndarray:
    """Those of the `lone` pixels that the rate around them could not have given."""
    from scipy import ndimage, special

    known = np.isfinite(photons) & ~lone
    total, count = (
        ndimage.uniform_filter(x, 5) for x in (np.where(known, photons, 0), known * 1.0)
    )
    rate = total[lone] / np.maximum(count[lone], 1e-9) + _DIMMEST
    seen = np.maximum(np.rint(photons[lone]), 0)
    chance = np.minimum(special.gammainc(seen, rate), special.pdtr(seen, rate))
    bad = np.zeros_like(lone)
    bad[lone] = (chance * photons.size < 0.1) | (photons[lone] < 0)
    return bad


def mean_noise(values: np.ndarray, photons: np.ndarray) -> float | None:
    """The rms noise of whole counts, which their mean fixes. None if they are not whole."""
    if not np.allclose(photons, np.rint(photons), atol=0.01):
        return None
    return float(np.ptp(values) / np.ptp(photons) * np.sqrt(photons.mean()))


def follow_brightness(estimate: Estimate, values: np.ndarray, seen: np.ndarray) -> Estimate:
    """Share out the variances of a filter that took the noise to be even.

    `seen` is the brightness that the detector sees at each point of the mean.
    """
    used = values[np.isfinite(values) & ~estimate.outliers]
    at_data, at_mean = (
        np.sqrt(np.fmax((level - used.min()) / (used.mean() - used.min()), _DIMMEST))
        for level in (estimate.fitted, seen)
    )
    # A dark gap may hide something bright.
    at_mean = np.maximum(at_mean, np.clip(estimate.sd / np.median(estimate.sd) - 1, 0, 1))
    return replace(
        estimate,
        sd=estimate.sd * at_mean,
        samples=estimate.mean + (estimate.samples - estimate.mean) * at_mean,
        residual=estimate.residual / at_data,
        noise=estimate.noise * at_data,
    )
