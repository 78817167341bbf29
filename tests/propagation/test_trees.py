"""On a tree, belief propagation must agree with summing over every state."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from planted.propagation import Propagation, link


def enumerated(sources, targets, kinds, affinity, fields):
    nodes, states = fields.shape
    every = np.array(list(itertools.product(range(states), repeat=nodes)))
    logs = fields[np.arange(nodes), every].sum(axis=1)
    logs += np.log(affinity[kinds, every[:, sources], every[:, targets]]).sum(axis=1)
    chances, marks = softmax(logs), np.eye(states)[every]
    pairs = np.zeros(affinity.shape)
    for source, target, kind in zip(sources, targets, kinds, strict=True):
        joint = (marks[:, source].T * chances) @ marks[:, target]
        pairs[kind] += joint + joint.T
    return np.tensordot(chances, marks, 1), pairs, logsumexp(logs)


@pytest.mark.parametrize("damping", [0, 0.3])
@pytest.mark.parametrize("one_between", [False, True])
@pytest.mark.parametrize("states", [2, 3, 5])
def test_a_tree_is_exact(states, one_between, damping):
    random = np.random.default_rng(states)
    sources, targets = np.array([0, 3, 1, 4]), np.array([1, 1, 2, 3])  # Node 5 is isolated.
    kinds = np.array([0, 1, 1, 0])
    affinity = random.uniform(0.1, 2, (2, states, states))
    affinity += affinity.swapaxes(1, 2)
    if one_between:
        affinity[:, ~np.eye(states, dtype=bool)] = [[0.4], [1.7]]
    fields, bias = random.normal(size=(6, states)), random.normal(size=states)
    fields[2, 0] = -np.inf
    state = Propagation(link(6, sources, targets), np.full((6, states), 1 / states), kinds=kinds)
    for _ in range(30):
        sweep = state.sweep(
            affinity, bias=bias, fields=fields, damping=damping, one_between=one_between
        )
    beliefs, pairs, evidence = enumerated(sources, targets, kinds, affinity, fields + bias)
    np.testing.assert_allclose(state.beliefs, beliefs, atol=1e-5)
    np.testing.assert_allclose(sweep.pairs, pairs * np.eye(states) ** one_between, atol=1e-5)
    assert sweep.log_evidence == pytest.approx(evidence, abs=1e-4)
    assert sweep.change < 1e-6


def test_a_hub_weighs_all_its_neighbours_whatever_their_order():
    known = np.repeat([0, 1], [3000, 3001])
    fields = np.vstack([[0, 0], np.where(np.eye(2)[known], 0, -np.inf)])
    star = link(6002, np.zeros(6001, int), np.arange(1, 6002))
    state = Propagation(star, np.full((6002, 2), 0.5))
    for _ in range(2):
        state.sweep(np.array([[9, 1], [1, 9]]), fields=fields)
    np.testing.assert_allclose(state.beliefs[0], [0.1, 0.9], atol=1e-3)
