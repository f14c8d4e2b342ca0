import numpy as np
import pytest
from scipy.stats import chi2, chi2_contingency

import pgmfast as pf
from oracles.structure import blanked, edges_in, pattern, random_parents, random_table
from pgmfast.core.graph import d_separated
from pgmfast.core.labels import Labels
from pgmfast.data.encoding import encode
from pgmfast.learning.structure import skeleton
from pgmfast.learning.structure.constraints import make_constraints
from pgmfast.learning.structure.counter import Counter
from pgmfast.learning.structure.pc import pc_graph


@pytest.mark.parametrize("seed", range(40))
def test_perfect_tests_give_the_true_class(seed):
    rng, n = np.random.default_rng(seed), 8
    parents = random_parents(rng, n, 2 + seed % 3)

    def oracle(bases, base_of, extras, pairs):
        p_values = np.zeros((len(extras), bases.shape[1]))
        for table, (*others, last) in enumerate(np.column_stack([extras, bases[base_of]]).tolist()):
            for axis, other in enumerate(others):
                if axis == 0 if pairs is None else pairs[last, other]:
                    given = [v for v in others if v not in (other, n)]
                    p_values[table, axis] = d_separated(parents, [last], [other], given)
        return p_values

    truth = edges_in(parents)
    known = [edge for edge in truth if rng.random() < 0.3 * (seed % 2)]
    constraints = make_constraints(Labels(range(n)), None, [(b, a) for a, b in known], None, None)
    found = edges_in(pc_graph(oracle, [2] * n, constraints, 0.05, None))
    assert pattern(found) == pattern(truth)
    assert set(known) <= set(found)


@pytest.mark.kernel
@pytest.mark.parametrize("pearson", [False, True])
def test_p_values_match_scipy(pearson):
    rng = np.random.default_rng(0)
    x, y, z = rng.integers(3, size=(3, 90))
    x[z == 0] %= 2  # a state that one stratum never shows
    results = [
        chi2_contingency(table[table.any(axis=1)], correction=False, lambda_=int(pearson))
        for table in np.histogramdd([z, x, y], 3)[0]
    ]
    expected = chi2.sf(sum(result.statistic for result in results), sum(result.dof for result in results))
    data = {"x": [*x, None], "y": [*y, 0], "z": [*z, 1]}
    tests = skeleton.table_tests(Counter.of(encode(data)), pearson)
    p_values = tests(np.array([[2, 0], [1, 0]]), np.arange(2), np.array([1, 2]), np.ones((3, 3), bool))
    assert p_values.diagonal() == pytest.approx([expected] * 2, rel=1e-10)


@pytest.mark.parametrize("test", ["g2", "chi2"])
def test_finds_a_collider_despite_blanks(test):
    rng = np.random.default_rng(1)
    a, b = rng.integers(2, size=(2, 4000))
    c = (a | b) ^ (rng.random(4000) < 0.1)
    data = blanked(rng, {"a": a, "b": b, "c": c, "d": c ^ (rng.random(4000) < 0.1)}, 0.2)
    found = pf.PC(0.01, test=test).fit(data).equivalence_class_
    assert found == ([("a", "c"), ("b", "c"), ("c", "d")], [])


@pytest.mark.parametrize("seed", range(4))
def test_column_order_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    data, _ = random_table(rng, 14, 300, max_parents=3)
    shuffled = {name: data[name] for name in rng.permutation(14).tolist()}
    assert set(pf.PC().fit(shuffled).edges_) == set(pf.PC().fit(data).edges_)


def test_says_when_it_stops_early(monkeypatch):
    monkeypatch.setattr(skeleton, "_MOST_TESTS", 0)
    monkeypatch.setattr(skeleton, "_MORE_TESTS_PER_VARIABLE", 0)
    rng = np.random.default_rng(2)
    hub = rng.integers(2, size=3000)
    data = {"hub": hub} | {v: hub ^ (rng.random(3000) < 0.2) for v in range(5)}
    with pytest.warns(pf.ConvergenceWarning, match="max_conditioning"):
        pf.PC().fit(data)
    assert len(pf.PC(max_conditioning=0).fit(data).edges_) == 15


def test_refuses_latent_variables():
    with pytest.raises(pf.ModelError, match="'h'"):
        pf.BayesianNetworkEstimator(pf.PC(), latent={"h": 2}).fit({"a": [0, 1]})


def test_a_limit_on_parents_keeps_the_most_telling():
    rng = np.random.default_rng(3)
    a, b, c = rng.integers(2, size=(3, 9000))
    data = {"a": a, "b": b, "c": c, "y": rng.random(9000) < 0.22 * a + 0.4 * b + 0.35 * c}
    assert len(pf.PC(0.001).fit(data).edges_) == 3
    assert pf.PC(0.001, max_parents=2).fit(data).edges_ == [("b", "y"), ("c", "y")]
