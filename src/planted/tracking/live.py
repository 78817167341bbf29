"""Track frames as they arrive, in constant memory: state in, state out."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from planted.core.errors import PlantedError
from planted.core.randomness import generator
from planted.tracking import block, defects, inputs, search, spots
from planted.tracking import points as records
from planted.tracking.camera import Footage
from planted.tracking.levels import clipped_rms
from planted.tracking.search import Live, Odds
from planted.tracking.settings import bin_pixels

_NEAR = 2.0
"""In spot widths: tracks this close may share one spot."""
_DIMMEST = 0.1
"""Of the usual spot's strength. A filter's misfit of bright spots would start fainter tracks."""
_QUIET_FRAMES = 10_000
"""The threshold is that of a movie this long, so noise starts a track more rarely than that."""
_CONFIRMED = 1.5
"""Sightings after its birth before a track is reported, so that no single flash is."""


@dataclass(frozen=True, eq=False)
class LiveTracker:
    """A filter: each position rests on the frames so far, and none is revised later.

    It needs about 1.5 times the signal that `planted.track` does, and finds a particle some
    frames after it appears.

    Examples
    --------
    >>> from planted.tracking import LiveTracker, simulate
    >>> frames = simulate(snr=3, particles=2, size=48, transient=0, rng=1).frames
    >>> tracker = LiveTracker.calibrate(frames[:30])
    >>> for frame in frames[30:]:
    ...     tracker = tracker.update(frame)
    >>> len(tracker.table)
    2
    """

    frames_seen: int
    _shape: tuple[int, ...]
    _camera: Footage
    _background: np.ndarray
    _odds: Odds
    _live: Live
    _usual: float

    @classmethod
    def calibrate(cls, frames: ArrayLike, **options: Any) -> "LiveTracker":
        """Learn the camera and the spots from some tens of frames, and start with no tracks.

        The options are `psf`, `step`, `polarity`, `noise`, `background` and `mask`, as in
        `planted.track`. The first three are needed if these frames show no particle.
        """
        view = inputs.view_of(getattr(frames, "frames", frames), None, None)
        given = inputs.check_settings(view, **options)
        camera, refiner, spot = block.follow(view, slice(0, len(view)), given, generator(None))
        if not len(refiner.points) and None in (given.psf, given.step, given.sign):
            raise PlantedError("These frames show no particle. Give psf, step and polarity.")
        usual = float(np.median(refiner.points["strength"])) if len(refiner.points) else 0.0
        # What whitening took from each pixel is the background; NaN there hides a bad pixel.
        refiner.clear()
        light = defects.history(camera.residual, camera.width).mean
        background = camera.raw_mean - camera.sign * light * camera.pixel_noise
        volume = _QUIET_FRAMES * background.size * math.exp(2)
        strength = max(refiner.levels.faintest(), _DIMMEST * usual)
        target = search.target_for(refiner.levels, spot.psf, spot.step, volume, strength)
        odds = Odds(camera.residual.shape[1:], camera.width, target)
        shape = view.source.shape[1:]
        return cls(0, shape, camera.for_one_frame(), background, odds, Live.none(), usual)

    def update(self, frame: ArrayLike) -> "LiveTracker":
        """Return the state after one more frame. This state stays as it is."""
        frame = np.asarray(frame, float)
        if frame.shape != self._shape:
            raise PlantedError(f"The frame has shape {frame.shape}, not {self._shape}.")
        camera, odds = self._camera.for_one_frame(), copy.deepcopy(self._odds)
        pixels = defects.without_padding(np.atleast_2d(np.where(np.isinf(frame), np.nan, frame)))
        pixels = bin_pixels(pixels, camera.binning)
        camera.frames[0] = (pixels - self._background) / camera.pixel_noise * camera.sign
        # Follow flicker and bleaching, with the known spots out of the way meanwhile.
        known = records.join([self._live.points])
        known["frame"] = 0
        rows, lifted = np.arange(len(known)), records.join([known])
        lifted["presence"] = 0
        spots.redraw(camera.residual, camera.width, lifted, known, rows, odds.work)
        # What a bright spot leaves by moving would pass for background, or for stripes.
        middle = np.nanmedian(camera.frames) if np.isfinite(camera.frames).any() else 0.0
        reach = 4 * clipped_rms(camera.frames - middle)
        peaks = camera.frames - np.clip(camera.frames, middle - reach, middle + reach)
        camera.frames -= peaks
        camera.flatten()
        camera.frames += peaks
        spots.redraw(camera.residual, camera.width, known, lifted, rows, odds.work)
        live = search.advance(self._live, odds, camera.residual[0], self.frames_seen, known[:0])
        live = _merged(live, self._usual)
        return replace(self, frames_seen=self.frames_seen + 1, _odds=odds, _live=live)

    @property
    def table(self) -> pd.DataFrame:
        """The particles in the latest frame, with the columns of `planted.track` but no samples."""
        points = records.select(self._live.points, self._live.ages[:, 0] > _CONFIRMED)
        frame, points["frame"] = points["frame"].copy(), 0
        amplitude = self._camera.amplitudes(points)
        self._camera.unskew(points)
        self._camera.unbin(points)
        axes = "yx"[-len(self._shape) :]
        return pd.DataFrame(
            {"frame": frame}
            | {name: points[name] for name in axes}
            | {"particle": points["track"]}
            | {f"{name}_sd": np.sqrt(points[f"{name}_var"]) for name in axes}
            | {"presence": points["presence"], "amplitude": amplitude}
        )


def _merged(live: Live, usual: float) -> Live:
    """Give a spot that two tracks have come to share back to the older one."""
    points, kept = live.points, np.ones(len(live.points), bool)
    pairs = records.neighbours(points, _NEAR * points["width"].max(initial=0))
    for older, younger in np.sort(pairs[points["presence"][pairs].min(axis=1) > 0.5]):
        less, more = np.sort(points["strength"][[older, younger]])
        if kept[older] and kept[younger] and (less + more < 1.3 * usual or less < 0.25 * more):
            points["strength"][older] += points["strength"][younger]
            kept[younger] = False
    return Live(records.select(points, kept), live.beliefs[kept], live.ages[kept], live.started)
