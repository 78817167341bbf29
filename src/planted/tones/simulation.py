"""Plant a wandering tone in noise."""

import numpy as np
import pandas as pd

from planted.core.errors import check_count, check_positive
from planted.core.randomness import Seed, generator


def simulate(
    *,
    duration: float = 10.0,
    rate: int = 4000,
    frequency: float = 440.0,
    wander: float = 10.0,
    harmonics: int = 1,
    snr: float = -15.0,
    rng: Seed = None,
) -> tuple[np.ndarray, pd.DataFrame]:
    """A tone whose frequency takes a random walk, in white noise of unit variance.

    Parameters
    ----------
    duration : float
        In seconds.
    rate : int
        Samples a second.
    frequency : float
        Of the fundamental at the start, in Hz.
    wander : float
        The sd of the frequency's change over one second, in Hz.
    harmonics : int
        The number of partials. Amplitudes fall as one over the order.
    snr : float
        The tone's power over that of all the noise, in dB.
    rng : int or Generator, optional
        The source of randomness.

    Returns
    -------
    samples : ndarray
    truth : DataFrame
        The ``frequency`` at each sample's ``time``.
    """
    for name, value in {"duration": duration, "rate": rate, "frequency": frequency}.items():
        check_positive(name, value)
    check_positive("wander", wander, zero=True)
    check_count("harmonics", harmonics)
    random = generator(rng, repeatable=False)
    count = round(duration * rate)
    pitch = frequency + np.cumsum(random.normal(0, wander / np.sqrt(rate), count))
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    orders = np.arange(1, harmonics + 1)
    amplitudes = np.sqrt(2 * 10 ** (snr / 10) / np.sum(1 / orders**2)) / orders
    samples = random.normal(size=count)
    for order, amplitude in zip(orders, amplitudes, strict=True):
        audible = order * pitch < rate / 2
        samples += audible * amplitude * np.sin(order * phase + random.uniform(0, 2 * np.pi))
    return samples, pd.DataFrame({"time": np.arange(count) / rate, "frequency": pitch})
