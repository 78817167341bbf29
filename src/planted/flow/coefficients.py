"""A regression that takes a table, or one piece of a table after another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from planted.flow import columns, families, priors
from planted.flow.observations import BLOCK
from planted.flow.online import ParticleFlow
from planted.flow.plot import Z95
from planted.flow.wording import verdict

_PRIOR_SD = {"linear": 5.0, "logistic": 1.0, "poisson": 1.0}
_LOG_NOISE = (-1.0, 2.0)
"""The mean and sd of its prior, where the target has an sd of 1."""
_WIDENINGS = 3
_GROWTH = 1.25
"""The history is recorded each time the rows have grown by this factor."""


class Coefficients:
    """The running posterior of a linear, logistic or Poisson regression."""

    flow: ParticleFlow

    def __init__(
        self,
        first: pd.DataFrame,
        model: str,
        target: str,
        *,
        features: Sequence[str] | None,
        positive: str | None,
        prior_sd: float | None,
        particles: int | None,
        whole: bool,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.column, self.rng = model, target, rng
        self.target = families.learn_target(model, first[target], positive)
        self.coding = columns.learn(first, target, features, whole=whole)
        self.names = ["intercept", *self.coding.names()]
        self.size = len(self.names)
        self.notes = list(self.coding.notes)
        self.widths = np.full(self.size, prior_sd or _PRIOR_SD[model])
        self.table, self.rows = first, self._rows(first)
        self.gaps = len(first) - len(self.rows[0])
        # A prior that the data have left far behind would bias them, so it is widened.
        for widenings_left in range(0 if prior_sd else _WIDENINGS, -1, -1):
            self._start(particles)
            reach = np.abs(self.flow.mean[: self.size]) / self.widths
            bias = reach * self.flow.sd[: self.size] / self.widths  # In the posterior's sd.
            strained = (reach > 1.75) & (bias > 0.1)
            if not (strained.any() and widenings_left):
                break
            self.widths[strained] *= 3 * reach[strained]

    def take(self, table: pd.DataFrame) -> None:
        """Update with further rows."""
        self.table, self.rows = table, self._rows(table)
        self.gaps += len(table) - len(self.rows[0])
        self._absorb()

    def replay(self) -> None:
        """Check and correct the posterior, which must have come from one table."""
        self.flow = self.flow.replay(self.rows)

    def estimates(self) -> pd.DataFrame:
        """``parameter, mean, sd, low, high`` in the user's units."""
        table = self._in_user_units(self.flow)
        ends = self.flow.quantile([0.025, 0.975])
        matrix = self.target.scale * self.coding.to_user()
        interval = ends[:, : self.size] * matrix.diagonal()
        intercepts = self.flow.sample(20_000)[:, : self.size] @ matrix[0] + self.target.centre
        interval[:, 0] = np.quantile(intercepts, [0.025, 0.975])
        interval = np.c_[interval, self.target.scale * np.exp(ends[:, self.size :])]
        return table.assign(low=interval[0], high=interval[1])

    def history(self) -> pd.DataFrame:
        """``rows, parameter, mean, sd`` as the rows came in."""
        return pd.concat(self.records, ignore_index=True)[["rows", "parameter", "mean", "sd"]]

    def predictions(self, table: pd.DataFrame | None = None) -> pd.DataFrame:
        """For each row: the mean and sd of a new observation, and an interval for that mean."""
        table = self.table if table is None else table
        features = self.coding.features(table)
        centre = self.target.centre + self.target.scale * features @ self.flow.mean[: self.size]
        spread = features @ self.flow.covariance[: self.size, : self.size]
        width = self.target.scale * np.sqrt(np.sum(spread * features, axis=1))
        expected = families.EXPECTED[self.model]
        nodes, weights = np.polynomial.hermite_e.hermegauss(15)
        with np.errstate(over="ignore", invalid="ignore"):
            values = expected(centre[:, None] + width[:, None] * nodes)
            mean = np.average(values, axis=1, weights=weights)
            doubt = np.average((values - mean[:, None]) ** 2, axis=1, weights=weights)
            low, high = expected(centre - Z95 * width), expected(centre + Z95 * width)
        if self.model == "linear":
            noise = self._in_user_units(self.flow).iloc[-1]
            variance = doubt + noise["mean"] ** 2 + noise["sd"] ** 2
        else:
            variance = mean * (1 - mean) if self.model == "logistic" else doubt + mean
        observed = self.target.read(table[self.column]) if self.column in table else np.nan
        found = {"predicted": mean, "sd": np.sqrt(variance), "low": low, "high": high}
        return pd.DataFrame({"line": table.index, "observed": observed} | found)

    def summary(self) -> dict[str, Any]:
        """The flow's summary, with the evidence in the target's own units."""
        summary = self.flow.summary
        rescaling = summary["observations"] * np.log(self.target.scale)
        kept = {k: v for k, v in summary.items() if k not in ("predict_steps", "clouds", "learned")}
        own = {"log_evidence": summary["log_evidence"] - rescaling, "missing": self.gaps}
        return kept | own | {"prior_sd": self.widths}

    def remarks(self) -> list[str]:
        """What the user should know besides the numbers."""
        lines = [f"The coefficients give {self.target.link}.", *self.notes]
        if self.model == "poisson":
            fit = self.predictions().dropna()
            dispersion = np.mean(((fit["observed"] - fit["predicted"]) / fit["sd"]) ** 2)
            if len(fit) and dispersion > 1.2 + 6 / np.sqrt(len(fit)):
                lines.append(
                    f"The counts vary {dispersion:.1f} times as much as a Poisson model allows: "
                    f"multiply each sd by {np.sqrt(dispersion):.1f}."
                )
        return lines + verdict(self.flow.summary)

    def _rows(self, table: pd.DataFrame) -> tuple[np.ndarray, ...]:
        """The complete rows, shuffled in a way that does not depend on their order in the table."""
        features = self.coding.features(table)
        values = self.target.read(table[columns.named(table, self.column)])
        keys = features @ self.rng.normal(size=self.size) + np.arcsinh(values)
        order = self.rng.permutation(np.argsort(keys)[: np.isfinite(keys).sum()])
        return families.rows(self.model, self.target, features[order], values[order])

    def _start(self, particles: int | None) -> None:
        means, widths = np.zeros(self.size), self.widths
        if self.model == "linear":
            means, widths = np.append(means, _LOG_NOISE[0]), np.append(widths, _LOG_NOISE[1])
        prior = priors.gaussian(means, np.diag(widths**2))
        likelihood = families.LIKELIHOODS[self.model]
        self.flow = ParticleFlow(likelihood, prior, particles=particles, clouds=1, rng=self.rng)
        self.records: list[pd.DataFrame] = []
        self.recorded = 0
        # The posterior after the first few rows is only drawn: one whole block is more accurate.
        for count in (4, 8, 16, 32, 64, 128):
            if self.size < count < len(self.rows[0]):
                self._record(self._updated(slice(count)))
        self._absorb()

    def _absorb(self) -> None:
        done = 0
        while done < len(self.rows[0]):
            stop = BLOCK * (1 + int(_GROWTH * done / BLOCK))
            self.flow, done = self._updated(slice(done, stop)), stop
            self._record(self.flow)

    def _updated(self, span: slice) -> ParticleFlow:
        return self.flow.update_all(tuple(a[span] for a in self.rows), block=BLOCK, shuffle=False)

    def _record(self, flow: ParticleFlow) -> None:
        """Keep the latest estimate, and earlier ones so sparsely that memory grows as a log."""
        seen = flow.summary["observations"]
        if len(self.records) > 1 and self.recorded < 1.1 * self.records[-2]["rows"].iloc[0]:
            self.records.pop()
        self.recorded = seen
        self.records.append(self._in_user_units(flow).assign(rows=seen))

    def _in_user_units(self, flow: ParticleFlow) -> pd.DataFrame:
        matrix = self.target.scale * self.coding.to_user()
        names, mean = list(self.names), matrix @ flow.mean[: self.size]
        mean[0] += self.target.centre
        sd = np.sqrt(np.diag(matrix @ flow.covariance[: self.size, : self.size] @ matrix.T))
        if self.model == "linear":
            noise = self.target.scale * np.exp(flow.mean[-1] + flow.sd[-1] ** 2 / 2)
            names.append("noise (sd)")
            mean, sd = np.r_[mean, noise], np.r_[sd, noise * np.sqrt(np.expm1(flow.sd[-1] ** 2))]
        return pd.DataFrame({"parameter": names, "mean": mean, "sd": sd})
