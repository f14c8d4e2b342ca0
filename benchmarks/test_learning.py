"""Fitting a Bayesian network from a pandas frame of categoricals."""

import tracemalloc

import numpy as np
import pytest

import pgmfast as pf
from peers import simulate
from pgmfast.data.encoding import encode_for
from pgmfast.learning.network.problem import NetworkProblem


@pytest.mark.parametrize(("name", "target"), [("alarm", 10), ("insurance", None)])
def test_complete_rows(race, public_data, name, target):
    network, frame = simulate(public_data, name, 1_000_000)
    codes = {column: frame[column].cat.codes.to_numpy() for column in frame}

    def bincount_loop():
        tables = {}
        for child in network.variables:
            family, shape = [*network.parents(child), child], network.cpt(child).values.shape
            cells = codes[family[0]].astype(np.intp)
            for variable, n_states in zip(family[1:], shape[1:]):
                cells *= n_states
                cells += codes[variable]
            counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape) + 1
            tables[child] = counts / counts.sum(axis=-1, keepdims=True)
        return tables

    estimator = pf.BayesianNetworkEstimator(network.edges, prior=1)
    fit, tables = race(
        f"Fit {name} to 1M complete rows",
        lambda: estimator.fit(frame),
        "NumPy bincount over ready codes",
        bincount_loop,
        target=target,
    )
    for child, table in tables.items():
        np.testing.assert_allclose(fit.model_.cpt(child).values, table)


@pytest.mark.parametrize(("name", "n_peer_rows"), [("alarm", 150), ("hepar2", 40), ("win95pts", 40)])
def test_em_pass(race, public_data, tmp_path, name, n_peer_rows):
    gum = pytest.importorskip("pyagrum")
    network, frame = simulate(public_data, name, 100_000, blanks=0.2)
    start = pf.BayesianNetworkEstimator(network, prior=1).fit(network.sample(500, rng=1)).model_
    pf.write_model(start, tmp_path / "start.xdsl")
    template, sample = gum.loadBN(str(tmp_path / "start.xdsl")), frame[:n_peer_rows]
    sample.to_csv(tmp_path / "rows.csv", index=False, na_rep="?")
    learner = gum.BNLearner(str(tmp_path / "rows.csv"), template, ["?"])
    learner.useSmoothingPrior(0.01)  # under a strong prior the likelihood may fall, and pyAgrum then stops
    learner.useEMWithDiffCriterion(1e-12, 0.0)
    learner.EMsetMaxIter(2)
    gum.saveBN(learner.learnParameters(template), str(tmp_path / "before.bif"))
    learner.EMsetMaxIter(3)

    estimator = pf.BayesianNetworkEstimator(network.edges, prior=0.01, max_iter=10, tol=0)
    _, learned = race(
        f"One EM pass per row, {name}, 20% blank",
        lambda: estimator.fit(frame),
        "pyAgrum",
        lambda: learner.learnParameters(template),
        target=5000,
        units=lambda fit: fit.n_iter_ * len(frame),
        peer_units=lambda _: (learner.EMnbrIterations() + 1) * n_peer_rows,  # it also scores its start
    )
    before = pf.read_model(tmp_path / "before.bif")  # one pass from here must give the peer's last one
    ours = pf.BayesianNetworkEstimator(init=before, prior=0.01, max_iter=1, tol=0).fit(sample).model_
    for variable in network.variables:
        table = learned.cpt(variable).reorganize([variable, *reversed(ours.parents(variable))])
        np.testing.assert_allclose(ours.cpt(variable).values, table.toarray(), atol=1e-4)


HIDDEN = [
    ("alarm", "LVEDVOLUME"),
    ("alarm", "INTUBATION"),
    ("alarm", "VENTLUNG"),
    ("asia", "either"),
    ("child", "Disease"),
    ("insurance", "SocioEcon"),
    ("sachs", "PKA"),
]


def plain_em(network, frame):
    """The passes and the final objective of EM without acceleration, under the default tolerance."""
    problem = NetworkProblem(
        network.graph, encode_for(frame, network.states).blocks, pf.BDeu().counts(network.graph)
    )
    values, history = network.potentials.values, [-np.inf]
    while len(history) < 3 or history[-1] - history[-2] >= 1e-8 * len(frame):
        log_likelihood, counts = problem.expect(values)
        history.append(log_likelihood + problem.log_prior(values))
        values = problem.maximize(counts)
    return len(history) - 1, history[-1]


def test_passes_with_a_hidden_variable(public_data):
    shares = []
    for name, hidden in HIDDEN:
        network, frame = simulate(public_data, name, 5000)
        frame = frame.drop(columns=hidden)
        start = (
            pf.BayesianNetworkEstimator(network, n_init=1, max_iter=1, tol=0, random_state=0)
            .fit(frame)
            .model_
        )
        fit = pf.BayesianNetworkEstimator(init=start).fit(frame)
        n_passes, objective = plain_em(start, frame)
        shares.append(fit.n_iter_ / n_passes)
        gain = fit.history_[-1] - objective
        print(f"\n{name}, {hidden} hidden: {fit.n_iter_} passes, plain EM {n_passes}; objective {gain:+.3f}")
    print(f"Share of plain EM's passes, geometric mean: {np.exp(np.log(shares).mean()):.2f} (target 0.33)")


@pytest.mark.parametrize("blanks", [0, 0.02, 0.2])
def test_memory(public_data, blanks):
    network, frame = simulate(public_data, "alarm", 1_000_000, blanks)
    estimator = pf.BayesianNetworkEstimator(network.edges, max_iter=2, tol=0)
    estimator.fit(frame[:1000])
    tracemalloc.start()
    estimator.fit(frame)
    bytes_per_cell = tracemalloc.get_traced_memory()[1] / frame.size
    tracemalloc.stop()
    print(f"\nFit alarm to 1M rows, {blanks:.0%} blank: {bytes_per_cell:.2f} bytes a cell (target: about 1)")
    assert bytes_per_cell < 2
