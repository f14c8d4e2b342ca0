import numpy as np
import pytest

import pgmfast as pf
from oracles.structure import blanked, random_table
from pgmfast.learning.structure import structural_em


@pytest.mark.parametrize("seed", range(3))
def test_blanks_cost_little_on_the_full_rows(seed):
    rng = np.random.default_rng(seed)
    data, truth = random_table(rng, 10, 8000, max_parents=3)
    edges = pf.BayesianNetworkEstimator().fit(blanked(rng, data, 0.2)).model_.edges
    assert pf.structure_score(edges, data) > 1.002 * pf.structure_score(truth, data)


def test_blanks_that_depend_on_another_column_make_no_edge():
    """Complete rows alone would tie a to b, and so would filling blanks with their likeliest state."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 4000))
    data = {
        "a": a,
        "b": b,
        "c": np.where((a == b) & (rng.random(4000) < 0.8), np.nan, rng.random(4000) < 0.4),
    }
    assert pf.OrderSearch().fit(data).edges_ == []


@pytest.mark.parametrize("weight", [3.5, 1e3, 1e9])
def test_heavy_rows_do_not_turn_the_noise_of_draws_into_edges(weight, monkeypatch):
    monkeypatch.setattr(structural_em, "_DRAWS_FOR_HEAVY_ROWS", 20_000)
    rows = [(a, b, c) for a in (0, 1, None) for b in (0, 1, None) for c in (0, 1, None)]
    weights = [weight * (10 if None in (a, b) else 18 if a == b else 2) for a, b, _ in rows]
    data = dict(zip("abc", map(list, zip(*rows))))
    assert pf.HillClimbing().fit(data, sample_weight=weights).edges_ == [("a", "b")]


def test_a_latent_variable_keeps_only_its_own_children():
    rng = np.random.default_rng(1)
    cause = rng.integers(2, size=3000)
    data = {name: cause ^ (rng.random(3000) < 0.12) for name in "abcde"} | {
        "noise": rng.integers(2, size=3000)
    }
    model = pf.BayesianNetworkEstimator(latent={"h": 2}, random_state=0).fit(data).model_
    assert pf.structural_hamming_distance(model, [("h", name) for name in "abcde"]) == 0


@pytest.mark.parametrize("seed", range(2))
def test_a_latent_variable_that_explains_nothing_loses_its_edges(seed):
    rng = np.random.default_rng(seed)
    noise = rng.integers(2, size=(2000, 4))
    assert pf.BayesianNetworkEstimator(latent={"h": 2}, random_state=0).fit(noise).model_.n_parameters == 5
    signs = rng.integers(2, size=(6000, 1)) ^ (rng.random((6000, 6)) < 0.15)
    edges = pf.BayesianNetworkEstimator(latent={"h": 2, "g": 2}, random_state=0).fit(signs).model_.edges
    assert len({"h", "g"} & {name for edge in edges for name in edge}) == 1


@pytest.mark.parametrize("search", [pf.OrderSearch, pf.HillClimbing])
def test_a_latent_variable_is_not_traded_for_edges_among_its_children(search):
    rows = np.repeat([[0, 0, 0], [1, 1, 1]], 50, axis=0)
    edges = pf.BayesianNetworkEstimator(search(), latent={"h": 2}, random_state=0).fit(rows).model_.edges
    assert any("h" in edge for edge in edges)


def test_edges_give_way_when_inference_would_be_slow(monkeypatch):
    rng = np.random.default_rng(2)
    data, truth = random_table(rng, 6, 2000)
    monkeypatch.setattr(structural_em, "_NS_PER_CELL", 0)
    monkeypatch.setattr(structural_em, "_NS_PER_PASS", 0)
    assert pf.HillClimbing(required=truth[:1]).fit(blanked(rng, data, 0.2)).edges_ == truth[:1]
