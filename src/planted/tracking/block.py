"""Track one stretch of movie that fits in memory: whiten, guess, search, refine, search deeper.

The first search takes what stands out of the crowd. With those particles out of the way the
background, the noise and the clutter can be measured properly, and the search goes on down to
whichever of them is the limit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from planted.core import progress
from planted.tracking import defects, levels, search, spots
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
        if not (len(refiner.points) and start.sure) and _clear_the_view(footage, refiner):
            refiner.clear()
            footage.face(1)
            start = guess(footage.residual, footage.width, footage.given)
            refiner = _first_search(footage, start, rng)
        # A lone or faint particle gives a poor guess, but then corrects it.
        if abs(math.log(refiner.psf / start.psf)) > 0.25:
            start = _learned(refiner, start)
            refiner.clear()
            refiner = _first_search(footage, start, rng)
    with progress.stage("Searching for fainter particles"):
        _search_deeper(footage, refiner, _learned(refiner, start).step)
    with progress.stage("Refining"):
        refiner.run(1 if given.psf and given.step else 5, everything=True)
        refiner.run(3)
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
    given, strength = footage.given, None
    if given.amplitude is not None:
        norm = spots.spot_norm(start.psf, footage.dimensions)
        strength = given.amplitude * norm / footage.typical_noise()
    found, width = _measure(footage, start.psf), Trait(math.log(start.psf), 0.02**2, 0.0)
    refiner = Refiner(footage.residual, footage.width, given, strength, found, width, 3.5 * footage.psf, rng)
    _search(refiner, start.step, max(found.faintest(), 3 * found.crowd))
    refiner.run(1 if given.psf and given.step else 3)
    return refiner


def _search(refiner: Refiner, step: float, strength: float) -> None:
    target = search.target_for(refiner.levels, refiner.psf, step, refiner.volume, strength)
    refiner.add(search.search(refiner.residual, refiner.width, target, refiner.points))


def _search_deeper(footage: Footage, refiner: Refiner, step: float) -> None:
    """Each particle taken out lowers the clutter for the next, so search while that goes on."""
    searched = math.inf
    reach = levels.reach(step / refiner.psf, refiner.length, refiner.dimensions)
    for _ in range(4):
        if len(refiner.points):
            footage.flatten()
            _clear_the_view(footage, refiner)
        if refiner.levels.faintest(reach) > 0.85 * searched:
            break
        searched = refiner.levels.faintest(reach)
        _search(refiner, step, searched)
        if searched <= 1.15 * reach * refiner.levels.noise or not len(refiner.points):
            break
        refiner.run(2, everything=True)
    if footage.given.step is None:
        _search(refiner, max(1.3 * refiner.psf, 2 * step), refiner.levels.faintest(1.6 * FAINTEST))


def _clear_the_view(footage: Footage, refiner: Refiner) -> bool:
    """Measure the residual, and take out texture or haze if they are the limit. Was anything?"""
    psf, done = refiner.psf, len(footage.notes)
    found = refiner.levels = _measure(footage, psf)
    if found.faintest() > FAINTEST * found.noise and "texture_removed" not in footage.notes:
        mean = defects.history(footage.residual, footage.width).mean
        texture = levels.texture(mean, psf, found.noise / math.sqrt(refiner.length))
        if texture > 0.8 * found.clutter and refiner.length >= 16:
            footage.remove_texture(mean)
            found = _measure(footage, psf)
    places = refiner.volume / refiner.length / (5.6 * psf) ** refiner.dimensions
    crowd = refiner.points["presence"].sum() / refiner.length, places
    hazy = "haze_removed" not in footage.notes
    if hazy and (width := levels.best_haze_width(footage.frames, psf, found.among(*crowd))):
        footage.remove_haze(width)
        found = _measure(footage, psf)
    refiner.levels = found.among(*crowd)
    return len(footage.notes) > done


def _learned(refiner: Refiner, start: Guess) -> Guess:
    step = float(np.median(refiner.points["step"])) if len(refiner.points) else start.step
    return Guess(start.sign, refiner.psf, step)


def _in_data_units(footage: Footage, refiner: Refiner, learned: Guess) -> Block:
    points = refiner.points
    population = refiner.population() if len(points) else None
    points["amplitude"] = footage.amplitudes(points)
    footage.unbin(points)
    noise = refiner.levels.grain * footage.typical_noise() * footage.averaging()
    notes = footage.notes | footage.describe(refiner.levels)
    return Block(points, population, learned.scaled(footage.binning), noise, notes)
