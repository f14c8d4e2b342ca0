"""Sampling, building and explaining long chains, and the approximate engines."""

import gzip
import shutil
import subprocess

import numpy as np
import pytest

import pgmfast as pf
from peers import agrum_engine, simulate

pytestmark = pytest.mark.filterwarnings("ignore::pgmfast.ConvergenceWarning")

RBN = """
library(bnlearn)
network <- read.bif("{file}")
seconds <- min(replicate(3, system.time(rows <<- rbn(network, {n}))[["elapsed"]]))
cat(seconds, sapply(rows, function(column) mean(as.integer(column) == 1)))
"""


@pytest.mark.parametrize(("name", "n"), [("alarm", 1_000_000), ("hailfinder", 300_000)])
def test_sampling(race, public_data, tmp_path, name, n):
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", "library(bnlearn)"]).returncode:
        pytest.skip("R's bnlearn is not installed")
    file = tmp_path / "network.bif"
    file.write_bytes(gzip.decompress((public_data / "networks" / f"{name}.bif.gz").read_bytes()))
    (tmp_path / "peer.R").write_text(RBN.format(file=file, n=n))
    network = pf.read_model(file)
    ours, theirs = race(
        f"Sampling {n:,} rows of {name}",
        lambda: network.sample(n, rng=0),
        "R bnlearn rbn",
        lambda: np.array(subprocess.check_output(["Rscript", tmp_path / "peer.R"]).split(), dtype=float),
        target=10,
        peer_seconds=lambda numbers: numbers[0],
    )
    first_state_shares = [(column.cat.codes == 0).mean() for _, column in ours.to_pandas().items()]
    np.testing.assert_allclose(first_state_shares, theirs[1:], atol=0.006)


def explain_chain(n):
    links = [pf.CPT(i, [0, 1], [[0.9, 0.1], [0.1, 0.9]], parents=[i - 1]) for i in range(1, n)]
    return pf.BayesianNetwork([pf.CPT(0, [0, 1], [0.6, 0.4]), *links]).mpe()


def test_mpe_of_a_chain_is_linear(race):
    """A ratio of 1 is exactly linear; a quadratic method would give 0.01."""
    long, _ = race(
        "Building a chain of 200,000 nodes and finding its MPE, per node",
        lambda: explain_chain(200_000),
        "the same for 2,000 nodes",
        lambda: explain_chain(2000),
        units=200_000,
        peer_units=2000,
    )
    assert long.log_score == pytest.approx(np.log(0.6) + 199_999 * np.log(0.9))


@pytest.mark.parametrize("name", ["alarm", "hepar2", "andes"])
@pytest.mark.parametrize(
    ("method", "peer"),
    [("loopy", "LoopyBeliefPropagation"), ("gibbs", "GibbsSampling"), ("importance", "WeightedSampling")],
)
def test_approximate_marginals(race, public_data, tmp_path, name, method, peer):
    """Loopy propagation is timed to convergence, and the samplers per sweep or draw."""
    gum = pytest.importorskip("pyagrum")
    network, frame = simulate(public_data, name, 1)
    given = dict(frame.iloc[0, ::10])
    exact, owner = network.marginals(given), agrum_engine(public_data, name, tmp_path)
    n_ours, n_theirs = (1, 1) if method == "loopy" else (40_000, 500)

    def theirs():
        engine = getattr(gum, peer)(owner.BN())
        engine.setEvidence(given)
        if method == "gibbs":
            engine.setNbrDrawnVar(len(exact))
            engine.setBurnIn(n_theirs // 2)
        if method != "loopy":
            engine.setMaxIter(n_theirs * 3 // 2 if method == "gibbs" else n_theirs)
            engine.setEpsilon(0)
            engine.setMinEpsilonRate(0)
        engine.makeInference()
        return {variable: engine.posterior(variable).toarray() for variable in exact}

    options = {} if method == "loopy" else {"n_samples": n_ours, "rng": 0}
    answers = race(
        f"Marginals by {method}, {name}, a tenth observed",
        lambda: network.marginals(given, method=method, **options),
        f"pyAgrum {peer}",
        theirs,
        target=2,
        units=n_ours,
        peer_units=n_theirs,
    )
    our_error, their_error = (
        np.mean([abs(np.asarray(a[v]) - exact[v].values).max() for v in exact]) for a in answers
    )
    assert our_error <= 1.1 * their_error + 1e-6
