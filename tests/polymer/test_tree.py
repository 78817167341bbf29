"""The routes to the tree check one another: waves, sampling, closed forms and an ODE solver."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate

from planted import PlantedError, polymer

# From an independent program on a fixed grid: the overlap and E ln Z at depths 10, 100 and 1000.
REFERENCE = [
    (0.8, 0.8, [0.301571, 0.040652, 0.004065], [10.734668, 101.98553, 1013.818]),
    (1.5, 1.5, [0.825125, 0.965784, 0.996572], [23.636857, 226.39798, 2251.3982]),
    (1.17741, 1.17741, [0.604669, 0.540029, 0.513907], [16.173015, 146.93846, 1414.0768]),
    (1.0, 2.0, [0.539438, 0.186878, 0.01854], [24.111931, 233.24185, 2346.8678]),
]


@pytest.mark.parametrize(("signal", "beta", "overlap", "log_partition"), REFERENCE)
def test_reference_values(signal, beta, overlap, log_partition):
    result = polymer.tree(signal=signal, assumed_signal=beta, depth=1000)
    rows = result.table.set_index("depth").loc[[10, 100, 1000]]
    np.testing.assert_allclose(rows["overlap"], overlap, rtol=1e-4)
    np.testing.assert_allclose(rows["log_partition"], log_partition, rtol=1e-6)
    assert result.summary["overlap"] == rows["overlap"].iloc[-1]


@pytest.mark.parametrize("beta", [0.003, 0.005, 0.3, 1, 5, 20])
def test_one_level_against_quadrature(beta):
    def mean(function):
        def weighted(gap):
            return function(gap) * np.exp(-((gap - 0.7) ** 2) / 4) / np.sqrt(4 * np.pi)

        return integrate.quad(weighted, -15, 15, points=[0], epsabs=1e-12)[0]

    found = polymer.tree(signal=0.7, assumed_signal=beta, depth=1).summary
    assert found["log_partition"] == pytest.approx(mean(lambda gap: np.logaddexp(0, beta * gap)))
    assert found["overlap"] == pytest.approx(mean(lambda gap: 1 / (1 + np.exp(-beta * gap))))


@pytest.mark.parametrize(
    "settings",
    [
        {"signal": 1.2, "depth": 8},
        {"signal": 3, "noise": 2, "assumed_signal": 1, "assumed_noise": 0.7, "branching": 3},
        {"signal": 0, "assumed_signal": 0.5, "branching": 5, "depth": 3},
    ],
)
def test_sampled_trees_average_to_the_waves(settings):
    settings = {"depth": 5} | settings
    exact = polymer.tree(**settings).summary
    sampled = pd.DataFrame(polymer.sample_tree(**settings, rng=i).summary for i in range(1200))
    for name in ("overlap", "log_partition"):
        assert sampled[name].mean() == pytest.approx(exact[name], abs=4 * sampled[name].sem())


@pytest.mark.parametrize("branching", [2, 7])
@pytest.mark.parametrize("beta", [0.05, 0.7, 3])
def test_the_overlap_jumps_at_the_closed_form_boundary(beta, branching):
    boundary = polymer.tree_boundary(beta, branching=branching)
    for signal in (0.7 * boundary, 1.3 * boundary):
        if signal > 20:
            continue
        result = polymer.tree(signal=signal, assumed_signal=beta, depth=400, branching=branching)
        assert result.summary["recovered"] == (signal > boundary)
        assert result.summary["overlap"] == pytest.approx(float(signal > boundary), abs=0.04)
        rate = result.table["log_partition"].diff().iloc[-1]
        speed = polymer.front_speed(beta, signal=signal, branching=branching)
        best = polymer.free_energy_by_overlap([0, 1], signal=signal, beta=beta, branching=branching)
        assert rate / beta == pytest.approx(speed, rel=0.005)
        assert rate == pytest.approx(best.max(), rel=0.005)


def test_a_frozen_front_lags_by_bramsons_logarithm():
    critical = np.sqrt(2 * np.log(2))
    position = polymer.tree(signal=0, assumed_signal=3, depth=2000).table["log_partition"] / 3
    lag = (1000 * critical - (position[1999] - position[999])) / np.log(2)
    assert lag == pytest.approx(1.5 / critical, rel=0.06)


def test_the_weak_expansion_meets_the_waves():
    below, above = (
        polymer.tree(signal=15, assumed_signal=beta, depth=50, branching=3).table
        for beta in (0.004 - 1e-9, 0.004 + 1e-9)
    )
    np.testing.assert_allclose(below, above, rtol=2e-5)
    blind = polymer.tree(signal=0, depth=3).summary
    assert (blind["overlap"], blind["log_partition"]) == pytest.approx((7 / 24, np.log(8)))


@pytest.mark.parametrize("signal", [0.6, 1.8])
def test_fkpp_against_the_method_of_lines(signal):
    beta, time, rate = 0.9, 5, np.log(2)
    x, spacing = np.linspace(-20, 40, 601, retstep=True)

    def change(_, state):
        both = state.reshape(2, -1)
        result = -rate * (1 - both[0]) * both
        result[:, 1:-1] += np.diff(both, 2) / spacing**2 / 2
        result[1] -= signal * np.gradient(both[1], spacing)
        return result.ravel()

    start = np.exp(-np.exp(-beta * x))
    end = integrate.solve_ivp(change, (0, time), np.tile(start, 2), rtol=1e-7, atol=1e-10).y[:, -1]
    unplanted, planted = beta * spacing * (start - end.reshape(2, -1)).sum(axis=1)
    found = polymer.fkpp(signal=signal, assumed_signal=beta, depth=time).summary
    assert found["log_partition"] == pytest.approx(planted, rel=0.01)
    assert found["unplanted_log_partition"] == pytest.approx(unplanted, rel=0.01)


@pytest.mark.parametrize(
    ("function", "settings"),
    [
        (polymer.tree, {"depth": 0}),
        (polymer.tree, {"depth": 10**9}),
        (polymer.tree, {"branching": 1}),
        (polymer.sample_tree, {"depth": 40}),
        (polymer.fkpp, {"assumed_signal": 0}),
    ],
)
def test_bad_settings_are_refused(function, settings):
    with pytest.raises(PlantedError):
        function(signal=1, **settings)
