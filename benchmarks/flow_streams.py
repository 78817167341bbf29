"""`stream` on data that change, on data that do not, and on counts that vary too much.

    python benchmarks/flow_streams.py [flips] [steady] [counts]

Needs ``statsmodels``, for its sandwich estimate and the RAND doctor visits.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

from planted.flow import stream

TARGETS = {
    "linear": lambda z, rng: rng.normal(z, 0.3),
    "logistic": lambda z, rng: rng.random(len(z)) < expit(z),
    "poisson": lambda z, rng: rng.poisson(np.exp(z)),
}


def followed(table, model, every=250):
    pieces = (table[start : start + every] for start in range(0, len(table), every))
    return stream(pieces, model=model)


def flips():
    """The slope turns from +1 to -1 after 1,500 rows, and 250 more rows come."""
    for model, target in TARGETS.items():
        near, misplaced = 0, []
        for seed in range(20):
            rng = np.random.default_rng(seed)
            x = rng.normal(size=1750)
            y = target(np.where(np.arange(1750) < 1500, x, -x), rng)
            result = followed(pd.DataFrame({"x": x, "y": y}), model)
            near += abs(result.table["mean"][1] + 1) < 3 * result.table["sd"][1]
            misplaced += [abs(item["row"] - 1501) for item in result.summary["changes"]]
        where = f"{len(misplaced)} changes, {np.median(misplaced):.0f} rows off on the median"
        print(f"{model}: {near} of 20 within 3 sd; {where}", flush=True)


def steady():
    kinds = {model: (model, target) for model, target in TARGETS.items()} | {
        "heavy tails": ("linear", lambda z, rng: z + rng.standard_t(2, len(z))),
        "uneven, skewed noise": ("linear", lambda z, rng: z * rng.exponential(size=len(z))),
        "overdispersed": ("poisson", lambda z, rng: rng.poisson(rng.gamma(0.5, 2 * np.exp(z)))),
        "level": ("local-level", lambda z, rng: z + np.cumsum(rng.normal(0, 0.1, len(z)))),
    }
    for name, (model, target) in kinds.items():
        alarms = 0
        for seed in range(20):
            rng = np.random.default_rng(seed)
            table = pd.DataFrame(rng.normal(size=(3000, 3))).add_prefix("x")
            table["y"] = target(table["x0"].to_numpy(), rng)
            alarms += bool(followed(table, model).summary["changes"])
        print(f"{name}: a false change in {alarms} of 20 streams of 3,000 rows", flush=True)


def counts():
    import statsmodels.api as sm

    rng, visits = np.random.default_rng(0), sm.datasets.randhie.load_pandas().data
    made = pd.DataFrame(rng.normal(size=(2000, 3))).add_prefix("x")
    made["y"] = rng.poisson(rng.gamma(1, np.exp(1 + made["x0"])))
    for name, table in ("RAND", visits.iloc[:, ::-1]), ("negative binomial", made):
        peer = sm.GLM(table.iloc[:, -1], sm.add_constant(table.iloc[:, :-1]), sm.families.Poisson())
        ratios = stream(table, model="poisson").table["sd"] / peer.fit(cov_type="HC0").bse.values
        print(f"{name}: sds are {ratios.min():.2f} to {ratios.max():.2f} of the sandwich's")


if __name__ == "__main__":
    for part in flips, steady, counts:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
