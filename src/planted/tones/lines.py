"""Find hum and other fixed lines, and fit their waveform.

Masking a loud line in the spectrogram would blind several bins around it, and mains harmonics lie
only a few bins apart. Fitting and subtracting it, a second at a time, costs about 3 Hz.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from planted.tones.spectra import powers

_MOST_LINES = 100
DRIFT = 1e-3
"""How far, as a share of its frequency, a line may stray and still be fixed. Mains does."""
_SIDEBANDS_HZ = 22.0
_PARTS = 4


def find_lines(samples: np.ndarray, rate: float) -> np.ndarray:
    """The frequencies, strongest first, of narrow lines that last throughout."""
    window = fft.prev_fast_len(max(int(min(max(2 * rate, 512), len(samples) / 3)), 16), real=True)
    power = powers(samples, window, window // 2) + np.float32(1e-30)
    # The middle half of each bin's values ignores passing sounds, and is steadier than a median.
    count = len(power)
    typical = np.sort(power, axis=0)[count // 4 : count - count // 4].mean(axis=0)
    floor = _local_median(typical, 24)
    # Where other sounds come and go, the typical value is less sure than in plain noise.
    unrest = np.log(_local_median(power.mean(axis=0), 24) / floor).clip(0.3, 1) + 0.7
    least = np.maximum(floor * np.exp(5.5 * unrest / math.sqrt(count)), 1e-7 * typical[4:].max())
    peaks = np.flatnonzero(
        (typical > least) & (typical == sliding_window_view(np.pad(typical, 2), 5).max(axis=1))
    )
    peaks = peaks[(peaks > 3) & (peaks < len(typical) - 2)]
    peaks = peaks[np.argsort(-(typical - floor)[peaks])][: 10 * _MOST_LINES]
    excess, hertz = (typical - floor)[peaks], peaks * rate / window
    # Steady vibrato, or a row of beeps, is a cluster of lines.
    reach = min(_SIDEBANDS_HZ, rate / 40)
    company = (abs(hertz - hertz[:, None]) < reach) & (excess > 0.1 * excess[:, None])
    company &= typical[peaks] > 4 * floor[peaks]
    lone = peaks[company.sum(axis=1) < 3]
    fixed = np.array([peak for peak in lone if _stays(power, peak, floor[peak])], int)
    if len(fixed):
        fixed = fixed[~_come_and_go(samples, window, fixed, floor[fixed])]
    below, at, above = (np.log(typical[fixed[:_MOST_LINES] + shift]) for shift in (-1, 0, 1))
    offset = 0.5 * (below - above) / np.minimum(below - 2 * at + above, -1e-9)
    return (fixed[:_MOST_LINES] + offset) * rate / window


def _local_median(values: np.ndarray, reach: int) -> np.ndarray:
    centres = np.arange(0, len(values), reach // 3)
    around = sliding_window_view(np.pad(values, reach, "reflect"), 2 * reach + 1)
    return np.interp(np.arange(len(values)), centres, np.median(around[centres], axis=1))


def _stays(power: np.ndarray, peak: int, floor: float) -> bool:
    """Whether each quarter of the recording has the line there, and no better one beside it."""
    core = 1 + int(DRIFT * peak)
    first = max(peak - 2 * core - 4, 0)
    near = power[:, first : peak + 2 * core + 5]
    inside = abs(np.arange(near.shape[1]) + first - peak) <= core
    heights = near[:, inside].max(axis=1)
    usual = np.median(heights)
    if usual > 30 * floor:  # Loud enough to be placed in each frame.
        placed = inside[near.argmax(axis=1)] | (near.max(axis=1) > 3 * usual)
        return bool(np.mean(placed & (heights > usual / 5)) > 0.85)
    parts = np.array([np.median(part, axis=0) for part in np.array_split(near, _PARTS)])
    tops = parts[:, inside].max(axis=1)
    doubt = math.exp(2.5 / math.sqrt(len(power) / _PARTS))
    return bool(tops.min() * doubt > np.median(tops) / 1.5 and tops.min() * doubt > parts.max() / 4)


def _come_and_go(
    samples: np.ndarray, window: int, peaks: np.ndarray, floor: np.ndarray
) -> np.ndarray:
    """Which peaks are notes that a tune returns to: in short windows, loud or gone by turns."""
    short = fft.prev_fast_len(max(window // 6, 16), real=True)
    cells = np.rint(2 * peaks * short / window).astype(int)
    power = powers(samples, short, short // 2, 2, cells.max() + 1)[:, cells]
    low, high = np.quantile(power / floor, [0.25, 0.9], axis=0)
    return (high > 6) & (low < np.maximum(0.7, high / 1000)) & (low < high / 15)


def is_hum(lines: np.ndarray) -> np.ndarray:
    """Which lines are harmonics of 50 or 60 Hz, given that a low one is there.

    A lone line above the third is more likely a tone at a round frequency, such as 250 Hz.
    """
    hum = np.zeros(len(lines), bool)
    for mains in (50, 60):
        order = np.maximum(np.rint(lines / mains), 1)
        fits = abs(lines - order * mains) < 0.5 + 0.005 * lines
        hum |= fits & (fits & (order <= (6 if fits.sum() > 1 else 3))).any()
    return hum


def fit_lines(samples: np.ndarray, rate: float, lines: np.ndarray) -> np.ndarray:
    """The lines' waveform: in half-overlapping pieces, sinusoids with polynomial amplitudes."""
    if not len(lines):
        return np.zeros_like(samples)
    size = int(min(max(rate, 256), len(samples), 2**16))
    starts = np.linspace(0, len(samples) - size, math.ceil(2 * len(samples) / size) - 1).astype(int)
    pieces = sliding_window_view(samples, size)[starts]
    # In order of frequency, so that neighbours, which leak into each other, are fitted jointly.
    groups = np.array_split(np.sort(lines), math.ceil(len(lines) / 16))
    fitted = np.zeros_like(pieces)
    for group in groups:
        basis = np.concatenate([_waves(line / rate, size) for line in group])
        inverse = np.linalg.pinv((basis @ basis.T).astype(float), 1e-5, hermitian=True)
        fitted += ((pieces - fitted) @ basis.T @ inverse.astype(np.float32)) @ basis
    fade = (np.hanning(size + 2)[1:-1] + 1e-6).astype(np.float32)
    total, cover = np.zeros_like(samples), np.zeros_like(samples)
    for start, piece in zip(starts, fitted, strict=True):
        total[start : start + size] += fade * piece
        cover[start : start + size] += fade
    return total / cover


def _waves(cycles_per_sample: float, size: int) -> np.ndarray:
    """Cosines and sines times polynomials: more of them for a higher line, which strays further."""
    degree = min(2 + round(2 * math.pi * DRIFT * cycles_per_sample * size), 9)
    envelopes = np.polynomial.legendre.legvander(np.linspace(-1, 1, size, dtype="f4"), degree).T
    phase = (2 * np.pi * (cycles_per_sample * np.arange(size) % 1)).astype(np.float32)
    return np.concatenate([envelopes * np.cos(phase), envelopes * np.sin(phase)])
