"""The exact engine against enumeration, in both regimes."""

import itertools
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pgmfast as pf
from oracles.enumeration import joint_table, marginal, random_factors
from pgmfast.core.rows import Rows
from pgmfast.inference.batches import Batches
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import Evidence, FactorGraph, Potentials

pytestmark = pytest.mark.kernel


@pytest.fixture(params=["lanes", "sliced"])
def regime(request, monkeypatch):
    """Make one regime look far cheaper than the other."""
    cost = 1e12 if request.param == "lanes" else 0.0
    monkeypatch.setattr(Batches, "sliced_cost", lambda *arguments: cost)


def models(count, **options):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        size = options.get("n_variables") or rng.integers(1, 8)
        graph, potentials = random_factors(rng, **{"n_variables": size, "directed": seed % 2 == 0} | options)
        if seed % 5 == 4:  # as if the range had given out, so that logarithms are used
            potentials.wide = True
        yield rng, graph, potentials


def random_codes(rng, graph, blank, n=()):
    codes = rng.integers(0, graph.cards, size=(*n, graph.n_variables))
    return np.where(rng.random(codes.shape) < blank, -1, codes).astype(np.int32)


def random_evidence(rng, graph, blank=0.75):
    soft = {v: 3 * rng.random(card) for v, card in enumerate(graph.cards) if rng.random() < 0.15}
    return Evidence(random_codes(rng, graph, blank), soft)


def as_rows(graph, codes, weights=None):
    columns = [None if (column < 0).all() else column.astype(np.int8) for column in codes.T]
    return Rows(columns, graph.cards, len(codes), weights)


def factor_marginals(graph, joint):
    return np.concatenate([marginal(joint, graph.scope(f)).ravel() for f in range(graph.n_factors)])


def check_sums(rng, graph, potentials, evidence):
    engine, joint = ExactEngine(graph), joint_table(graph, potentials, *evidence)
    asked = rng.permutation(graph.n_variables)[: rng.integers(4)].tolist()
    if joint.sum() == 0:
        assert engine.log_evidence(potentials, evidence) == -math.inf
        for call in (engine.marginals, engine.best, lambda *given: engine.joint(*given, asked)):
            with pytest.raises(pf.ImpossibleEvidenceError):
                call(potentials, evidence)
        return
    assert engine.log_evidence(potentials, evidence) == pytest.approx(np.log(joint.sum()), abs=1e-10)
    expected = np.concatenate([marginal(joint, [v]) for v in range(graph.n_variables)])
    assert_allclose(engine.marginals(potentials, evidence)[1], expected, rtol=1e-10)
    assert_allclose(engine.joint(potentials, evidence, asked), marginal(joint, asked), rtol=1e-10)
    assert_allclose(
        engine.factor_marginals(potentials, evidence)[1], factor_marginals(graph, joint), rtol=1e-10
    )
    assert engine.best(potentials, evidence)[0][0] == pytest.approx(np.log(joint.max()), abs=1e-10)


def test_sums_match_enumeration():
    for rng, graph, potentials in models(200):
        check_sums(rng, graph, potentials, random_evidence(rng, graph))


@pytest.mark.parametrize(("n_variables", "max_states", "max_scope"), [(16, 3, 7), (5, 19, 4), (3, 130, 2)])
def test_large_tables_match_enumeration(n_variables, max_states, max_scope):
    for rng, graph, potentials in models(
        10, n_variables=n_variables, max_states=max_states, max_scope=max_scope, zeros=0.3
    ):
        check_sums(rng, graph, potentials, random_evidence(rng, graph, blank=0.95))


def test_steps_shared_between_threads_match_enumeration():
    rng = np.random.default_rng(0)
    graph = FactorGraph([4] * 10, list(itertools.combinations(range(10), 2)))
    potentials, evidence = Potentials(rng.random(graph.n_cells)), Evidence.empty(graph)
    joint = joint_table(graph, potentials)
    found = ExactEngine(graph).marginals(potentials, evidence)[1]
    assert_allclose(found, np.concatenate([marginal(joint, [v]) for v in range(10)]), rtol=1e-10)
    with pf.config(n_threads=1):
        assert_array_equal(ExactEngine(graph).marginals(potentials, evidence)[1], found)


def test_gradient_is_right_at_zero_entries_too():
    for rng, graph, potentials in models(30, n_variables=4, max_states=3):
        evidence = random_evidence(rng, graph)
        total = joint_table(graph, potentials, *evidence).sum()
        if total == 0:
            continue
        steps = np.eye(graph.n_cells)  # the total is linear in each entry
        moved = [joint_table(graph, Potentials(potentials.values + step), *evidence).sum() for step in steps]
        found = ExactEngine(graph).gradient(potentials, evidence)[1]
        assert_allclose(found, np.array(moved) / total - 1, rtol=1e-8, atol=1e-10)


def test_k_best_states_match_enumeration():
    for rng, graph, potentials in models(150):
        evidence = random_evidence(rng, graph)
        joint = joint_table(graph, potentials, *evidence)
        if joint.sum() == 0:
            continue
        asked = (
            None if rng.random() < 0.5 else rng.permutation(graph.n_variables)[: rng.integers(1, 4)].tolist()
        )
        axes = asked or list(range(graph.n_variables))
        table = marginal(joint, axes) * joint.sum()
        for k in (1, 7):
            found = ExactEngine(graph).best(potentials, evidence, asked, k)
            assert_allclose(np.exp([score for score, _ in found]), np.sort(table[table > 0])[::-1][:k])
            assert_allclose([table[tuple(codes[axes])] for _, codes in found], np.exp([s for s, _ in found]))
            assert len({tuple(codes) for _, codes in found}) == len(found)


def assert_drawn_from(columns, joint):
    seen = np.zeros(joint.shape)
    np.add.at(seen, tuple(columns), 1)
    expected = joint / joint.sum() * seen.sum()
    assert not seen[joint == 0].any()
    assert (np.abs(seen - expected) < 5 * np.sqrt(expected) + 3).all()


def test_draws_follow_the_posterior(regime):
    for rng, graph, potentials in models(25, n_variables=5):
        engine, evidence = ExactEngine(graph), random_evidence(rng, graph)
        if (joint := joint_table(graph, potentials, *evidence)).sum() == 0:
            continue
        assert_drawn_from(engine.sample(potentials, evidence, 5000, 1), joint)
        rows = as_rows(graph, np.tile(evidence.codes, (5000, 1)))
        assert_drawn_from(engine.draw(potentials, rows, 2), joint_table(graph, potentials, evidence.codes))


def test_batches_match_enumeration(regime):
    for rng, graph, potentials in models(40):
        engine = ExactEngine(graph)
        codes = random_codes(rng, graph, rng.choice([0, 0.5, 0.5, 1], graph.n_variables), (37,))
        joints = [joint_table(graph, potentials, row) for row in codes]
        totals = np.array([joint.sum() for joint in joints])
        assert_allclose(np.exp(engine.log_likelihoods(potentials, as_rows(graph, codes))), totals, rtol=1e-10)
        if not totals.any():
            continue

        weights = rng.integers(0, 4, len(codes)) * (totals > 0) * 1.0
        total, counts = engine.expected_counts(potentials, as_rows(graph, codes, weights))
        assert total == pytest.approx(weights[totals > 0] @ np.log(totals[totals > 0]), abs=1e-9)
        expected = sum(w * factor_marginals(graph, joint) for w, joint in zip(weights, joints) if w)
        assert_allclose(counts, expected, rtol=1e-10)

        codes, joints = codes[totals > 0], [joint for joint in joints if joint.any()]
        rows, target = as_rows(graph, codes), int(rng.integers(graph.n_variables))
        best = np.column_stack(engine.complete(potentials, rows))
        assert_allclose([j[tuple(row)] for j, row in zip(joints, best)], [j.max() for j in joints])
        alone = engine.complete(potentials, rows, [target])[target]
        tables = [marginal(joint, [target]) for joint in joints]
        assert_allclose([table[state] for table, state in zip(tables, alone)], np.max(tables, axis=1))
        found = engine.posteriors(potentials, rows, target)
        codes[:, target] = -1
        assert_allclose(found, [marginal(joint_table(graph, potentials, row), [target]) for row in codes])


def test_an_impossible_row_is_named(regime):
    graph = FactorGraph([2, 2, 2], [[0], [0, 1], [2]], directed=True)
    engine, potentials = ExactEngine(graph), Potentials(np.array([1, 0, 1, 0, 0.5, 0.5, 0.5, 0.5]))
    codes = np.tile([-1, 0, -1], (50, 1))
    codes[[31, 40], 1] = 1
    rows = as_rows(graph, codes)
    assert_array_equal(np.flatnonzero(np.isneginf(engine.log_likelihoods(potentials, rows))), [31, 40])
    for call in (engine.expected_counts, engine.complete, lambda *given: engine.posteriors(*given, 2)):
        with pytest.raises(pf.ImpossibleEvidenceError, match="row 31"):
            call(potentials, rows)


@pytest.mark.parametrize("shape", ["star", "chain of copies"])
def test_a_state_that_falls_far_behind_and_catches_up_is_kept(regime, shape):
    n, noisy = 2000, [0.9, 0.1, 0.1, 0.9]
    if shape == "star":
        scopes, values = [[0], *([0, v] for v in range(1, n + 1))], [0.5, 0.5, *noisy * n]
    else:
        scopes = [[0], *([v - 1, v] for v in range(1, n)), *([v, n + v] for v in range(n))]
        values = [0.5, 0.5, *[1, 0, 0, 1] * (n - 1), *noisy * n]
    graph = FactorGraph([2] * len(scopes), scopes, directed=True)
    engine, potentials = ExactEngine(graph), Potentials(np.array(values))
    codes = np.int32([-1] * (len(scopes) - n) + [0] * 1001 + [1] * 999)
    log_evidence, marginals = engine.marginals(potentials, Evidence(codes))
    assert log_evidence == pytest.approx(-2406.4292611625, abs=1e-9)
    assert marginals[0] == pytest.approx(81 / 82, rel=1e-10)
    rows = as_rows(graph, np.tile(codes, (3, 1)))
    assert_allclose(engine.log_likelihoods(potentials, rows), log_evidence, rtol=1e-13)
    assert_allclose(engine.posteriors(potentials, rows, 0)[:, 0], 81 / 82, rtol=1e-10)
    assert engine.expected_counts(potentials, rows)[1][0] == pytest.approx(3 * 81 / 82, rel=1e-10)


def test_a_derivative_that_overflows_behind_a_zero_does_no_harm(regime):
    n = 800  # the evidence favours, by 9^800, a state that the first table rules out
    scopes = [[0], *([v - 1, v] for v in range(1, n)), *([v, n + v] for v in range(n))]
    graph = FactorGraph([2] * 2 * n, scopes, directed=True)
    potentials = Potentials(np.array([1, 0, *[1, 0, 0, 1] * (n - 1), *[0.9, 0.1, 0.1, 0.9] * n]))
    total, counts = ExactEngine(graph).expected_counts(
        potentials, as_rows(graph, np.array([[-1] * n + [1] * n]))
    )
    assert total == pytest.approx(n * math.log(0.1))
    assert_allclose(counts, [1, 0, *[1, 0, 0, 0] * (n - 1), *[0, 1, 0, 0] * n], atol=1e-9)


def lattice(height, width):
    sites = np.arange(height * width).reshape(height, width)
    pairs = [*zip(sites[:-1].flat, sites[1:].flat), *zip(sites[:, :-1].flat, sites[:, 1:].flat)]
    return FactorGraph([2] * sites.size, pairs)


def test_a_long_lattice_is_swept_across_its_width():
    graph = lattice(10, 300)
    potentials = Potentials(np.full(graph.n_cells, 0.5))
    with pf.config(memory_limit="100MB"):
        log_partition = ExactEngine(graph).log_evidence(potentials, Evidence.empty(graph))
    assert log_partition == pytest.approx((graph.n_variables - graph.n_factors) * math.log(2))


@pytest.mark.parametrize("side", [14, 60])
def test_a_tree_past_the_memory_limit_is_refused(side):
    graph = lattice(side, side)
    engine, potentials = ExactEngine(graph), Potentials(np.ones(graph.n_cells))
    with pf.config(memory_limit="1MB"):
        with pytest.raises(pf.TooLargeError, match="needs .*B.*loopy"):
            engine.marginals(potentials, Evidence.empty(graph))
        with pytest.raises(pf.TooLargeError):
            engine.expected_counts(potentials, Rows([None] * graph.n_variables, graph.cards, 3))


def test_results_do_not_depend_on_the_number_of_threads():
    rng = np.random.default_rng(3)
    graph, potentials = random_factors(rng, 30, zeros=0)
    rows = as_rows(graph, random_codes(rng, graph, 0.3, (30_000,)))
    results = []
    for n_threads in (1, 3):
        with pf.config(n_threads=n_threads):
            engine = pickle.loads(pickle.dumps(ExactEngine(graph)))
            drawn = engine.sample(potentials, Evidence.empty(graph), 9000, 5)
            results.append(
                [*engine.expected_counts(potentials, rows), *engine.draw(potentials, rows, 4), *drawn]
            )
    for first, second in zip(*results):
        assert_array_equal(first, second)


def test_queries_from_several_threads_at_once():
    rng = np.random.default_rng(4)
    graph, potentials = random_factors(rng, 60, zeros=0)
    engine, questions = ExactEngine(graph), [random_evidence(rng, graph) for _ in range(200)]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda evidence: engine.marginals(potentials, evidence)[1], questions))
    for evidence, answer in zip(questions, answers):
        assert_array_equal(answer, ExactEngine(graph).marginals(potentials, evidence)[1])


def test_marginals_of_many_unobserved_findings_need_no_common_tree():
    rng = np.random.default_rng(5)
    scopes = [[v] for v in range(80)] + [[*rng.choice(80, 4, replace=False), v] for v in range(80, 380)]
    graph = FactorGraph([2] * 380, scopes, directed=True)
    potentials = Potentials(rng.dirichlet([1, 1], graph.n_cells // 2).ravel())
    evidence = Evidence.empty(graph)
    evidence.codes[80] = 1
    found = graph.by_variable(ExactEngine(graph).marginals(potentials, evidence)[1])
    tables = graph.tables(potentials.values)
    for finding in (81, 200, 379):
        factors = [*({*scopes[80], *scopes[finding]} - {80, finding}), 80, finding]
        small = FactorGraph([2] * len(factors), [[factors.index(v) for v in scopes[f]] for f in factors])
        values = Potentials(np.concatenate([tables[factor].ravel() for factor in factors]))
        joint = joint_table(small, values, [-1] * (len(factors) - 2) + [1, -1])
        assert_allclose(found[finding], marginal(joint, [len(factors) - 1]))
        assert_allclose(found[factors[0]], marginal(joint, [0]))


def test_a_forward_pass_reuses_its_memory():
    graph = lattice(15, 60)
    potentials = Potentials(np.random.default_rng(6).random(graph.n_cells))
    expected = ExactEngine(graph).marginals(potentials, Evidence.empty(graph))[0]
    with pf.config(memory_limit="20MB"):
        assert ExactEngine(graph).log_evidence(potentials, Evidence.empty(graph)) == pytest.approx(expected)


def test_repeated_rows_get_the_answers_of_their_first_copies():
    rng = np.random.default_rng(7)
    graph, potentials = random_factors(rng, 60, zeros=0)
    engine, codes, copies = (
        ExactEngine(graph),
        random_codes(rng, graph, 0.7, (20,)),
        rng.integers(20, size=5000),
    )
    few, many = as_rows(graph, codes), as_rows(graph, codes[copies])
    assert_allclose(engine.log_likelihoods(potentials, many), engine.log_likelihoods(potentials, few)[copies])
    assert_allclose(engine.posteriors(potentials, many, 3), engine.posteriors(potentials, few, 3)[copies])
    assert_array_equal(
        engine.complete(potentials, many), np.array(engine.complete(potentials, few))[:, copies]
    )

    binary = int(np.argmax(graph.cards == 2))
    values = potentials.values.copy()
    graph.table(values, binary)[:] = [1, 0]
    codes = codes[copies]
    codes[:, binary] = np.arange(5000) == 4500
    with pytest.raises(pf.ImpossibleEvidenceError, match="row 4500"):
        engine.complete(Potentials(values), as_rows(graph, codes))


def test_soft_evidence_may_span_more_than_the_range_of_a_double():
    graph = FactorGraph([2], [[0]], directed=True)
    evidence = Evidence(np.int32([-1]), {0: np.array([1e200, 1e-200])})
    log_evidence = ExactEngine(graph).log_evidence(Potentials(np.array([0.0, 1.0])), evidence)
    assert log_evidence == pytest.approx(math.log(1e-200))
