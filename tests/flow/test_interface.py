"""Names, missing observations, saving, and what a user's mistakes get."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import planted
from planted import ParticleFlow, PlantedError


def named(x, row):
    return -((row["y"] - x["level"] - x["effects"][row["group"]]) ** 2) / 2


def root(x, value):
    """NaN for a negative observation."""
    return -((jnp.sqrt(value) - x[0]) ** 2) / 2


PRIOR = {"level": stats.norm(0, 2), "effects": stats.norm(np.zeros(3), 1)}


def test_named_parameters_resume_exactly(tmp_path):
    flow = ParticleFlow(named, PRIOR, particles=51).update({"y": 1.5, "group": 2})
    assert flow.table["parameter"].tolist() == ["level", "effects[0]", "effects[1]", "effects[2]"]
    assert flow.mean == pytest.approx([1, 0, 0, 0.25])
    assert "level 1 ± 1.2" in repr(flow)
    draws = flow.draws(2000)
    assert draws["level"].shape == (4, 2000) and draws["effects"].shape == (4, 2000, 3)
    assert draws["level"].mean() == pytest.approx(1, abs=4 * flow.sd[0] / np.sqrt(8000))

    flow.save(tmp_path)
    row = {"y": -0.5, "group": 0}
    resumed, kept = planted.load(tmp_path, log_likelihood=named).update(row), flow.update(row)
    assert np.array_equal(resumed.particles, kept.particles) and resumed.summary == kept.summary
    assert planted.load(tmp_path).table.equals(flow.table)
    with pytest.raises(PlantedError, match="log_likelihood="):
        planted.load(tmp_path).update(row)


def test_missing_observations_change_nothing_and_are_counted():
    start = ParticleFlow(root, stats.norm(), names=["size"])
    gappy = start.update(None).update(4.0).update(np.nan)
    assert np.array_equal(gappy.particles, start.update(4.0).particles)
    assert "Skipped 2 missing" in repr(gappy)
    together = start.update_all([None, 4.0, np.nan])
    assert together.mean == pytest.approx([1]) and together.summary["missing"] == 2
    assert list(together.draws()) == ["size"]
    assert start.update_all([]).mean == pytest.approx([0])


def test_an_index_out_of_range_is_not_clamped():
    flow = ParticleFlow(named, PRIOR, particles=51).update({"y": 1.5, "group": 2})
    table = pd.DataFrame({"y": [0.1, 0.2, 0.3], "group": [1, 3, 2]})
    with pytest.raises(PlantedError, match="index 3 is out of bounds"):
        flow.update_all(dict(table))
    with pytest.raises(PlantedError, match="index 3 is out of bounds"):
        flow.update({"y": 0.2, "group": 3})
    with pytest.raises(PlantedError, match=r"dict\(table\)"):
        ParticleFlow(named, PRIOR).update_all(table)


def test_an_error_names_the_row_and_leaves_the_flow_usable():
    flow = ParticleFlow(root, stats.norm()).update(4.0)
    with pytest.raises(PlantedError, match="log likelihood is NaN"):
        flow.update(-1.0)
    with pytest.raises(PlantedError, match="of observation 2 is NaN"):
        flow.update_all([1.0, 1.0, -1.0, 1.0], block=1)
    with pytest.raises(PlantedError, match="needs the 1 observations"):
        flow.replay([4.0, 4.0])
    with pytest.raises(PlantedError, match="predict step is not finite"):
        flow.predict(jnp.log)
    assert flow.update(1.0).mean == pytest.approx([1])


@pytest.mark.parametrize(
    ("log_likelihood", "message"),
    [
        (lambda x, o: 0.0, "no gradient"),
        (
            lambda x, o: -((o - x[0] - jnp.round(x[1])) ** 2),
            r"changes with x\[1\] but has no gradient",
        ),
        (lambda x, o: -np.square(o - np.asarray(x)).sum(), "jax.numpy"),
        (lambda x, o: -((o - x[1] - x[2]) ** 2), "index 2 is out of bounds"),
        (lambda x, o: -((o - x) ** 2), r"shape \(2,\)"),
    ],
)
def test_likelihoods_that_cannot_flow(log_likelihood, message):
    with pytest.raises(PlantedError, match=message):
        ParticleFlow(log_likelihood, stats.multivariate_normal([0, 0]), clouds=1).update(1.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": stats.multivariate_normal(np.zeros(32)), "particles": 32}, "too few for 32"),
        ({"prior": stats.norm(), "particles": 10**9}, "Use fewer"),
        ({"prior": stats.poisson(3)}, "continuous"),
        ({"prior": stats.norm(0, -1)}, "parameters"),
        ({"prior": stats.norm(), "names": ["a", "b"]}, "names"),
        ({"prior": stats.norm(), "operator": "folder"}, "operator"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(PlantedError, match=message):
        ParticleFlow(root, **options)


def test_bounded_parameters_take_no_noise():
    with pytest.raises(PlantedError, match="normal prior"):
        ParticleFlow(root, stats.expon()).predict(noise=1)


def test_without_jax_the_extra_is_named():
    code = "import sys; sys.modules['jax'] = None; import planted; planted.ParticleFlow"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[flow]"' in done.stderr
