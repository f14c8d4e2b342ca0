import numpy as np
import pytest
from scipy import stats

import pgmfast as pf
from oracles.networks import random_evidence, random_model


def counts_of(sample, shape):
    frame = sample.to_pandas()
    cells = np.ravel_multi_index([frame[name].cat.codes for name in frame], shape)
    return np.bincount(cells, minlength=np.prod(shape)).reshape(shape)


def assert_drawn_from(sample, joint):
    counts, expected = counts_of(sample, joint.shape), len(sample) * joint / joint.sum()
    assert not counts[joint == 0].any()
    common = expected > 5
    statistic = np.sum((counts[common] - expected[common]) ** 2 / expected[common])
    assert stats.chi2.sf(statistic, common.sum()) > 1e-4


@pytest.mark.kernel
@pytest.mark.parametrize("seed", range(8))
def test_forward_samples_follow_the_joint_table(seed):
    network, joint = random_model(seed)
    assert_drawn_from(network.sample(30_001, rng=seed), joint)


@pytest.mark.kernel
@pytest.mark.parametrize("cards", [(9, 3), (17, 24), (32, 2), (33, 25), (300, 5), (2, 40_000)])
def test_forward_samples_with_many_rows_and_states(cards):
    rng = np.random.default_rng(0)
    table = rng.random(cards) ** 8 * (rng.random(cards) < min(0.7, 200 / cards[1]))
    table[:, 1] += 0.01
    table /= table.sum(axis=1, keepdims=True)
    parent = pf.CPT("parent", range(cards[0]), np.full(cards[0], 1 / cards[0]))
    network = pf.BayesianNetwork([pf.CPT("child", range(cards[1]), table, ["parent"]), parent])
    assert_drawn_from(network.sample(50_000, rng=0), table.T)


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_samples_given_evidence_are_exact(seed, directed):
    model, joint = random_model(seed, directed=directed)
    given, weighted = random_evidence(model, joint, seed)
    assert_drawn_from(model.sample(20_000, given, rng=seed), weighted)


def test_gibbs_samples_follow_the_posterior():
    model, joint = random_model(2, directed=False, zeros=0)
    given, weighted = random_evidence(model, joint, 2)
    sample = model.sample(10_001, given, rng=0, method="gibbs")
    assert_drawn_from(sample, weighted)
    assert sample.diagnostics.r_hat < 1.01


@pytest.mark.kernel
def test_one_seed_gives_one_sample_on_any_number_of_threads():
    network, _ = random_model(0, n_variables=8)
    frames = []
    for n_threads, seed in ((1, 5), (3, 5), (3, 6)):
        with pf.config(n_threads=n_threads):
            frames.append(network.sample(400_000, rng=seed).to_pandas())
    assert frames[0].equals(frames[1])
    assert not frames[0].equals(frames[2])


@pytest.mark.parametrize("n", [0, 1])
def test_tiny_samples_keep_all_states(n):
    network, _ = random_model(0, zeros=0)
    for sample in (network.sample(n), network.sample(n, {"v0": "s0"})):
        assert (len(sample), dict(sample.states)) == (n, dict(network.states))
