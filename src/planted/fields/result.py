"""The result of `reconstruct`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from planted.core.report import Section
from planted.core.result import Result
from planted.fields.estimate import Estimate
from planted.files.image import Measurements

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MODELS = {
    "linear": "a Gaussian field",
    "lognormal": "a log-normal field",
    "edges": "a field with sharp features",
    "quadratic": "a Gaussian field behind a quadratic response",
    "independent": "more scatter than the noise explains, but none that neighbours share",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reconstruction(Result):
    """A field's posterior.

    Attributes
    ----------
    table : DataFrame
        For a series or scattered points, the coordinates with ``mean`` and ``sd``. For an image or
        a volume, the spectrum.
    mean, sd : array
        The field and its uncertainty, which does not include the noise.
    samples : array
        Draws from the posterior, along a new first axis.
    data, fitted, residual : array
        What was measured, what the mean predicts there, and their difference scaled to unit sd.
    coordinates : DataFrame
        Those of the data; empty for a grid.
    spectrum : DataFrame
        ``frequency``, the field's ``power`` and the ``noise`` floor; except for scattered points,
        also the data's power as ``measured`` and as the model ``expected``.
    outliers : DataFrame
        The values that were set aside: where, ``value`` and ``fitted``.
    """

    kind: ClassVar[str] = "fields.Reconstruction"
    title: ClassVar[str] = "Reconstruction"

    mean: np.ndarray
    sd: np.ndarray
    samples: np.ndarray
    data: np.ndarray
    fitted: np.ndarray
    residual: np.ndarray
    coordinates: pd.DataFrame
    spectrum: pd.DataFrame
    outliers: pd.DataFrame
    origin: dict[str, Any] = field(default_factory=dict)
    """What the input file said of itself, so that the answer can be written in its format."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def assemble(
        cls,
        estimate: Estimate,
        data: np.ndarray,
        where: pd.DataFrame | None,
        wanted: pd.DataFrame | None,
        source: Measurements | None,
        settings: dict[str, Any],
    ) -> "Reconstruction":
        """Label an estimate. `where` and `wanted` are the coordinates of the data and the field."""
        if wanted is None and estimate.mean.ndim == 1:
            wanted = pd.DataFrame({"index": np.arange(len(estimate.mean))})
        table = estimate.spectrum
        if wanted is not None:
            table = _beside(wanted, mean=estimate.mean.ravel(), sd=estimate.sd.ravel())
        elif table.empty:
            table = pd.DataFrame(columns=["frequency", "power"], dtype=float)
        lone = np.nonzero(estimate.outliers)
        axes = ["index"] if data.ndim == 1 else list("zyx"[-data.ndim :])
        places = pd.DataFrame(dict(zip(axes, lone, strict=True)))
        if where is not None:
            places = _beside(
                where.iloc[lone[0]].drop(columns="index", errors="ignore"), index=lone[0]
            )
        used = np.isfinite(estimate.residual) & ~estimate.outliers
        good, noise = estimate.residual[used], estimate.noise[used]
        low, typical, high = np.nanquantile(noise, [0.02, 0.5, 0.98])
        summary = {"found": estimate.learned["found"], "noise": typical} | estimate.learned
        if high > 1.2 * low:
            summary["noise_range"] = [low, high]
        summary |= {"outliers": len(places), "residual_sd": np.sqrt(np.mean(good**2))}
        if source is not None and source.origin.get("unit"):
            summary["unit"] = source.origin["unit"]
        return cls(
            table=table,
            summary=summary,
            settings=settings,
            mean=estimate.mean,
            sd=estimate.sd,
            samples=estimate.samples,
            data=data,
            fitted=estimate.fitted,
            residual=estimate.residual,
            coordinates=pd.DataFrame() if where is None else where,
            spectrum=estimate.spectrum,
            outliers=_beside(places, value=data[lone], fitted=estimate.fitted[lone]),
            origin={} if source is None else source.origin,
            notes=[] if source is None else list(source.notes),
        )

    def describe(self) -> list[str]:
        """The verdict, the noise and the error, and anything that deserves a second look."""
        summary = self.summary
        unit = f" {summary['unit']}" if "unit" in summary else ""
        known = np.count_nonzero(np.isfinite(self.data))
        extent = f"{known:,} values ({1 - known / self.data.size:.0%} missing)"
        if summary["found"]:
            lines = [f"Found {_MODELS[summary['model']]} in {extent}."]
        else:
            lines = [f"Found no field: {extent} look like independent noise about a constant."]
        lines.append(
            f"The noise is {summary['noise']:.3g}{unit}, and the typical error of the result "
            f"{np.nanmedian(self.sd):.3g}{unit}."
        )
        if "noise_range" in summary:
            low, high = summary["noise_range"]
            lines.append(
                f"The noise varies from place to place, from {low:.3g} to {high:.3g}{unit}."
            )
        if "nonlinearity" in summary:
            lines.append(
                f"The nonlinearity is {summary['nonlinearity']:.3g} ({summary['solution']})."
            )
        if periods := [f"{line['period']:.6g}" for line in summary.get("lines", [])]:
            dated = self.coordinates.dtypes.iloc[0].kind == "M"
            days = " days" if dated else f", in units of {self.coordinates.columns[0]}"
            which = "lines at periods" if len(periods) > 1 else "a line at a period"
            lines.append(f"The spectrum has {which} of {', '.join(periods)}{days}.")
        if summary["outliers"]:
            lines.append(f"{summary['outliers']:,} outlier(s) were set aside, and are listed.")
        if summary["residual_sd"] > 1.1 + 3 / known**0.5:
            lines.append(
                f"The residuals are {summary['residual_sd']:.2g} times as large as expected. "
                "Check the noise and the psf, or leave the noise to be learned."
            )
        if self.settings["psf"] and np.nanmedian(self.sd) > 2 * np.nanstd(self.data):
            lines.append(
                "The error bars are wider than the data. Check that the psf is not too wide."
            )
        if not summary.get("converged", True):
            lines.append(
                "The fit did not settle, so the error bars are approximate. If the data have "
                "almost no noise, give a larger noise."
            )
        return lines + self.notes

    def draw(self, figure: "Figure") -> None:
        """The data, the mean and the sd."""
        from planted.fields import plot

        plot.overview(figure, self)

    def sections(self) -> list[Section]:
        """The field, its spectrum, a check of the residuals, and any outliers."""
        from planted.fields import plot

        return plot.sections(self)

    def export(self, folder: Path) -> None:
        """Write the mean and the sd in the format of the input."""
        from planted.files import image_writing

        if self.origin.get("format") == "light curve":
            image_writing.write_light_curve(folder / "mean.fits", self.table, self.origin)
        elif (
            self.origin.get("format") not in (None, "table") and self.mean.shape == self.data.shape
        ):
            image_writing.write_pair(folder, self.mean, self.sd, self.origin)
        elif self.mean.ndim > 1:
            image_writing.write_pair(folder, self.mean, self.sd, {"format": "npy"})


def _beside(places: pd.DataFrame, **columns: np.ndarray) -> pd.DataFrame:
    """Add columns, renaming any coordinate that has one of their names."""
    names = {name: f"{name}_coordinate" for name in columns}
    return places.rename(columns=names).reset_index(drop=True).assign(**columns)
