from itertools import pairwise

import numpy as np
import pytest

import pgmfast as pf
from oracles.mixtures import (
    best_tree_joint,
    blanked,
    class_rows,
    completions,
    expected_joint_counts,
    network_joint,
)
from pgmfast._kernels.columns import Columns
from pgmfast._kernels.mixture import Sweep
from pgmfast._kernels.mixture_trees import TreesPart
from pgmfast.learning.mixtures.model import logarithms
from pgmfast.learning.mixtures.trees import Trees


def class_joints(fit):
    return np.array([weight * network_joint(tree) for weight, tree in zip(fit.weights_, fit.components_)])


def as_codes(X):
    return np.nan_to_num(X, nan=-1).astype(int)


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("cards", "n_classes", "share"), [([2, 2, 2, 2], 2, 0), ([3, 2, 4, 2], 9, 0.4), ([2, 3, 1, 2, 3], 2, 0.6)]
)
def test_a_step_finds_the_best_trees_for_the_exact_expected_counts(cards, n_classes, share):
    rng = np.random.default_rng(n_classes)
    X, weights = blanked(class_rows(200, cards, 4, rng)[0], share, rng), rng.random(200) + 0.5
    options = {"n_components": n_classes, "prior": 2.0, "shrinkage": 0, "tol": 0}
    before = pf.TreeMixture(**options, max_iter=3, random_state=0).fit(X, sample_weight=weights)
    after = pf.TreeMixture(**options, max_iter=1, init=before).fit(X, sample_weight=weights)
    logs, counts = expected_joint_counts(class_joints(before), as_codes(X), weights)
    np.testing.assert_allclose(before.score_samples(X), logs, atol=1e-12)
    expected = [own.sum() / counts.sum() * best_tree_joint(own + 2.0 / own.size) for own in counts]
    np.testing.assert_allclose(
        class_joints(after), sorted(expected, key=lambda joint: -joint.sum()), atol=1e-12
    )
    assert after.n_parameters_ == n_classes - 1 + sum(tree.n_parameters for tree in after.components_)


def test_each_class_recovers_its_own_tree():
    def chain(order, stay):
        table = [[stay, 1 - stay], [1 - stay, stay]]
        links = [pf.CPT(child, [0, 1], table, parents=[parent]) for parent, child in pairwise(order)]
        return pf.BayesianNetwork([pf.CPT(order[0], [0, 1], [0.5, 0.5]), *links])

    planted = chain("abcdefg", 0.9), chain("cagebfd", 0.1)
    tables = [network.sample(n, rng=0).to_pandas() for network, n in zip(planted, (4000, 2000))]
    data = {name: np.concatenate([table[name] for table in tables]) for name in "abcdefg"}
    fit = pf.TreeMixture(2, random_state=0).fit(data)
    for found, network in zip(fit.components_, planted):
        assert set(map(frozenset, found.edges)) == set(map(frozenset, network.edges))


@pytest.mark.kernel
def test_a_blank_hub_with_thousands_of_leaves_keeps_its_range():
    n = 700
    training = np.tile(np.arange(2)[:, None], n + 1)
    fit = pf.TreeMixture(1, prior=0.04, shrinkage=0, max_iter=1, tol=0).fit(training)  # a star, by its ties
    stay = 1.01 / 1.02
    row = np.array([[np.nan] + [0] * (n // 2 + 1) + [1] * (n // 2 - 1)])
    expected = (n // 2 - 1) * np.log(stay * (1 - stay)) + np.log((stay**2 + (1 - stay) ** 2) / 2)
    assert fit.score_samples(row)[0] == pytest.approx(expected)


def test_samples_and_imputations_follow_the_joint():
    rng = np.random.default_rng(0)
    X = blanked(class_rows(400, [2, 3, 2, 3], 3, rng)[0], 0.3, rng)
    fit = pf.TreeMixture(2, n_init=1, random_state=0).fit(X)
    joints = class_joints(fit)
    counts = np.zeros(joints.shape[1:])
    np.add.at(counts, tuple(fit.sample(40_000, rng=0).to_pandas().to_numpy(dtype=int).T), 1 / 40_000)
    np.testing.assert_allclose(counts, joints.sum(axis=0), atol=0.007)
    best = [max(completions(row, counts.shape), key=joints.max(axis=0).__getitem__) for row in as_codes(X)]
    np.testing.assert_array_equal(fit.impute(X), best)


def test_published_likelihoods(public_data):
    train, test = (
        np.loadtxt(public_data / f"tables/twenty/nltcs.{part}.csv.gz", np.int8, delimiter=",")
        for part in ("train", "test")
    )
    assert pf.TreeMixture(1, prior=4, shrinkage=0).fit(train).score(test) == pytest.approx(-6.75904, abs=1e-4)
    assert pf.TreeMixture(8, random_state=0).fit(train).score(test) > -6.01 - 0.05


def test_too_many_pairs_are_refused_before_they_are_counted():
    X = np.random.default_rng(0).integers(2, size=(10, 400))
    with pf.config(memory_limit="5MB"), pytest.raises(pf.TooLargeError):
        pf.TreeMixture(2).fit(X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("prior", "shrinkage"), [(0, 0), (0, 2), (1, 2)])
def test_sparse_tables_with_unused_states_stay_finite(prior, shrinkage):
    rng = np.random.default_rng(0)
    table = pf.Dataset(blanked(class_rows(20, [3] * 5, 2, rng)[0], 0.3, rng), states={0: [0, 1, 2, 3]})
    fit = pf.TreeMixture(3, prior=prior, shrinkage=shrinkage, n_init=3, random_state=0).fit(table)
    assert np.isfinite(fit.history_).all()
    assert fit.log_likelihood_ == pytest.approx(sum(fit.score_samples(table)))
    assert min(cpt.values.min() for tree in fit.components_ for cpt in tree.cpts) >= 0


@pytest.mark.kernel
def test_zeros_in_a_table_do_not_lose_a_state_that_falls_far_behind():
    n = 500  # an observed root, a blank exact copy of it, and leaves that all contradict them
    tables = np.hstack([np.full((2, 2), 0.5), np.eye(2), np.tile([[0.9, 0.1], [0.1, 0.9]], n)])[None]
    columns = [np.array([code], np.int8) for code in [0, -1] + [1] * n]
    features = np.stack([np.zeros(n + 2, int), np.arange(1, n + 3)], axis=1).ravel()
    trees = np.arange(0, 2 * n + 5, 2), features, np.array([[-1, 0] + [1] * n]), tables, logarithms(tables)
    log_likelihood, _ = Sweep(np.zeros(1), [TreesPart(Columns(columns, 1), *trees)]).expect(0, 1, None)
    assert log_likelihood == pytest.approx(np.log(0.5) + n * np.log(0.1))


def test_merging_adds_the_classes_that_share_a_tree():
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(2, size=(3, 4, 500))
    parts = [np.c_[np.ones(500), a[i], a[i] if i % 2 else b[i], c[i] if i % 2 else b[i]] for i in range(4)]
    moments = np.array([(part.T @ part)[np.tri(4, dtype=bool)] for part in parts])
    merged = Trees([2] * 3, np.ones(6), 0).merge(moments, 2)
    assert sorted(merged.tolist()) == sorted((moments[:2] + moments[2:]).tolist())
