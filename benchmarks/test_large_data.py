"""EM on alarm, with 20% of the cells blank, from files and from a Dask cluster on this machine."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import pgmfast as pf
from peers import simulate

PART_ROWS = 500_000

STREAMED_FIT = """
import re, sys, pgmfast as pf
network, part, copies = sys.argv[1:]
estimator = pf.BayesianNetworkEstimator(pf.read_model(network).edges, max_iter=1, tol=0)
estimator.fit(pf.scan_table([part] * int(copies)))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.fixture(scope="module")
def alarm(public_data):
    return simulate(public_data, "alarm", PART_ROWS, blanks=0.2)


def em(network, data, passes):
    return pf.BayesianNetworkEstimator(network.edges, max_iter=passes, tol=0, random_state=0).fit(data)


def cluster_of(n_workers):
    distributed = pytest.importorskip("distributed")
    return distributed.Client(
        n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


def partitions(path, count):
    """One file as each of `count` partitions, which the workers read for themselves."""
    import pandas as pd

    return pytest.importorskip("dask.dataframe").from_map(pd.read_pickle, [path] * count)


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads the peak memory from /proc")
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_streamed_memory(public_data, alarm, tmp_path, suffix):
    part = tmp_path / f"part.{suffix}"
    pf.write_table(alarm[1], part)
    command = [sys.executable, "-c", STREAMED_FIT, public_data / "networks" / "alarm.bif.gz", part]
    small, large = (
        int(subprocess.check_output([*command, str(n // PART_ROWS)])) * 1024 for n in (2 * 10**6, 2 * 10**7)
    )
    print(f"\nStreamed EM from {suffix}: {small / 1e6:.0f} MB at 2M rows, {large / 1e6:.0f} MB at 20M")
    assert large < min(600e6, 1.25 * small)


def test_streamed_pass(race, public_data, tmp_path):
    network, frame = simulate(public_data, "alarm", 1_000_000, blanks=0.2)
    pf.write_table(frame, tmp_path / "alarm.csv")
    stream = pf.scan_table(tmp_path / "alarm.csv", states=network.states)
    em(network, stream, 1)  # parses the text into the cache
    streamed, in_memory = race(
        "Five EM passes over a stream's cache, alarm, 1M rows",
        lambda: em(network, stream, 5),
        "pgmfast in memory",
        lambda: em(network, frame, 5),
        target=0.77,
    )
    assert streamed.log_likelihood_ == pytest.approx(in_memory.log_likelihood_, rel=1e-8)


def test_two_dask_workers(race, alarm, tmp_path):
    network, frame = alarm
    frame.to_pickle(path := tmp_path / "part.pickle")

    def fit_on(client, count):
        with client.as_current():
            return em(network, partitions(path, count), 2)

    with cluster_of(1) as one, cluster_of(2) as two:
        for client in one, two:  # the workers import their libraries
            with client.as_current():
                em(network, partitions(path, 4).sample(frac=0.001), 1)
        both, alone = race(
            "EM on two Dask workers, alarm, 10M rows, two passes",
            lambda: fit_on(two, 20),
            "pgmfast on one worker",
            lambda: fit_on(one, 20),
            target=1.6,
        )
    assert both.log_likelihood_ == alone.log_likelihood_


def test_fixed_cost_of_a_dask_pass(alarm, tmp_path):
    """With partitions of 50 rows, a pass is all scheduling, planning and messages."""
    psutil = pytest.importorskip("psutil")
    network, frame = alarm
    frame[:50].to_pickle(path := tmp_path / "part.pickle")

    def cost(count, passes):
        def now():
            return np.array([time.perf_counter(), psutil.net_io_counters(pernic=True)[loopback].bytes_sent])

        start = now()
        em(network, partitions(path, count), passes)
        return now() - start

    loopback = next(name for name in psutil.net_io_counters(pernic=True) if name.startswith("lo"))
    with cluster_of(2):
        cost(8, 1)
        few, many = ((cost(count, 12) - cost(count, 2)) / 10 for count in (4, 64))
    each = (many - few) / 60
    fixed = few - 4 * each
    print(
        f"\nA Dask pass: {fixed[0] * 1e3:.0f} ms and {fixed[1] / 1e3:.0f} kB, "
        f"plus {each[0] * 1e3:.1f} ms and {each[1] / 1e3:.1f} kB for each partition"
    )
    assert many[1] < PART_ROWS * len(
        network.variables
    )  # all of a pass's messages are less than one real partition
