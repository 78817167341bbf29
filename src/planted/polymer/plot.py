"""Pictures that several of the polymer's results share."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def space_time(
    axes: "Axes",
    values: np.ndarray,
    sites: np.ndarray,
    path: np.ndarray | None = None,
    *,
    probability: bool = True,
) -> None:
    """Show (steps, sites) `values` with time running right, under the true `path`."""
    from matplotlib.colors import PowerNorm

    axes.imshow(
        values.T,
        origin="lower",
        aspect="auto",
        extent=(0.5, len(values) + 0.5, sites[0] - 0.5, sites[-1] + 0.5),
        cmap="Blues" if probability else "gray_r",
        norm=PowerNorm(0.5, 0, 0.7) if probability else None,
    )
    if path is not None:
        axes.plot(np.arange(1, len(path) + 1), path, color="C1", linewidth=0.6)
    axes.set(xlabel="step", ylabel="site")


def with_errors(axes: "Axes", table: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """Plot a column against another, with bars of one standard error."""
    style.setdefault("fmt", ".-")
    axes.errorbar(table[x], table[y], table[f"{y}_se"], **style)


def guide(axes: "Axes", x: np.ndarray, through: float, power: float, label: str, dash: str) -> None:
    """A power law for the eye, which ends at the height `through`."""
    axes.plot(x, through * (x / x[-1]) ** power, dash, color="k", linewidth=0.8, label=label)
