import multiprocessing
import sys
import threading

import numpy as np
import pytest

from planted.core import lanes, vector
from planted.core.jit import kernel
from planted.core.threads import thread_map


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setenv("PLANTED_THREADS", "3")


def meet(count):
    """Returns only if that many threads work at once."""
    barrier = threading.Barrier(count, timeout=60)
    return sorted(thread_map(lambda _: barrier.wait(), range(count)))


def test_items_run_side_by_side_and_keep_their_order():
    assert meet(3) == [0, 1, 2]
    nested = thread_map(lambda n: thread_map(lambda k: n * k, range(3)), range(50))
    assert nested == [[0, n, 2 * n] for n in range(50)]


@pytest.mark.parametrize("bad", range(3))
def test_an_error_in_any_thread_reaches_the_caller(bad):
    barrier = threading.Barrier(3, timeout=60)
    with pytest.raises(ZeroDivisionError):
        thread_map(lambda n: (barrier.wait(), 1 / (n - bad)), range(3))
    assert meet(3) == [0, 1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_has_threads_of_its_own():
    meet(3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(meet, (3,)) == [0, 1, 2]


def test_the_vectorised_exponentials_match_numpy():
    @kernel
    def both(values, one_by_one, by_lanes):
        for index in range(len(values)):
            one_by_one[index] = vector.exp(values[index])
        for index in range(0, len(values), lanes.LANES):
            lanes.store(by_lanes, (index,), lanes.exp(lanes.load(values, (index,))))

    for real, tolerance in (np.float32, 2e-5), (np.float64, 1e-12):
        values = np.linspace(-70, 70, 100 * lanes.LANES, dtype=real)
        results = np.zeros((2, len(values)), real)
        both(values, *results)
        np.testing.assert_allclose(results / np.exp(values.astype(float)), 1, rtol=tolerance)
