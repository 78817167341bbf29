import itertools

import numpy as np
import pytest

from planted.tones import chain, spectra


def test_the_recursions_agree_with_a_sum_over_all_paths():
    log_ratio = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    entry, start, stop = np.float32([0.5, 0.3, 0.2]), 0.3, 0.2
    model = chain.Chain(np.float32([0.2, 0.6, 0.2]), entry, start, stop)
    move = np.zeros((4, 4))
    move[:3, :3] = (1 - stop) * np.array([[0.6, 0.2, 0], [0.2, 0.6, 0.2], [0, 0.2, 0.6]])
    move[:3] += stop * np.append(0.1 * entry, 0.9)
    move[3] = np.append(start * entry, 1 - start)
    ratio, first = np.exp(np.pad(log_ratio, [(0, 0), (0, 1)])), np.append(entry, 1) / 2
    total = np.zeros((5, 4))
    for path in itertools.product(range(4), repeat=5):
        weight = first[path[0]] * move[path[:-1], path[1:]].prod() * ratio[range(5), path].prod()
        total[range(5), path] += weight
    assert chain.log_evidence(log_ratio, model) == pytest.approx(np.log(total[0].sum()), abs=1e-5)
    np.testing.assert_allclose(chain.smooth(log_ratio, model), total / total[0].sum(), rtol=1e-4)


def test_a_likelihood_ratio_averages_one_in_noise():
    noise = np.random.default_rng(0).normal(size=400_000).astype(np.float32)
    power = spectra.powers(noise, 200, 100)
    log_ratio = spectra.comb(power, np.arange(5.0, 45), np.array([0.5, 0.3, 0.2]), 1.0)
    assert np.exp(log_ratio).mean() == pytest.approx(1, abs=0.01)
