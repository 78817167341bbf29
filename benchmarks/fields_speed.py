"""Speed of `planted.reconstruct` with default settings.

    python benchmarks/fields_speed.py [scaling] [series] [command]
    taskset -c 0 python benchmarks/fields_speed.py nifty

`series` needs celerite2. `nifty` needs NIFTy 9 (`pip install nifty`) and JAX, and is slow.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from fields import rmse
from timing import python, race, shell

import planted
from planted.fields import simulate

ONE_FIELD = """
import sys, numpy, planted, timing
data, reconstruct = numpy.load(sys.argv[1]), planted.reconstruct
print(timing.race(int(sys.argv[2]), planted=lambda: reconstruct(data))["planted"])
"""


def scaling():
    """Time and the process's peak memory, with 30% masked."""
    with tempfile.TemporaryDirectory() as folder:
        for side, repeats in ((128, 5), (256, 3), (512, 1), (1024, 1)):
            np.save(path := Path(folder, "data.npy"), simulate(shape=(side, side), rng=0).data)
            run = python("-c", ONE_FIELD, path, repeats, PYTHONPATH=str(Path(__file__).parent))
            seconds = float(run.lines[0])
            unit = seconds / (side**2 * np.log2(side**2)) * 1e9
            print(f"{side}²: {seconds:.2f} s ({unit:.0f} ns per N log₂ N), {run.megabytes:.0f} MB")


def celerite(times, values, at, samples=16):
    """Fit the true kernel family, and take the sd from conditioned draws, in linear time."""
    import celerite2
    from scipy.optimize import minimize

    def process(parameters, where, noise=1):
        sigma, rho, error = np.exp(parameters)
        kernel = celerite2.terms.Matern32Term(sigma=sigma, rho=rho)
        return celerite2.GaussianProcess(kernel, t=where, diag=noise * error**2 + 1e-8)

    start = np.log([values.std(), 20, np.diff(values).std() / 2**0.5])
    best = minimize(lambda p: -process(p, times).log_likelihood(values), start, method="L-BFGS-B").x
    fitted, prior, rng = process(best, times), process(best, at, 0), np.random.default_rng(0)
    errors = []
    for _ in range(samples):
        path = prior.dot_tril(rng.normal(size=len(at)))
        simulated = path[times.astype(int)] + np.exp(best[2]) * rng.normal(size=len(times))
        errors.append(path - fitted.predict(simulated, t=at))
    return fitted.predict(values, t=at), np.sqrt(np.mean(np.square(errors), axis=0))


def series():
    """10⁵ points, 30% in gaps: fit, mean and sd everywhere."""
    data, truth = simulate(shape=(100_000,), length=30, block=50, rng=0)
    at, known = np.arange(len(data), dtype=float), np.isfinite(data)
    runners = {
        "planted": lambda: planted.reconstruct(data).mean,
        "celerite2": lambda: celerite(at[known], data[known], at)[0],
    }
    seconds = race(**runners)
    for name, runner in runners.items():
        print(f"{name}: {seconds[name]:.3f} s, RMSE {rmse(runner(), truth):.4f}")
    print(f"{seconds['celerite2'] / seconds['planted']:.1f}x")


def command():
    """The whole command, report included: a small FITS image and table, and ten times larger."""
    from astropy.io import fits

    with tempfile.TemporaryDirectory() as folder:
        for shape in ((128, 128), (405, 405), (2000,), (20_000,)):
            data = simulate(shape=shape, rng=1).data
            path = Path(folder, "image.fits" if data.ndim == 2 else "series.csv")
            if data.ndim == 2:
                fits.writeto(path, data, overwrite=True)
            else:
                np.savetxt(path, list(enumerate(data)), "%g", ",", header="t,value", comments="")
            runs = [shell("reconstruct", path, "-o", Path(folder, "out")) for _ in range(2)]
            print(f"{path.name} of {shape}: {min(runs).seconds:.2f} s, {runs[1].megabytes:.0f} MB")


def nifty(iterations=12):
    """NIFTy.re's correlated field by MGVI, told the noise, timed until its RMSE is ours + 1%."""
    import jax
    import nifty.re as jft

    jax.config.update("jax_enable_x64", True)
    data, truth = simulate(rng=0)
    target, known = rmse(planted.reconstruct(data).mean, truth), np.isfinite(data)
    ours = race(planted=lambda: planted.reconstruct(data))["planted"]
    print(f"planted {ours:.3f} s, RMSE {target:.4f}", flush=True)

    start = time.process_time()  # One long run, read as it goes; on one core, so this is fair.
    maker = jft.CorrelatedFieldMaker("field")
    maker.set_amplitude_total_offset(offset_mean=0.0, offset_std=(0.5, 0.3))
    maker.add_fluctuations(
        (160, 160),
        distances=1 / 160,
        fluctuations=(1.0, 0.5),
        loglogavgslope=(-4.0, 1.0),
        flexibility=(1.0, 0.5),
        asperity=(0.2, 0.1),
        non_parametric_kind="power",
    )
    field = maker.finalize()
    response = jft.Model(lambda x: field(x)[:128, :128][known], init=field.init)
    likelihood = jft.Gaussian(data[known], noise_std_inv=lambda x: x / 0.3).amend(response)

    class Reached(Exception):
        pass

    def report(samples, state):
        error = rmse(np.mean([field(s)[:128, :128] for s in samples], axis=0), truth)
        seconds = time.process_time() - start
        print(
            f"NIFTy step {state.nit}: {seconds:.1f} s ({seconds / ours:.0f}x), RMSE {error:.4f}",
            flush=True,
        )
        if error < 1.01 * target:
            raise Reached

    first, second = jax.random.split(jax.random.PRNGKey(0))
    with contextlib.suppress(Reached):
        jft.optimize_kl(
            likelihood,
            0.1 * jft.Vector(likelihood.init(first)),
            key=second,
            n_total_iterations=iterations,
            n_samples=4,
            sample_mode="linear_resample",
            draw_linear_kwargs={"cg_name": None, "cg_kwargs": {"absdelta": 0.25, "maxiter": 100}},
            kl_kwargs={"minimize_kwargs": {"name": None, "xtol": 1e-4, "maxiter": 10}},
            callback=report,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scaling, series, command, nifty)}
    for name in sys.argv[1:] or ("scaling", "series", "command"):
        parts[name]()
