"""The hierarchical model and the expansion in r, against quadrature and their definitions."""

import numpy as np
import pytest
from scipy import integrate

from planted.fields import hierarchy, perturbation
from planted.figures import fields as figures


def test_map_variance_is_where_the_hamiltonian_is_level():
    data = np.array([2.0, -1.5, 0.3, 3.0])
    best = np.log(hierarchy.map_variance(data, 0.8))
    assert hierarchy.hamiltonian_slope(best, data, 0.8) == pytest.approx(0, abs=1e-12)
    low, high = hierarchy.hamiltonian(np.array([0.3, 0.3 + 1e-6]), data, 0.8)
    assert hierarchy.hamiltonian_slope(0.3, data, 0.8) == pytest.approx((high - low) / 1e-6, 1e-4)


@pytest.mark.parametrize(("count", "size"), [(1, 0.1), (3, 3.0), (10, 0.5), (200, 1.1)])
def test_shrinkage_matches_quadrature(count, size):
    data = size * np.random.default_rng(0).normal(size=count)
    gain = np.linspace(0, 1, 200_001)[:-1]
    log_weight = count / 2 * np.log1p(-gain) - (1 - gain) * (data @ data) / 2
    weight = np.exp(log_weight - log_weight.max())
    first, second = (
        integrate.simpson(weight * gain**n) / integrate.simpson(weight) for n in (1, 2)
    )
    mean, sd, _ = hierarchy.shrink(data, 1.0)
    np.testing.assert_allclose(mean, first * data, rtol=1e-5)
    np.testing.assert_allclose(sd**2, first + (second - first**2) * data**2, rtol=1e-5)


def test_quiet_data_flip_the_map_filter_but_not_the_bayesian_one():
    data = np.full(10_000, 0.5)
    assert hierarchy.map_filter(data, 1.0)[0] < 0
    mean, sd, _ = hierarchy.shrink(data, 1.0)
    assert 0 < mean[0] < 0.01 < sd[0]


def test_vertices_rebuild_the_hamiltonian():
    rng = np.random.default_rng(0)
    response, data, s = rng.normal(size=(4, 3)), rng.normal(size=4), rng.normal(size=3)
    prior, noise = np.eye(3) + 0.3, np.eye(4) * 0.5 + 0.1
    j, propagator, second, third, fourth = perturbation.vertices(data, prior, response, noise, 0.2)
    misfit = data - response @ (s + 0.2 * s**2)
    direct = s @ np.linalg.solve(prior, s) + misfit @ np.linalg.solve(noise, misfit)
    direct -= data @ np.linalg.solve(noise, data)
    series = -j @ s + s @ np.linalg.solve(propagator, s) / 2 + second @ s @ s / 2
    assert series + third @ s @ s @ s / 6 + fourth @ s @ s @ s @ s / 24 == pytest.approx(direct / 2)


@pytest.mark.parametrize("blur", [0.0, 0.3])
def test_first_order_errors_fall_as_r_squared(blur):
    small, large = (figures.first_order_errors(r, blur) for r in (0.001, 0.004))
    slopes = [np.log(large[name] / small[name]) / np.log(4) for name in small]
    np.testing.assert_allclose(slopes, [2, 2, 2, 1], atol=0.1)


def test_figures_draw():
    from planted.core.report import png

    assert all(png(part.draw, part.size).startswith(b"\x89PNG") for part in figures.sections(True))
