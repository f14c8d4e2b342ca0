"""EM and the gradient methods, for blanks and hidden variables."""

import numpy as np
import pandas as pd
import pytest

import pgmfast as pf
from oracles.enumeration import random_factors
from oracles.network_em import as_table, draw_codes, expectation, normalised
from oracles.structure import edges_of_model_string
from pgmfast import BayesianNetworkEstimator as Estimator
from pgmfast.core.labels import States

ALARM = (
    "[HIST|LVF][CVP|LVV][PCWP|LVV][HYP][LVV|HYP:LVF][LVF][STKV|HYP:LVF][ERLO][HRBP|ERLO:HR][HREK|ERCA:HR]"
    "[ERCA][HRSA|ERCA:HR][ANES][APL][TPR|APL][ECO2|ACO2:VLNG][KINK][MINV|INT:VLNG][FIO2][PVS|FIO2:VALV]"
    "[SAO2|PVS:SHNT][PAP|PMB][PMB][SHNT|INT:PMB][INT][PRSS|INT:KINK:VTUB][DISC][MVS][VMCH|MVS]"
    "[VTUB|DISC:VMCH][VLNG|INT:KINK:VTUB][VALV|INT:VLNG][ACO2|VALV][CCHL|ACO2:ANES:SAO2:TPR][HR|CCHL]"
    "[CO|HR:STKV][BP|CO:TPR]"
)


def tables(fit):
    return fit.model_.potentials.values


@pytest.mark.parametrize("seed", range(25))
def test_one_pass_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    graph, potentials = random_factors(rng, 5)
    start = pf.BayesianNetwork.from_tables(
        {v: States(range(card)) for v, card in enumerate(graph.cards)}, graph, potentials.values
    )
    codes = draw_codes(rng, graph, potentials.values, 90)
    codes[1:][rng.random((89, 5)) < rng.choice([0, 0.1, 0.5], 5)] = -1
    weights = rng.integers(0, 4, 90) / 2 if seed % 2 else np.ones(90)
    fit = Estimator(init=start, prior=0.5, max_iter=1, tol=0)
    fit.fit(as_table(codes), sample_weight=weights if seed % 2 else None)
    expected = normalised(graph, expectation(graph, potentials.values, codes, weights)[1] + 0.5)
    np.testing.assert_allclose(tables(fit), expected, atol=1e-12)
    assert fit.log_likelihood_ == pytest.approx(expectation(graph, expected, codes, weights)[0])


def test_incomplete_rows_count():
    rows = {"A": [0, 0, 1, 1, 1, 1], "B": [0, 1, 1, 1, None, None]}
    fit = Estimator([("A", "B")], estimate="ml").fit(rows)
    np.testing.assert_allclose(tables(fit), [1 / 3, 2 / 3, 0.5, 0.5, 0, 1], atol=1e-7)
    assert fit.log_likelihood_ == pytest.approx(-5.205379, abs=1e-6)


def test_a_coin_with_blanks_at_random():
    fit = Estimator([], estimate="ml").fit({"coin": ["H", "T", None, None, "H", "H", None]})
    assert tables(fit)[0] == pytest.approx(0.75, abs=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_starts_break_the_symmetry_of_hidden_states(seed):
    rows = {name: [0] * 50 + [1] * 50 for name in "abc"}
    options = {"latent": {"z": 2}, "estimate": "ml", "n_init": 1, "random_state": seed}
    rows |= {"z": [None] * 100} if seed % 2 else {}  # a latent variable may have an empty column
    fit = Estimator([("z", name) for name in "abc"], **options).fit(rows)
    assert fit.log_likelihood_ == pytest.approx(-100 * np.log(2), abs=1e-5)


def test_two_thousand_children_keep_their_range():
    children = [pf.CPT(i, [0, 1], [[0.9, 0.1], [0.1, 0.9]], parents=["C"]) for i in range(2000)]
    start = pf.BayesianNetwork([pf.CPT("C", [0, 1], [0.5, 0.5]), *children])
    row = {i: [int(i > 1000)] for i in range(2000)}
    fit = Estimator(init=start, estimate="ml", max_iter=1, tol=0).fit(row)
    assert fit.history_[0] == pytest.approx(-2406.4292611625, abs=1e-8)
    assert tables(fit)[0] == pytest.approx(81 / 82)


def test_a_few_labels_name_the_classes(classes, simulate):
    rows = simulate(classes, 6000)
    rows["z"][60:] = np.nan
    np.testing.assert_allclose(
        tables(Estimator(classes.edges).fit(rows)), classes.potentials.values, atol=0.07
    )


def test_classes_without_any_label_are_told_apart():
    patterns = np.repeat([[0, 0, 0], [1, 1, 1], [2, 2, 2]], 40, axis=0)
    label = pd.Categorical(["a"] * 10 + [None] * 110, categories=["a", "b", "c"])
    frame = pd.DataFrame(patterns).assign(z=label)
    model = Estimator([("z", i) for i in range(3)], random_state=0).fit(frame).model_
    assert len({model.query("z", given={0: i, 1: i, 2: i}).argmax() for i in range(3)}) == 3


def test_the_objective_never_falls_and_includes_the_prior(classes, simulate):
    rows = simulate(classes, 1000, 0.2, drop=["z"])
    fit = Estimator(classes.edges, latent={"z": ["u", "v"]}, prior=2, n_init=2, random_state=0).fit(rows)
    assert fit.converged_
    assert fit.model_.states["z"] == ("u", "v")
    assert (np.diff(fit.history_) >= 0).all()
    assert fit.log_likelihood_ == pytest.approx(fit.score_samples(rows).sum())
    assert fit.history_[-1] == pytest.approx(fit.log_likelihood_ + 2 * np.log(tables(fit)).sum())


def test_acceleration_needs_under_a_third_of_the_plain_passes(classes, simulate):
    rows = simulate(classes, 5000, drop=["z"])
    model = Estimator(classes, estimate="ml", n_init=1, max_iter=1, tol=0, random_state=0).fit(rows).model_
    fit = Estimator(init=model, estimate="ml").fit(rows)
    for _ in range(3 * fit.n_iter_):
        plain = Estimator(init=model, estimate="ml", max_iter=1, tol=0).fit(rows)
        model = plain.model_
    assert plain.log_likelihood_ < fit.log_likelihood_


@pytest.mark.parametrize("estimate", ["ml", "bayes"])
@pytest.mark.parametrize("optimizer", ["gradient", "cg", "lbfgs", "newton"])
def test_every_optimizer_reaches_the_optimum_of_em(chain, simulate, optimizer, estimate):
    rows = simulate(chain, 500, 0.4)
    best, fit = (Estimator(chain, estimate=estimate, optimizer=name).fit(rows) for name in ("em", optimizer))
    assert fit.converged_
    assert (np.diff(fit.history_) >= 0).all()
    assert fit.history_[-1] == pytest.approx(best.history_[-1], abs=1e-5)
    np.testing.assert_allclose(tables(fit), tables(best), atol=2e-4)
    assert Estimator(chain, optimizer=optimizer, max_iter=70, tol=0).fit(rows).n_iter_ == 70


def test_an_interrupted_fit_resumes_from_its_callback(classes, simulate):
    rows, saved = simulate(classes, 2000, 0.1, drop=["z"]), []

    def save_then_interrupt(model):
        saved.append(model)
        if len(saved) == 6:
            raise KeyboardInterrupt

    options = {"structure": classes.edges, "latent": {"z": 2}, "random_state": 0}
    with pytest.raises(KeyboardInterrupt):
        Estimator(**options, callback=save_then_interrupt).fit(rows)
    whole, resumed = Estimator(**options, n_init=1).fit(rows), Estimator(**options, init=saved[-1]).fit(rows)
    assert resumed.history_[0] == pytest.approx(whole.history_[5])
    assert resumed.history_[-1] == pytest.approx(whole.history_[-1], abs=1e-3)


def test_init_is_matched_by_name_and_label():
    table = np.random.default_rng(0).dirichlet([1, 1], (2, 3))
    parents = [pf.CPT("p", [0, 1], [0.3, 0.7]), pf.CPT("q", [0, 1, 2], [0.2, 0.3, 0.5])]
    start = pf.BayesianNetwork([*parents, pf.CPT("c", ["u", "v"], table, parents=["p", "q"])])
    turned = pf.CPT("c", ["v", "u"], table.transpose(1, 0, 2)[..., ::-1], parents=["q", "p"])
    rows = {"p": [0, None, 1], "q": [2, 1, None], "c": ["u", "v", "u"]}
    fit = Estimator(
        pf.BayesianNetwork([turned, *parents]), init=start, estimate="map", prior=1, max_iter=1, tol=0
    )
    with pytest.warns(pf.DataWarning):
        assert fit.fit(rows).history_[0] == pytest.approx(start.logpmf(rows).sum())
    with pytest.raises(pf.ModelError, match="'c' has the parents"):
        Estimator([("p", "c")], init=start).fit(rows)


@pytest.mark.parametrize("b", [1, None])
def test_a_row_that_init_forbids_is_named(b):
    start = pf.BayesianNetwork([pf.CPT("a", [0, 1], [1, 0]), pf.CPT("b", [0, 1], np.eye(2), parents=["a"])])
    rows = {"a": [0] * 150 + [1], "b": [0, None] * 75 + [b]}
    with pytest.raises(pf.ImpossibleEvidenceError, match="row 150"):
        Estimator(init=start).fit(rows)


def test_a_stream_and_the_thread_count_change_nothing(classes, simulate, tmp_path):
    frame = pd.DataFrame(simulate(classes, 3000, 0.2, drop=["z"])).astype("Int8")
    for part in range(3):
        frame[1000 * part : 1000 * part + 1000].to_parquet(tmp_path / f"part-{part}.parquet")
    estimator = Estimator(classes.edges, latent={"z": 2}, n_init=3, random_state=0)
    with pf.config(n_threads=1):
        alone = tables(estimator.fit(frame))
    np.testing.assert_array_equal(tables(estimator.fit(frame)), alone)
    np.testing.assert_allclose(tables(estimator.fit(pf.scan_table(tmp_path / "*.parquet"))), alone, atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_the_order_in_which_rows_are_added_changes_nothing(chain, simulate, seed):
    frame = pd.DataFrame(simulate(chain, 3000, 0.1, seed))
    estimator = Estimator(chain, estimate=["ml", "bayes"][seed % 2])
    np.testing.assert_allclose(
        tables(estimator.fit(frame)), tables(estimator.fit(frame[::-1])), atol=1e-12, rtol=0
    )


def test_a_separate_class_column_is_not_dropped_silently():
    estimator = Estimator([])
    for learn in (estimator.fit, estimator.partial_fit):
        with pytest.warns(UserWarning, match="y is left out"):
            learn({"a": [0, 1]}, [1, 0])


def test_naive_bayes_on_the_house_votes(public_data):
    frame = pd.read_csv(public_data / "tables" / "house-votes-84.csv")
    *votes, party = frame.columns
    fit = Estimator([(party, vote) for vote in votes], estimate="ml", tol=1e-12).fit(frame)
    for vote in votes:  # with the class always observed, each table is that of the members who voted
        shares = pd.crosstab(frame[party], frame[vote], normalize="index")
        np.testing.assert_allclose(fit.model_.cpt(vote).values, shares, atol=1e-6)
    assert (fit.model_.predict(frame, party) == frame[party]).mean() > 0.89


def test_alarm_with_a_fifth_of_its_cells_blank(public_data):
    frame = pd.read_csv(public_data / "tables" / "alarm.csv.gz", dtype="category")
    whole = Estimator(edges_of_model_string(ALARM)).fit(frame)
    assert pf.structure_score(whole.model_, frame) == pytest.approx(-218_769.8, abs=0.05)
    blanked = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2)
    fit = Estimator(whole.model_.edges).fit(blanked)
    assert fit.converged_
    assert fit.log_likelihood_ > whole.score_samples(blanked).sum()
    assert fit.score(frame) == pytest.approx(whole.score(frame), abs=0.03)


def test_rare_states_that_no_row_shows_do_not_make_a_fit_random():
    rng = np.random.default_rng(0)
    cause = pd.Categorical(rng.choice(["a", "b", None], 300, p=[0.5, 0.3, 0.2]), ["a", "b", "c", "d"])
    table = pd.DataFrame({"cause": cause, "sign": rng.integers(2, size=300)})
    first, second = (Estimator([("cause", "sign")], random_state=seed).fit(table) for seed in (0, 1))
    assert first.history_.tolist() == second.history_.tolist()
