"""Time a 100-point curve and a threshold, beside Tree-AMP, and a user's own prior and channel.

Peer: Tree-AMP (``tramp``), which needs its calls to networkx 1 updated before it runs. Without
it, only our times are printed. Nothing is reused between calls: each builds its prior anew.

    python benchmarks/replica_speed.py
"""

import importlib.util
import timeit
import warnings

import numpy as np

from planted import replica

MODELS = {
    "compressed sensing": (
        lambda: (replica.GaussBernoulli(0.2), replica.Linear(0)),
        {
            "prior_type": "gauss_bernoulli",
            "prior_rho": 0.2,
            "output_type": "gaussian",
            "output_var": 1e-11,
        },
        np.linspace(0.01, 1, 100),
    ),
    "binary perceptron": (
        lambda: (replica.Binary(), replica.Sign()),
        {"prior_type": "binary", "prior_p_pos": 0.5, "output_type": "sgn"},
        np.linspace(0.02, 2, 100),
    ),
}


def timed(work, repeats):
    """The median time of `work`, and its answer."""
    answers = []
    times = timeit.repeat(lambda: answers.append(work()), number=1, repeat=repeats)
    return np.median(times), answers[-1]


def compare(name, model, settings, alphas):
    curve_time, curve = timed(lambda: replica.solve(*model(), alpha=alphas).mse, 101)
    point_time, point = timed(lambda: replica.thresholds(*model()).algorithmic, 101)
    print(f"{name}: curve {curve_time * 1e3:.2f} ms, threshold {point_time * 1e3:.2f} ms")
    if importlib.util.find_spec("tramp") is None:
        return
    from tramp.experiments.critical_alpha import find_critical_alpha, find_state_evolution_mse
    from tramp.models import glm_state_evolution as build

    warnings.simplefilter("ignore")
    slow, theirs = timed(
        lambda: [find_state_evolution_mse("x", 1e-3, x, build, **settings) for x in alphas], 1
    )
    gap = np.median(np.abs(curve - theirs))
    print(f"  Tree-AMP curve {slow:.2f} s: {slow / curve_time:,.0f}x (median gap {gap:.0e})")
    for options in {}, {"alpha_tol": 1e-3}:
        slow, theirs = timed(
            lambda options=options: find_critical_alpha(
                "x", 1e-3, "perfect", alphas[0], alphas[-1], build, **options, **settings
            ),
            1,
        )
        print(
            f"  Tree-AMP threshold {options or 'by default'} {slow:.2f} s: "
            f"{slow / point_time:,.0f}x ({theirs:.6f} against our {point:.6f})"
        )


def own_density():
    return replica.Mixture([0.8, 0.2], [0, replica.Density(lambda x: np.exp(-np.abs(x)))])


def own_labels():
    return replica.Likelihood(lambda y, z: np.where(y * z > 0, 0.95, 0.05), outcomes=[-1, 1])


def own_noise():
    return replica.Likelihood(lambda y, z: 2.5 * np.exp(-5 * np.abs(y - z)), support=(-7, 7))


for name, row in MODELS.items():
    compare(name, *row)
for name, model in {
    "a spike and Laplace density": lambda: (own_density(), replica.Linear(0.1)),
    "a likelihood of flipped labels": lambda: (replica.Binary(), own_labels()),
    "a likelihood with Laplace noise": lambda: (replica.Gaussian(), own_noise()),
    "that density and that likelihood": lambda: (own_density(), own_noise()),
}.items():
    seconds, _ = timed(lambda model=model: replica.solve(*model(), alpha=np.arange(1, 101) / 40), 5)
    print(f"{name}: curve {seconds * 1e3:.0f} ms")
