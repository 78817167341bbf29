"""Reconstruct a series at any times: choose its oscillators, set outliers aside, and smooth.

Some series are calm except for transits, flares or jumps. There the oscillators are driven harder
in some stretches than in others, and the drive is learned from the energy that the smoother had
to put in. A transit so keeps its depth, and the calm stretches their narrow error bars.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from planted.core import progress
from planted.fields import detection, few_photons, noise_profile, outliers, selection, white
from planted.fields.estimate import Estimate, Problem
from planted.fields.oscillators import LINE_QUALITY, Model, Points, Smoothed
from planted.fields.selection import Search

_SHORT = 300
_WINDOW = 6.0
_FLARE = 50
"""Among sparse counts, a peak of this many photons is worth a drive that varies."""


def reconstruct_series(
    problem: Problem, times: np.ndarray, at: np.ndarray | None, rng: np.random.Generator
) -> Estimate:
    """The posterior at the times `at`, or else at the data's own, in the order given."""
    values, noise, samples = problem.values, problem.noise, problem.samples
    adaptive, find_outliers = problem.model is None, problem.outliers
    known = np.flatnonzero(np.isfinite(values))
    known = known[np.argsort(times[known], kind="stable")]
    steps = np.diff(times[known])
    step = float(np.median(steps[steps > 0])) if steps.any() else 1.0
    clock = (times - times[known[0]]) / step
    photons = None
    if noise is None:
        photons = few_photons.counts(values[known], outliers.spikes(values[known]))
        profile = noise_profile.relative_sd(values[known], clock[known])
        if profile is not None and photons is None:
            problem = replace(problem, profile=np.interp(clock, clock[known], profile))
    errors = problem.errors()[known]
    lone = np.zeros(values.shape, bool)
    if find_outliers:
        lone[known] = outliers.spikes(values[known], errors)
    if photons is not None:
        lone[known] = few_photons.improbable(photons, lone[known])
        find_outliers = False
        adaptive &= bool(photons[~lone[known]].max() > _FLARE)
    good = known[~lone[known]]
    weights = errors[~lone[known]] ** -2.0
    level = np.average(values[good], weights=weights)
    centred = values[good] - level

    chance, varies = 1.0, False
    if usable := bool(np.ptp(centred) > 0 and np.ptp(clock[good]) > 0 and len(good) > 4):
        cells = clock[good, None] / selection.resolution(clock[good])
        test = partial(detection.structure_of_points, cells)
        tested = centred / centred.std(), weights / weights.max()
        chance = noise_profile.despite_bursts(test, *tested) if noise is None else test(*tested)
    if noise is not None:
        varies = detection.excess(centred, weights) < detection.FALSE_ALARMS
    found = chance < detection.FALSE_ALARMS
    estimate = None
    if found or (usable and (len(good) < _SHORT or (varies and chance < 0.05))):
        trend = _Trend(clock[good], values[good], weights)
        points = Points(
            clock[known],
            (values[known] - trend(clock[known])) / trend.scale,
            errors**2 if noise is None else np.maximum((errors / trend.scale) ** 2, 1e-8),
            np.ones(len(known)),
        )
        with progress.stage("Learning the spectrum"):
            model, points, bad = _learn(points, lone[known], noise is None, adaptive, find_outliers)
        wanted = clock if at is None else (at - times[known[0]]) / step
        estimate = _posterior(model, points, bad, trend, wanted, samples, rng)
        estimate.learned["lines"] = [
            {"period": 2 * np.pi * step / frequency, "amplitude": trend.scale * amplitude}
            for frequency, amplitude in model.lines(points.take(~bad))
        ]
        estimate.spectrum = _spectrum_table(model, points.take(~bad), step, trend.scale)
        _restore_order(estimate, known, len(values))
        if photons is not None:
            estimate = few_photons.follow_brightness(estimate, values, estimate.mean)
        # The bands of a short series hold too few modes for a test, so the likelihood decides.
        gain = estimate.learned["log_evidence"] - _white_evidence(problem, estimate.outliers)
        found = gain > 10 or chance < 1e-7 or (found and gain > 5)
    if estimate is None or not (found or gain > 3):
        estimate = white.unstructured(problem, lone, None if at is None else at.shape, rng)
    estimate.learned["found"] = bool(found or varies)
    return estimate


def _white_evidence(problem: Problem, lone: np.ndarray) -> float:
    plain = white.unstructured(problem, lone, (1,), np.random.default_rng(0))
    return float(plain.learned["log_evidence"] or 0.0)


class _Trend:
    """A constant, or a straight line if that holds most of the variance."""

    def __init__(self, times: np.ndarray, values: np.ndarray, weights: np.ndarray) -> None:
        self.centre, self.width = np.average(times, weights=weights), np.std(times)
        self.coefficients = np.array([np.average(values, weights=weights)])
        centred, ramp = values - self.coefficients[0], (times - self.centre) / self.width
        slope = (weights * ramp) @ centred / ((weights * ramp) @ ramp)
        self.scale, left = float(np.std(centred)), float(np.std(centred - slope * ramp))
        if left < 0.6 * self.scale:
            self.coefficients = np.append(self.coefficients, slope)
            self.scale = max(left, 1e-6 * self.scale)

    def basis(self, times: np.ndarray) -> np.ndarray:
        rows = [np.ones_like(times), (times - self.centre) / self.width]
        return np.array(rows[: len(self.coefficients)])

    def __call__(self, times: np.ndarray) -> np.ndarray:
        return self.coefficients @ self.basis(times)


def _learn(
    points: Points, bad: np.ndarray, learn_noise: bool, adaptive: bool, find_outliers: bool
) -> tuple[Model, Points, np.ndarray]:
    """Return the model, the points with their drive, and which of them are outliers."""
    search = Search(points.take(~bad), learn_noise)
    model = search.grow(search.first(), most=2)
    for done in range(3 if adaptive or find_outliers else 0):
        smoothed = model.smooth(_without(points, bad))
        now_bad = _outliers(model, points, bad, smoothed) if find_outliers else bad
        changed = bool(np.count_nonzero(now_bad != bad) > 2e-4 * len(points))
        if changed:
            smoothed = model.smooth(_without(points, now_bad))
        bad = now_bad
        if adaptive and done < 2 and (points.drive.std() > 0 or _is_uneven(smoothed)):
            points, changed = _adapt_drive(model, points, bad, smoothed), True
        if not changed:
            break
        search = Search(points.take(~bad), learn_noise)
        model = search.fit(model, search.sample)[0]
    if len(model.oscillators) > 1 or search.points.drive.std() > 0 or bad.any():
        model = search.grow(model)
    return search.polish(model), points, bad


def _without(points: Points, bad: np.ndarray) -> Points:
    return points.changed(variances=np.where(bad, np.inf, points.variances))


def _outliers(model: Model, points: Points, bad: np.ndarray, smoothed: Smoothed) -> np.ndarray:
    """Points that the others predict badly, unless a neighbour leans the same way."""
    noise = model.noise * points.variances
    residual = points.values - smoothed.mean[0]
    left_out = residual / np.sqrt(noise + smoothed.variance)
    score = np.where(bad, left_out, smoothed.solved[0] / np.sqrt(smoothed.precision + 1e-300))
    size = np.pad(np.abs(score), 1)
    far = size[1:-1] > outliers.threshold(len(points))
    worst = bad | (size[1:-1] >= np.maximum(size[:-2], size[2:]))
    lean = np.pad(residual / np.sqrt(noise), 1)
    other = lean * np.pad(~bad, 1)
    support = np.maximum(np.sign(score) * other[:-2], np.sign(score) * other[2:])
    # The last point before a jump is predicted badly too, but it repeats its neighbour.
    beside = np.pad(np.where(bad, np.inf, points.values), 1, constant_values=np.inf)
    nearest = np.minimum(abs(beside[:-2] - points.values), abs(beside[2:] - points.values))
    far &= nearest > 0.3 * np.abs(residual)
    return far & worst & (support < np.maximum(3, 0.3 * np.abs(lean[1:-1])))


def _local_energy(smoothed: Smoothed) -> np.ndarray:
    """Energy over its expectation, in windows that hold a few degrees of freedom."""
    clock = np.cumsum(np.maximum(smoothed.expected_energy, 1e-9))
    middle = clock - smoothed.expected_energy / 2
    start, stop = np.maximum(middle - _WINDOW / 2, 0), np.minimum(middle + _WINDOW / 2, clock[-1])
    edges, energy = np.append(0, clock), smoothed.energy
    for _ in range(2):
        total = np.append(0, np.cumsum(energy))
        ratio = (np.interp(stop, edges, total) - np.interp(start, edges, total)) / (stop - start)
        energy = ratio * np.diff(edges)
    return ratio


def _is_uneven(smoothed: Smoothed) -> bool:
    """Whether some stretch has far more energy than chance would give it."""
    ratio = _local_energy(smoothed)
    freedom = max(float(smoothed.expected_energy.sum()), 2.0)
    return bool(ratio.max() > (3 + 0.35 * math.log(freedom)) * max(np.median(ratio), 0.6))


def _adapt_drive(model: Model, points: Points, bad: np.ndarray, smoothed: Smoothed) -> Points:
    for _ in range(4):
        drive = points.drive * (0.9 * _local_energy(smoothed) + 0.1)
        points = points.changed(drive=np.clip(drive, 1e-4, 1e6))
        smoothed = model.smooth(_without(points, bad))
    return points


def _posterior(
    model: Model,
    points: Points,
    bad: np.ndarray,
    trend: _Trend,
    wanted: np.ndarray,
    samples: int,
    rng: np.random.Generator,
) -> Estimate:
    """Smooth over the data and the wanted times together, with the trend left free."""
    times = np.concatenate([points.times, np.setdiff1d(wanted, points.times)])
    order = np.argsort(times, kind="stable")
    extra = len(times) - len(points)
    following = np.minimum(np.searchsorted(points.times, times[order]), len(points) - 1)
    merged = Points(
        times[order],
        np.pad(points.values, (0, extra))[order],
        np.pad(_without(points, bad).variances, (0, extra), constant_values=np.inf)[order],
        points.drive[following],
    )
    basis, seen = trend.basis(merged.times), np.isfinite(merged.variances)
    spread = np.sqrt(model.noise * np.where(seen, merged.variances, 0))
    paths = np.reshape([model.draw(merged, rng) for _ in range(samples)], (samples, len(merged)))
    rows = np.vstack([merged.values, merged.values - paths - spread * rng.normal(size=paths.shape)])
    smoothed = model.smooth(merged, np.vstack([rows, basis]))
    solved, solved_basis = np.split(smoothed.solved, [len(rows)])
    mean, smooth_basis = np.split(smoothed.mean, [len(rows)])
    # Generalised least squares for the trend, and what its uncertainty adds.
    covariance = np.linalg.inv(solved_basis @ basis.T)
    coefficients, unexplained = solved @ basis.T @ covariance, basis - smooth_basis
    mean = trend(merged.times) + trend.scale * (mean + coefficients @ unexplained)
    variance = smoothed.variance + np.sum(covariance @ unexplained * unexplained, axis=0)
    solved = solved[0] - coefficients[0] @ solved_basis
    terms = np.count_nonzero(seen) * math.log(2 * np.pi * trend.scale**2) + solved @ merged.values

    output, data = np.searchsorted(merged.times, wanted), order < len(points)
    noise = model.noise * points.variances
    left_out = (points.values - (mean[0, data] - trend(points.times)) / trend.scale) / np.sqrt(
        noise + variance[data]
    )
    residual = solved[data] / np.sqrt(smoothed.precision[data] + 1e-300)
    return Estimate(
        mean=mean[0, output],
        sd=trend.scale * np.sqrt(variance[output]),
        samples=(mean[1:] + trend.scale * paths)[:, output],
        fitted=mean[0, data],
        residual=np.where(bad, left_out, residual),
        outliers=bad,
        noise=trend.scale * np.sqrt(noise),
        learned={
            "model": "edges" if points.drive.std() > 0 else "linear",
            "log_evidence": -(terms + smoothed.log_determinant) / 2,
            "oscillators": len(model.oscillators),
        },
    )


def _restore_order(estimate: Estimate, known: np.ndarray, count: int) -> None:
    for name in ("fitted", "residual", "noise", "outliers"):
        full = np.full(count, False if name == "outliers" else np.nan)
        full[known] = getattr(estimate, name)
        setattr(estimate, name, full)


def _spectrum_table(model: Model, points: Points, step: float, scale: float) -> pd.DataFrame:
    """The model's density, and the data's: the prediction errors' periodogram, coloured again."""
    error, variance = model.innovations(points)
    frequency, power = selection.periodogram(
        points.times, error / np.sqrt(variance), selection.resolution(points.times)
    )
    band = (12 * np.log(np.arange(len(frequency)) + 4.0)).astype(np.intp)
    count = np.bincount(band)
    centres, ratio = (
        np.bincount(band, v)[count > 0] / count[count > 0] for v in (frequency, power)
    )
    peaks = model.oscillators[model.oscillators[:, 2] > LINE_QUALITY, 1] / (2 * np.pi)
    frequency = np.sort(np.concatenate([centres, *(peaks * f for f in (0.98, 1, 1.02))]))
    density = model.density(frequency) * np.mean(points.drive)
    noise = model.noise * np.median(points.variances) * np.ptp(points.times) / len(points)
    columns = {
        "power": density,
        "measured": (density + noise) * np.interp(frequency, centres, ratio),
        "expected": density + noise,
        "noise": np.full(len(frequency), noise),
    }
    table = {name: values * scale**2 * step for name, values in columns.items()}
    return pd.DataFrame({"frequency": frequency / step} | table)
