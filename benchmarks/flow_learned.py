"""Train the operators, and run the source's four experiments beside the other methods.

    python benchmarks/flow_learned.py FOLDER [EXPERIMENT ...]

Operators are kept in FOLDER and are trained only if they are not there: eight minutes of processor
time in all. Run it on one core (``taskset -c 0``). Needs the peer ``particles``, which runs on
NumPy 2 if installed with ``--no-deps``. Every figure is a median over ten unseen tasks.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import flow_baselines as baselines
import numpy as np
import pandas as pd
from flow_baselines import Problem
from scipy.special import expit
from scipy.stats import multivariate_normal

import planted
from planted.flow import experiments

PARTICLES = 256
SEEDS = range(1000, 1010)
OTHER_PAIRS = [pair for pair in combinations(range(10), 2) if pair != (6, 8)]
digits = cache(experiments.digits)


class Experiment(NamedTuple):
    test: Callable[[np.random.Generator], Problem]
    truth: Callable
    training: Callable | None = None
    """Draws a training task. Without it, no operator is trained."""
    seconds: tuple[float, float] = (20, 20)
    """Of processor time, for the published network and for the residual."""


def standard(size):
    return multivariate_normal(np.zeros(size), np.eye(size))


def varied_prior(size, rng):
    return multivariate_normal(rng.normal(0, 0.2, size), np.diag(rng.uniform(0.8, 1.25, size) ** 2))


def gaussian(size, *, trained):
    def imitate(points, rows, rng):
        return rng.normal(points, experiments.GAUSSIAN_NOISE), rows[0]

    def test(rng):
        observed = experiments.gaussian_data(rng.normal(size=size), 100, rng)
        return Problem(experiments.gaussian, size, observed, imitate=imitate)

    def training(rng):
        prior = varied_prior(size, rng)
        return prior, experiments.gaussian_data(prior.rvs(random_state=rng), 100, rng)

    return Experiment(
        test, experiments.gaussian_posterior, training if trained else None, (120, 20)
    )


def mixture_task(rng, x=None, count=30):
    prior = varied_prior(2, rng)
    x = prior.rvs(random_state=rng) if x is None else x
    return prior, experiments.mixture_data(x, count, rng)


def mixture():
    def imitate(points, rows, rng):
        centres = points[:, :1] + points[:, 1:] * rng.integers(2, size=(len(points), 1))
        return rng.normal(centres), rows

    def test(rng):
        observed = experiments.mixture_data(experiments.TWO_MODES, 30, rng)
        return Problem(experiments.mixture, 2, observed, imitate=imitate)

    def truth(observed):
        posterior = experiments.MixturePosterior(observed, standard(2))
        return baselines.fitted(posterior.grid, posterior.mass)

    def training(rng):
        # Few draws from the prior give two clear modes, so half the tasks lie near one that does.
        return mixture_task(
            rng, rng.normal(experiments.TWO_MODES, 0.3) if rng.integers(2) else None
        )

    return Experiment(test, truth, training, seconds=(90, 90))


def series(size, *, trained):
    system = experiments.linear_system(size)

    def imitate(points, rows, rng):
        return rng.normal(points @ system.sensor.T, system.noise), rows[0]

    def test(rng):
        return Problem(system.log_likelihood, size, system.data(25, rng), 1, system, imitate)

    def training(rng):
        return standard(size), system.data(25, rng)

    return Experiment(test, lambda rows: system.kalman(rows)[-1], training if trained else None)


def handwriting(size=8):
    def batches(pair, rng):
        features, labels = digits(size, pair)
        chosen = rng.permutation(len(labels))[:256]
        return features[chosen], labels[chosen]

    def imitate(points, rows, rng):
        return 1.0 * (rng.random((len(points), len(rows[1]))) < expit(points @ rows[0].T)), rows[1]

    def test(rng):
        return Problem(experiments.logistic, size, batches((6, 8), rng), 32, imitate=imitate)

    def truth(observed):
        return experiments.logistic_posterior(*observed, np.random.default_rng(0))

    def training(rng):
        return standard(size), batches(OTHER_PAIRS[rng.integers(len(OTHER_PAIRS))], rng)

    return Experiment(test, truth, training, seconds=(80, 20))


EXPERIMENTS = {
    "gaussian-3": gaussian(3, trained=True),
    "gaussian-10": gaussian(10, trained=False),
    "mixture": mixture(),
    "series-2": series(2, trained=True),
    "series-10": series(10, trained=False),
    "digits": handwriting(),
}


def motion(problem):
    system = problem.system
    return {"transition": system.transition, "noise": system.step} if system else {}


def operators(folder, name):
    """The published network and the residual."""
    experiment, found = EXPERIMENTS[name], {}
    problem = experiment.test(np.random.default_rng(0))
    budgets = dict(zip(("published", "residual"), experiment.seconds, strict=True))
    for form, seconds in budgets.items() if experiment.training else ():
        path = folder / f"{name}-{form}"
        if not path.exists():
            planted.flow.train(
                problem.log_likelihood,
                experiment.training,
                residual=form == "residual",
                cpu_seconds=seconds,
                block=problem.block,
                **motion(problem),
            ).save(path)
        found[form] = planted.load(path)
        print(f"{name}, {form}: {found[form].summary['steps']} steps in {seconds} s")
    return found


def flow(problem, count, rng, **options):
    start = planted.ParticleFlow(
        problem.log_likelihood, standard(problem.size), particles=count, rng=rng, **options
    )
    end = start.update_all(problem.observed, block=problem.block, shuffle=False, **motion(problem))
    return end.particles, end.weights


def compare(experiment, trained):
    """KL between Gaussian fits to the particles and to the true posterior, at the end."""
    problems = [experiment.test(np.random.default_rng(seed)) for seed in SEEDS]
    truths = [experiment.truth(problem.observed) for problem in problems]

    def score(method):
        answers = (method(problem, PARTICLES, np.random.default_rng(0)) for problem in problems)
        fits = [baselines.fitted(*answer) for answer in answers]
        return np.median(list(map(experiments.gaussian_kl, fits, truths)))

    row = {"flow": score(flow)}
    row |= {form: score(partial(flow, operator=one)) for form, one in trained.items()}
    row |= {"one-pass SMC": score(baselines.one_pass_smc), "Langevin": score(baselines.langevin)}
    if not problems[0].system:
        row["IBIS"] = score(baselines.ibis)
    ridges = (1e-2, 1e-4, 1e-6)
    return row | {
        "kernel Bayes": min(score(partial(baselines.kernel_bayes, ridge=r)) for r in ridges)
    }


def tracked(trained):
    """KL from the tracked density to the grid posterior of the mixture, under unseen priors."""
    methods = {"single flow": {"clouds": 1}, "default flow": {}}
    methods |= {form: {"operator": one} for form, one in trained.items()}
    cases = {
        "two modes, 30": (experiments.TWO_MODES, 30),
        "x from the prior, 30": (None, 30),
        "two modes, 100 (past the horizon)": (experiments.TWO_MODES, 100),
    }
    scores = []
    for case, (x, count) in cases.items():
        for seed in SEEDS:
            prior, observed = mixture_task(np.random.default_rng(seed), x, count)
            truth = experiments.MixturePosterior(observed, prior)
            for method, options in methods.items():
                start = planted.ParticleFlow(experiments.mixture, prior, rng=seed, **options)
                end = start.update_all(observed, block=1, shuffle=False)
                scores.append((case, method, truth.kl(end.particles, end.weights, end.log_density)))
    table = pd.DataFrame(scores, columns=["case", "method", "kl"])
    return table.pivot_table("kl", "case", "method", aggfunc=["median", "mean"], sort=False)


def main(folder, *names):
    rows = {}
    for name in names or EXPERIMENTS:
        trained = operators(Path(folder), name)
        if name == "mixture":
            print(tracked(trained).to_string(float_format="{:.3f}".format))
        rows[name] = compare(EXPERIMENTS[name], trained)
    print(pd.DataFrame(rows).to_string(float_format="{:.2g}".format))


if __name__ == "__main__":
    main(*sys.argv[1:])
