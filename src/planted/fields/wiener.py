"""The Wiener filter, without matrices.

For d = R s + n the posterior is Gaussian, with covariance D = (S⁻¹ + M)⁻¹ and mean m = D j, where
M = Rᵀ N⁻¹ R and j = Rᵀ N⁻¹ d. The unknowns here are the whitened modes ξ = s/√P, whose prior is
the identity, and conjugate gradients solve (1 + √P M √P) ξ = √P j.

Were the data equally good everywhere, D would be diagonal in the modes. A gap sets the longer
waves free, so the preconditioner is a ladder: each rung holds the extra variance that appears
when the weight of the data falls by a fixed factor, and acts only where it has.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from planted.fields.instrument import Instrument

MOST_ITERATIONS = 300
ROUGH_TOLERANCE = 3e-3
"""Enough for a solve that only steers the learning."""


class Rung(NamedTuple):
    """Variance of the whitened modes, and the share of it that each pixel has."""

    variance: np.ndarray
    share: np.ndarray


class Probe(NamedTuple):
    """White noise from which a data set, and so a posterior sample, is simulated."""

    signal: np.ndarray
    noise: np.ndarray


class Filter:
    """The posterior for a known spectrum `power` and known `weights` 1/σ², zero in gaps."""

    def __init__(
        self,
        instrument: Instrument,
        power: np.ndarray,
        weights: np.ndarray,
        slope: np.ndarray | None = None,
    ) -> None:
        self.instrument, self.grid = instrument, instrument.grid
        self.power, self.weights, self.slope = power, weights, slope
        self.amplitude = np.sqrt(power)
        self.exposure = instrument.exposure(weights) * (1 if slope is None else slope**2)
        self.seen = power * instrument.transfer
        exposed = self.exposure[self.exposure > 0]
        some = exposed[:: exposed.size // 5000 + 1]
        self.typical, self.strongest = map(float, np.quantile(some, [0.5, 0.998]))
        self.effort = 0
        """The most iterations that any solve has taken."""

    def observe(self, whitened: np.ndarray) -> np.ndarray:
        """The data that these whitened modes would give without noise."""
        return self.instrument.observe(self.amplitude * whitened, self.slope)

    def source(self, data: np.ndarray) -> np.ndarray:
        """j, for the whitened modes."""
        return self.amplitude * self.instrument.backproject(self.weights * data, self.slope)

    def field(self, whitened: np.ndarray) -> np.ndarray:
        """The padded field with these whitened modes."""
        return self.grid.field(self.amplitude * whitened)

    def precision(self, whitened: np.ndarray) -> np.ndarray:
        """Apply D⁻¹."""
        product = self.source(self.observe(whitened))
        product += whitened
        return product

    def propagate(self, field: np.ndarray, tolerance: float) -> np.ndarray:
        """Apply D to a padded field."""
        return self.field(self.solve(self.amplitude * self.grid.modes(field), tolerance))

    def probe(self, rng: np.random.Generator) -> Probe:
        """Draw the random numbers for one simulation."""
        return Probe(self.grid.white(rng), rng.standard_normal(self.weights.shape, np.float32))

    def error(self, probe: Probe, tolerance: float, start: np.ndarray | None = None) -> np.ndarray:
        """Truth minus estimate for simulated data, which is a zero-mean posterior sample."""
        noise = self.instrument.backproject(np.sqrt(self.weights) * probe.noise, self.slope)
        return self.solve(probe.signal - self.amplitude * noise, tolerance, start)

    def solve(
        self, source: np.ndarray, tolerance: float, start: np.ndarray | None = None
    ) -> np.ndarray:
        """Apply D to whitened modes.

        `tolerance` bounds the squared error for each measured mode, in posterior variances.
        """
        solution = np.zeros_like(source) if start is None else start.copy()
        residual = source.copy() if start is None else source - self.precision(start)
        direction = self.precondition(residual)
        size = self.grid.dot(residual, direction)
        gains = []
        while size > 0:
            product = self.precision(direction)
            step = size / self.grid.dot(direction, product)
            solution += step * direction
            gains.append(step * size)
            # What the latest steps gained estimates the error that was left before them.
            latest = sum(gains[-2 - len(gains) // 5 :])
            if len(gains) > 1 and latest < tolerance * self.measured_modes:
                break
            if len(gains) == MOST_ITERATIONS:
                break
            product *= step
            residual -= product
            guess = self.precondition(residual)
            size, previous = self.grid.dot(residual, guess), size
            direction *= size / previous
            direction += guess
        self.effort = max(self.effort, len(gains))
        return solution

    def precondition(self, residual: np.ndarray) -> np.ndarray:
        """Apply an approximation to D."""
        top, rungs = self._preconditioner
        guess = top * residual
        for root, share in rungs:
            field = self.grid.field(root * residual)
            field *= share
            modes = self.grid.modes(field)
            modes *= root
            guess += modes
        return guess

    def uniform(self, weight: float) -> np.ndarray:
        """The posterior variance of the whitened modes, had every pixel this weight."""
        return 1 / (1 + self.seen * weight)

    def ladder(self, factor: float, until: float) -> Iterator[Rung]:
        """Lower the weight by `factor` at a time, `until` no mode has more signal to noise."""
        grid, weight = self.grid, self.strongest
        loudest = float(self.seen.ravel()[1:].max())
        while weight * loudest > until:
            variance = self.uniform(weight / factor) - self.uniform(weight)
            weight /= factor
            # A wave packet of this rung costs prior energy, and more where data can see it.
            packet = grid.field(np.sqrt(variance * self.seen)) ** 2 / grid.size
            prior = grid.average(variance)
            actual = prior + np.maximum(grid.convolve(self.exposure, packet), 0)
            yield Rung(variance, np.minimum((prior + weight * float(packet.sum())) / actual, 1))

    @cached_property
    def measured_modes(self) -> float:
        """Roughly how many numbers the data determine."""
        share = self.grid.average(1 - self.uniform(self.typical))
        return max(share * np.count_nonzero(self.weights), 1.0)

    @cached_property
    def _preconditioner(self) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        rungs = [(np.sqrt(rung.variance), rung.share**2) for rung in self.ladder(40, until=40)]
        return self.uniform(self.strongest), rungs
