import itertools
import os
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from sklearn.base import clone

import pgmfast as pf
from oracles.structure import all_graphs, blanked, is_acyclic, random_table, scorer
from pgmfast.learning.structure.trees import best_branching

SCORED = [pf.HillClimbing, pf.OrderSearch, pf.ExactSearch, pf.ChowLiu]
SEARCHES = [*SCORED, pf.PC]


def most_parents(edges):
    return max(Counter(child for _, child in edges).values(), default=0)


@pytest.mark.kernel
@pytest.mark.parametrize("score", ["loglik", "aic", "bic", "bdeu", "k2"])
def test_exact_search_matches_enumeration(score):
    for seed, n_rows in enumerate([6, 40, 300]):
        rng = np.random.default_rng(seed)
        data, _ = random_table(rng, 4, n_rows, max_states=4, max_parents=3)
        weights = 3 * rng.random(n_rows) if seed == 1 else None
        value = scorer(data, score, weights)
        found = pf.ExactSearch(score).fit(data, sample_weight=weights).edges_
        assert value(found) == pytest.approx(max(map(value, all_graphs((0, 1, 2, 3)))), abs=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_constrained_optima_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    data, _ = random_table(rng, 4, 200, max_parents=3)
    a, b, c, d = rng.permutation(4).tolist()
    options = {"required": [(a, b)], "forbidden": [(c, b), (a, d)], "tiers": [[c], [d]]}
    legal = [g for g in all_graphs((0, 1, 2, 3)) if (a, b) in g and not {(c, b), (a, d), (d, c)} & set(g)]
    value = scorer(data, score := ["bic", "k2"][seed % 2])
    searches = [pf.ExactSearch(score, max_parents=2), pf.ExactSearch(score, max_parents=1), pf.ChowLiu(score)]
    for search, limit in zip(searches, [2, 1, 1]):
        found = search.set_params(**options).fit(data).edges_
        assert set(found) in map(set, legal)
        assert value(found) == pytest.approx(max(value(g) for g in legal if most_parents(g) <= limit))


@pytest.mark.parametrize("score", ["bic", "bdeu", "k2"])
def test_hill_climbing_ends_where_no_move_gains(score):
    data, _ = random_table(np.random.default_rng(5), 7, 300)
    value, edges = scorer(data, score), set(pf.HillClimbing(score).fit(data).edges_)
    for a, b in itertools.permutations(data, 2):
        for moved in (edges ^ {(a, b)}, edges - {(b, a)} | {(a, b)}):
            assert not is_acyclic(moved) or value(moved) <= value(edges) + 1e-6


def test_order_search_reaches_the_optimum_where_climbing_sticks():
    searches = [pf.HillClimbing(), pf.HillClimbing(tabu=20), pf.HillClimbing(n_restarts=20), pf.OrderSearch()]
    gaps = []
    for seed in range(8):
        data = pf.Dataset(random_table(np.random.default_rng(seed), 10, 3000, max_parents=3)[0])
        best = pf.structure_score(pf.ExactSearch().fit(data).edges_, data)
        gaps.append([best - pf.structure_score(search.fit(data).edges_, data) for search in searches])
    plain, tabu, restarted, ordered = np.array(gaps).T
    assert np.abs(ordered).max() < 1e-6
    for improved in (tabu, restarted):
        assert (improved <= plain + 1e-6).all()
        assert improved.sum() < plain.sum() - 1


def test_default_search_beats_the_true_alarm_graph(public_data):
    data = pf.read_table(public_data / "tables" / "alarm.csv.gz")
    assert pf.structure_score(pf.BayesianNetworkEstimator().fit(data).model_, data) > -218_769.8


def test_more_possible_parents_than_a_mask_has_bits():
    rng = np.random.default_rng(0)
    hub = rng.integers(2, size=400)
    data = {"hub": hub} | {v: hub ^ (rng.random(400) < 0.2) for v in range(135)}
    edges = pf.OrderSearch(effort=0.1, max_parents=1).fit(data).edges_
    assert sum("hub" in edge for edge in edges) == len(edges) == 135


def test_chow_liu_is_the_best_tree_from_its_root():
    data, _ = random_table(np.random.default_rng(6), 4, 200, max_parents=3)
    value, edges = scorer(data, "loglik"), pf.ChowLiu(root=2).fit(data).edges_
    assert sorted(child for _, child in edges) == [0, 1, 3]
    assert value(edges) == pytest.approx(
        max(value(g) for g in all_graphs((0, 1, 2, 3)) if most_parents(g) < 2)
    )


def test_tree_augmented_naive_bayes():
    data, _ = random_table(np.random.default_rng(7), 5, 200, max_parents=3)
    value, naive = scorer(data, "loglik"), [(4, v) for v in range(4)]
    edges = pf.ChowLiu(class_variable=4).fit(data).edges_
    assert set(naive) < set(edges) and len(edges) == 7
    trees = [g for g in all_graphs((0, 1, 2, 3)) if most_parents(g) < 2]
    assert value(edges) == pytest.approx(max(value([*naive, *tree]) for tree in trees))


def test_best_branching_matches_enumeration():
    rng = np.random.default_rng(8)
    picks = itertools.product(range(5), repeat=5)
    forests = np.array([p for p in picks if is_acyclic((a, b) for b, a in enumerate(p) if a != b)])
    for _ in range(60):
        gains = np.where(rng.random((5, 5)) < 0.2, -np.inf, rng.integers(0, 9, (5, 5)))
        np.fill_diagonal(gains, 0)
        parents = best_branching(gains, 1e-9)
        chosen = np.where(parents < 0, range(5), parents)
        assert (forests == chosen).all(axis=1).any()
        assert gains[range(5), chosen].sum() == gains[range(5), forests].sum(axis=1).max()


@pytest.mark.parametrize("kind", SEARCHES)
@pytest.mark.parametrize("share_blank", [0, 0.1])
def test_constraints_hold(kind, share_blank):
    rng = np.random.default_rng(10)
    data, truth = random_table(rng, 7, 1500, max_parents=3)
    (a, b), banned = truth[0], truth[1:3]
    late, early = truth[-1]
    search = kind(required=[(b, a)], forbidden=banned, tiers=[[early], [late]])
    if "max_parents" in search.get_params():
        search = search.set_params(
            max_parents=2, **({"tabu": 5, "n_restarts": 3} if kind is pf.HillClimbing else {})
        )
    edges = search.fit(blanked(rng, data, share_blank)).edges_
    assert (b, a) in edges and not {*banned, (late, early)} & set(edges) and is_acyclic(edges)
    assert most_parents(edges) <= 2


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (
            pf.OrderSearch(required=[("a", "b")], forbidden=[("a", "b")]),
            r"required and forbidden: \('a', 'b'\)",
        ),
        (pf.PC(required=[("a", "b")], tiers=[["b"], ["a"]]), r"later tier.*\('a', 'b'\)"),
        (pf.ExactSearch(required=[("a", "b"), ("b", "a")]), "cycle: '[ab]' -> '[ab]'"),
        (
            pf.HillClimbing(required=[("a", "c"), ("b", "c")], max_parents=1),
            "'c' has the required parents 'a', 'b'",
        ),
        (pf.HillClimbing(tiers=[["a"], ["a"]]), "'a' is in two tiers"),
        (pf.HillClimbing(tiers=["a", "b"]), "list of lists"),
        (pf.HillClimbing(required=("a", "b")), "pair"),
        (pf.HillClimbing(forbidden=[("a", "z")]), "unknown variable 'z'"),
        (pf.HillClimbing(tabu=-1), "tabu"),
        (pf.ChowLiu(required=[("a", "c"), ("b", "c")]), "one parent"),
        (pf.ChowLiu(root="b", required=[("a", "b")]), "root"),
        (pf.ChowLiu(class_variable="a", forbidden=[("a", "b")]), "required and forbidden"),
        (pf.PC(alpha=5), "alpha"),
    ],
)
def test_bad_options_are_named(search, message):
    with pytest.raises(pf.ModelError, match=message):
        search.fit({"a": [0, 1], "b": [0, 1], "c": [1, 0]})


def test_exact_search_refuses_many_variables():
    with pytest.raises(pf.TooLargeError, match="OrderSearch"):
        pf.ExactSearch().fit(np.zeros((2, 40), dtype=int))


@pytest.mark.parametrize("kind", SEARCHES)
def test_weights_are_copies(kind):
    rng = np.random.default_rng(11)
    (data, _), copies = random_table(rng, 7, 600), rng.integers(0, 4, 600)
    repeated = {name: np.repeat(codes, copies) for name, codes in data.items()}
    assert kind().fit(data, sample_weight=copies).edges_ == kind().fit(repeated).edges_


@pytest.mark.parametrize("kind", SEARCHES)
def test_tiny_tables(kind):
    for data in ({"a": [0]}, {"a": [0, 1, None]}, {"a": [0], "b": [1]}, {"a": [0, None], "b": [None, 1]}):
        model = pf.BayesianNetworkEstimator(kind()).fit(data).model_
        assert list(model.variables) == list(data) and (kind is pf.ChowLiu or not model.edges)


@pytest.mark.parametrize("kind", SEARCHES)
def test_columns_with_many_states(kind):
    rng = np.random.default_rng(12)
    town = rng.integers(300, size=6000)
    data = {"town": town, "region": town % 3, "constant": 0 * town}
    assert {"town", "region"} in map(set, kind().fit(data).edges_)


@pytest.mark.parametrize("kind", SEARCHES)
def test_one_graph_for_any_number_of_threads(kind):
    rng = np.random.default_rng(13)
    data, _ = random_table(rng, 11, 20_000, max_states=4)
    for table in (data, blanked(rng, {v: data[v][:3000] for v in range(5)}, 0.2)):
        with pf.config(n_threads=1):
            alone = kind().fit(table).edges_
        with pf.config(n_threads=3):
            assert kind().fit(table).edges_ == alone


def test_ties_do_not_depend_on_the_hash_seed():
    data = {"left": [0, 1] * 50, "right": [0, 1] * 50}
    here = [kind().fit(data).edges_ for kind in SEARCHES]
    assert here == [[("left", "right")]] * 5
    names = [kind.__name__ for kind in SEARCHES]
    script = f"import pgmfast as pf; print([getattr(pf, name)().fit({data}).edges_ for name in {names}])"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip() == str(
        here
    )


def test_searches_clone_and_pickle():
    fitted = clone(pf.OrderSearch(pf.BDeu(2), tiers=[["b"], ["a"]])).fit({"a": [0, 1] * 9, "b": [0, 1] * 9})
    assert pickle.loads(pickle.dumps(fitted)).edges_ == [("b", "a")]


@pytest.mark.parametrize("kind", SEARCHES)
def test_an_empty_column_gets_no_edges(kind):
    data = pf.Dataset({"a": [0, 1] * 50, "b": [0, 1] * 50, "z": [None] * 100}, states={"z": [0, 1]})
    assert kind().fit(data).edges_ == [("a", "b")]


def test_input_past_the_kernels_limits_is_refused():
    with pytest.raises(pf.ModelError, match="limit is 64"):
        pf.OrderSearch(required=[(v, 0) for v in range(1, 140)]).fit(np.zeros((5, 140), dtype=int))
    with pytest.raises(pf.DataError, match="overflow"):
        pf.OrderSearch().fit({"a": [0, 1], "b": [0, 1]}, sample_weight=[1e307, 1e307])
