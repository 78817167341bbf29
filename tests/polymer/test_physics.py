"""Exponents, profiles, replicas, higher dimensions and the quantum example."""

import numpy as np
import pytest
from scipy import linalg

from planted import PlantedError, polymer, replica


def test_kpz_exponents():
    found = polymer.exponents(signal=0, assumed_signal=1, steps=1024, samples=4000).summary
    assert found["log_partition_sd_exponent"] == pytest.approx(1 / 3, abs=0.03)
    assert found["wandering_exponent"] == pytest.approx(2 / 3, abs=0.03)


def test_weak_disorder_is_gaussian():
    beta = 0.05
    found = polymer.exponents(assumed_signal=beta, steps=256, samples=2000)
    # To first order, ln Z is a sum of pixels, with variance β² times two walks' meetings.
    meetings = np.cumprod(1 - 0.5 / np.arange(1, 513))[1::2].sum()
    last = found.table.iloc[-1]
    expected = pytest.approx(beta * np.sqrt(meetings), abs=4 * last["log_partition_sd_se"])
    assert last["log_partition_sd"] == expected
    assert found.summary["log_partition_sd_exponent"] == pytest.approx(0.27, abs=0.03)
    assert found.summary["wandering_exponent"] == pytest.approx(0.5, abs=0.01)


def test_the_error_bar_of_an_exponent_is_its_scatter():
    fits = [polymer.exponents(steps=16, samples=200, rng=seed).summary for seed in range(40)]
    for name in ("log_partition_sd_exponent", "wandering_exponent"):
        ratio = np.std([fit[name] for fit in fits]) / np.mean([fit[f"{name}_se"] for fit in fits])
        assert 0.7 < ratio < 1.35


def test_a_profile_is_the_log_of_the_filter_and_has_no_floor():
    settings = {"signal": 1, "assumed_signal": 2, "steps": 40, "rng": 4}
    run = polymer.run(**settings)
    last = polymer.profiles(**settings, samples=1).table.query("step == 40")
    sites = last["distance"] + run.table["x"].iloc[-1] - run.sites[0]
    np.testing.assert_allclose(last["free_energy"], -np.log(run.filtered[-1, sites]), atol=1e-9)
    blind = polymer.profiles(signal=0, steps=1000, samples=1).table
    assert blind["free_energy"].max() == pytest.approx(1000 * np.log(4))


@pytest.mark.parametrize(
    "settings",
    [
        {"signal": 0, "assumed_signal": 20, "steps": 420},
        {"signal": 1.5, "assumed_signal": 20, "steps": 420},
        {"signal": 5, "kernel": "gaussian", "step": 1, "assumed_kernel": "lazy", "steps": 215},
        {"signal": 5, "kernel": "gaussian", "step": 3, "assumed_step": 0.25, "steps": 215},
        {"signal": 3, "kernel": "gaussian", "step": 2, "assumed_step": 0.5, "steps": 700},
        {"signal": 20, "assumed_step": 0.01, "steps": 400},
    ],
)
def test_weights_agree_with_logarithms_at_the_edge_of_their_range(settings):
    for rng in range(8):
        last = polymer.ensemble(**settings, samples=1, rng=rng).summary
        exact = polymer.profiles(**settings, samples=1, rng=rng).table
        exact = exact[exact["step"] == settings["steps"]]
        mse = np.exp(-exact["free_energy"]) @ exact["distance"] ** 2
        assert last["mse"] == pytest.approx(mse, rel=1e-3, abs=1e-6)
        assert 0 <= last["overlap"] <= 1 + 1e-9


# From an independent n-body transfer matrix, and direct sampling, at six steps.
@pytest.mark.parametrize(
    ("beta", "expected"),
    [
        (0.3, [0, 0.13390999, 0.40571943, 0.81999783, 1.3820134]),
        (0.5, [0, 0.41043415, 1.27521517, 2.65771721, 4.65177179]),
        (1.0, [0, 2.48777764, 8.93025664, 21.12364292, 39.9872027]),
    ],
)
def test_moments(beta, expected):
    np.testing.assert_allclose(polymer.moments(beta=beta), expected, rtol=1e-7)


@pytest.mark.parametrize("planted", [False, True])
def test_continued_moments_agree_with_sampling_at_weak_disorder(planted):
    estimate = replica.continuation(polymer.moments(beta=0.4), planted=planted).estimate
    last = polymer.ensemble(
        signal=0.4 * planted, assumed_signal=0.4, steps=6, samples=50_000
    ).summary
    assert estimate == pytest.approx(last["log_partition"], abs=4 * last["log_partition_se"])


@pytest.mark.parametrize("beta", [0.9, 2, 5, 30])
def test_pair_growth_is_the_second_moments(beta):
    before, after = (polymer.moments(beta=beta, steps=t, replicas=2)[1] for t in (79, 80))
    assert polymer.pair_growth(beta) == pytest.approx(after - before, rel=1e-5)


def test_weak_signal_laws():
    assert polymer.pair_growth(0.01) == pytest.approx(0.01**4 / 2, rel=1e-3)
    last = polymer.ensemble(signal=0.3, steps=4096, samples=150).summary
    assert last["overlap"] == pytest.approx(polymer.weak_signal_overlap(0.3), rel=0.07)


def test_the_lower_bound_is_where_two_replicas_bind():
    # Count the meetings in momentum space instead of time.
    cosine = np.cos(np.pi * (np.arange(100) + 0.5) / 200) ** 4
    visits = np.mean(1 / (1 - np.einsum("i,j,k", cosine, cosine, cosine)))
    lower, _ = polymer.threshold_bounds(3)
    assert np.exp(lower**2) * (1 - 1 / visits) == pytest.approx(1, rel=0.01)
    assert polymer.threshold_bounds(2)[0] == 0


def test_three_dimensions_have_a_lost_and_a_held_phase():
    found = polymer.finite_size(dimensions=3, signals=[0.5, 3], steps=16, samples=80)
    lost, held = found.table.query("step == 16").to_dict("records")
    assert lost["decay"] == pytest.approx(1.5, abs=0.1)
    assert lost["log_partition"] < 0.1
    assert abs(held["decay"]) < 0.15
    bound = 16 * (3**2 - found.summary["upper_bound"] ** 2) / 2
    assert held["log_partition"] > bound - 3 * held["log_partition_se"]


def test_on_the_line_a_weak_signal_is_only_late():
    found = polymer.finite_size(dimensions=1, signals=[0.5], steps=256, samples=400).summary
    assert (found["flattens"], found["steepens"]) == ([0.5], [])


def test_the_dephased_particle_obeys_the_classical_filter():
    gaps = [polymer.monitored_particle(dephasing=p, steps=24).summary["distance"] for p in (1, 0)]
    assert gaps[0] < 1e-12
    assert gaps[1] > 0.2


def test_the_coherent_particle_obeys_the_schrodinger_equation():
    run = polymer.monitored_particle(signal=0.7, hopping=0.8, steps=12)
    hop = linalg.expm(0.8j * (np.eye(run.sites.size, k=1) + np.eye(run.sites.size, k=-1)))
    wave = (run.sites == 0).astype(complex)
    for image in run.images:
        wave = np.exp(0.7 * image / 2) * (hop @ wave)
    np.testing.assert_allclose(run.quantum[-1], abs(wave) ** 2 / linalg.norm(wave) ** 2, atol=1e-10)
    assert run.summary["purity"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("function", "settings"),
    [
        (polymer.moments, {"beta": 1, "steps": 100}),
        (polymer.exponents, {"steps": 64, "start": 64}),
        (polymer.exponents, {"samples": 5}),
        (polymer.phase_diagram, {"signals": []}),
        (polymer.phase_diagram, {"signals": "strong"}),
        (polymer.profiles, {"signal": 1, "steps": 10**6}),
        (polymer.run, {"signal": 1, "dimensions": 2, "steps": 10**4}),
        (polymer.monitored_particle, {"dephasing": 2}),
        (polymer.monitored_particle, {"steps": 10**5}),
    ],
)
def test_impossible_jobs_are_refused(function, settings):
    with pytest.raises(PlantedError):
        function(**settings)
