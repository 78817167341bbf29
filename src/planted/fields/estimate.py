"""What the methods for grids, series and scattered points are given, and hand back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Checked input. `values` has NaN in gaps, and `shape` is the field's."""

    values: np.ndarray
    shape: tuple[int, ...]
    noise: np.ndarray | None
    kernel: np.ndarray | None
    operator: "LinearOperator | None"
    nonlinearity: float | None
    model: str | None
    spectrum: Callable[[np.ndarray], np.ndarray] | None
    outliers: bool
    samples: int
    profile: np.ndarray | None = None
    """Where the noise is not given but is seen to vary, its sd up to a factor."""

    def errors(self) -> np.ndarray:
        """The sd of each value's noise: up to a factor, unless `noise` is given."""
        if self.noise is not None:
            return self.noise
        return np.broadcast_to(1.0, self.values.shape) if self.profile is None else self.profile

    def needs_grid(self) -> bool:
        """Whether it asks for something that only the method for grids can do."""
        given = self.kernel is not None or self.spectrum is not None
        return given or self.nonlinearity != 0 or self.model == "lognormal"


@dataclass(kw_only=True)
class Estimate:
    """A posterior in the data's units.

    `mean`, `sd` and `samples` describe the field. `fitted`, `residual`, `outliers` and `noise` have
    one entry for each datum; `residual` is scaled so that the model expects it to have unit sd.
    """

    mean: np.ndarray
    sd: np.ndarray
    samples: np.ndarray
    fitted: np.ndarray
    residual: np.ndarray
    outliers: np.ndarray
    noise: np.ndarray
    spectrum: pd.DataFrame = field(default_factory=pd.DataFrame)
    learned: dict[str, Any] = field(default_factory=dict)
