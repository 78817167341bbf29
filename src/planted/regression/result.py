"""The result of `regress`: its words, its pictures and its predictions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from planted.core.errors import PlantedError
from planted.core.report import Section, literal
from planted.core.result import Result
from planted.regression import inputs

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SHOWN = 20
_POINTS = 5000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Regression(Result):
    """A fitted regression.

    `table` has a row for each column of X, in its order and units: the ``feature``, the posterior
    ``mean`` and ``sd`` of its coefficient, and the probability of its ``inclusion``. For labels,
    a positive coefficient favours the second of ``summary["classes"]``.

    Attributes
    ----------
    observed, fitted : array, shape (rows,)
        y, with labels as ±1, and the linear predictor, for the rows that were used.
    columns : DataFrame
        The ``source`` column of each feature, its ``spread`` and, for an indicator, its ``level``
        and the ``reference`` level that it is compared with.
    """

    kind = "regression.Regression"
    title = "Sparse regression"

    columns: pd.DataFrame
    observed: np.ndarray
    fitted: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        """The linear predictor for new rows: the expected y, or for logistic fits the log odds."""
        table, sources = inputs.as_table(X), self.columns["source"].unique()
        if not isinstance(X, pd.DataFrame) and table.shape[1] == len(sources):
            table.columns = sources
        if not set(sources) <= set(table.columns) or (
            not isinstance(X, pd.DataFrame) and table.shape[1] != len(sources)
        ):
            raise PlantedError(f"X must have the {len(sources):,} columns that were fitted.")
        matrix = inputs.encode(table, self.columns)
        return self.summary["intercept"] + matrix @ self.table["mean"].to_numpy()

    def _strongest(self) -> pd.DataFrame:
        strength = self.table["mean"].abs() / self.table["sd"]
        return self.table.loc[strength.fillna(0).sort_values(ascending=False).index[:_SHOWN]]

    def _effects(self) -> list[str]:
        groups = self.summary["joint_effects"]
        shared = [name for group in groups for name in group["features"]]
        likely = (self.table["inclusion"] > 0.9) & ~self.table["feature"].isin(shared)
        lines = []
        if likely.any():
            count = inputs.counted(int(likely.sum()), "column")
            lines.append(f"There is an effect, with probability over 0.9, in {count}:")
        elif not groups:
            lines.append("No single column has an effect with probability over 0.9.")
        rows = self._strongest().join(self.columns["reference"])
        for row in rows[likely[rows.index]].head(5).itertuples():
            against = "" if pd.isna(row.reference) else f", against {row.reference}"
            lines.append(f"  {row.feature}: {row.mean:.4g} ± {row.sd:.2g}{against}")
        if likely.sum() > 5:
            lines.append(f"  and {likely.sum() - 5:,} more")
        for group in groups[:5]:
            lines.append(
                f"{inputs.listed(group['features'])} are too alike to tell apart. Their joint "
                f"effect is {group['mean']:.4g} ± {group['sd']:.2g} for each unit of the first."
            )
        return lines

    def describe(self) -> list[str]:
        summary = self.summary
        size = f"{summary['rows']:,} rows and {inputs.counted(len(self.table), 'column')}"
        if summary["found"]:
            lines = [
                f"Found a relation in {size} (p = {summary['p_value']:.2g}).",
                *self._effects(),
            ]
        else:
            lines = [f"Nothing found in {size} (p = {summary['p_value']:.2g})."]
        detail = f"Intercept {summary['intercept']:.4g}"
        if summary["noise"] is not None:
            detail += f", noise {summary['noise']:.3g}"
        if summary["classes"]:
            first, second = summary["classes"]
            detail += f", on the {summary['channel']} scale of {second} against {first}"
        lines.append(detail + ".")
        if not summary["converged"]:
            lines.append(
                "The fit did not settle, so its error bars are rough. "
                "Merge columns that are nearly copies, or add rows."
            )
        return lines + summary["notes"]

    def draw(self, figure: "Figure") -> None:
        left, right = figure.subplots(1, 2)
        rows = self._strongest()
        places = np.arange(len(rows))
        left.axvline(0, color="0.7", lw=0.8)
        spread = self.columns["spread"][rows.index]
        left.errorbar(rows["mean"] * spread, places, xerr=1.96 * rows["sd"] * spread, fmt="o", ms=3)
        labels = [f"{literal(x.feature[:30])}  ({x.inclusion:.2f})" for x in rows.itertuples()]
        left.set_yticks(places, labels, fontsize="small")
        left.invert_yaxis()
        left.set(xlabel="effect of one sd of the column, ± 1.96 sd")
        left.set_title("Clearest columns (inclusion probability)")
        self._draw_fit(right)

    def _draw_fit(self, axes: "Axes") -> None:
        if self.summary["classes"]:
            sides = [self.fitted[self.observed == value] for value in np.unique(self.observed)]
            axes.hist(sides, bins=30, histtype="step", lw=1.5, label=["first", "second"])
            names = [literal(name) for name in self.summary["classes"]]
            axes.legend(axes.patches[::-1], names)
            axes.set(xlabel="linear predictor", ylabel="rows", title="The fitted rows, by class")
            return
        step = -(-len(self.fitted) // _POINTS)
        axes.plot(self.fitted[::step], self.observed[::step], ".", ms=3, alpha=0.6)
        axes.set(xlabel="linear predictor", ylabel="observed", title="The fitted rows")

    def sections(self) -> list[Section]:
        text = "A bend or a fan in the fitted rows means that the model is too simple."
        return [Section("Coefficients", text, self.draw, table=self._strongest())]
