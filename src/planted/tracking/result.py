"""What `track` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from planted.core.report import Section
from planted.core.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tracks(Result):
    """Every particle's track. `table` has a row for each particle in each frame.

    Attributes
    ----------
    per_particle : DataFrame or None
        A row for each particle: its frames, amplitude, width, velocity and diffusion.
    msd : DataFrame or None
        The mean squared displacement by lag, summed over the axes, with the drift removed.
    drift : (T, axes)
        How far the stage has moved since the first frame, in pixels.
    preview, preview_frames, preview_place
        Some of the frames as bytes; their numbers; and their top, left and binning.
    spots : (kinds, side, side) or None
        The image of each kind of spot that was learned, with a peak of 1 or −1.
    residual : (2, H, W) or None
        In one frame, or in some lines of a kymograph: the fitted spots, and what they leave.
    truth : DataFrame or None
        The planted tracks, in the demo.
    """

    kind = "tracking.Tracks"
    title = "Particle tracks"

    per_particle: pd.DataFrame | None
    msd: pd.DataFrame | None
    drift: np.ndarray
    preview: np.ndarray
    preview_frames: np.ndarray
    preview_place: list[int]
    truth: pd.DataFrame | None = None
    spots: np.ndarray | None = None
    residual: np.ndarray | None = None

    def describe(self) -> list[str]:
        summary = self.summary
        frames, count = summary["shape"][0], summary["particles"]
        where = f"{frames:,} frames" + (f" of {summary['source']}" if summary.get("source") else "")
        if not (summary["found"] or summary.get("fits", True)):
            return [
                f"The model does not describe the {where}: they hold much that is neither noise, "
                "a fixed background nor spots. Nothing was tracked.",
                *self._remarks(),
            ]
        if not summary["found"]:
            return [f"Nothing found in {where}.", *self._remarks()]
        if not summary.get("fits", True):
            return [
                f"The model does not describe the {where}: around the spots, it leaves "
                f"{summary['misfit']:.0%} of what they explain.",
                f"The {count:,} tracks in the table may be parts of larger things, so no diffusion "
                "is given. See the residual in the report.",
                *self._remarks(),
            ]
        snr = summary["amplitude"] / summary["noise"]
        lines = [
            f"Found {count:,} {summary['polarity']} particle{'s' * (count > 1)} in {where}.",
            f"A typical spot has an sd of {summary['psf']:.2f} px and a peak of {snr:.2g} times "
            f"the noise, and is located to {self.table['x_sd'].median():.2g} px.",
            self._diffusion(
                *(
                    ("_um2_per_s", "µm²/s")
                    if "diffusion_um2_per_s" in summary
                    else ("", "px²/frame")
                )
            ),
        ]
        if "score" in summary:
            lines.append(
                "Against the truth: F1 {f1:.3f}, IDF1 {idf1:.3f}; 95% intervals hold "
                "{coverage:.1%} of the positions.".format(**summary["score"])
            )
        return lines + self._remarks()

    def _diffusion(self, suffix: str, unit: str) -> str:
        if self.summary["diffusion"] is None:
            return "Too few spots last beyond one frame to give a diffusion."
        interval = self.summary[f"diffusion_interval{suffix}"]
        how = "95%: {:.3g} to {:.3g}".format(*interval) if interval else "from the step given"
        return f"Diffusion: {self.summary[f'diffusion{suffix}']:.3g} {unit} ({how})."

    def _remarks(self) -> list[str]:
        summary = dict(self.summary)
        if summary["flashes"] < 3 + 1e-6 * np.prod(summary["shape"], dtype=float):
            del summary["flashes"]  # Noise alone gives as many.
        remarks = {
            "bad_pixels": "hot or dead pixels ({:,})",
            "flashes": "pixels hit by single flashes ({:,})",
            "saturated": "any large saturated regions",
            "stripes": "read-out stripes",
            "texture_removed": "a fixed texture",
            "haze_removed": "a haze",
        }
        removed = [text.format(summary[key]) for key, text in remarks.items() if summary.get(key)]
        lines = [f"Left out: {', '.join(removed)}."] if removed else []
        if (speed := np.linalg.norm(summary["drift"])) * summary["shape"][0] > 0.5:
            lines.append(f"A drift of {speed:.2g} px/frame is not counted as diffusion.")
        return lines + summary["notes"]

    @property
    def sightings(self) -> pd.DataFrame:
        """The rows of `table` in which the particle is more likely visible than dark."""
        return self.table[self.table["presence"] > 0.5]

    def to_napari(self) -> np.ndarray:
        """Sightings as particle, frame, y, x, for ``viewer.add_tracks``. A kymograph's y is 0."""
        columns = self.sightings.reindex(columns=["particle", "frame", "y", "x"], fill_value=0)
        return columns.sort_values(["particle", "frame"]).to_numpy(float)

    def to_trackmate(self, path: str | Path, *, image: str | Path | None = None) -> None:
        """Write XML that Fiji opens with Plugins > Tracking > Load a TrackMate file.

        `image` is the movie's file, on which TrackMate then shows the tracks.
        """
        from planted.files.trackmate import write_trackmate

        scales = {name: self.summary[name] for name in ("pixel_size", "frame_interval", "shape")}
        radius = 2**0.5 * (self.summary["psf"] or 1)
        write_trackmate(self.sightings, path, radius=radius, image=image, **scales)

    def export(self, folder: Path) -> None:
        if self.summary["found"]:
            self.to_trackmate(folder / "trackmate.xml")

    def draw(self, figure: "Figure") -> None:
        from planted.tracking import plot

        plot.overview(figure, self)

    def sections(self) -> list[Section]:
        from planted.tracking import page

        return page.sections(self)
