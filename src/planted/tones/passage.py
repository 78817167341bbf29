"""Follow the tone through one passage of a recording, short enough to hold in memory."""

from typing import NamedTuple

import numpy as np

from planted.tones import learning, lines, search
from planted.tones.chain import Path
from planted.tones.precision import sharpen
from planted.tones.search import Limits
from planted.tones.whitening import whiten

_ATTEMPTS = 3


class Passage(NamedTuple):
    """What one passage holds. Frequencies are in Hz; `path` is None if there is no tone."""

    log_evidence: float
    fixed_lines: np.ndarray
    path: Path | None = None
    window: int = 0
    strengths: np.ndarray = np.zeros(0)


def follow(samples: np.ndarray, rate: float, limits: Limits, needed: float) -> Passage:
    """Find a moving tone with `needed` log evidence or, failing that, a fixed one besides hum."""
    samples = _normalised(samples)
    fixed = lines.find_lines(samples, rate)
    for _ in range(_ATTEMPTS):
        passage = _without(fixed, samples, rate, limits, needed)
        if passage.path is None or (pitch := _fixed_pitch(passage, rate)) is None:
            break
        # A line too faint for `find_lines`, which the search has added up over the passage.
        fixed = np.append(fixed, pitch * (np.flatnonzero(passage.strengths) + 1))
        passage = Passage(0.0, fixed)
    hum = lines.is_hum(fixed)
    if passage.path is None and not hum.all():
        steady = _without(fixed[hum], samples, rate, limits, needed)
        return passage if steady.path is None else steady
    return passage


def _normalised(samples: np.ndarray) -> np.ndarray:
    """Centred float32 of at most 1, in which missing samples are silence."""
    known = np.isfinite(samples)
    centred = np.where(known, samples - np.mean(samples, where=known) if known.any() else 0, 0)
    return (centred / (np.abs(centred).max() or 1)).astype(np.float32)


def _without(
    fixed: np.ndarray, samples: np.ndarray, rate: float, limits: Limits, needed: float
) -> Passage:
    white = whiten(samples, rate, lines.fit_lines(samples, rate, fixed))
    lengths = search.windows(len(white), rate, limits)
    evidence, sighting = search.survey(white, lengths, limits)
    if evidence < needed:
        return Passage(evidence, fixed)
    window, first = search.first_path(white, sighting, lengths, limits)
    fit = learning.learn(white, window, first, limits)
    presence, bins, sd = sharpen(fit)
    path = Path(presence, bins * rate / window, sd * rate / window)
    return Passage(evidence, fixed, path if presence.max() > 0.5 else None, window, fit.strengths)


def _fixed_pitch(passage: Passage, rate: float) -> float | None:
    """The frequency of a path that lasts through most of the passage and does not move."""
    assert passage.path is not None
    presence, frequency, sd = passage.path
    heard = presence > 0.5
    low, middle, high = np.quantile(frequency[heard], [0.1, 0.5, 0.9])
    allowed = min(2.5 * np.median(sd[heard]), rate / passage.window) + lines.DRIFT * middle
    lasting = heard.mean() > 0.8 or (lines.is_hum(np.array([middle]))[0] and heard.mean() > 0.3)
    return float(middle) if lasting and high - low < allowed else None
