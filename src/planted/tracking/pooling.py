"""Borrow strength between particles: each noisy reading is drawn towards the population."""

import math

import numpy as np

ODD_ONE_OUT = 9.0
"""A reading this many variances from the mean is believed, however alike the others are."""


def pool(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The mean of readings with these precisions, and the variance of the truth about it."""
    weights = np.maximum(weights, 1e-12)
    spread = 0.0
    for _ in range(6):
        softened = 1 / (1 / weights + spread)
        mean = softened @ values / softened.sum()
        # Clipped, so that one false track does not pass for a diverse population.
        square = np.minimum((values - mean) ** 2, 12 / softened)
        information = softened @ softened
        spread = softened**2 @ (square - 1 / weights) / information - math.sqrt(2 / information)
        if spread <= 0:
            return float(mean), 0.0
    return float(mean), float(spread)


def spread_about_zero(values: np.ndarray, weights: np.ndarray) -> float:
    """The variance of the truth behind readings whose mean is known to be zero."""
    return pool(np.concatenate([values, -values]), np.tile(weights, 2))[1]


def shrink(values: np.ndarray, weights: np.ndarray, mean: float, spread: float) -> np.ndarray:
    """The truth behind each reading, given the population."""
    noise = 1 / np.maximum(weights, 1e-12)
    own = np.maximum(spread, (values - mean) ** 2 - ODD_ONE_OUT * noise)
    return mean + (values - mean) * own / (own + noise)
