"""The untrained particle flow: accuracy against exact answers, and speed beside IBIS.

    python benchmarks/flow.py [exact] [logistic] [mixture] [german] [race] [speed] [shell] [level]

Needs the peer ``particles``, which runs on NumPy 2 if installed with ``--no-deps``, and the Nile
and German credit files in PLANTED_DATA. Flows have 256 particles, and figures are medians of ten
seeds unless they say otherwise. Times leave out compilation, except the first from the shell.
"""

import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import flow_baselines as baselines
import jax
import numpy as np
import pandas as pd
import timing
from scipy import stats

import planted
from planted import ParticleFlow
from planted.flow import experiments

SEEDS = range(10)
WAYS = {"update_all": None, "row by row": 1}


def standard(size):
    return stats.multivariate_normal(np.zeros(size))


def data(name):
    return Path(os.environ["PLANTED_DATA"], "flow", name)


def with_processor_time(work):
    began = time.process_time()
    return work(), time.process_time() - began


def exact():
    for size, way, seeds in ((3, "update_all", 10), (32, "update_all", 10), (32, "row by row", 1)):
        errors = []
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            observed = experiments.gaussian_data(rng.normal(size=size), 10_000, rng)
            flow = ParticleFlow(experiments.gaussian, standard(size), rng=seed)
            flow = flow.update_all(observed, block=WAYS[way])
            mean, covariance = experiments.gaussian_posterior(observed)
            unit = covariance[0, 0]
            errors += [np.abs(flow.mean - mean).max() / unit**0.5]
            errors += [np.abs(flow.covariance - covariance).max() / unit]
        print(f"Gaussian, d = {size}, {way}, {seeds} seeds: worst error {max(errors):.0e} sd")

    volume = planted.read_table(data("nile.csv"))["volume"].to_numpy()
    flow = ParticleFlow(
        lambda x, value: jax.scipy.stats.norm.logpdf(value, x, 15099**0.5), stats.norm(1000, 1000)
    ).update_all(volume, noise=1469.1**0.5)
    walk = 1e6 + 1469.1 * np.minimum.outer(*[np.arange(len(volume))] * 2)
    joint = stats.multivariate_normal(
        np.full(len(volume), 1000), walk + 15099 * np.eye(len(volume))
    )
    gain = np.linalg.solve(joint.cov, walk[-1])
    truth = 1000 + gain @ (volume - 1000), np.sqrt(15099 * gain[-1]), joint.logpdf(volume)
    error = np.abs(np.subtract(truth, (flow.mean[0], flow.sd[0], flow.log_evidence))).max()
    print(f"Nile: mean, sd and log evidence {flow.log_evidence:.4f} within {error:.0e}")


def logistic_tasks(size, scale=None):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        rows = experiments.logistic_data(size, 100, rng, scale=scale)
        yield rows, experiments.logistic_posterior(*rows, rng)


def logistic_flow(rows, block):
    flow = ParticleFlow(experiments.logistic, standard(rows[0].shape[1])).update_all(
        rows, block=block
    )
    return flow.mean, flow.covariance


def logistic():
    for size, scale in ((8, None), (32, None), (8, 1.0), (32, 1.0)):
        tasks = list(logistic_tasks(size, scale))
        for way, block in WAYS.items():
            kl = [
                experiments.gaussian_kl(logistic_flow(rows, block), truth) for rows, truth in tasks
            ]
            features = "unit features" if scale else "log odds of sd 2"
            print(f"Logistic, d = {size}, {features}, {way}: KL {np.median(kl):.3f}")


def logistic_ibis(rows, **options):
    signed = rows[0] * (2 * rows[1] - 1)[:, None]

    def values(points, start, stop):
        return -np.log1p(np.exp(-points @ signed[start:stop].T)).sum(axis=1)

    problem = baselines.Problem(experiments.logistic, signed.shape[1], rows)
    rng = np.random.default_rng(0)
    return baselines.fitted(*baselines.ibis(problem, rng=rng, values=values, **options))


def race():
    """IBIS gets more particles until it has had ten times the processor time of the flow."""
    tasks = list(logistic_tasks(32))

    def measure(label, method):
        method(tasks[0][0])
        runs = [with_processor_time(partial(method, rows)) for rows, _ in tasks]
        kl = [
            experiments.gaussian_kl(run[0], task[1]) for run, task in zip(runs, tasks, strict=True)
        ]
        seconds = np.median([run[1] for run in runs])
        print(f"d = 32, {label}: KL {np.median(kl):.3f} in {1000 * seconds:.0f} ms")
        return seconds

    ours = max(measure(way, partial(logistic_flow, block=block)) for way, block in WAYS.items())
    for name, options, count in (
        ("9 moves", {"chain": 10}, 512),
        ("49 moves", {"chain": 50}, 256),
        ("waste-free", {"chain": 50, "waste_free": True}, 5000),
    ):
        while (
            measure(
                f"IBIS, {name}, {count} particles", partial(logistic_ibis, count=count, **options)
            )
            < 10 * ours
        ):
            count *= 2


def mixture():
    for count in (30, 100):
        results = {way: [] for way in WAYS}
        for seed in range(40):
            rng = np.random.default_rng(seed)
            observed = experiments.mixture_data(experiments.TWO_MODES, count, rng)
            truth = experiments.MixturePosterior(observed, standard(2))
            for way, block in WAYS.items():
                flow = ParticleFlow(experiments.mixture, standard(2), rng=seed)
                flow = flow.update_all(observed, block=block)
                upper = flow.weights @ (flow.particles[:, 1] > 0)
                kl = truth.kl(flow.particles, flow.weights, flow.log_density)
                results[way].append((kl, min(upper, 1 - upper)))
        for way, pairs in results.items():
            kl, lighter = np.transpose(pairs)
            print(
                f"Mixture, {count} observations, {way}: KL {np.median(kl[:10]):.3f}; in 40 seeds, "
                f"{np.sum(kl > 0.15)} above 0.15, worst {kl.max():.2f}, "
                f"lighter mode at least {lighter.min():.2f}"
            )


def german():
    reference = json.loads(data("german_reference.json").read_text())
    table = planted.read_table(data("german.data-numeric"))
    features = table.iloc[:, :-1].to_numpy(float)
    labels = table.iloc[:, -1].to_numpy() - 1
    scale = 2 * features.std(axis=0)

    def report(label, runs):
        errors = [np.std((mean - reference["mean"]) / reference["sd"], mean=0) for mean, _ in runs]
        gaps = [abs(evidence - reference["log_evidence"]) for _, evidence in runs]
        print(f"German, {label}: means {np.median(errors):.3f} sd, evidence {np.median(gaps):.3f}")

    def by_stream(rows, replay, seed):
        result = planted.flow.stream(rows, model="logistic", replay=replay, rng=seed)
        intercept, *slopes = result.table["mean"]
        mean = np.r_[intercept + features.mean(axis=0) @ slopes, scale * slopes]
        return mean, result.summary["log_evidence"]

    order = np.argsort(labels, kind="stable")
    for name, rows in (("as filed", table), ("sorted", table.iloc[order])):
        report(f"stream, {name}", [by_stream(rows, True, seed) for seed in SEEDS])
        report(f"stream, {name}, one pass", [by_stream(rows, False, seed) for seed in SEEDS])
    design = np.c_[np.ones(len(table)), (features - features.mean(axis=0)) / scale]
    starts = [ParticleFlow(experiments.logistic, standard(25), rng=seed) for seed in SEEDS]
    flows = [start.update_all((design[order], labels[order])) for start in starts]
    report("update_all, sorted, one pass", [(flow.mean, flow.log_evidence) for flow in flows])


def speed():
    """On whatever device JAX finds."""
    print("Device:", jax.devices()[0].device_kind)
    rng = np.random.default_rng(0)
    for size, particles, count, block in (
        (8, 256, 1000, 1),
        (32, 256, 1000, 1),
        (32, 256, 10_000, None),
        (32, 256, 100_000, None),
        (8, 10_000, 10, 1),
        (8, 100_000, 10, 1),
    ):
        rows = experiments.logistic_data(size, count, rng)
        flow = ParticleFlow(experiments.logistic, standard(size), particles=particles)
        seconds = timing.race(3, flow=partial(flow.update_all, rows, block=block))["flow"]
        way = "row by row" if block else "update_all"
        print(f"d = {size}, {particles} particles, {count} rows, {way}: {seconds:.3f} s")
    flow = ParticleFlow(experiments.mixture, standard(2)).update(2.0).update(-1.0)
    seconds = timing.race(200, flow=lambda: flow.update(rng.normal()))["flow"]
    print(f"Mixture, one call of update: {1000 * seconds:.2f} ms")


def shell():
    """The whole command, with its replay and report, on tables of ten features."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        command = "stream", path, "--model", "logistic", "-o", Path(folder, "out")
        for count in (1000, 10_000, 100_000):
            features, labels = experiments.logistic_data(10, count, np.random.default_rng(count))
            table = pd.DataFrame(features.round(4)).add_prefix("x").assign(y=labels)
            table.to_csv(path, index=False)
            first, later = (timing.shell(*command, XDG_CACHE_HOME=folder) for _ in range(2))
            print(
                f"planted stream, {count} rows: {first.seconds:.1f} s at first, "
                f"then {later.seconds:.1f} s and {later.megabytes:.0f} MB"
            )


def level():
    """How often the last level lies in its 95% interval, with the noise and the step learned."""
    for count, step in ((20, 0.3), (100, 0.3), (100, 0.05), (30, 2)):
        covered = 0
        for seed in range(100):
            rng = np.random.default_rng(seed)
            path = np.cumsum(rng.normal(0, step, count))
            found = planted.flow.stream(pd.DataFrame({"y": rng.normal(path)}), model="local-level")
            covered += found.table["low"][0] < path[-1] < found.table["high"][0]
        print(f"Local level, {count} rows, step {step} of the noise: {covered} of 100 covered")


if __name__ == "__main__":
    every = exact, logistic, mixture, german, race, speed, shell, level
    parts = {part.__name__: part for part in every}
    for name in sys.argv[1:] or parts:
        parts[name]()
