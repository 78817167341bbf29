"""Time a 100-point curve and a threshold, beside Tree-AMP, and a user's own prior and channel.

Peer: Tree-AMP, with a checkout of github.com/sphinxteam/tramp on PYTHONPATH. Without it, only our
times are printed. Nothing is reused between calls: each builds its prior anew.

    python benchmarks/replica_speed.py
"""

import importlib.util
import warnings
from functools import partial

import networkx as nx
import numpy as np
from timing import race

from planted import replica

HAS_PEER = importlib.util.find_spec("tramp") is not None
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


def mimic_networkx_1():
    """Tree-AMP expects lists where networkx now gives iterators and views."""

    def listing(function):
        return lambda *arguments, **options: list(function(*arguments, **options))

    nx.topological_sort = listing(nx.topological_sort)
    nx.DiGraph.node = property(lambda graph: graph.nodes)
    for name in "predecessors", "successors":
        setattr(nx.DiGraph, name, listing(getattr(nx.DiGraph, name)))


def compare(name, model, settings, alphas):
    ours = {
        "curve": lambda: replica.solve(*model(), alpha=alphas).mse,
        "threshold": lambda: replica.thresholds(*model()).algorithmic,
    }
    fast = race(101, **ours)
    print(f"{name}:", ", ".join(f"{job} {1e3 * seconds:.2f} ms" for job, seconds in fast.items()))
    if not HAS_PEER:
        return
    from tramp.experiments.critical_alpha import find_critical_alpha, find_state_evolution_mse
    from tramp.models import glm_state_evolution as build

    point = partial(find_state_evolution_mse, "x", 1e-3, model_builder=build, **settings)
    search = partial(find_critical_alpha, "x", 1e-3, "perfect", *alphas[[0, -1]], build, **settings)
    for job, work in ("curve", lambda: [point(x) for x in alphas]), ("threshold", search):
        answers = []
        slow = race(1, peer=lambda work=work, answers=answers: answers.append(work()))["peer"]
        gap = np.median(np.abs(ours[job]() - np.array(answers[0])))
        print(f"  Tree-AMP {job} {slow:.2f} s: {slow / fast[job]:,.0f}x (median gap {gap:.0e})")


def own_density():
    return replica.Mixture([0.8, 0.2], [0, replica.Density(lambda x: np.exp(-np.abs(x)))])


def own_labels():
    return replica.Likelihood(lambda y, z: np.where(y * z > 0, 0.95, 0.05), outcomes=[-1, 1])


def own_noise():
    return replica.Likelihood(lambda y, z: 2.5 * np.exp(-5 * np.abs(y - z)), support=(-7, 7))


warnings.simplefilter("ignore")
mimic_networkx_1()
for name, row in MODELS.items():
    compare(name, *row)
for name, model in {
    "a spike and Laplace density": lambda: (own_density(), replica.Linear(0.1)),
    "a likelihood of flipped labels": lambda: (replica.Binary(), own_labels()),
    "a likelihood with Laplace noise": lambda: (replica.Gaussian(), own_noise()),
    "that density and that likelihood": lambda: (own_density(), own_noise()),
}.items():
    alphas = np.arange(1, 101) / 40
    seconds = race(3, ours=lambda model=model, x=alphas: replica.solve(*model(), alpha=x))["ours"]
    print(f"{name}: curve {seconds * 1e3:.0f} ms")
