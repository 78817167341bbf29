"""Reconstruct a field on a grid: test for it, learn its statistics, filter, and draw error bars."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from planted.core import progress
from planted.core.errors import PlantedError
from planted.fields import detection, edges, outliers, scaling, shot_noise, uncertainty, white
from planted.fields.estimate import Estimate, Problem
from planted.fields.grid import Grid
from planted.fields.instrument import Instrument
from planted.fields.learning import QUIETEST, Learner
from planted.fields.links import Exponential, Quadratic
from planted.fields.perturbation import FirstOrder
from planted.fields.wiener import MOST_ITERATIONS, Filter

_TOLERANCE = 5e-4


def reconstruct_grid(problem: Problem, rng: np.random.Generator) -> Estimate:
    """The posterior of the field."""
    values, noise = problem.values, problem.noise
    grid = Grid(problem.shape, None if problem.kernel is None else max(problem.kernel.shape))
    instrument = Instrument(grid, problem.kernel, problem.operator)
    lone = np.zeros(values.shape, bool)
    if problem.outliers and (problem.operator is None or values.shape == problem.shape):
        lone = outliers.spikes(values, 1.0 if noise is None else noise)
    known = np.isfinite(values) & ~lone
    data = np.where(known, values, 0.0)
    weights = known * 1.0 if noise is None else np.where(known, noise, np.inf) ** -2.0
    flat: np.ndarray | float = 1.0
    if problem.operator is not None:
        flat = instrument.view(np.ones(grid.padded, grid.dtype)).reshape(values.shape)
    units = scaling.linear(data, weights, flat)

    structured = varies = False
    if units.scale > 1e-14 * np.abs(data).max():
        centred = known * (data - units.baseline) / units.scale
        held = instrument.hold(centred), instrument.hold(weights / weights.max())
        chance = detection.structure_through(instrument, *held)
        structured = chance < detection.FALSE_ALARMS
        if noise is not None:
            varies = detection.excess(centred * units.scale, weights) < detection.FALSE_ALARMS
            structured |= varies and (
                chance < 0.05 or instrument.mixes or problem.nonlinearity != 0
            )
    if structured or (problem.spectrum is not None and (units.scale or noise is not None)):
        units.scale = units.scale or float(weights.max() ** -0.5)
        chosen = _choose_units(problem, data, weights, units)
        if isinstance(chosen.link, Exponential) and noise is None and problem.operator is None:
            weights = weights / shot_noise.relative_variance(data, known)
        filtered = _filter(problem, instrument, chosen, data, weights, rng)
        if filtered is None and problem.model == "lognormal":
            raise PlantedError("A log-normal field could not be fitted. Leave out model.")
        estimate = filtered or _filter(problem, instrument, units, data, weights, rng)
        assert estimate is not None
        estimate.outliers = lone
    else:
        estimate = _nothing(problem, instrument, units, lone, rng)
    estimate.learned["found"] = bool(structured or varies)
    return estimate


def _nothing(
    problem: Problem,
    instrument: Instrument,
    units: scaling.Scaling,
    lone: np.ndarray,
    rng: np.random.Generator,
) -> Estimate:
    centred = problem.values - units.baseline
    shape = problem.shape if instrument.mixes else None
    estimate = white.unstructured(centred, problem.noise, lone, shape, problem.samples, rng)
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
        learner.filter(_TOLERANCE)
        estimate = _posterior(problem, learner, units, rng, first_order=weak)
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


def _posterior(
    problem: Problem,
    learner: Learner,
    units: scaling.Scaling,
    rng: np.random.Generator,
    *,
    first_order: bool,
) -> Estimate:
    grid, instrument, wiener = learner.grid, learner.instrument, learner.wiener
    whitened, errors = learner.whitened, learner.errors
    evidence, evidence_sd = uncertainty.log_evidence(wiener, learner.target, whitened, rng)
    evidence -= np.count_nonzero(wiener.weights) * math.log(units.scale)
    expected = learner.simulated_misfit()
    rough = uncertainty.rough_variance(wiener)
    model = {Exponential: "lognormal", Quadratic: "quadratic"}.get(type(units.link), "linear")
    adaptive = problem.model is None and problem.spectrum is None and model == "linear"
    adaptive &= wiener.effort < MOST_ITERATIONS / 3
    if adaptive and edges.has_edges(wiener, whitened, learner.probes[0].signal - errors[0]):
        wiener, whitened = edges.adapt(wiener, wiener.source(learner.target), whitened, 1e-2)
        rough, errors, model = rough * wiener.roughness**0.7, [], "edges"
    mean = wiener.field(whitened)
    fitted = wiener.observe(whitened) + (learner.data - learner.target)

    count = int(np.clip(80_000 // grid.size, 2, 100)) + (instrument.operator is not None) * 12
    seeds = rng.spawn(max(count + count % 2 - len(errors), len(errors) % 2))
    tolerance = _TOLERANCE * (10 if model == "edges" else 1)
    errors = errors + grid.map(lambda seed: wiener.error(wiener.probe(seed), tolerance), seeds)
    fields = [wiener.field(error) for error in errors]
    # These are drawn afresh, so that asking for samples does not change the error bars.
    draws = grid.map(
        lambda seed: wiener.field(wiener.error(wiener.probe(seed), tolerance)),
        rng.spawn(problem.samples),
    )
    variance = uncertainty.calibrated_variance(grid, rough, fields)
    if first_order:
        assert isinstance(units.link, Quadratic)
        expansion = _expand(learner, units.link.strength, variance, errors)
        mean, evidence = expansion.mean(), evidence + expansion.log_partition_shift()
        fields, draws = grid.map(expansion.sample, fields), grid.map(expansion.sample, draws)
        variance = uncertainty.calibrated_variance(grid, rough, fields)
        fitted = instrument.view(units.link.line(mean, variance).value)

    if model == "lognormal" and learner.straightening is not None and not instrument.mixes:
        denied = np.maximum(learner.precision / learner.noise - wiener.weights, 0)
        mean, sharper = learner.straightening.sharpen(mean, variance, denied)
        draws, variance = [draw * np.sqrt(sharper / variance) for draw in draws], sharper
        fitted = np.expm1(mean + variance / 2)
    mean, variance = mean[grid.inside], variance[grid.inside]
    draws = [mean + draw[grid.inside] for draw in draws]
    if isinstance(units.link, Quadratic) and not first_order:
        branch = units.link.other_branch(mean, variance)
        draws = [branch.sample(draw, rng) for draw in draws]
        mean, variance = branch.moments(mean, variance)
    field, sd = units.moments(mean, variance)
    fitted = instrument.release(fitted).reshape(problem.values.shape).astype(float)
    fitted = units.baseline + units.scale * fitted
    precision = instrument.release(learner.precision).reshape(fitted.shape).astype(float)
    used = precision > 0
    assumed = units.scale * np.sqrt(learner.noise / np.where(used, precision, precision.max()))
    noise = assumed if problem.noise is None else problem.noise
    learned = {
        "model": model,
        "log_evidence": evidence,
        "log_evidence_sd": evidence_sd,
        "converged": learner.settled and wiener.effort < MOST_ITERATIONS,
    }
    if isinstance(units.link, Quadratic):
        learned["nonlinearity"] = units.nonlinearity()
        learned["solution"] = "first order" if first_order else "non-perturbative"
    return Estimate(
        mean=field,
        sd=sd,
        samples=np.reshape([units.restore(draw) for draw in draws], (-1, *grid.shape)),
        fitted=fitted,
        residual=(problem.values - fitted) / assumed / math.sqrt(expected),
        outliers=np.zeros(problem.values.shape, bool),
        noise=float(np.median(noise[used])),
        spectrum=_spectrum_table(learner, 1.0 if model == "lognormal" else units.unit()),
        learned=learned,
    )


def _expand(
    learner: Learner, strength: float, variance: np.ndarray, errors: list[np.ndarray]
) -> FirstOrder:
    wiener: Filter = learner.wiener
    instrument = learner.instrument
    return FirstOrder(
        strength,
        lambda field: wiener.propagate(field, _TOLERANCE * strength**2),
        lambda field: instrument.spread(wiener.weights * instrument.view(field)),
        wiener.field(learner.whitened),
        instrument.spread(wiener.weights * (learner.data - wiener.observe(learner.whitened))),
        variance,
        uncertainty.leverage(wiener, variance, errors),
    )


def given_power(
    grid: Grid, spectrum: Callable[[np.ndarray], np.ndarray], unit: float = 1.0
) -> np.ndarray:
    """Evaluate a caller's spectrum on the modes. Its value at k = 0 is not needed."""
    wavenumber = np.maximum(grid.wavenumber.astype(float), 1 / max(grid.padded))
    power = np.asarray(spectrum(wavenumber), float) / unit**2 + 0 * wavenumber
    if not (np.isfinite(power).all() and power.min() >= 0 and power.max() > 0):
        raise PlantedError("spectrum must give finite powers, none negative and not all zero.")
    return np.maximum(power, 1e-14 * power.max()).astype(grid.dtype)


def _spectrum_table(learner: Learner, unit: float) -> pd.DataFrame:
    """Ring averages of the field's power, and of what the data show and the model expects."""
    spectrum, wiener = learner.spectrum, learner.wiener
    noise = 1 / wiener.typical
    columns = {
        "power": spectrum.mean(wiener.power),
        "measured": learner.periodogram.power,
        "expected": spectrum.mean(wiener.seen) + noise,
        "noise": np.full(len(spectrum.modes), noise),
    }
    modes = np.bincount(spectrum.ring, spectrum.modes)
    used = modes > 0.5

    def average(values: np.ndarray) -> np.ndarray:
        return np.bincount(spectrum.ring, spectrum.modes * values)[used] / modes[used]

    table = {name: average(values) * unit**2 for name, values in columns.items()}
    return pd.DataFrame({"frequency": average(spectrum.wavenumber)} | table)
