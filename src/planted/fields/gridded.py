"""Reconstruct a field on a grid: test for it, learn its statistics, filter, and draw error bars."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from planted.core import progress
from planted.core.errors import PlantedError
from planted.fields import (
    detection,
    few_photons,
    noise_profile,
    outliers,
    posterior,
    scaling,
    shot_noise,
    white,
)
from planted.fields.estimate import Estimate, Problem
from planted.fields.grid import Grid
from planted.fields.instrument import Instrument
from planted.fields.learning import QUIETEST, Learner
from planted.fields.links import Exponential, Quadratic

_QUIETEST_REGION = 0.1
"""As a share of the median noise; the solver would crawl for a quieter one."""


def reconstruct_grid(problem: Problem, rng: np.random.Generator) -> Estimate:
    """The posterior of the field."""
    values, noise = problem.values, problem.noise
    if noise is None and problem.operator is None:
        profile = noise_profile.relative_sd(values)
        if profile is not None:
            problem = replace(problem, profile=np.maximum(profile, _QUIETEST_REGION))
    grid = Grid(problem.shape, None if problem.kernel is None else max(problem.kernel.shape))
    instrument = Instrument(grid, problem.kernel, problem.operator)
    lone = np.zeros(values.shape, bool)
    if problem.outliers and (problem.operator is None or values.shape == problem.shape):
        lone = outliers.spikes(values, problem.errors())
    photons = None
    if noise is None and problem.operator is None and problem.nonlinearity == 0:
        photons = None if problem.model == "lognormal" else few_photons.counts(values, lone)
    if photons is not None:
        lone = few_photons.improbable(photons, lone)
        problem = replace(problem, model="linear", profile=None)
    known, data, weights = _without(problem, lone)
    flat: np.ndarray | float = 1.0
    if problem.operator is not None:
        flat = instrument.view(np.ones(grid.padded, grid.dtype)).reshape(values.shape)
    units = scaling.linear(data, weights, flat)

    structured = varies = False
    if units.scale > 1e-14 * np.abs(data).max():
        centred = known * (data - units.baseline) / units.scale
        test = partial(detection.structure_through, instrument)
        tested = centred, weights / weights.max()
        unmapped = noise is None and problem.operator is None
        chance = noise_profile.despite_bursts(test, *tested) if unmapped else test(*tested)
        structured = chance < detection.FALSE_ALARMS
        if noise is not None:
            varies = detection.excess(centred * units.scale, weights) < detection.FALSE_ALARMS
            structured |= varies and (
                chance < 0.05 or instrument.mixes or problem.nonlinearity != 0
            )
    if structured or (problem.spectrum is not None and (units.scale or noise is not None)):
        units.scale = units.scale or float(weights.max() ** -0.5)
        if photons is not None and (sd := few_photons.mean_noise(values[known], photons[known])):
            problem = replace(problem, noise=np.full(values.shape, sd))
            weights = known / sd**2
        chosen = _choose_units(problem, data, weights, units)
        if isinstance(chosen.link, Exponential) and lone.any():
            # The peaks of a rough log-normal field stand alone, but not in its logarithm.
            lone &= outliers.spikes(chosen.link.invert((values - chosen.level) / chosen.scale))
            known, data, weights = _without(problem, lone)
        if isinstance(chosen.link, Exponential) and noise is None and problem.operator is None:
            shot = shot_noise.measure(data, known)
            if shot is not None and shot.pure:
                # Left to be learned, the lopsided noise of a few photons would pass for the field.
                counted = reconstruct_grid(replace(problem, noise=shot.sd, profile=None), rng)
                if not _loses_a_source(counted):
                    return counted
                chosen = units if problem.model is None else chosen
            elif shot is not None:
                weights = known * (np.median(shot.sd) / shot.sd) ** 2
        filtered = _filter(problem, instrument, chosen, data, weights, rng)
        if filtered is None and problem.model == "lognormal":
            raise PlantedError("A log-normal field could not be fitted. Leave out model.")
        estimate = filtered or _filter(problem, instrument, units, data, weights, rng)
        assert estimate is not None
        estimate.outliers = lone
        if photons is not None:
            estimate = few_photons.follow_brightness(estimate, values, estimate.fitted)
    else:
        estimate = _nothing(problem, instrument, units, lone, rng)
    estimate.learned["found"] = bool(structured or varies)
    return estimate


def _without(problem: Problem, lone: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which values count, the data and their weights. Both are zero at gaps and outliers."""
    known = np.isfinite(problem.values) & ~lone
    weights = np.where(known, problem.errors(), np.inf) ** -2.0
    return known, np.where(known, problem.values, 0.0), weights


def _loses_a_source(estimate: Estimate) -> bool:
    """Whether a bright spot, which a calm background made implausible, is left in the residuals."""
    from scipy import ndimage

    residual = np.nan_to_num(np.where(estimate.outliers, 0, estimate.residual)).squeeze()
    local = ndimage.uniform_filter(residual, 3) * 3 ** (residual.ndim / 2)
    return estimate.learned["model"] == "independent" or bool(local.max() > 7)


def _nothing(
    problem: Problem,
    instrument: Instrument,
    units: scaling.Scaling,
    lone: np.ndarray,
    rng: np.random.Generator,
) -> Estimate:
    centred = problem.values - units.baseline
    shape = problem.shape if instrument.mixes else None
    estimate = white.unstructured(replace(problem, values=centred), lone, shape, rng)
    estimate.fitted = estimate.fitted + units.baseline
    if problem.operator is not None:
        gain = math.sqrt(instrument.exposure(instrument.hold(np.ones_like(centred))).max())
        estimate.mean, estimate.sd = estimate.mean / gain, estimate.sd / gain
        estimate.samples = estimate.samples / gain
    units = scaling.quadratic(scaling.Scaling(units.level, 0, 1.0), problem.nonlinearity or 0)
    estimate.mean, estimate.sd = units.moments(estimate.mean, estimate.sd**2)
    estimate.samples = units.restore(estimate.samples)
    return estimate


def _choose_units(
    problem: Problem, data: np.ndarray, weights: np.ndarray, base: scaling.Scaling
) -> scaling.Scaling:
    if problem.nonlinearity != 0:
        return scaling.quadratic(base, problem.nonlinearity)
    if problem.operator is not None:
        if problem.model != "lognormal":
            return base
        if base.level <= 0:
            raise PlantedError(
                "A log-normal field is positive, but these data are not. Use linear."
            )
        return scaling.Scaling(base.level, base.baseline, float(base.level), Exponential())
    if problem.model == "lognormal" or (problem.model is None and problem.spectrum is None):
        units = scaling.lognormal(data, weights > 0, insist=problem.model is not None)
        if units is not None:
            return units
    if problem.spectrum is not None:
        return base
    shift = np.zeros(data.ndim)
    if (kernel := problem.kernel) is not None:
        offsets = np.indices(kernel.shape).reshape(kernel.ndim, -1).T - np.array(kernel.shape) // 2
        shift = kernel.ravel() @ offsets
    return scaling.tilted(data, weights, shift) or base


def _filter(
    problem: Problem,
    instrument: Instrument,
    units: scaling.Scaling,
    data: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> Estimate | None:
    """None if a log-normal model turns out not to fit."""
    grid = instrument.grid
    scaled = instrument.hold((weights > 0) * (data - units.baseline) / units.scale)
    if problem.noise is not None:
        weights = np.minimum(weights * units.scale**2, QUIETEST**-2)
    power = None
    if problem.spectrum is not None:
        power = given_power(grid, problem.spectrum, units.unit())
    weak = _is_weak(units, scaled, weights if problem.noise is not None else None)

    def learn(with_link: bool) -> Learner:
        learner = Learner(
            instrument,
            scaled,
            instrument.hold(weights),
            rng,
            learn_noise=problem.noise is None,
            link=units.link if with_link else None,
            power=power,
        )
        learner.run()
        return learner

    learner = learn(with_link=not weak)
    if weak and not (weak := _is_weak(units, scaled, learner.wiener.weights)):
        learner = learn(with_link=True)
    lognormal = isinstance(units.link, Exponential)
    if learner.failed:
        return None
    with progress.stage("Drawing error bars"):
        estimate = posterior.on_grid(problem, learner, units, rng, first_order=weak)
    if lognormal and problem.model is None and instrument.mixes:
        fits = learner.settled and np.nanmean(estimate.residual[weights > 0] ** 2) < 1.5
        return estimate if fits else None
    return estimate


def _is_weak(units: scaling.Scaling, scaled: np.ndarray, weights: np.ndarray | None) -> bool:
    """Whether first order will do: the slope barely changes, and second order is lost in noise."""
    if not isinstance(units.link, Quadratic) or units.link.learned:
        return False
    largest = float(np.abs(scaled).max())
    bend = 2 * abs(units.link.strength) * largest
    return bend < 0.1 and (weights is None or bend**2 * largest * math.sqrt(weights.max()) < 0.2)


def given_power(
    grid: Grid, spectrum: Callable[[np.ndarray], np.ndarray], unit: float = 1.0
) -> np.ndarray:
    """Evaluate a caller's spectrum on the modes. Its value at k = 0 is not needed."""
    wavenumber = np.maximum(grid.wavenumber.astype(float), 1 / max(grid.padded))
    power = np.asarray(spectrum(wavenumber), float) / unit**2 + 0 * wavenumber
    if not (np.isfinite(power).all() and power.min() >= 0 and power.max() > 0):
        raise PlantedError("spectrum must give finite powers, none negative and not all zero.")
    return np.maximum(power, 1e-14 * power.max()).astype(grid.dtype)
