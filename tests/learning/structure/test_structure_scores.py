import csv
import math

import numpy as np
import pytest

import pgmfast as pf
from oracles.structure import all_graphs, blanked, edges_of_model_string, random_table, scorer
from pgmfast.core.rows import Rows
from pgmfast.data.blocks import MemoryBlocks
from pgmfast.data.encoding import encode
from pgmfast.learning.structure.counter import Counter
from pgmfast.learning.structure.scores import LocalScore

SCORES = ["loglik", "aic", "bic", "bdeu", "k2"]


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("n_rows", "weighted"), [(1, ""), (513, ""), (65_536, ""), (700, "real"), (700, "whole"), (9000, "heavy")]
)
def test_counter_matches_a_histogram(n_rows, weighted):
    rng = np.random.default_rng(n_rows)
    cards = [2, 3, 1, 1, 5, 40, 200, 2]
    lowest = [0, -1, 0, -1, 0, 0, -1, 0]
    columns = [rng.integers(low, card, n_rows).astype(np.int16) for low, card in zip(lowest, cards)]
    columns[-1][:] = 1  # a cell with every row in it must not overflow its share of a word
    weights = {"real": rng.random(n_rows), "whole": rng.integers(4, size=n_rows) * 1.0}.get(weighted)
    if weighted == "heavy":  # several digits, each with its own section of bits
        weights = np.where(rng.random(n_rows) < 0.1, rng.integers(10**9, size=n_rows), 3.0)
    counter = Counter(MemoryBlocks([Rows(columns, cards, n_rows, weights)]), cards, n_rows, n_rows)
    scopes = [[7], [0], [1, 0], [3, 2, 4], [0, 1, 4, 7], [5, 1], [6], [4, 2]]
    wanted = [(i, extra) for i, scope in enumerate(scopes) for extra in range(9) if extra not in scope]
    probe = rng.random(50_000)

    def fingerprint(chunk, counts):
        return np.array([table @ probe[: len(table)] for table in np.split(counts, chunk.starts[1:-1])])

    found = counter.summarise(fingerprint, counter.pad(scopes), *np.array(wanted).T.copy())
    for (i, extra), value in zip(wanted, found):
        scope = [extra] * (extra < 8) + scopes[i]
        codes = np.array([columns[v] for v in scope])
        seen = (codes >= 0).all(axis=0)
        cells = np.ravel_multi_index(codes[:, seen], [cards[v] for v in scope])
        assert value == pytest.approx(probe[cells] @ (weights[seen] if weighted else np.ones(len(cells))))


@pytest.mark.kernel
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("scale", [None, 1e-3, 1e7])
def test_scores_match_their_formulas(score, scale):
    rng = np.random.default_rng(1)
    data, edges = random_table(rng, 6, 150, max_states=5, max_parents=3)
    weights = None if scale is None else scale * rng.integers(0, 50, 150)
    found = pf.structure_score(edges, data, score, sample_weight=weights)
    assert found == pytest.approx(scorer(data, score, weights)(edges), rel=1e-11)


@pytest.mark.kernel
def test_merging_repeated_rows_midway_changes_no_count():
    data, _ = random_table(np.random.default_rng(3), 6, 30_000)
    counter = Counter.of(encode(data))
    tables = counter.pad([[0, 1, 2], [3, 4]]), np.arange(2), np.array([5, 5])
    score = LocalScore(counter, "bic")
    before = score.extended(*tables)
    counter.until_merge = 0
    np.testing.assert_array_equal(score.extended(*tables), before)
    assert counter.n_rows < 10_000


def test_blanks_in_rows_of_no_weight_are_not_there():
    data, weights = {"a": [0, 1, 1, None], "b": [0, 1, 0, 1]}, [2, 1, 1, 0]
    expected = pf.structure_score([("a", "b")], {"a": [0, 0, 1, 1], "b": [0, 0, 1, 0]}, "k2")
    assert pf.structure_score([("a", "b")], data, "k2", sample_weight=weights) == pytest.approx(expected)


def test_equivalent_sample_size():
    data, edges = random_table(np.random.default_rng(2), 4, 80)
    expected = scorer(data, "bdeu", sample_size=25)(edges)
    assert pf.structure_score(edges, data, pf.BDeu(25)) == pytest.approx(expected, rel=1e-12)


def test_k2_ignores_parent_states_that_never_occur():
    data = {"A": list("aab"), "B": list("xyx"), "C": list("uvw")}
    roots = pf.structure_score([], {name: data[name] for name in "AB"}, "k2")
    assert pf.structure_score([("A", "C"), ("B", "C")], data, "k2") - roots == pytest.approx(-3 * math.log(3))


def test_scores_and_hill_climbing_match_bnlearn(public_data):
    with open(public_data / "tables" / "bnlearn-hc-rerun.csv") as file:
        for row in csv.DictReader(file):
            data, edges = (
                pf.read_table(public_data / "tables" / row["file"]),
                edges_of_model_string(row["hc_model"]),
            )
            for score, column in {"loglik": "loglik", "bic": "bic", "bdeu": "bde_iss1", "k2": "k2"}.items():
                assert pf.structure_score(edges, data, score) == pytest.approx(float(row[column]), rel=1e-12)
            climbed = pf.HillClimbing().fit(data).edges_
            assert pf.structure_score(climbed, data) == pytest.approx(float(row["bic"]), rel=1e-9)


def test_blanks_are_summed_out():
    data = {"A": [0, 0, 1, 1, 1, 1], "B": [0, 1, 1, 1, None, None]}
    assert pf.structure_score([("A", "B")], data, "loglik") == pytest.approx(-5.205379, abs=1e-5)
    assert pf.structure_score([("A", "B")], data) == pytest.approx(-5.205379 - 1.5 * math.log(6), abs=1e-5)


def test_a_network_brings_its_states():
    network = pf.BayesianNetwork([pf.CPT("a", [0, 1, 2], [0.2, 0.3, 0.5])])
    assert pf.structure_score(network, {"a": [0, 1]}, "aic") == pytest.approx(-2 * math.log(2) - 2)


def test_refusals():
    rng = np.random.default_rng(3)
    data, _ = random_table(rng, 3, 20)
    with pytest.raises(pf.ModelError, match="cycle"):
        pf.structure_score([(0, 1), (1, 0)], data)
    with pytest.raises(pf.ModelError, match="unknown variable 'x'"):
        pf.structure_score([(0, "x")], data)
    with pytest.raises(pf.ModelError, match="score must be one of"):
        pf.structure_score([], data, "mdl")
    with pytest.raises(pf.DataError, match="blanks"):
        pf.structure_score([], blanked(rng, data, 0.3), "k2")
    with pytest.raises(pf.TooLargeError):
        pf.structure_score([(v, 0) for v in range(1, 70)], rng.integers(2, size=(50, 70)))


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_equivalent_graphs_score_exactly_alike(score):
    data = pf.Dataset(random_table(np.random.default_rng(4), 4, 500, max_states=5)[0])
    complete = [graph for graph in all_graphs((0, 1, 2, 3)) if len(graph) == 6]
    assert len({pf.structure_score(graph, data, score) for graph in complete}) == 1
