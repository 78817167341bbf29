"""Filter a recording so that its noise is white, with unit variance.

The noise spectrum is a median over time, which passing tones do not move, and then over frequency.
A narrow hump in it is either resonant noise or a tone that stays near one pitch. The envelope
tells them apart: that of Gaussian noise has a mean fourth power twice its squared mean square,
that of a steady tone less, and that of an intermittent one more.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from planted.tones.spectra import powers

_DYNAMIC_RANGE = 1e-6
"""Noise is taken to be no weaker than this, against the loudest tone, whose leakage it would be."""


def whiten(samples: np.ndarray, rate: float, lines: np.ndarray) -> np.ndarray:
    """The samples less the waveform of fixed `lines`, in units of the noise at each frequency."""
    samples = samples - lines
    wanted = min(max(rate / 4, 256), len(samples) / 6)
    window = fft.prev_fast_len(max(int(wanted), 16), real=True)
    power = powers(samples, window, window // 2)
    loudness = power[:, 3:].sum(axis=1)
    audible = loudness >= 1e-9 * loudness.max()  # Digital silence is not noise.
    gain = _steadying_gain(power[:, 3:], audible)
    power = (power * gain[:, None] ** 2)[audible]
    gains = _stretched(gain, len(samples))
    samples -= np.average(samples, weights=gains**2)  # Centred where an offset would be amplified.
    size = fft.next_fast_len(len(samples), real=True)
    spectrum = fft.dct(_faded(samples, window // 8), n=size, norm="ortho")
    per_bin = 2 * size / window
    floor, mean = _noise_spectrum(power, spectrum, per_bin, gain), power.mean(axis=0)
    loudest = np.max(mean[4:], where=(mean > 10 * floor)[4:], initial=0)
    floor = _over_cliffs(floor.clip(max(_DYNAMIC_RANGE * loudest, 1e-9 * floor[4:].max(), 1e-30)))
    if lines.any():
        # No line is subtracted perfectly, and what is left of a loud one is no tone.
        removed = powers(lines, window, window).mean(axis=0)
        remains = np.where(mean > 2 * floor, np.minimum(removed / 30, 30 * mean), 0)
        floor = np.maximum(floor, remains).clip(_DYNAMIC_RANGE / 10 * removed.max())
    floor[:3] = floor[:4].max()  # A sharp edge at zero would make the filter ring.
    spectrum *= np.interp(np.arange(size) / per_bin, np.arange(len(floor)), floor**-0.5)
    white = fft.idct(spectrum, norm="ortho", overwrite_x=True)[: len(samples)]
    white *= gains
    return white


def _stretched(gain: np.ndarray, count: int) -> np.ndarray:
    """The gains of half-overlapping frames, at `count` even times."""
    return np.interp(np.linspace(-1, len(gain), count), np.arange(len(gain)), gain)


def _steadying_gain(power: np.ndarray, audible: np.ndarray) -> np.ndarray:
    """For each frame, what undoes a slow change in the level of the noise, if there is one.

    Otherwise a tone in a lull is judged against the louder noise elsewhere, and a resonance that
    swells looks like a tone. Where the spectrum changes its shape too, no one gain would do.
    """
    ratio = power[audible] + np.float32(1e-30)
    ratio /= np.exp(np.log(ratio).mean(axis=0))
    levels = np.log(np.median(ratio, axis=1))
    slow = np.median(sliding_window_view(np.pad(levels, 4, "edge"), 9), axis=1)
    slow -= np.median(slow)
    steady = np.ones(len(power), np.float32)
    if np.ptp(slow) < 0.7:
        return steady
    ratio /= np.exp(levels)[:, None]
    for part in np.array_split(np.argsort(slow), min(4, len(slow))):
        # The median of a few frames is itself noisy.
        if np.median(ratio[part], axis=0).max() > 3 + 20 / math.sqrt(len(part)):
            return steady
    gain = np.interp(np.arange(len(power)), np.flatnonzero(audible), np.exp(-slow / 2))
    return gain.astype(np.float32)


def _noise_spectrum(
    power: np.ndarray, spectrum: np.ndarray, per_bin: float, gain: np.ndarray
) -> np.ndarray:
    """Follow the humps that are noise, and pass under the others."""
    typical = np.median(power, axis=0) / (math.log(2) + 0.3 / len(power))
    fine = _median_across(typical, max(8, 150 // len(power)), 0.04)
    coarse = _median_across(typical, max(20, 150 // len(power)), 0.25)
    floor = np.minimum(fine, 1.25 * coarse)
    for start, stop in _humps(fine / (coarse + 1e-30)):
        if _is_gaussian(spectrum[int(start * per_bin) : int(stop * per_bin)], gain):
            floor[start:stop] = fine[start:stop]
    return floor


def _over_cliffs(floor: np.ndarray) -> np.ndarray:
    """Raise the floor around a steep edge, such as a codec's cut-off, which leaks in blips."""
    raised = floor.copy()
    start = 64
    while start < len(floor):
        stop = int(start * 1.02)
        around = floor[int(start * 0.93) : int(stop * 1.07)]
        if around.max() > 100 * around.min():
            raised[start:stop] = 2 * around.max()
            raised[stop:] = raised[stop:].clip(1e-4 * around[0])
        start = stop
    return raised


def _faded(samples: np.ndarray, length: int) -> np.ndarray:
    """An abrupt end would be a loud click at the frequencies where the noise is weak."""
    ramp = np.hanning(2 * length + 1)[:length]
    faded = samples.copy()
    faded[:length] *= ramp
    faded[-length:] *= ramp[::-1]
    return faded


def _median_across(values: np.ndarray, least: int, share: float) -> np.ndarray:
    """A running median, `least` bins or a `share` of the frequency each way.

    It narrows towards zero frequency, so that it follows a steep rumble exactly.
    """
    centres, medians, centre = [], [], 0
    while centre < len(values):
        reach = min(max(least, int(share * centre)), centre)
        around = np.sort(values[centre - reach : centre + reach + 1])
        centres.append(centre)
        medians.append(around[len(around) // 2])
        centre += max(1, reach // 4)
    logs = np.log(np.array(medians, float) + 1e-35)
    return np.exp(np.interp(np.arange(len(values)), centres, logs))


def _humps(ratio: np.ndarray) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(ratio > 1.25, prepend=False, append=False))
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))


def _is_gaussian(band: np.ndarray, gain: np.ndarray) -> bool:
    """Whether the sound that these cosine coefficients make up has the envelope of noise."""
    if len(band) < 8:
        return True
    size = fft.next_fast_len(len(band))
    intensity = np.abs(fft.ifft(band.astype(float), 2 * size)[:size] * _stretched(gain, size)) ** 2
    spectrum = band.astype(float) ** 2
    independent = min(1.5 * spectrum.sum() ** 2 / np.sum(spectrum**2), len(band) / 2)
    moment = np.mean(intensity**2) / np.mean(intensity) ** 2
    return bool(abs(moment - 2) < min(6 / math.sqrt(independent), 0.6))
