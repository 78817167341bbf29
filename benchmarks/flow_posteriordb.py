"""Five posteriors of posteriordb, by the flow with its replay and by NumPyro's NUTS.

    python benchmarks/flow_posteriordb.py [NAME ...]

Needs ``numpyro``, and ``flow/posteriordb.json`` in PLANTED_DATA. Each method runs in a new process
and is timed, in processor time, from the model to the table: compilation counts for both. NUTS
runs four chains, in turn, of 1,000 warm-up steps and 1,000 draws, on the same likelihood.
"""

import json
import os
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import timing
from jax.scipy.stats import norm
from scipy import stats

import planted

jax.config.update("jax_enable_x64", True)


def positive(mean, sd):
    return stats.truncnorm(-np.divide(mean, sd), np.inf, mean, sd)


def kidiq(data):
    def log_likelihood(x, row):
        return norm.logpdf(row[1], x["beta"][0] + x["beta"][1] * row[0], x["sigma"])

    prior = {"beta": stats.norm(np.zeros(2), 1000), "sigma": stats.halfcauchy(scale=2.5)}
    rows = data["mom_iq"], data["kid_score"]
    return log_likelihood, prior, rows, lambda x: jnp.r_[x["beta"], x["sigma"]]


def arma(data):
    def log_likelihood(x, series):
        def step(past, y):
            error = y - x["mu"] - x["phi"] * past[0] - x["theta"] * past[1]
            return (y, error), error

        return norm.logpdf(jax.lax.scan(step, (x["mu"], 0.0), series)[1], 0, x["sigma"]).sum()

    prior = {"mu": stats.norm(0, 10), "phi": stats.norm(0, 2), "theta": stats.norm(0, 2)}
    prior["sigma"] = stats.halfcauchy(scale=2.5)
    return log_likelihood, prior, data["y"][None], lambda x: jnp.array([x[key] for key in prior])


def gp_pois_regr(data):
    def field(x):
        kernel = x["alpha"] ** 2 * jnp.exp(
            -(((data["x"][:, None] - data["x"]) / x["rho"]) ** 2) / 2
        )
        return jnp.linalg.cholesky(kernel + 1e-10 * jnp.eye(11)) @ x["z"]

    def log_likelihood(x, counts):
        f = field(x)
        return jnp.sum(counts * f - jnp.exp(f))

    prior = {"rho": stats.gamma(25, scale=1 / 4), "alpha": positive(0, 2)}
    prior["z"] = stats.norm(np.zeros(11))
    return log_likelihood, prior, data["k"][None], lambda x: jnp.r_[x["rho"], x["alpha"], field(x)]


def hudson_lynx_hare(data):
    def log_likelihood(x, counts):
        def slope(z):
            a, b, c, d = x["theta"]
            return z * jnp.array([a - b * z[1], d * z[0] - c])

        def quarter(z, _):
            first = slope(z)
            second = slope(z + first / 8)
            third = slope(z + second / 8)
            z += (first + 2 * second + 2 * third + slope(z + third / 4)) / 24
            return z, z

        path = jnp.vstack([x["z_init"], jax.lax.scan(quarter, x["z_init"], length=80)[1][3::4]])
        return norm.logpdf(jnp.log(counts), jnp.log(path), x["sigma"]).sum()

    prior = {
        "theta": positive(np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])),
        "z_init": stats.lognorm(np.ones(2), scale=10),
        "sigma": stats.lognorm(np.ones(2), scale=np.exp(-1)),
    }
    rows = np.vstack([data["y_init"], data["y"]])[None]
    return log_likelihood, prior, rows, lambda x: jnp.concatenate([x[key] for key in prior])


def low_dim_gauss_mix(data):
    def log_likelihood(x, y):
        first, second = norm.logpdf(y, x["mu"], x["sigma"])
        return jnp.logaddexp(jnp.log(x["theta"]) + first, jnp.log1p(-x["theta"]) + second)

    def ordered(x):
        order = jnp.argsort(x["mu"])
        return jnp.r_[x["mu"][order], x["sigma"][order], jnp.abs(order[0] - x["theta"])]

    prior = {"mu": stats.norm(np.zeros(2), 2), "sigma": positive(np.zeros(2), 2)}
    return log_likelihood, prior | {"theta": stats.beta(5, 5)}, data["y"], ordered


MODELS = {m.__name__: m for m in (kidiq, arma, gp_pois_regr, hudson_lynx_hare, low_dim_gauss_mix)}


def by_flow(log_likelihood, prior, rows, seed=0):
    flow = planted.ParticleFlow(log_likelihood, prior, rng=seed).update_all(rows).replay(rows)
    return {name: draws[0] for name, draws in flow.draws(20_000, chains=1).items()}


def by_nuts(log_likelihood, prior, rows):
    import numpyro
    from numpyro import distributions

    def translated(law):
        shape, scale = law.args, law.kwds.get("scale", 1.0)
        return {
            "norm": lambda: distributions.Normal(*shape),
            "halfcauchy": lambda: distributions.HalfCauchy(scale),
            "gamma": lambda: distributions.Gamma(*shape, 1 / scale),
            "lognorm": lambda: distributions.LogNormal(np.log(scale), *shape),
            "truncnorm": lambda: distributions.TruncatedNormal(*shape[2:], low=0.0),
            "beta": lambda: distributions.Beta(*shape),
        }[law.dist.name]()

    def model():
        x = {name: numpyro.sample(name, translated(law)) for name, law in prior.items()}
        numpyro.factor("rows", jax.vmap(lambda row: log_likelihood(x, row))(rows).sum())

    kernel = numpyro.infer.NUTS(model, init_strategy=numpyro.infer.init_to_median)
    options = {"num_chains": 4, "chain_method": "sequential", "progress_bar": True}
    run = numpyro.infer.MCMC(kernel, num_warmup=1000, num_samples=1000, **options)
    run.run(jax.random.key(0))
    return jax.tree.map(np.asarray, run.get_samples())


def measure(name, method, **options):
    """Seconds, the worst error of a mean in sd, and the worst relative error of an sd."""
    every = json.loads(Path(os.environ["PLANTED_DATA"], "flow/posteriordb.json").read_text())
    posterior = next(value for key, value in every.items() if key.startswith(name))
    *model, reported = MODELS[name]({k: np.array(v, float) for k, v in posterior["data"].items()})
    began = time.process_time()
    draws = method(*model, **options)
    seconds = time.process_time() - began
    values = np.asarray(jax.vmap(reported)(draws))
    mean, sd = np.array([[item["mean"], item["sd"]] for item in posterior["reference"].values()]).T
    return seconds, np.abs((values.mean(0) - mean) / sd).max(), np.abs(values.std(0) / sd - 1).max()


if __name__ == "__main__":
    if sys.argv[1:2] in (["by_flow"], ["by_nuts"]):
        print(*measure(sys.argv[2], globals()[sys.argv[1]]))
    else:
        ratios = []
        for name in sys.argv[1:] or MODELS:
            runs = [timing.python(__file__, way, name).lines[-1] for way in ("by_flow", "by_nuts")]
            ours, theirs = (list(map(float, line.split())) for line in runs)
            ratios.append(theirs[0] / ours[0])
            shown = "{:.1f} s, means {:.2f} sd, sds {:.0%}"
            print(f"{name}: flow {shown.format(*ours)}; NUTS {shown.format(*theirs)}", flush=True)
        print(f"On the median, {np.median(ratios):.2f} times as fast as NUTS")
