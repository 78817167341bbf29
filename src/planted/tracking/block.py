"""Track one stretch of movie that fits in memory: whiten, guess, search, refine, search deeper.

The first search takes what stands out of the crowd. With those particles out of the way the
background, the noise and the clutter can be measured properly, and the search goes on down to
whichever of them is the limit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from planted.core import progress
from planted.tracking import defects, levels, motion, search, tubes
from planted.tracking.appearance import Population, Trait
from planted.tracking.camera import USUAL_PSF, Footage
from planted.tracking.guess import Guess, guess
from planted.tracking.levels import FAINTEST, Levels
from planted.tracking.refine import Refiner
from planted.tracking.settings import Given


class Block(NamedTuple):
    """The tracks of one stretch, in the movie's own pixels, with frames counted from its start."""

    points: np.ndarray
    population: Population | None
    learned: Guess
    noise: float
    notes: dict[str, Any]


def track_block(
    raw: Any, span: slice, given: Given, rng: np.random.Generator, hint: Guess | None = None
) -> Block:
    """Track ``raw[span]``, of shape (T, H, W). A `hint` is what an earlier stretch learned."""
    return _in_data_units(*follow(raw, span, given, rng, hint))


def follow(
    raw: Any, span: slice, given: Given, rng: np.random.Generator, hint: Guess | None = None
) -> tuple[Footage, Refiner, Guess]:
    """The same, in the residual's own units."""
    with progress.stage("Measuring the background"):
        footage, start = _prepare(raw, span, given, hint)
    with progress.stage("Searching"):
        refiner = _first_search(footage, start, rng)
        if not (len(refiner.points) and start.sure) and _remove_texture(footage, refiner):
            refiner.clear()
            footage.face(1)
            start = guess(footage.residual, footage.width, footage.given)
            refiner = _first_search(footage, start, rng)
        # A lone or faint particle gives a poor guess, but then corrects it.
        if better := _corrected(refiner, start):
            start = better
            refiner.clear()
            refiner = _first_search(footage, start, rng)
    with progress.stage("Searching for fainter particles"):
        _search_deeper(footage, refiner, _learned(refiner, start).step)
    with progress.stage("Refining"):
        refiner.run(8, everything=True)
        refiner.finish()
    return footage, refiner, _learned(refiner, start)


def _prepare(raw: Any, span: slice, given: Given, hint: Guess | None) -> tuple[Footage, Guess]:
    """Whiten the frames and guess at the spots. Wide spots need a coarser background."""
    if hint:
        footage = Footage(raw, span, given, hint.psf)
        return footage, hint.scaled(1 / footage.binning)
    psf, attempts = given.psf or USUAL_PSF, 0
    while True:
        footage, attempts = Footage(raw, span, given, psf), attempts + 1
        start = guess(footage.residual, footage.width, footage.given)
        if start.psf < 1.35 * footage.psf or not start.sure or attempts == 3:
            return footage, start
        psf = start.psf * footage.binning
        del footage  # Before its successor takes as much memory again.


def _measure(footage: Footage, psf: float) -> Levels:
    """The residual's levels, with the noise as given if it was."""
    found = levels.measure(footage.frames, psf)
    if footage.given.noise is None:
        return found
    noise = footage.given.noise / footage.averaging() / footage.typical_noise()
    return found._replace(grain=noise, noise=noise, jitter=noise)


def _first_search(footage: Footage, start: Guess, rng: np.random.Generator) -> Refiner:
    footage.face(start.sign)
    given = footage.given
    peak = given.amplitude and given.amplitude / footage.typical_noise()
    found, width = _measure(footage, start.psf), Trait(math.log(start.psf), 0.02**2, 0.0)
    if "haze_removed" not in footage.notes and (
        haze := levels.whitening_width(footage.frames, start.psf, found)
    ):
        footage.remove_haze(haze)
        found = _measure(footage, start.psf)
    refiner = Refiner(
        footage.residual, footage.width, given, peak, found, width, 3.5 * footage.psf, rng
    )
    _search(refiner, start.step, max(found.faintest(), 3 * found.crowd))
    refiner.run(0 if given.psf and given.step else 2)
    return refiner


def _search(refiner: Refiner, step: float, strength: float) -> None:
    target = search.target_for(refiner.levels, refiner.psf, step, refiner.volume, strength)
    refiner.add(search.search(refiner.residual, refiner.width, target, refiner.points))


def _search_deeper(footage: Footage, refiner: Refiner, step: float) -> None:
    """Each particle taken out lowers the clutter for the next, so search while that goes on."""
    searched = clutter = math.inf
    reach = levels.reach(step / refiner.psf, refiner.length, refiner.dimensions)
    for _ in range(5):
        if len(refiner.points):
            # Clutter that is still falling is the background's fit settling, and needs no remedy.
            _clear_the_view(footage, refiner, lasting=0.6 * clutter)
        found, clutter = refiner.levels, refiner.levels.clutter
        if found.faintest(reach) < 0.85 * searched:
            searched = found.faintest(reach)
            _search(refiner, step, searched)
        elif "haze_removed" in footage.notes:
            break
        if not (found.cluttered() and len(refiner.points)):
            break
        refiner.run(2, everything=True)
    if footage.given.step is None:
        _search(refiner, max(1.3 * refiner.psf, 2 * step), refiner.levels.faintest(1.6 * FAINTEST))


def _remove_texture(footage: Footage, refiner: Refiner) -> bool:
    """Take out what never moves, if that is most of the clutter. Was it?"""
    found, length = refiner.levels, refiner.length
    if not found.cluttered() or length < 16 or "texture_removed" in footage.notes:
        return False
    mean = defects.history(footage.residual, footage.width).mean
    if levels.texture(mean, refiner.psf, found.noise / math.sqrt(length)) < 0.92 * found.clutter:
        return False
    footage.remove_texture(mean)
    return True


def _clear_the_view(footage: Footage, refiner: Refiner, lasting: float) -> None:
    """With the known particles out of the way, take out what background and clutter one can."""
    psf = refiner.psf
    footage.flatten()
    refiner.levels = _measure(footage, psf)
    stubborn = refiner.levels.clutter > lasting
    if stubborn and _remove_texture(footage, refiner):
        refiner.levels = _measure(footage, psf)
    if stubborn and refiner.levels.cluttered() and "haze_removed" not in footage.notes:
        footage.remove_haze(3.5 * psf)
        refiner.levels = _measure(footage, psf)
    places = refiner.volume / refiner.length / (5.6 * psf) ** refiner.dimensions
    refiner.levels = refiner.levels.among(refiner.points["presence"].sum() / refiner.length, places)


def _learned(refiner: Refiner, start: Guess) -> Guess:
    step = float(np.median(refiner.points["step"])) if len(refiner.points) else start.step
    return Guess(start.sign, refiner.psf, step)


def _corrected(refiner: Refiner, start: Guess) -> Guess | None:
    """A better guess, if the tracks show that this one was far off."""
    moved, counted = motion.moves(refiner.points)
    if not counted.any():
        return None
    # Whole moves, since a search knows no velocities; their median, since some are false links.
    step = float(np.median(np.hypot(*moved[:, counted]))) / 1.18
    learned = _learned(refiner, start)
    # Particles that vanish soon pass for fast ones.
    if refiner.given.step is None and start.step > max(0.9 * start.psf, 2 * step):
        return learned._replace(step=max(step, learned.psf / 2))
    if abs(math.log(learned.psf / start.psf)) > 0.25:
        return learned._replace(step=refiner.given.step or max(step, learned.step))
    return None


def _in_data_units(footage: Footage, refiner: Refiner, learned: Guess) -> Block:
    points = refiner.points
    if len(points):
        # A bright spot still shows when its centre has left the frame, but it is out of view.
        for name, size in zip("yx", footage.frames.shape[1:], strict=True):
            beyond = np.abs(points[name] - (size - 1) / 2) - size / 2
            points["presence"][beyond > np.sqrt(points[f"{name}_var"])] = 0
        points = tubes.trim(points, np.ones(len(points), bool))[0]
    population = refiner.population
    points["amplitude"] = footage.amplitudes(points)
    footage.unskew(points)
    footage.unbin(points)
    noise = (refiner.levels.grain * footage.typical_noise()) ** 2
    noise = math.sqrt(max(noise - footage.dither**2, noise / 100)) * footage.averaging()
    notes = footage.notes | footage.describe(refiner.levels)
    return Block(points, population, learned.scaled(footage.binning), noise, notes)
