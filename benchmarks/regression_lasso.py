"""`regress` beside scikit-learn's LassoCV, and its error bars against the truth.

python benchmarks/regression_lasso.py [lasso | calibration | scaling]
"""

import sys
import warnings
from functools import partial

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.linear_model import LassoCV
from timing import race

from planted import regress

random = np.random.default_rng(7)


def problem(kind, rows, columns, density, noise):
    """A signal of unit variance, and measurements of unit variance before the noise."""
    X = random.normal(size=(rows, columns))
    if kind == "condition 100":
        left, _, right = np.linalg.svd(X, full_matrices=False)
        X = left * np.geomspace(1, 0.01, len(right)) @ right
    if kind == "gaps":
        X += 0.7 * random.normal(size=(rows, 1))
    if kind == "neighbours 0.9":
        X = lfilter([1], [1, -0.9], X, axis=1)
    if kind == "exact copies":
        X[:, 1::2] = X[:, ::2]
    X /= np.sqrt(np.sum(X**2) / rows)
    truth = random.normal(size=columns) * (random.random(columns) < density) / (density or 1) ** 0.5
    if kind == "labels":
        return X, random.random(rows) < expit(X @ truth / noise), truth / noise
    y = X @ truth + noise * random.normal(size=rows)
    if kind == "gaps":
        X[random.random(X.shape) < 0.1] = np.nan
    return X, y, truth


def lasso():
    warnings.simplefilter("ignore")
    rows = []
    for _ in range(6):
        X, y, truth = problem("independent", 500, 1000, 0.2, 0.1)
        peer = LassoCV()
        times = race(1, ours=partial(regress, X, y), theirs=partial(peer.fit, X, y))
        errors = [np.mean((w - truth) ** 2) for w in (regress(X, y).table["mean"], peer.coef_)]
        rows.append([*errors, *times.values()])
    error, theirs, fast, slow = np.mean(rows, axis=0)
    print(f"error {error:.4f} against {theirs:.4f} ({error / theirs:.2f}x), ", end="")
    print(f"time {fast:.3f} s against {slow:.2f} s ({slow / fast:.1f}x)")


def calibration():
    print("design, rows, columns, density, noise:")
    print("predicted / measured error, coverage, found, real effects among inclusions over 0.9")
    for *case, repeats in [
        ("independent", 500, 1000, 0.2, 0.1, 60),
        ("condition 100", 500, 1000, 0.2, 0.1, 30),
        ("independent", 100, 10, 0.5, 1, 200),
        ("independent", 200, 20, 1, 0.5, 100),
        ("independent", 200, 100, 1, 1, 50),
        ("independent", 400, 300, 0.5, 2, 50),
        ("independent", 100, 200, 0.1, 0.1, 8),
        ("neighbours 0.9", 100, 200, 0.1, 0.1, 8),
        ("exact copies", 100, 10, 0.3, 0.3, 20),
        ("gaps", 300, 20, 0.3, 0.3, 100),
        ("labels", 600, 300, 0.1, 0.3, 20),
        ("labels", 300, 10, 0.5, 0.5, 100),
        ("independent", 100, 300, 0, 1, 200),
    ]:
        rows, claims = [], []
        for _ in range(repeats):
            X, y, truth = problem(*case)
            fit = regress(X, y)
            miss = np.abs(fit.table["mean"] - truth)
            covered = np.mean(miss <= 1.96 * fit.table["sd"])
            summary = fit.summary
            claims.extend(truth[fit.table["inclusion"] > 0.9] != 0)
            rows.append([summary["predicted_mse"], np.mean(miss**2), covered, summary["found"]])
        predicted, measured, covered, found = np.mean(rows, axis=0)
        shares = f"{predicted / measured:.2f}, {covered:.1%}, {found:.1%}"
        print(f"{case}: {shares}, {sum(claims)} of {len(claims)}", flush=True)


def scaling():
    for kind, rows, columns in [
        ("independent", 500, 1000),
        ("independent", 500, 10_000),
        ("independent", 10_000, 50),
        ("independent", 100_000, 50),
        ("labels", 10_000, 50),
        ("labels", 100_000, 50),
        ("neighbours 0.9", 100, 200),
        ("neighbours 0.9", 500, 1000),
    ]:
        X, y, _ = problem(kind, rows, columns, min(0.2, rows / columns / 10), 0.3)
        seconds = race(1, ours=partial(regress, X, y))["ours"]
        print(f"{kind}, {rows:,} x {columns:,}: {seconds:.2f} s", flush=True)


if __name__ == "__main__":
    for part in lasso, calibration, scaling:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
