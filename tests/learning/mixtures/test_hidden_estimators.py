"""What every estimator with hidden variables promises."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import pgmfast as pf
from oracles.mixtures import blanked, class_rows, clustered_points, planted_sources

KINDS = ["classes", "mixed", "trees", "gaussians", "sources"]


def example(kind, n_rows, **options):
    rng = np.random.default_rng(0)
    codes, classes = class_rows(n_rows, [3] * 6, 3, rng)
    estimator, values = {
        "classes": lambda: (pf.LatentClass(3), codes),
        "mixed": lambda: (pf.LatentClass(3, gaussian=["a"]), np.c_[rng.normal(3 * classes), codes[:, 1:]]),
        "trees": lambda: (pf.TreeMixture(2), codes),
        "gaussians": lambda: (pf.GaussianMixture(3), clustered_points(n_rows, 6, 3, rng, distance=1.5)[0]),
        "sources": lambda: (pf.CooperativeVectorQuantizer(3), planted_sources(n_rows, 6, 3, rng)[0]),
    }[kind]()
    table = pd.DataFrame(blanked(values, 0.1, rng), columns=list("abcdef"))
    return estimator.set_params(**{"n_init": 1, "random_state": 0} | options), table


@pytest.mark.parametrize("kind", KINDS)
def test_weights_are_copies(kind):
    estimator, table = example(kind, 300, max_iter=8, tol=0)
    weights = np.random.default_rng(1).integers(0, 4, 300)
    copied = clone(estimator).fit(table.loc[table.index.repeat(weights)])
    estimator.fit(table.assign(w=weights), sample_weight="w")
    np.testing.assert_allclose(estimator.score_samples(table), copied.score_samples(table), atol=1e-8)
    assert estimator.bic(table, weights) == pytest.approx(copied.bic(table.loc[table.index.repeat(weights)]))


@pytest.mark.parametrize("kind", KINDS)
def test_threads_change_nothing(kind):
    estimator, table = example(kind, 40_000, max_iter=3, tol=0)
    with pf.config(n_threads=1):
        single = clone(estimator).fit(table)
    with pf.config(n_threads=3):
        np.testing.assert_array_equal(estimator.fit(table).history_, single.history_)
    assert estimator.n_iter_ == 3


@pytest.mark.parametrize("kind", KINDS)
def test_streams_and_dask_give_the_same_fit(kind, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    estimator, table = example(kind, 3000, max_iter=10, tol=0)
    table["w"] = np.random.default_rng(1).random(3000)
    for i, (start, stop) in enumerate([(0, 7), (7, 1800), (1800, 3000)]):
        table[start:stop].to_parquet(tmp_path / f"part-{i}.parquet", index=False)
    expected = estimator.fit(table, sample_weight="w").score_samples(table)
    for source in pf.scan_table(tmp_path / "part-*.parquet"), dd.from_pandas(table, npartitions=2):
        fit = clone(estimator).fit(source, sample_weight="w")
        np.testing.assert_allclose(np.asarray(fit.score_samples(source)), expected, atol=1e-8)
        assert fit.score(source, sample_weight="w") == pytest.approx(np.average(expected, weights=table["w"]))


@pytest.mark.parametrize("kind", KINDS)
def test_an_interrupted_fit_resumes_from_its_callback(kind):
    estimator, table = example(kind, 500, tol=1e-9)
    saved = []
    clone(estimator).set_params(callback=lambda fit: saved.append(pickle.dumps(fit)) or len(saved) == 3).fit(
        table
    )
    snapshot = pickle.loads(saved[-1])
    assert len(saved) == 3
    assert snapshot.log_likelihood_ == pytest.approx(snapshot.score_samples(table).sum())
    resumed = clone(estimator).set_params(init=snapshot).fit(table)
    assert resumed.history_[0] == pytest.approx(snapshot.history_[-1])
    assert resumed.converged_
    assert (np.diff(resumed.history_) >= 0).all()
    with pytest.raises(pf.ModelError, match="other columns"):
        resumed.fit(table.drop(columns="f"))


@pytest.mark.parametrize("kind", KINDS)
def test_misuse_is_explained(kind):
    estimator, table = example(kind, 100)
    with pytest.raises(NotFittedError):
        estimator.score_samples(table)
    for option in {"n_components": 0}, {"n_init": "many"}, {"max_iter": 0}, {"init": "kmeans"}:
        with pytest.raises(pf.ModelError, match=next(iter(option))):
            clone(estimator).set_params(**option).fit(table)
    with pytest.raises(pf.TooLargeError):
        clone(estimator).set_params(n_components=10**12).fit(table)
    with pytest.raises(pf.DataError, match="weight"):
        estimator.fit(table, sample_weight=np.zeros(100))
    with pytest.warns(pf.ConvergenceWarning):
        estimator.set_params(max_iter=2).fit(table)
    assert estimator.score_samples(table[:0]).shape == (0,)
    assert estimator.score_samples(table[:1] * np.nan) == pytest.approx(0, abs=1e-9)


def test_grid_search_finds_the_number_of_classes():
    estimator, table = example("classes", 900, prior=pf.BDeu(5))
    assert GridSearchCV(estimator, {"n_components": [1, 3, 9]}, cv=2).fit(table).best_params_ == {
        "n_components": 3
    }


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [pf.GaussianMixture, pf.CooperativeVectorQuantizer])
def test_scikit_learn_checks(estimator):
    results = check_estimator(estimator(2, n_init=1, max_iter=20), on_fail=None)
    failed = {result["check_name"] for result in results if result["status"] == "failed"}
    assert failed <= {"check_fit1d", "check_fit2d_predict1d"}  # a flat array is one column here
