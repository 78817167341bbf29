"""Every class of model against small simulations; the benchmark runs them at full size."""

import numpy as np
import pytest

from planted.figures.replica_cases import CASES


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_theory_matches_simulation(case):
    x = case.points[-1]
    theory = case.theory(np.array([x]))[0]
    mean, error = case.measure(x, 300, 6, np.random.default_rng(0))
    assert error < 0.25 * abs(theory)
    assert mean == pytest.approx(theory, abs=3 * error + 0.05 * abs(theory))
