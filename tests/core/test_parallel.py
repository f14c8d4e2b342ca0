import threading

import numpy as np
import pytest

import pgmfast as pf
from pgmfast.core.parallel import available_threads, parallel_map, parallel_sum, split


@pytest.mark.parametrize("n", [0, 1, 1000, 10**6 + 7, 10**10])
def test_chunks_cover_the_range_once(n):
    starts, stops = zip(*split(n, 50, multiple=64))
    assert (0, *stops) == (*starts, n)
    assert all(start % 64 == 0 for start in starts)


def test_sums_are_made_in_order():
    values = np.random.default_rng(0).lognormal(0, 20, 500).tolist()
    with pf.config(n_threads=4):
        assert parallel_sum(lambda x: (x, 1), values) == (np.cumsum(values)[-1], 500)


def test_threads_run_together_and_see_the_callers_settings():
    meeting = threading.Barrier(3, timeout=60)

    def meet(_):
        meeting.wait()
        return pf.get_config().memory_limit, available_threads()

    with pf.config(n_threads=3, memory_limit=123):
        assert parallel_map(meet, range(3)) == [(123, 1)] * 3


def test_the_first_error_is_the_one_raised():
    def fail(item):
        if item >= 5:
            raise KeyError(item)

    with pf.config(n_threads=4), pytest.raises(KeyError, match="5"):
        parallel_map(fail, range(100))
