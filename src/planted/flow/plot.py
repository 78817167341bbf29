"""Pictures of a posterior: each parameter now, and over time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from planted.core.report import COLORS, Section, literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS = 6
_MOST_POINTS = 2000
Z95 = 1.959963984540054


def marginals(figure: "Figure", names: Sequence[str], draws: np.ndarray) -> None:
    """A histogram of each of the first few parameters."""
    for axes, name, values in zip(_panels(figure, len(names)), names, draws.T, strict=False):
        span = np.quantile(values, [0.001, 0.999])
        axes.stairs(*np.histogram(values, 50, tuple(span)), fill=True)
        axes.set(xlabel=literal(name), yticks=[])
        axes.spines["left"].set_visible(False)


def history_section(history: pd.DataFrame, along: str, *, log: bool = False) -> Section:
    """The first few parameters of `history` against its column `along`."""
    count = history["parameter"].nunique()
    which = f", for {_MOST_PANELS} of the {count} parameters" if count > _MOST_PANELS else ""

    def draw(figure: "Figure") -> None:
        groups = history.groupby("parameter", sort=False)
        for axes, (name, rows) in zip(_panels(figure, count), groups, strict=False):
            band(axes, rows[along], rows["mean"], rows["sd"])
            axes.set_title(literal(name))
            if log:
                axes.set_xscale("log")
                # Powers of ten and minor ticks would take longer to draw than the fit took.
                axes.xaxis.set_major_formatter("{x:,.0f}")
                axes.minorticks_off()
        figure.supxlabel(along, fontsize="medium")

    return Section("The posterior over time", f"The mean and 1.96 sd either side{which}.", draw)


def band(axes: Any, x: Any, mean: Any, sd: Any, label: str | None = None) -> None:
    """A line with its 95% band, thinned to what a picture can show."""
    stride = max(1, len(mean) // _MOST_POINTS)
    x, mean, sd = (np.asarray(values)[::stride] for values in (x, mean, sd))
    axes.fill_between(x, mean - Z95 * sd, mean + Z95 * sd, color=COLORS[0], alpha=0.2, linewidth=0)
    axes.plot(x, mean, color=COLORS[0], label=label)


def _panels(figure: "Figure", count: int) -> list[Any]:
    count = min(count, _MOST_PANELS)
    rows = 1 if count <= 3 else 2
    return [figure.add_subplot(rows, -(-count // rows), index + 1) for index in range(count)]
