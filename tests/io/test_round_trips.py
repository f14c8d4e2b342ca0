import datetime
import gzip
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import pgmfast as pf
from oracles.files import AWKWARD_LABELS, NETWORK_FORMATS, assert_same_model, random_network
from pgmfast.core.labels import States

STORED = Path(__file__).parent / "stored"


def version_1_models():
    network = pf.BayesianNetwork(
        [
            pf.CPT("age", States(["young", "old"], [-np.inf, 40, np.inf]), [0.123456789012, 0.876543210988]),
            pf.CPT(7, [True, False], [[1e-12, 1 - 1e-12], [0.5, 0.5]], parents=["age"]),
            pf.NoisyOr("fever", ["no", "yes"], {"age": {"old": 0.3}, 7: 0.8}, leak=0.01),
            pf.NoisyMax(
                ("pain", 2),
                [2.5, 1, 0],
                {"fever": {"yes": [0.2, 0.3, 0.5]}},
                [0, 0.1, 0.9],
                order=[0, 1, 2.5],
            ),
        ]
    )
    factors = [
        pf.Factor({"b": [0, 1], "a": ["x", "y"]}, [[0.1, 2], [3, 0]]),
        pf.Factor.from_log({"a": ["x", "y"]}, [1000.1, -np.inf]),
    ]
    return {
        "bayesian": network,
        "markov": pf.MarkovNetwork(
            factors, states={"lone": [datetime.date(2024, 2, 29)], "a": ["x", "y"], "b": [0, 1]}
        ),
        "lattice": pf.Ising.lattice(
            (3, 2), [0.44, [[0.1], [0.2], [0.3]]], field=-0.5, periodic=(True, False)
        ),
        "spin-graph": pf.Ising([[0, 0.1, 0], [0.1, 0, -2], [0, -2, 0]], [0.3, 0, 1]),
    }


@pytest.mark.parametrize("suffix", NETWORK_FORMATS)
def test_random_networks_with_awkward_labels_come_back_exactly(round_trip, suffix):
    rng = np.random.default_rng(0)
    for _ in range(40):
        network = random_network(rng, labels=AWKWARD_LABELS)
        assert_same_model(round_trip(network, suffix), network)


@pytest.mark.parametrize("suffix", [*NETWORK_FORMATS, "xml", "BIF", "bif.gz", "json.gz"])
def test_punctuation_in_states_and_tiny_probabilities(round_trip, suffix):
    row = [0.123456789012, 1e-12, 0.5, 0.5 - 0.123456789012 - 1e-12]
    network = pf.BayesianNetwork([pf.CPT("x", ["very low", "a,b", "<5", "65+"], row)])
    cpt = round_trip(network, suffix).cpt("x")
    assert (cpt.states, cpt.values.tolist()) == (("very low", "a,b", "<5", "65+"), row)


@pytest.mark.parametrize("suffix", NETWORK_FORMATS)
def test_label_types_bin_edges_and_noisy_nodes_survive(round_trip, suffix):
    network = version_1_models()["bayesian"]
    assert_same_model(round_trip(network, suffix), network)


def test_rarer_types_of_label(round_trip):
    pd = pytest.importorskip("pandas")
    labels = [
        pd.Interval(0, 1.5),
        Decimal("1.10"),
        datetime.timedelta(hours=5),
        datetime.datetime(2020, 1, 2, 3),
    ]
    network = pf.BayesianNetwork([pf.CPT("x", labels, [0.25] * 4)])
    assert_same_model(round_trip(network, "json"), network)


@pytest.mark.parametrize("name", list(version_1_models()))
def test_json_is_exact_and_files_of_version_1_stay_readable(round_trip, name):
    model = version_1_models()[name]
    for loaded in (round_trip(model, "json"), pf.read_model(STORED / f"{name}-v1.json")):
        assert_same_model(loaded, model)
        if name == "bayesian":
            assert [type(cpt) for cpt in loaded.cpts] == [pf.CPT, pf.CPT, pf.NoisyOr, pf.NoisyMax]


@pytest.mark.parametrize("suffix", ["json", "xdsl"])
def test_a_wide_noisy_node_is_never_expanded(round_trip, suffix):
    rng = np.random.default_rng(2)
    causes = [pf.CPT(f"c{i}", ["a", "b", "c"], [0.2, 0.3, 0.5]) for i in range(70)]
    effects = {f"c{i}": np.roll([*rng.dirichlet([1] * 3, 2), [0, 0, 1]], i, axis=0) for i in range(70)}
    node = pf.NoisyMax("y", ["high", "low", "none"], effects, [0.1, 0.1, 0.8], order=["none", "low", "high"])
    loaded = round_trip(pf.BayesianNetwork([*causes, node]), suffix).cpt("y")
    np.testing.assert_array_equal(list(loaded.effects.values()), list(effects.values()))
    assert loaded.leak.tolist() == [0.1, 0.1, 0.8]


def test_uai_keeps_the_numbers_and_says_that_it_drops_labels(round_trip):
    network = random_network(np.random.default_rng(3))
    with pytest.warns(pf.DataWarning, match="no labels"):
        numbered = round_trip(network, "uai")
    assert numbered.variables == (0, 1, 2, 3, 4)
    for ours, theirs in zip(numbered.cpts, network.cpts):
        assert [network.variables[parent] for parent in ours.parents] == list(theirs.parents)
        np.testing.assert_array_equal(ours.values, theirs.values)
    assert_same_model(round_trip(numbered, "uai"), numbered)


def test_uai_holds_markov_networks_and_ising_models(round_trip):
    factors = [pf.Factor({2: [0, 1], 0: [0, 1, 2]}, [[0.1, 2, 1e300], [3, 0, 1e-300]]), pf.Factor({}, 5.0)]
    network = pf.MarkovNetwork(factors, states={0: [0, 1, 2], 1: [0], 2: [0, 1]})
    assert_same_model(round_trip(network, "uai"), network)
    with pytest.warns(pf.DataWarning, match="no labels"):
        pair = round_trip(pf.Ising([[0, 0.5], [0.5, 0]]), "uai")
    assert pair.log_partition() == pytest.approx(np.log(4 * np.cosh(0.5)))


def test_other_programs_see_legal_names(tmp_path):
    network = pf.BayesianNetwork([pf.CPT("blood pressure", ["<5", ">=5", "très haut", "-1.5"], [0.25] * 4)])
    pf.write_model(network, tmp_path / "a.bif")
    assert (
        "blood_pressure {\n  type discrete [ 4 ] { lt_5, ge_5, tres_haut, minus_1_5 }"
        in (tmp_path / "a.bif").read_text()
    )


def test_a_state_renamed_by_hand_wins_over_the_comment(tmp_path, read):
    pf.write_model(pf.BayesianNetwork([pf.CPT("x", ["a b", "c"], [0.5, 0.5])]), tmp_path / "a.bif")
    assert read("bif", (tmp_path / "a.bif").read_text().replace("{ a_b,", "{ new,")).states["x"] == (
        "new",
        "c",
    )


@pytest.mark.parametrize(
    ("model", "name", "cause"),
    [
        (version_1_models()["markov"], "a.bif", "only Bayesian networks"),
        (version_1_models()["markov"], "a.uai", "logarithms"),
        (version_1_models()["bayesian"], "a.dne", "not written"),
        (version_1_models()["bayesian"], "a.txt", "must end in"),
        (pf.BayesianNetwork([pf.CPT("x", [frozenset("a")], [1])]), "a.net", "frozenset"),
    ],
)
def test_a_refusal_leaves_the_old_file_and_nothing_else(tmp_path, model, name, cause):
    (tmp_path / name).write_text("old")
    with pytest.raises(pf.FormatError, match=f"{name}: .*{cause}"):
        pf.write_model(model, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_format_may_be_named_and_the_file_packed(tmp_path):
    network = random_network(np.random.default_rng(4))
    pf.write_model(network, tmp_path / "model.gz", format="net")
    assert gzip.decompress((tmp_path / "model.gz").read_bytes()).startswith(b"net\n")
    assert_same_model(pf.read_model(tmp_path / "model.gz", format="net"), network)


@pytest.mark.parametrize("sample_count", [False, True])
@pytest.mark.parametrize("given", [{}, {0: 0}, {1: 1}, {4: 0, 2: 3}])
def test_evidence_in_both_layouts(tmp_path, given, sample_count):
    pf.write_evidence(given, tmp_path / "a.evid", sample_count=sample_count)
    assert pf.read_evidence(tmp_path / "a.evid") == given


def test_labelled_evidence_needs_its_model(tmp_path):
    given = {"fever": "yes", "age": "young"}
    with pytest.raises(pf.FormatError, match="pass the model"):
        pf.write_evidence(given, tmp_path / "a.evid")
    pf.write_evidence(given, tmp_path / "a.evid", model=version_1_models()["bayesian"])
    assert (tmp_path / "a.evid").read_text() == "2 2 1 0 0\n"
