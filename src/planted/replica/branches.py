"""Every replica-symmetric saddle point at once, with no iteration.

The saddle-point equations are v = mmse(r) and r = α g(v). Read backwards, they give the α at
which a chosen r is a solution: α(r) = r / g(mmse(r)). Where that curve rises, the solution is
stable, and each rise is a branch. Message passing stays on the first branch that reaches α. The
Bayes-optimal estimator is on the branch whose potential A + α H is least, where dA = -r dv/2 and
dH = g dv/2 along the curve. So spinodals are the curve's turning points, and the
information-theoretic threshold is a tie between potentials.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline

from planted.replica.priors import Prior

Fisher = Callable[[np.ndarray, np.ndarray], np.ndarray]

_LOG_SNR = np.arange(-16, 32.1, 0.2)
"""ln r, for a prior of unit variance."""
_FLAT = 1e-7


@dataclass(frozen=True)
class Thresholds:
    """Where the phases meet. All but `weak` are NaN if the error falls smoothly throughout.

    Attributes
    ----------
    information : float
        Beyond this, the best possible estimator has the low error.
    algorithmic : float
        Beyond this, message passing has it too. Between the two lies the hard phase.
    spinodal : float
        Beyond this, the low error is stable: a solver started at the truth stays there.
    weak : float
        Beyond this, message passing does better than the prior alone.
    """

    information: float
    algorithmic: float
    spinodal: float
    weak: float


@dataclass(frozen=True)
class States:
    """The errors that message passing and the best estimator reach, for each α."""

    mse: np.ndarray
    optimal_mse: np.ndarray
    potential: np.ndarray
    """The least A + α H, with both measured from the state that knows nothing."""
    phase: np.ndarray


def phases(mse: np.ndarray, optimal_mse: np.ndarray, short: np.ndarray) -> np.ndarray:
    """Hard where a better estimator exists; else impossible where the data falls `short`."""
    index = np.where(optimal_mse < mse * (1 - 1e-4), 2, short)
    return np.array(["easy", "impossible", "hard"], dtype=object)[index]


class Branches:
    """The curve of saddle points, as splines in t = ln r.

    Parameters
    ----------
    prior : Prior
    fisher : function
        g(overlap, variance).
    revealed : float
        The fraction of samples that are exact. With any, the potential of perfect recovery is
        infinite, and changes sign where they outnumber the signal's continuous entries.
    """

    def __init__(self, prior: Prior, fisher: Fisher, revealed: float = 0.0) -> None:
        self.prior = prior
        t = _LOG_SNR - np.log(prior.variance)
        variance = prior.mmse(np.exp(t))
        kept = np.minimum.accumulate(variance) > 1e-30 * prior.variance
        self.t, variance = t[kept], variance[kept]
        information = fisher(prior.second_moment - variance, variance)
        log_alpha = self.t - np.log(information)
        self.curve = make_interp_spline(self.t, np.stack([log_alpha, np.log(variance)], 1), k=5)
        change = variance * self.curve(self.t, 1)[:, 1] / 2
        slopes = np.stack([-np.exp(self.t) * change, information * change], 1)
        self.terms = make_interp_spline(self.t, slopes, k=5).antiderivative()
        self.branches = self._rises(log_alpha)
        self.exact = prior.dimension / revealed if revealed else np.inf
        self.jumps_to_exact = bool(revealed) and len(self.branches[-1][0]) == 1
        # A symmetry makes r = 0 a solution, which α(r) then leaves at a finite value.
        self.weak = float(np.exp(log_alpha[0])) if log_alpha[1] - log_alpha[0] < 0.1 else 0.0

    def _rises(self, log_alpha: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The nodes (t, ln α) of each branch. An end of the curve that falls is a branch of one."""
        steps = np.diff(log_alpha)
        moving = np.flatnonzero(np.abs(steps) > _FLAT)
        rising = steps[moving] > 0
        ends = [self._turn(node) for node in moving[1:][rising[1:] != rising[:-1]]]
        first = [self.t[0]] * (1 if rising[0] else 2)
        last = [self.t[-1]] * (1 if rising[-1] else 2)
        branches = []
        for start, stop in np.reshape(first + ends + last, (-1, 2)):
            t = np.unique(np.append(self.t[(self.t > start) & (self.t < stop)], [start, stop]))
            branches.append((t, np.maximum.accumulate(self.curve(t)[:, 0])))
        return branches

    def _turn(self, node: int) -> float:
        t = np.linspace(self.t[node - 1], self.t[node + 1], 65)
        heights = self.curve(t)[:, 0]
        rises_after = heights[-1] > heights[32]
        return t[heights.argmin() if rises_after else heights.argmax()]

    def _locate(self, branch: int, log_alpha: np.ndarray, steps: int = 20) -> np.ndarray:
        """The t at which a branch reaches each α, or else its nearer end."""
        nodes, heights = self.branches[branch]
        t = np.interp(log_alpha, heights, nodes)
        cell = np.searchsorted(heights, log_alpha)
        low, high = nodes.take(cell - 1, mode="clip"), nodes.take(cell, mode="clip")
        for _ in range(steps if len(nodes) > 1 else 0):
            move = (log_alpha - self.curve(t)[:, 0]) / np.maximum(self.curve(t, 1)[:, 0], 1e-12)
            before, t = t, np.minimum(np.maximum(t + move, low), high)
            if np.abs(t - before).max() < 1e-5:
                break
        return t

    def _tie(self, branch: int) -> float:
        """The α beyond which the last branch has a lower potential than this one."""
        low, high = np.exp([self.branches[-1][1][0], self.branches[branch][1][-1]])
        if high <= low:
            return low
        alpha = high
        # Newton's method: the potential is stationary in t, so a rough t serves until the end.
        for steps in (0, 0, 0, 0, 2):
            t = [self._locate(which, np.log([alpha]), steps)[0] for which in (branch, -1)]
            before, after = self.terms(t)
            alpha = min(max((after[0] - before[0]) / (before[1] - after[1]), low), high)
        return alpha

    def thresholds(self) -> Thresholds:
        """The thresholds of the last transition."""
        earlier = range(len(self.branches) - 1)
        if not earlier:
            onset = self.exact if self.exact < np.inf else self.weak or np.nan
            return Thresholds(onset, onset, onset, self.weak)
        algorithmic = float(np.exp(max(self.branches[branch][1][-1] for branch in earlier)))
        if self.jumps_to_exact:
            return Thresholds(self.exact, algorithmic, self.exact, self.weak)
        information = float(max(self._tie(branch) for branch in earlier))
        spinodal = round(float(np.exp(self.branches[-1][1][0])), 9)
        return Thresholds(information, algorithmic, spinodal, self.weak)

    def states(self, alpha: np.ndarray, thresholds: Thresholds) -> States:
        """Solve for each α of a flat array."""
        log_alpha = np.log(np.maximum(alpha, 1e-300))
        count = len(self.branches)
        t = np.stack([self._locate(branch, log_alpha) for branch in range(count)])
        bottoms, tops = np.array([heights[[0, -1]] for _, heights in self.branches]).T[..., None]
        bottoms[0], tops[-1] = -np.inf, np.inf
        terms = self.terms(t)
        exists = (bottoms <= log_alpha) & (log_alpha <= tops)
        potentials = np.where(exists, terms[..., 0] + alpha * terms[..., 1], np.inf)
        potentials[-1, alpha > self.exact] = -np.inf
        if self.jumps_to_exact:
            potentials[-1, alpha <= self.exact] = np.inf
        errors = np.exp(self.curve(t)[..., 1])
        errors[t <= self.t[0]] = self.prior.variance
        errors[t >= self.t[-1]] = 0
        each = np.arange(len(alpha))
        mse = errors[(log_alpha <= tops).argmax(axis=0), each]
        optimal = errors[potentials.argmin(axis=0), each]
        short = (alpha < thresholds.information) | (alpha <= self.weak) & (mse == errors[0])
        return States(mse, optimal, potentials.min(axis=0), phases(mse, optimal, short))
