from collections import Counter

import numpy as np
import pytest

import pgmfast as pf
from pgmfast.core.rows import Rows, code_dtype
from pgmfast.inference.factor_graph import FactorGraph
from pgmfast.learning.counting import count, distinct_rows, merge_repeats

pytestmark = pytest.mark.kernel


def random_rows(rng, cards, n_rows, weighted, blanks=0.1):
    columns = [
        np.where(rng.random(n_rows) < blanks, -1, rng.integers(card, size=n_rows)).astype(code_dtype(card))
        for card in cards
    ]
    weights = rng.random(n_rows) * (rng.random(n_rows) > 0.1) if weighted else None
    return Rows(columns, cards, n_rows, weights)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_rows", [0, 1, 511, 513, 4096, 9001])
def test_counts_match_a_direct_tally(n_rows, weighted):
    rng = np.random.default_rng(n_rows)
    cards = [2, 3, 1, 5, 127, 200, 40000, 4]
    rows = random_rows(rng, cards, n_rows, weighted)
    rows.columns[7] = None
    scopes = [[0], [], [1, 0], [3, 2, 0, 1], [4], [0, 4], [4, 3, 1], [5], [5, 0], [6, 0], [0, 7], [2]]
    graph = FactorGraph(cards, scopes)
    weights = rows.weights if weighted else np.ones(n_rows)
    for scope, table in zip(scopes, graph.tables(count(graph, rows))):
        expected = np.zeros(table.shape)
        if not scope:
            expected += weights.sum()
        elif 7 not in scope:
            codes = np.array([rows.columns[v] for v in scope])
            seen = (codes >= 0).all(axis=0)
            np.add.at(expected, tuple(codes[:, seen]), weights[seen])
        np.testing.assert_allclose(table, expected, rtol=1e-12)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_tables_that_share_a_histogram_keep_their_own_blanks(seed, weighted):
    rng, cards = np.random.default_rng(seed), [2, 3, 1, 4, 7, 9, 2, 5, *[1] * 20]
    rows = random_rows(rng, cards, 70_001, weighted)
    for variable in [0, 4, 5, *range(9, 28)]:
        np.maximum(rows.columns[variable], 0, out=rows.columns[variable])
    scopes = [rng.permutation(9)[: rng.integers(1, 7)].tolist() for _ in range(20)] + [list(range(7, 28))]
    graph = FactorGraph(cards, scopes)
    for scope, table in zip(scopes, graph.tables(count(graph, rows))):
        codes = np.array([rows.columns[v] for v in scope])
        seen = (codes >= 0).all(axis=0)
        cells = np.ravel_multi_index(codes[:, seen], table.shape)
        expected = np.bincount(cells, rows.weights[seen] if weighted else None, table.size)
        np.testing.assert_allclose(table.ravel(), expected, rtol=1e-12)


def test_counts_do_not_depend_on_the_number_of_threads():
    rows = random_rows(np.random.default_rng(0), [3] * 8, 300_000, weighted=True)
    graph = FactorGraph(rows.cards, [[v, (v + 1) % 8] for v in range(8)])
    with pf.config(n_threads=1):
        alone = count(graph, rows)
    with pf.config(n_threads=3):
        np.testing.assert_array_equal(count(graph, rows), alone)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("cards", [[2, 3], [3] * 7, [1] * 70 + [2], [40000, 200, 70000]])
@pytest.mark.parametrize("n_rows", [0, 5000])
def test_distinct_rows_keep_order_and_weight(cards, n_rows, weighted):
    rows = random_rows(np.random.default_rng(1), cards, n_rows, weighted, blanks=0.02)
    expected = Counter()
    for i, row in enumerate(zip(*(column.tolist() for column in rows.columns))):
        if weight := rows.weights[i] if weighted else 1:
            expected[row] += weight
    merged = distinct_rows(rows)
    assert list(zip(*(column.tolist() for column in merged.columns))) == list(expected)
    np.testing.assert_allclose(merged.weights, list(expected.values()))


def test_rows_are_merged_only_when_they_repeat():
    rng = np.random.default_rng(2)
    varied = random_rows(rng, [4] * 20, 6000, weighted=False)
    assert merge_repeats(varied) is varied
    merged = merge_repeats(random_rows(rng, [2, 2], 300_000, weighted=False))
    assert (merged.n_rows, merged.total_weight) == (9, 300_000)
