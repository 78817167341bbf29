"""Choose the cheapest inference whose assumptions hold for this design.

1. VAMP, for many columns that are alike. Its prior has one slab, or many if the data prefer that.
2. Expectation propagation, for few columns, and for the rows of a non-Gaussian channel.
3. Gibbs sampling, where columns are correlated or too few for VAMP yet outnumber the rows, or the
   messages do not settle.
"""

from dataclasses import dataclass, replace

import numpy as np

from planted.core.threads import one_blas_thread
from planted.regression import copies, detection, sampling
from planted.regression.gaussian import Belief, Separate, Shared
from planted.regression.messages import Observations, Residuals, State, iterate
from planted.regression.sparsity import Given, ManySlabs, OneSlab, ladder
from planted.replica.channels import Channel, Linear
from planted.replica.priors import Prior

_FEW_COLUMNS = 200
_FEW_EFFECTS = 30


@dataclass(frozen=True)
class Inference:
    """The final state, the method that reached it, the test of any relation, and any draws."""

    state: State
    method: str
    p_value: float
    draws: np.ndarray | None


def infer(
    X: np.ndarray,
    y: np.ndarray,
    link: Channel | None,
    intercept: bool,
    prior: Prior | None,
    random: np.random.Generator,
) -> Inference:
    """Fit standardised columns. No `link` means Gaussian noise to be learned."""
    problem = _Problem(X, y, link, intercept, prior)
    p_value, draws = 1.0, None
    if np.ptp(y):
        p_value = detection.p_value(X, y, (problem.shared.values, problem.shared.basis), random)
    if X.shape[1] <= _FEW_COLUMNS:
        state, method = problem.propagate(), "ep"
        # With fewer rows than columns, it reports about half of the true variance.
        tall = len(X) > X.shape[1]
        trusted = state.converged and tall and not copies.has_near_copies(problem.X)
    else:
        state, method = problem.vamp(p_value <= 0.05), "vamp"
        ridge = state.rows.variance / state.prior.variance
        trusted = state.converged and problem.shared.is_even(ridge, random)
        if not trusted and (prior or isinstance(problem.channel, Observations)):
            state, method = problem.propagate(), "ep"
    if not (trusted or prior):
        with one_blas_thread():
            (state, draws), method = problem.sample(state, random), "gibbs"
    state = replace(state, intercept=state.intercept + problem.offset)
    return Inference(state, method, p_value, draws)


class _Problem:
    """One regression, in the form that all three methods start from."""

    channel: Residuals | Observations

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        link: Channel | None,
        intercept: bool,
        prior: Prior | None,
    ) -> None:
        count, width = X.shape
        gaussian = link is None or isinstance(link, Linear)
        self.offset = y.mean() if gaussian and intercept else 0.0
        y = y - self.offset
        # The variance of an effect that would explain everything alone, and the most allowed.
        # Labels that can be separated would otherwise drive the effects to infinity.
        self.unit = 1.0 if link and link.labels else np.mean(y**2) or 1e-100
        self.cap = 25.0 if link and link.labels else 1e6 * self.unit
        self.start = Belief(np.zeros(width), (self.unit if gaussian else 1) / width)
        if prior is not None:
            self.start = Belief(np.full(width, prior.mean), prior.variance)
        if link is None or gaussian:
            if count > width + 1:  # The triangular factor holds all that a Gaussian fit needs.
                both = _triangle(np.c_[X, y])
                X, y = both[:, :-1], both[:, -1]
            self.channel = Residuals(y, count - intercept, link.noise**2 if link else None)
        else:
            spread = self.start.variance * np.sum(X**2) / count
            self.channel = Observations(y, link, Belief(X @ self.start.mean, spread))
        self.X, self.intercept, self.prior = X, intercept and not gaussian, prior
        self.shared = Shared(X, self.intercept)

    def vamp(self, found: bool) -> State:
        count, width = self.X.shape
        density = min(0.5, count / width / 4)
        first = OneSlab(density, self.start.variance / density, self.cap)
        sparsity = Given(self.prior) if self.prior else first
        state = iterate(self.shared, sparsity, self.channel, self.start, self.channel.start)
        if self.prior:
            return state
        many = ManySlabs(np.max(state.posterior.mean**2), self.cap)
        gain = many.update(state.seen, steps=12).log_evidence - state.posterior.log_evidence
        if found and gain < 0 and state.posterior.inclusion.sum() > _FEW_EFFECTS:
            return state
        return iterate(self.shared, many, self.channel, state.prior, state.rows)

    def propagate(self) -> State:
        sparsity = Given(self.prior) if self.prior else ManySlabs(self.unit, self.cap)
        linear = Separate(self.X, self.intercept)
        with one_blas_thread():
            return iterate(linear, sparsity, self.channel, self.start, self.channel.start)

    def sample(self, state: State, random: np.random.Generator) -> tuple[State, np.ndarray]:
        """Sample the coefficients. A non-Gaussian channel keeps its rows' Gaussian stand-ins."""
        X, rows = self.X, state.rows
        loose = Belief(self.start.mean, min(100 * self.unit, self.cap))
        largest = np.max(Separate(X, self.intercept).solve(loose, rows).coefficients ** 2)
        slabs = ladder(state.seen, max(largest, self.unit), self.cap)
        inside = state.posterior.inclusion > 0.5
        if isinstance(self.channel, Residuals):
            noise = self.channel if self.channel.learned else None
            posterior, variance, draws = sampling.sample(X, rows, noise, slabs, inside, random)
            rows = Belief(rows.mean, variance)
            return replace(state, posterior=posterior, rows=rows, converged=True), draws
        both, weights = np.c_[X, rows.mean], 1 / rows.variance
        centre = weights @ both / weights.sum() * self.intercept
        both = _triangle((both - centre) * np.sqrt(weights)[:, None])
        white = Belief(both[:, -1], 1.0)
        posterior, _, draws = sampling.sample(both[:, :-1], white, None, slabs, inside, random)
        constant = centre[-1] - centre[:-1] @ posterior.mean
        return replace(state, posterior=posterior, intercept=constant, converged=True), draws


def _triangle(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(matrix, mode="r"))
