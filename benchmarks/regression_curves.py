"""`learning_curve` beside a fitted power law, at four times the pilot.

The truth is the held-out error of scikit-learn's KernelRidge, with its width and ridge chosen by
leave-one-out error on that many rows. The power law passes through the tuned leave-one-out errors
on quarters, halves and all of the pilot. German credit (Hofmann 1994) is used if the folder that
PLANTED_DATA names has ``flow/german.data-numeric``. Each table is tried with two sizes of pilot.

    python benchmarks/regression_curves.py [PILOTS]
"""

import os
import sys
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import StandardScaler

from planted import learning_curve
from planted.regression import ridge

random = np.random.default_rng(11)
pilots = int(sys.argv[1]) if sys.argv[1:] else 40
tasks = {
    "digits": (*datasets.load_digits(return_X_y=True), 200),
    "diabetes": (*datasets.load_diabetes(return_X_y=True), 100),
    "breast cancer": (*datasets.load_breast_cancer(return_X_y=True), 100),
    "Friedman 1": (*datasets.make_friedman1(4000, noise=1, random_state=1), 200),
}
german = Path(os.environ.get("PLANTED_DATA", ""), "flow", "german.data-numeric")
if german.exists():
    table = np.loadtxt(german)
    tasks["German credit"] = table[:, :-1], table[:, -1], 200


def held_out_error(X, y, count):
    train, test = np.split(random.permutation(len(X)), [count])
    X = X[:, np.ptp(X[train], axis=0) > 0]
    X, y = StandardScaler().fit(X[train]).transform(X), y - y[train].mean()
    fits = ridge.fit_all(ridge.squared_distances(X[train]), y[train, None])
    width, penalty = divmod(fits.losses.mean(axis=1).argmin(), len(ridge.RIDGES))
    gamma = 1 / (2 * X.shape[1] * ridge.WIDTHS[width])
    model = KernelRidge(ridge.RIDGES[penalty], kernel="rbf", gamma=gamma).fit(X[train], y[train])
    return np.mean((model.predict(X[test]) - y[test]) ** 2)


print(f"{'data':15}{'pilot':>6}{'truth':>9}{'ours':>7}{'power law':>11}{'covered':>9}")
misses, coverages = [], []
for name, X, y, pilot in [(k, X, y, n // cut) for cut in (1, 2) for k, (X, y, n) in tasks.items()]:
    splits = np.clip(3000 // (len(X) - 4 * pilot), 6, 60)
    truth = np.mean([held_out_error(X, y, 4 * pilot) for _ in range(splits)])
    rows = []
    for _ in range(pilots):
        chosen = random.permutation(len(X))[:pilot]
        curve = learning_curve(X[chosen], y[chosen], samples=[4 * pilot])
        _, error, low, high = curve.table.iloc[0]
        line = np.polyfit(*np.log(curve.measured.to_numpy().T), 1)
        rows.append([error, np.exp(np.polyval(line, np.log(4 * pilot))), low <= truth <= high])
    rows = np.array(rows)
    misses.append(np.abs(rows[:, :2] / truth - 1))
    ours, power = np.median(misses[-1], axis=0)
    coverages.append(covered := rows[:, 2].mean())
    print(f"{name:15}{pilot:6}{truth:9.3g}{ours:7.0%}{power:11.0%}{covered:9.0%}", flush=True)
ours, power = np.median(np.concatenate(misses), axis=0)
print(f"{'all':30}{ours:7.1%}{power:11.1%}{np.mean(coverages):9.1%}")
