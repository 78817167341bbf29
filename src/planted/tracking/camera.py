"""From what a camera recorded to a residual: flat, with the same noise everywhere, sd about one."""

import copy
import functools
import math
from typing import Any

import numpy as np

from planted.core.jit import bare_kernel
from planted.core.lanes import LANES
from planted.core.threads import slices, thread_map
from planted.tracking import background, defects, noise
from planted.tracking.filters import Blur, sample
from planted.tracking.levels import Levels, clipped_rms
from planted.tracking.settings import Given, bin_pixels
from planted.tracking.spots import spot_norm

USUAL_PSF = 1.5
"""Sets the background's resolution until the spots have been measured."""


class Footage:
    """A stretch of movie, whitened for spots of about this `psf`.

    Attributes
    ----------
    binning : int
        Wide spots are tracked in pixels that each average this many along an axis.
    residual : (T, H, more than W) float32
        With spare zeros on the right; `frames` is the same without them.
    frame_noise, pixel_noise : (T,), (H, W)
        Their product turns the residual's units back into the data's.
    """

    def __init__(self, raw: Any, span: slice, given: Given, psf: float) -> None:
        self.binning = max(1, min(int(psf / 1.75), raw.shape[2] // 16))
        self.given = given.binned(self.binning)
        self.psf, self.sign = max(psf / self.binning, USUAL_PSF), 1
        self.notes: dict[str, Any] = {}
        length = span.stop - span.start
        height, self.width = max(raw.shape[1] // self.binning, 1), raw.shape[2] // self.binning
        # An odd number of vectors a row keeps the rows of a patch from sharing cache sets.
        padded = LANES * ((self.width - 1) // LANES + 2 | 1)
        self.residual = np.zeros((length, height, padded), np.float32)
        self.frames = self.residual[..., : self.width]
        self.dimensions = 2 if height > 1 else 1
        self.stripes = [False, False]
        self._copy(raw, span)
        self._whiten()

    def _copy(self, raw: Any, span: slice) -> None:
        """Convert to float32 about the data's own level and scale, so that no digits are lost."""
        middle = np.asarray(raw[(span.start + span.stop) // 2], float)
        finite = middle[np.isfinite(middle)][:: 1 + middle.size // 10_007]
        level = float(np.median(finite)) if finite.size else 0.0
        span_of_values = float(np.abs(finite - level).max(initial=0)) or abs(level) or 1.0
        self.unit = span_of_values * (clipped_rms((finite - level) / span_of_values) or 1.0)
        offset = level if self.given.background is None else self.given.background
        real = np.float32 if np.can_cast(raw.dtype, np.float32) else np.float64
        offset = self.offset = np.broadcast_to(offset, self.frames.shape[1:]).astype(real, "C")

        def convert(part: slice) -> None:
            piece = defects.without_padding(raw[span.start + part.start : span.start + part.stop])
            piece = np.ascontiguousarray(bin_pixels(piece, self.binning), real)
            _convert(piece, offset, real(1 / self.unit), self.residual[part])

        thread_map(convert, slices(len(self.frames), 1 + self.frames.size // 2**20))
        if self.given.hidden is not None:
            self.hide(self.given.hidden)

    def _whiten(self) -> None:
        """Take out the background and the camera's artefacts, and even out the noise."""
        if (level := defects.ceiling(self.frames[:: 1 + self.frames.size // 2**21])) is not None:
            defects.remove_glare(self.residual, self.width, level, self.psf)
            self.notes["saturated"] = True
        pixels = defects.history(self.residual, self.width)
        self.raw_mean = pixels.mean.astype(float) * self.unit + self.offset
        self.hide(defects.blank(pixels))
        if dither := noise.add_dither(self.frames):
            pixels = defects.history(self.residual, self.width)
        self.dither = dither * self.unit
        static, gain = self.flatten(pixels)
        self.static = static.astype(float) * self.unit + self.offset
        pairs = sample(self.frames, 2, 200_000)
        grain = clipped_rms(np.diff(pairs, axis=1)) / math.sqrt(2)
        grain = max(grain, defects.roughness(pairs.reshape(-1, pairs.shape[-1])))
        if grain > 0:
            flat = pixels._replace(
                mean=(pixels.mean - static) * gain, variance=pixels.variance * gain**2
            )
            self.hide(hot := defects.hot(flat, grain))
            flashes = defects.remove_flashes(self.residual, self.width, grain)
            # Stripes are judged only now, since a hot pixel would pass for one.
            if hot.any() or flashes > 20 or any(self.stripes):
                self.stripes = [False, False]
                self.flatten()
            self.notes |= {"bad_pixels": int(hot.sum()), "flashes": flashes}

    def hide(self, pixels: np.ndarray) -> None:
        """Treat these pixels as missing in every frame."""
        if pixels.any():
            self.frames[:, pixels] = np.nan

    def flatten(self, raw: defects.PixelHistory | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Subtract what background is left and, the first time, even out the noise.

        Return the background's mean over time, and each pixel's gain.
        """
        length, height, width = self.frames.shape
        down, across = background.axis(height, self.psf), background.axis(width, self.psf)
        survey = background.survey(self.residual, down, across, noise=raw is not None)
        present = np.isfinite(survey.blocks).mean()
        if raw is not None:
            background.hide_bright_spots(survey, down, across)
        coefficients = background.fit(survey.blocks, down, across)
        if self.given.background is not None:
            coefficients *= 0
        frame_gain, pixel_gain = np.ones(length), np.ones((height, width), np.float32)
        if raw is not None:
            # Compression leaves still regions without noise, but they are no more certain for it.
            variances = survey.variances + defects.roughness(raw.mean) ** 2
            frame_gain, pixel_gain = noise.gains(variances, down, across)
            self.frame_noise, self.pixel_noise = (
                1 / frame_gain,
                self.unit / pixel_gain.astype(float),
            )
        modes_y, modes_x = down.pixel_modes, across.pixel_modes
        rows = survey.rows - coefficients @ modes_x.mean(axis=0) @ modes_y.T
        columns = survey.columns - modes_y.mean(axis=0) @ coefficients @ modes_x.T
        stripes = []
        for index, (means, count) in enumerate(
            [(rows, width * present), (columns, height * present)]
        ):
            if not self.stripes[index] and self.given.background is None:
                self.stripes[index] = background.has_stripes(means * pixel_gain.mean(), count)
            stripes.append(np.nan_to_num(means) * (self.stripes[index] and raw is None))
        if all(self.stripes):
            stripes[1] -= stripes[1].mean(axis=1, keepdims=True)
        gains = frame_gain, pixel_gain
        background.subtract(self.residual, coefficients, down, across, (*stripes,), gains)
        static = modes_y @ coefficients.mean(axis=0) @ modes_x.T
        return static.astype(np.float32), pixel_gain

    def typical_noise(self) -> float:
        """One unit of the residual, in the data's units."""
        return float(np.median(self.pixel_noise[::4, ::4]))

    def describe(self, found: Levels) -> dict[str, Any]:
        """What was learned about the camera, in the data's units."""
        sd = self.pixel_noise * found.grain * self.averaging()
        skew = self.sign * found.skew * self.averaging()
        gain, offset = noise.photon_scale(self.static, sd, skew, self.frames.size)
        if self.dither:
            gain = offset = None
        level = float(np.median(self.static[::4, ::4]))
        return {"background": level, "gain": gain, "offset": offset, "stripes": any(self.stripes)}

    def averaging(self) -> float:
        """The factor by which binning has lowered white noise."""
        return self.binning ** (self.dimensions / 2)

    def _pixels(self, points: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(
            np.clip(np.rint(points[name]).astype(int), 0, size - 1)
            for name, size in zip("yx", self.pixel_noise.shape, strict=True)
        )

    @functools.cached_property
    def _noise_slopes(self) -> list[tuple[str, np.ndarray, np.ndarray]]:
        """The log noise's slope and curvature along each axis; none if the noise is even."""
        if not np.ptp(self.pixel_noise):
            return []
        logs, axes = np.log(self.pixel_noise), range(2 - self.dimensions, 2)
        slopes = {axis: np.gradient(logs, axis=axis) for axis in axes}
        return [("yx"[k], slope, np.gradient(slope, axis=k)) for k, slope in slopes.items()]

    def unskew(self, points: np.ndarray) -> None:
        """Undo the pull of the noise map: dividing by it moves a spot towards the quieter side."""
        places = np.stack([points["y"], points["x"]])
        for name, slope, curvature in self._noise_slopes:
            from scipy import ndimage

            bend = curvature[self._pixels(points)]
            square = 1 / np.maximum(points["width"] ** -2 - bend, points["width"] ** -2 / 2)
            shift = square * ndimage.map_coordinates(slope, places, order=1, mode="nearest")
            points[name] += shift
            points[f"{name}_sample"] += shift

    def amplitudes(self, points: np.ndarray) -> np.ndarray:
        """The spots' peak heights, in the data's units."""
        unit = self.pixel_noise[self._pixels(points)] * self.frame_noise[points["frame"]]
        return points["strength"] / spot_norm(points["width"], self.dimensions) * unit

    def unbin(self, points: np.ndarray) -> None:
        """Turn records from binned pixels to the movie's own."""
        factor = self.binning
        for axis in "yx"[-self.dimensions :] if factor > 1 else "":
            for name in axis, f"{axis}_sample":
                points[name] = points[name] * factor + (factor - 1) / 2
            points[f"v{axis}"] *= factor
            points[f"{axis}_var"] *= factor**2
        for name in "width", "step", "move_step", "spacing":
            points[name] *= factor
        points["move_var"] *= factor**2

    def for_one_frame(self) -> "Footage":
        """The same camera, with one empty frame in place of the movie."""
        other = copy.copy(self)
        other.residual = np.zeros_like(self.residual[:1])
        other.frames = other.residual[..., : self.width]
        other.frame_noise, other.stripes = np.ones(1), list(self.stripes)
        return other

    def face(self, sign: int) -> None:
        """Make spots of this polarity positive."""
        if sign != self.sign:
            self.sign = sign
            parts = slices(len(self.residual))
            thread_map(lambda part: np.negative(self.residual[part], self.residual[part]), parts)

    def remove_texture(self, mean: np.ndarray) -> None:
        """Subtract every pixel's own mean, and with it whatever never moves."""
        self.frames -= np.nan_to_num(mean)
        self.notes["texture_removed"] = True

    def remove_haze(self, width: float) -> None:
        """Subtract from each frame its own blur."""

        def sharpen(part: slice) -> None:
            blur = Blur.mean(self.residual.shape[1:], width)
            haze, share = np.empty((2, *self.residual.shape[1:]), np.float32)
            present = np.zeros_like(haze)
            present[:, : self.width] = np.isfinite(self.frames[part]).any(axis=0)
            blur(present, share)
            share = present / np.maximum(share, 1e-3)
            for plane in self.residual[part]:
                blur(plane, haze)
                plane -= haze * share

        thread_map(sharpen, slices(len(self.residual), 1 + self.residual.size // 2**22))
        self.notes["haze_removed"] = True


@bare_kernel
def _convert(raw: np.ndarray, offset: np.ndarray, scale: float, out: np.ndarray) -> None:
    """Infinite pixels, and those too large to square, become missing."""
    for t in range(raw.shape[0]):
        for y in range(raw.shape[1]):
            source, level, target = raw[t, y], offset[y], out[t, y]
            for x in range(len(source)):
                value = np.float32((source[x] - level[x]) * scale)
                target[x] = value if abs(value) < np.float32(1e12) else np.float32(np.nan)
