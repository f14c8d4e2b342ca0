"""Each benchmark races pgmfast against a peer in one run, and leaves its ratio in benchmarks/results/."""

import json
import re
import time
from pathlib import Path

import pytest

RESULTS = Path(__file__).parent / "results"
PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data set is not at ../shared/data")
    return PUBLIC_DATA


def count_rounds(seconds):
    """Rounds for a call of this length: up to seven, within about half a second."""
    return max(1, min(7, int(0.5 / seconds)))


def timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


@pytest.fixture
def race(benchmark, request):
    """Time both sides by the same rule, record the ratio, and return both results for checking.

    `units` and `peer_units` say how much work a call does (rows, passes, queries), as a number or as a
    function of the call's result; the ratio is per unit. A peer in another process, which must leave out
    its own start-up, passes `peer_seconds`: a function from its result to the time that it measured.
    """

    def run(work, ours, peer_name, peer, *, target=None, units=1, peer_units=None, peer_seconds=None):
        def per_unit(seconds, amount, result):
            return seconds / (amount(result) if callable(amount) else amount)

        peer_result, peer_time = timed(peer)
        if peer_seconds:
            peer_time = peer_seconds(peer_result)
        elif peer_time < 2:  # a short first call is mostly warm-up
            peer_time = min(peer_time, *(timed(peer)[1] for _ in range(count_rounds(peer_time))))
        result = benchmark.pedantic(ours, rounds=count_rounds(timed(ours)[1]))
        record = {
            "work": work,
            "peer": peer_name,
            "target": target,
            "seconds": per_unit(benchmark.stats.stats.min, units, result),
            "peer_seconds": per_unit(peer_time, units if peer_units is None else peer_units, peer_result),
            "test": request.node.nodeid,
        }
        record["ratio"] = record["peer_seconds"] / record["seconds"]
        benchmark.extra_info.update(record)
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / (re.sub(r"\W+", "_", request.node.nodeid) + ".json")).write_text(json.dumps(record))
        print(f"\n{work}: {record['seconds']:.3g} s, {record['ratio']:.3g}x {peer_name} (target {target})")
        return result, peer_result

    return run
