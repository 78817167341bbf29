"""Borrow strength between particles: each noisy reading is drawn towards the population."""

import math

import numpy as np

ODD_ONE_OUT = 9.0
"""A reading this many variances from the mean is believed, however alike the others are."""


def pool(values: np.ndarray, weights: np.ndarray, caution: float = 1) -> tuple[float, float]:
    """The mean of readings with these precisions, and the variance of the truth about it.

    The variance is lowered by one standard error, and is zero unless it exceeds `caution` of them.
    """
    weights = np.maximum(weights, 1e-12)
    spread = 0.0
    for _ in range(6):
        softened = 1 / (1 / weights + spread)
        mean = softened @ values / softened.sum()
        # Clipped, so that one false track does not pass for a diverse population.
        square = np.minimum((values - mean) ** 2, 12 / softened)
        information = softened @ softened
        excess, error = (
            softened**2 @ (square - 1 / weights) / information,
            math.sqrt(2 / information),
        )
        if excess <= error * (1 if spread else caution):
            return float(mean), 0.0
        spread = excess - error
    return float(mean), float(spread)


def spread_about_zero(values: np.ndarray, weights: np.ndarray, caution: float = 1) -> float:
    """The variance of the truth behind readings whose mean is known to be zero."""
    return pool(np.concatenate([values, -values]), np.tile(weights, 2), caution * math.sqrt(2))[1]


def shrink(values: np.ndarray, weights: np.ndarray, mean: float, spread: float) -> np.ndarray:
    """The truth behind each reading, given the population."""
    noise = 1 / np.maximum(weights, 1e-12)
    own = np.maximum(spread, (values - mean) ** 2 - ODD_ONE_OUT * noise)
    return mean + (values - mean) * own / (own + noise)
