"""Structure learning against R's bnlearn, whose clock covers only its own call on a ready data frame."""

import shutil
import subprocess

import numpy as np
import pytest

import pgmfast as pf
from peers import simulate

SCRIPT = """
suppressMessages(library(bnlearn))
sizes <- c({sizes})
codes <- matrix(readBin("{file}", "integer", {n_cells}, size = 1), ncol = length(sizes))
data <- as.data.frame(lapply(seq_along(sizes), function(j) factor(codes[, j], seq_len(sizes[j]) - 1)))
names(data) <- seq_along(sizes) - 1
seconds <- system.time(graph <- suppressWarnings({call}))[["elapsed"]]
cat(seconds, t(arcs(graph)))
"""


@pytest.fixture
def against_bnlearn(race, tmp_path):
    """Races a fit of the whole network against a bnlearn search, and gives both lists of edges."""
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", "library(bnlearn)"]).returncode:
        pytest.skip("R's bnlearn is not installed")

    def run(work, frame, search, call, target):
        file, columns = tmp_path / "codes", [frame[name].cat for name in frame]
        np.array([column.codes for column in columns], dtype=np.int8).tofile(file)
        sizes = ",".join(str(len(column.categories)) for column in columns)
        (tmp_path / "peer.R").write_text(SCRIPT.format(sizes=sizes, file=file, n_cells=frame.size, call=call))
        model, words = race(
            work,
            lambda: pf.BayesianNetworkEstimator(search).fit(frame).model_,
            f"R bnlearn {call.partition('(')[0]}",
            lambda: subprocess.check_output(["Rscript", tmp_path / "peer.R"], text=True).split(),
            target=target,
            peer_seconds=lambda words: float(words[0]),
        )
        ends = [frame.columns[int(word)] for word in words[1:]]
        return model.edges, list(zip(ends[::2], ends[1::2]))

    return run


@pytest.mark.parametrize(("name", "n_rows"), [("alarm", 100_000), ("hepar2", 100_000), ("andes", 20_000)])
def test_hill_climbing(against_bnlearn, public_data, name, n_rows):
    _, frame = simulate(public_data, name, n_rows)
    work = f"Hill climbing, {name}, {n_rows:,} rows"
    ours, theirs = against_bnlearn(work, frame, pf.HillClimbing(), "hc(data)", 50)
    assert pf.structure_score(ours, frame) == pytest.approx(pf.structure_score(theirs, frame), rel=3e-3)


def test_pc(against_bnlearn, public_data):
    network, frame = simulate(public_data, "alarm", 100_000)
    ours, theirs = against_bnlearn("PC, alarm, 100,000 rows", frame, pf.PC(), "pc.stable(data)", 30)
    ours, theirs, truth = (set(map(frozenset, edges)) for edges in (ours, theirs, network.edges))
    assert len(ours ^ truth) <= len(theirs ^ truth) + 1


def test_chow_liu(against_bnlearn, public_data):
    _, frame = simulate(public_data, "hepar2", 100_000)
    ours, theirs = against_bnlearn(
        "Chow-Liu tree, hepar2, 100,000 rows", frame, pf.ChowLiu(), "chow.liu(data)", 2
    )
    assert set(map(frozenset, ours)) == set(map(frozenset, theirs))


@pytest.mark.parametrize("name", ["asia", "child", "insurance", "alarm", "barley", "hepar2", "win95pts"])
def test_default_search(against_bnlearn, public_data, name):
    network, frame = simulate(public_data, name, 20_000)
    ours, theirs = against_bnlearn(
        f"Default structure search, {name}, 20,000 rows", frame, None, "hc(data)", 1
    )
    rivals = max(pf.structure_score(edges, frame) for edges in (network.edges, theirs))
    assert pf.structure_score(ours, frame) >= rivals - 1e-6


@pytest.mark.parametrize("name", ["alarm", "win95pts"])
def test_default_search_with_blanks(benchmark, public_data, name):
    (network, full), (_, frame) = (simulate(public_data, name, 20_000, blanks) for blanks in (0, 0.2))
    edges = benchmark.pedantic(lambda: pf.OrderSearch().fit(frame).edges_)
    assert pf.structure_score(edges, full) >= 1.002 * pf.structure_score(network, full)


def test_a_thousand_variables(benchmark, public_data):
    network, frame = simulate(public_data, "munin2", 10_000)
    edges = benchmark.pedantic(lambda: pf.OrderSearch().fit(frame).edges_)
    assert pf.structure_score(edges, frame) >= pf.structure_score(network, frame)
