"""The methods that the particle flow is compared with. The other flow benchmarks import these.

Each takes a `Problem`, whose prior is N(0, I), and returns weighted particles. IBIS is the one in
``particles``; the others are written here from their definitions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from planted.flow.experiments import LinearSystem

jax.config.update("jax_enable_x64", True)


class Problem(NamedTuple):
    log_likelihood: Callable
    size: int
    observed: Any
    block: int = 1
    system: LinearSystem | None = None
    imitate: Callable | None = None
    """``imitate(points, rows, rng)``: what each particle would have observed, and what was."""

    @property
    def length(self):
        return len(jax.tree.leaves(self.observed)[0]) // self.block

    def rows(self, start, stop):
        return jax.tree.map(lambda a: a[start * self.block : stop * self.block], self.observed)


@partial(jax.jit, static_argnums=0)
def _values(log_likelihood, points, rows):
    return jax.vmap(lambda x: jax.vmap(partial(log_likelihood, x))(rows).sum())(points)


@partial(jax.jit, static_argnums=0)
def _scores(log_likelihood, points, rows, counted):
    def total(x):
        return jnp.sum(counted * jax.vmap(partial(log_likelihood, x))(rows))

    return jax.vmap(jax.grad(total))(points)


def fitted(points, weights):
    """The mean and covariance of weighted particles."""
    mean = weights @ points
    return mean, ((points - mean).T * weights) @ (points - mean)


def _resampled(points, weights, rng):
    positions = (np.arange(len(points)) + rng.random()) / len(points)
    return points[np.searchsorted(np.cumsum(weights)[:-1], positions)]


def _stepped(system, points, rng):
    return rng.normal(points @ system.motion.T, system.step)


def one_pass_smc(problem, count, rng):
    """Reweigh; on resampling, jitter by a shrunken kernel. For a series, the bootstrap filter."""
    points, log_weights = rng.normal(size=(count, problem.size)), np.zeros(count)
    width = (4 / ((problem.size + 2) * count)) ** (1 / (problem.size + 4))
    for time in range(problem.length):
        weights = softmax(log_weights)
        if count * np.sum(weights**2) > 2:
            mean, covariance = fitted(points, weights)
            points, log_weights = _resampled(points, weights, rng), np.zeros(count)
            if not problem.system:
                jitter = rng.multivariate_normal(0 * mean, covariance, count)
                points = mean + np.sqrt(1 - width**2) * (points - mean) + width * jitter
        if problem.system and time:
            points = _stepped(problem.system, points, rng)
        rows = problem.rows(time, time + 1)
        log_weights += np.asarray(_values(problem.log_likelihood, points, rows))
    return points, softmax(log_weights)


def ibis(problem, count, rng, *, chain=10, waste_free=False, values=None):
    """IBIS from ``particles``, which keeps all the data. `values` is a faster likelihood."""
    import particles
    from particles import distributions, smc_samplers

    values = values or partial(_padded_values, problem)

    class Model(smc_samplers.StaticModel):
        def logpyt(self, theta, t):
            return values(theta["x"], t, t + 1)

        def loglik(self, theta, t=None):
            return values(theta["x"], 0, t + 1)

    np.random.seed(rng.integers(2**31))  # noqa: NPY002  The peer draws from the global generator.
    prior = distributions.StructDist({"x": distributions.MvNormal(cov=np.eye(problem.size))})
    model = Model(data=range(problem.length), prior=prior)
    sampler = smc_samplers.IBIS(model, wastefree=waste_free, len_chain=chain)
    run = particles.SMC(fk=sampler, N=count // chain if waste_free else count)
    run.run()
    return run.X.theta["x"], run.W


@partial(jax.jit, static_argnums=0)
def _each_value(log_likelihood, points, rows):
    return jax.vmap(lambda x: jax.vmap(partial(log_likelihood, x))(rows))(points)


def _padded_values(problem, points, start, stop):
    """Two compiled shapes serve every span."""
    if stop - start == 1:
        return np.array(_values(problem.log_likelihood, points, problem.rows(start, stop)))
    each = np.asarray(_each_value(problem.log_likelihood, points, problem.observed))
    return each[:, : stop * problem.block].sum(axis=1)


def langevin(problem, count, rng, steps=20):
    """After each update, Langevin steps on all data so far, or in a series on the prediction."""
    points, weights = rng.normal(size=(count, problem.size)), np.full(count, 1 / count)
    mean, precision = np.zeros(problem.size), np.eye(problem.size)
    stage = np.arange(problem.length).repeat(problem.block)
    for time in range(problem.length):
        if problem.system and time:
            points = _stepped(problem.system, points, rng)
            mean, covariance = fitted(points, weights)
            precision = np.linalg.inv(covariance)
        counted = stage == time if problem.system else stage <= time
        for _ in range(steps):
            scores = np.asarray(_scores(problem.log_likelihood, points, problem.observed, counted))
            scores = scores - (points - mean) @ precision
            # The steepest slope of the scores on the points limits the step.
            slopes = np.linalg.lstsq(points - points.mean(axis=0), scores)[0]
            step = 0.2 / np.linalg.norm(slopes, 2)
            points = rng.normal(points + step * scores, np.sqrt(2 * step))
    return points, weights


def _gram(first, second):
    distances = cdist(first, second, "sqeuclidean")
    return np.exp(-distances / (2 * np.median(distances[distances > 0])))


def kernel_bayes(problem, count, rng, ridge=1e-4):
    """Kernel Bayes' rule, with Gaussian kernels of the median width. It only simulates."""
    points, weights = rng.normal(size=(count, problem.size)), np.full(count, 1 / count)
    unit = np.eye(count)
    for time in range(problem.length):
        if problem.system and time:
            points = _stepped(problem.system, _resampled(points, weights, rng), rng)
            weights = np.full(count, 1 / count)
        if problem.system or not time:
            gram = _gram(points, points)
            smoother = np.linalg.solve(gram + 1e-3 * unit, gram)
        # The prior's embedding, as weights on the points. Negative ones would make it unstable.
        prior = np.maximum(smoother @ weights, 0)
        imitated, actual = problem.imitate(points, problem.rows(time, time + 1), rng)
        kernel = prior[:, None] * _gram(imitated, np.vstack([imitated, actual]))
        operator = kernel[:, :-1]
        weights = operator @ np.linalg.solve(operator @ operator + ridge * unit, kernel[:, -1])
        weights = np.maximum(weights, 1e-300)
        weights /= weights.sum()
    return points, weights
