"""The result of `track_tone`, and its pictures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from planted.core.report import COLORS, Section
from planted.core.result import Result
from planted.tones.spectra import powers

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMNS = 1400
_ROWS = 500
_MOST_SAMPLES = 2**21


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tone(Result):
    """The track of a tone.

    Attributes
    ----------
    spectrogram : (frames, frequencies)
        The unfiltered power in dB, over the part of the recording where the tone is clearest.
    extent : list
        Its first and last time (s), and its lowest and highest frequency (Hz).
    """

    kind: ClassVar[str] = "tones.Tone"
    title: ClassVar[str] = "Tone"

    spectrogram: np.ndarray
    extent: list[float]

    def describe(self) -> list[str]:
        summary = self.summary
        lines = [f"No tone found in {summary['duration']:,.1f} s."]
        if summary["found"]:
            low, high = summary["frequency_range"]
            stretches, harmonics = summary["particles"], summary["harmonics"]
            lines = [
                f"Found a tone from {low:.5g} to {high:.5g} Hz, sounding for "
                f"{min(summary['sounding'], summary['duration']):,.1f} of "
                f"{summary['duration']:,.1f} s in {stretches:,} stretch{'es' * (stretches > 1)}.",
                f"Its frequency is known to about {self.table['frequency_sd'].median():.2g} Hz, "
                f"from {harmonics} harmonic{'s' * (harmonics > 1)} and a window of "
                f"{summary['window']:.3g} s.",
            ]
        if fixed := summary["fixed_lines"]:
            more = f" and {len(fixed) - 6} more" if len(fixed) > 6 else ""
            listed = ", ".join(f"{line:.1f}" for line in fixed[:6])
            lines.append(f"Fixed lines were treated as background: {listed} Hz{more}.")
        return lines

    def draw(self, figure: "Figure") -> None:
        if not self.summary["found"]:
            self._draw_spectrogram(figure.subplots())
            return
        above, below = figure.subplots(2, sharex=True, sharey=True)
        self._draw_spectrogram(above)
        self._draw_spectrogram(below)
        above.set_xlabel("")
        self._draw_track(below, self.table[self.table["time"].between(*self.extent[:2])])

    def sections(self) -> list[Section]:
        if not self.summary["found"]:
            return [Section("Spectrogram", "The start of the recording, unfiltered.", self.draw)]
        text = "The recording where the tone is clearest: unfiltered, and with the track on it."
        note = "The band is a 95% interval. The line is left out where the tone is probably silent."
        return [
            Section("Spectrogram", text, self.draw, (9.0, 6.0)),
            Section("The whole track", note, self._draw_whole),
        ]

    def _draw_spectrogram(self, axes: "Axes") -> None:
        low, high = np.quantile(self.spectrogram, [0.4, 0.999])
        axes.imshow(
            self.spectrogram.T,
            extent=tuple(self.extent),  # type: ignore[arg-type]
            origin="lower",
            aspect="auto",
            cmap="gray_r",
            vmin=max(low, high - 60),
            vmax=high,
        )
        axes.set(xlabel="time (s)", ylabel="frequency (Hz)")

    def _draw_track(self, axes: "Axes", rows: pd.DataFrame) -> None:
        heard = (rows["presence"] > 0.5) & (rows["particle"].diff() != 1)
        axes.plot(rows["time"], rows["frequency"].where(heard), color=COLORS[1], linewidth=1.2)

    def _draw_whole(self, figure: "Figure") -> None:
        rows = self.table[:: max(1, len(self.table) // 20_000)]
        track, presence = figure.subplots(2, sharex=True, height_ratios=[4, 1])
        self._draw_track(track, rows)
        track.set(ylabel="frequency (Hz)", ylim=track.get_ylim())
        joined = rows["particle"].diff().fillna(0) == 0
        low, high = (rows["frequency"] + sign * 1.96 * rows["frequency_sd"] for sign in (-1, 1))
        heard = joined & (rows["presence"] > 0.5)
        track.fill_between(rows["time"], low, high, where=heard, alpha=0.3, linewidth=0)
        presence.fill_between(rows["time"], rows["presence"], where=joined, linewidth=0)
        presence.set(xlabel="time (s)", ylabel="presence", xlim=(0, self.summary["duration"]))


def excerpt(
    read: Callable[[slice], np.ndarray],
    rate: float,
    summary: dict[str, Any],
    rows: pd.DataFrame | None,
) -> tuple[np.ndarray, list[float]]:
    """A spectrogram in dB, small enough to keep, from just before the first of `rows`."""
    count = round(summary["duration"] * rate)
    window = round(summary["window"] * rate) if rows is not None else min(1024, count // 4)
    length = min(count, _COLUMNS * window, _MOST_SAMPLES)
    start = 0 if rows is None else round(rows["time"].iloc[0] * rate) - length // 20
    start = max(min(start, count - length), 0)
    hop = max(1, window // 4, length // _COLUMNS)
    samples = np.nan_to_num(read(slice(start, start + length)), posinf=0, neginf=0)
    samples = (samples - samples.mean()) / (np.ptp(samples) or 1)
    power = powers(samples.astype(np.float32), window, hop, 2)
    cell, low, high = rate / window / 2, 0, power.shape[1]
    if rows is not None:
        lowest, highest = (value / cell for value in summary["frequency_range"])
        room = max(40, (highest - lowest) / 2)
        low = max(int(lowest - room), 0)
        high = min(int(highest * min(summary["harmonics"], 3) + room), high)
    pooled = np.maximum.reduceat(
        power[:, low:high], range(0, high - low, 1 + (high - low) // _ROWS), 1
    )
    first = (start + (window - hop) / 2) / rate
    extent = [first, first + len(power) * hop / rate, (low - 0.5) * cell, (high - 0.5) * cell]
    return 10 * np.log10(pooled + np.float32(1e-20)), extent
