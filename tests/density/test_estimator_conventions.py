"""What the three density estimators have in common with each other and with scikit-learn."""

import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import pgmfast as pf
from oracles.densities import cloud

X = cloud("normal", 300, 2)


@pytest.fixture(params=["KernelDensity", "HistogramDensity", "KNNDensity"])
def estimator(request):
    return getattr(pf, request.param)()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks(estimator):
    check_estimator(estimator, expected_failed_checks={"check_fit1d": "one-dimensional X is accepted"})


def test_pipeline(estimator):
    scaled = StandardScaler().fit_transform(X)
    scores = make_pipeline(StandardScaler(), estimator).fit(X).score_samples(X)
    np.testing.assert_allclose(scores, estimator.fit(scaled).score_samples(scaled))


def test_grid_search():
    kernel = GridSearchCV(pf.KernelDensity(), {"bandwidth": [0.02, 0.4, 8]}, cv=3).fit(X)
    assert kernel.best_params_ == {"bandwidth": 0.4}
    for histogram in (pf.HistogramDensity(), pf.HistogramDensity(range=(-5, 5), pseudocount=0.1)):
        assert GridSearchCV(histogram, {"bins": [1, 7, 200]}, cv=3).fit(X).best_params_ == {"bins": 7}


def test_every_kind_of_array_gives_the_same(estimator):
    plain = X.astype(np.float32).astype(float)
    want = estimator.fit(plain).score_samples(plain)
    frozen = plain.copy()
    frozen.flags.writeable = False
    strided = plain.repeat(2, axis=0)[::2]
    for same in (plain.astype(np.float32), plain.astype(">f8"), np.asfortranarray(plain), strided, frozen):
        np.testing.assert_array_equal(estimator.fit(same).score_samples(same), want)
    assert estimator.score_samples(plain[:0]).shape == (0,)


def test_columns_are_matched_by_name(estimator):
    estimator.fit({"a": X[:, 0], "b": X[:, 1], "w": np.full(300, 2)}, sample_weight="w")
    assert estimator.feature_names_in_.tolist() == ["a", "b"]
    np.testing.assert_array_equal(
        estimator.score_samples({"b": X[:, 1], "a": X[:, 0]}), estimator.score_samples(X)
    )
    with pytest.raises(pf.DataError, match="expecting 2 features"):
        estimator.score_samples(X[:, 0])


def test_fit_keeps_its_own_data_and_pickles(estimator):
    rows = X.copy()
    want = pickle.loads(pickle.dumps(estimator.fit(rows))).score_samples(X)
    rows[:] = 0
    np.testing.assert_array_equal(estimator.score_samples(X), want)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(estimator)).score_samples(X), want)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_name_their_row(estimator, bad):
    spoilt = X.copy()
    spoilt[123, 1] = bad
    with pytest.raises(pf.DataError, match="row 123"):
        estimator.fit(X).score_samples(spoilt)
    with pytest.raises(pf.DataError, match="row 123"):
        estimator.fit(spoilt)
    with pytest.raises(NotFittedError):
        estimator.score_samples(X)


def test_scores_of_a_dask_frame_are_lazy(estimator):
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    scores = estimator.fit(X).score_samples(dd.from_pandas(pd.DataFrame(X), npartitions=3))
    np.testing.assert_allclose(scores.compute(), estimator.score_samples(X))
