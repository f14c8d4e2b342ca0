"""Exact inference, through the public calls, beside pyAgrum."""

import math

import numpy as np
import pytest

import pgmfast as pf
from peers import agrum_engine, simulate

SMALL = "asia cancer earthquake survey sachs child alarm insurance hailfinder hepar2 win95pts water"
LARGE = "andes pathfinder pigs mildew barley diabetes link munin munin1 munin2 munin3 munin4"
UAI = (
    "Alchemy_11 CSP_12 DBN_11 Grids_12 ObjectDetection_11 Pedigree_12 Promedus_13 Promedus_24 Promedus_30 "
    "Segmentation_11 relational_3"
)


def as_evidence(frame):
    return [
        {name: state for name, state in row.items() if state == state} for row in frame.to_dict("records")
    ]


def observe_a_fifth(frame, spared=()):
    rng, names = np.random.default_rng(1), [name for name in frame if name not in spared]
    count = max(1, round(0.2 * frame.shape[1]))
    return [
        {name: row[name] for name in rng.choice(names, count, False).tolist()} for row in as_evidence(frame)
    ]


def agrum_marginals(engine, names, given):
    engine.setEvidence(given)
    engine.makeInference()
    return {name: engine.posterior(name) for name in names if name not in given}


def agrum_posteriors(engine, target, rows):
    answers = []
    for given in rows:
        engine.setEvidence(given)
        answers.append(engine.posterior(target).toarray())
    return answers


@pytest.mark.parametrize("name", f"{SMALL} {LARGE}".split())
def test_marginals(race, public_data, tmp_path, name):
    n_calls = 100 if name in SMALL.split() else 6
    engine = agrum_engine(public_data, name, tmp_path)
    network, frame = simulate(public_data, name, 9 * n_calls)
    questions = observe_a_fifth(frame)
    # Every round has evidence of its own, so that nothing is answered from a cache.
    ours, theirs = ([questions[i::9] for i in range(9)] for _ in range(2))

    def ask_agrum():
        for given in theirs.pop():
            answer = agrum_marginals(engine, network.variables, given)
        return given, answer

    def ask():
        for given in ours.pop():
            network.marginals(given)

    work = f"All marginals, a fifth observed: {name}"
    _, (given, expected) = race(work, ask, "pyAgrum", ask_agrum, target=3, units=n_calls)
    for variable, factor in network.marginals(given).items():
        np.testing.assert_allclose(factor.values, expected[variable].toarray(), atol=1e-4)


@pytest.mark.parametrize("name", ["asia", "sachs", "alarm"])
def test_one_query(race, public_data, tmp_path, name):
    engine = agrum_engine(public_data, name, tmp_path)
    network, frame = simulate(public_data, name, 500)
    target = network.variables[3]
    engine.setTargets({target})
    questions = observe_a_fifth(frame, spared=[target])
    ours, theirs = race(
        f"One query: {name}",
        lambda: [network.query(target, given).values for given in questions],
        "pyAgrum",
        lambda: agrum_posteriors(engine, target, questions),
        target=10,
        units=len(questions),
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("name", ["alarm", "hepar2", "win95pts", "hailfinder", "insurance"])
def test_predict_proba(race, public_data, tmp_path, name):
    engine = agrum_engine(public_data, name, tmp_path)
    network, frame = simulate(public_data, name, 200_000, blanks=0.2)
    target = network.variables[len(network.variables) // 2]
    engine.setTargets({target})
    sample = as_evidence(frame[:300].drop(columns=target))
    ours, theirs = race(
        f"predict_proba, 200k rows, 20% blank: {name}",
        lambda: network.predict_proba(frame, target),
        "pyAgrum",
        lambda: agrum_posteriors(engine, target, sample),
        target=500,
        units=len(frame),
        peer_units=len(sample),
    )
    np.testing.assert_allclose(ours[: len(sample)], theirs, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["andes", "pigs", "pathfinder", "munin", "munin1", "munin2", "munin3", "munin4"]
)
def test_em_pass_on_a_large_tree(race, public_data, tmp_path, name):
    engine = agrum_engine(public_data, name, tmp_path)
    network, frame = simulate(public_data, name, 5000, blanks=0.2)
    estimator = pf.BayesianNetworkEstimator(network.edges, max_iter=3, tol=0)
    sample = as_evidence(frame[:10])
    _, theirs = race(
        f"One EM pass per row, 20% blank: {name}",
        lambda: estimator.fit(frame),
        "pyAgrum, all marginals",
        lambda: [agrum_marginals(engine, network.variables, given) for given in sample][-1],
        target=100,
        units=lambda fit: fit.n_iter_ * len(frame),
        peer_units=len(sample),
    )
    for variable, factor in network.marginals(sample[-1]).items():
        np.testing.assert_allclose(factor.values, theirs[variable].toarray(), atol=1e-4)


@pytest.mark.filterwarnings("ignore::pgmfast.core.errors.DataWarning")
@pytest.mark.parametrize("name", UAI.split())
def test_markov_marginals(race, public_data, name):
    gum = pytest.importorskip("pyagrum")
    path = public_data / "uai" / f"{name}.uai"
    model, given = pf.read_model(path), pf.read_evidence(f"{path}.evid")
    field = gum.MarkovRandomField()  # built by hand, since pyAgrum reads UAI tables in another axis order
    for variable, states in model.states.items():
        field.add(gum.RangeVariable(str(variable), "", 0, max(len(states) - 1, 1)))
    tables = {}
    for factor in model.factors:
        scope = tuple(sorted(factor.variables))
        table = np.transpose(factor.values, np.argsort(factor.variables))
        table = np.pad(table, [(0, int(size == 1)) for size in table.shape])
        tables[scope] = tables.get(scope, 1) * table / table.max()
    for scope, table in tables.items():
        tensor = field.addFactor([str(variable) for variable in scope])
        tensor.fillWith(
            np.transpose(table, [scope.index(int(v)) for v in tensor.names[::-1]]).ravel().tolist()
        )

    def ask_agrum():
        engine = gum.ShaferShenoyMRFInference(field)
        engine.setNumberOfThreads(1)
        answer = agrum_marginals(engine, field.names(), {str(v): state for v, state in given.items()})
        return {int(variable): tensor.toarray() for variable, tensor in answer.items()}

    copies = [pf.MarkovNetwork(model.factors, states=model.states) for _ in range(9)]  # each plans afresh
    ours, theirs = race(
        f"Exact Markov marginals: {name}",
        lambda: copies.pop().marginals(given),
        "pyAgrum",
        ask_agrum,
        target=10,
    )
    for variable, factor in ours.items():
        if math.isfinite(theirs[variable].sum()):  # pyAgrum's products can leave double's range
            np.testing.assert_allclose(factor.values, theirs[variable][: factor.values.size], atol=1e-4)
