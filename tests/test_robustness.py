"""Every kernel behind the public calls, under odd arrays, after a fork, and in joblib's workers."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pytest
from joblib import Parallel, delayed
from numpy.testing import assert_allclose

import pgmfast as pf
from pgmfast.demo import clinic_network, clinic_survey


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def misaligned(array):
    buffer = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    buffer[...] = array
    return buffer


LAYOUTS = {
    "read-only": read_only,
    "strided": lambda array: np.repeat(array, 2, axis=0)[::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "by column": np.asfortranarray,
    "other-endian": lambda array: array.astype(array.dtype.newbyteorder()),
    "misaligned": misaligned,
}
EM = {"n_init": 1, "max_iter": 3, "tol": 0, "random_state": 0}
ON_CODES = {
    "network": lambda X, w: pf.BayesianNetworkEstimator([(0, 1)]).fit(X, None, w).score_samples(X),
    "search": lambda X, w: pf.BayesianNetworkEstimator().fit(X, None, w).model_.predict_proba(X, 0),
    "classes": lambda X, w: pf.LatentClass(2, **EM).fit(X, None, w).predict_proba(X),
    "trees": lambda X, w: pf.TreeMixture(2, **EM).fit(X, None, w).score_samples(X),
    "field": lambda X, w: pf.MarkovNetworkEstimator([(0, 1)]).fit(X, None, w).model_.logpmf(X),
    "spins": lambda X, w: pf.IsingEstimator().fit(X, None, w).model_.marginals(),
}
ON_POINTS = {
    "kernel": lambda X, w: pf.KernelDensity().fit(X, None, w).score_samples(X),
    "compact": lambda X, w: pf.KernelDensity(kernel="epanechnikov").fit(X, None, w).score_samples(X),
    "histogram": lambda X, w: pf.HistogramDensity(4).fit(X, None, w).score_samples(X),
    "neighbours": lambda X, w: pf.KNNDensity(9).fit(X, None, w).score_samples(X),
    "gaussians": lambda X, w: pf.GaussianMixture(2, **EM).fit(X, None, w).score_samples(X),
    "sources": lambda X, w: pf.CooperativeVectorQuantizer(2, **EM).fit(X, None, w).transform(X),
}


def inputs(name):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(150, 4)) + rng.normal(size=(150, 1))
    return np.where(points > 0, 1, -1) if name in ON_CODES else points, rng.integers(1, 4, 150) * 1.0


@pytest.mark.kernel
@pytest.mark.parametrize("name", ON_CODES | ON_POINTS)
def test_an_arrays_layout_does_not_matter(name):
    call, (X, weights) = (ON_CODES | ON_POINTS)[name], inputs(name)
    expected = call(X, weights)
    for layout, arrange in LAYOUTS.items():
        assert_allclose(call(arrange(X), arrange(weights)), expected, rtol=1e-7, atol=1e-9, err_msg=layout)


@pytest.mark.parametrize("name", ON_CODES | ON_POINTS)
def test_fitting_no_rows_is_refused(name):
    X, weights = inputs(name)
    with pytest.raises(pf.DataError):
        (ON_CODES | ON_POINTS)[name](X[:0], weights[:0])


def fitted_likelihood(seed):
    with pf.config(n_threads=2):
        estimator = pf.BayesianNetworkEstimator(clinic_network(), max_iter=3, tol=0)
        total = clinic_network().logpmf(clinic_network().sample(300_000, rng=seed)).sum()
        return estimator.fit(clinic_survey(2000, rng=seed)).log_likelihood_, total


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_the_thread_pool_works_after_a_fork():
    expected, context = fitted_likelihood(0), multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(fitted_likelihood(0)), daemon=True)
    child.start()
    assert results.get(timeout=300) == expected
    child.join()


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_fits_under_joblib_equal_those_made_here(backend):
    estimator = pf.BayesianNetworkEstimator(clinic_network())
    surveys = [clinic_survey(2000, rng=seed) for seed in range(2)]
    fits = Parallel(2, backend=backend)(delayed(type(estimator)(clinic_network()).fit)(s) for s in surveys)
    assert [fit.log_likelihood_ for fit in fits] == [estimator.fit(s).log_likelihood_ for s in surveys]


def test_a_network_needs_no_import_but_numpy():
    script = "import sys, pgmfast; pgmfast.BayesianNetwork; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"scipy", "sklearn", "pandas", "pyarrow", "matplotlib", "dask"} & set(loaded.split())


@pytest.mark.huge
def test_a_column_of_more_than_two_billion_cells():
    n = 2**31 + 1000
    column = np.zeros(n, np.int8)
    column[-3:] = 1
    table = pf.Dataset({"a": column})
    del column
    fit = pf.BayesianNetworkEstimator([], prior=1).fit(table)
    assert fit.posterior_["a"].tolist() == [n - 2, 4]


@pytest.mark.huge
def test_fits_to_a_table_of_more_than_two_billion_cells():
    n_rows, n_columns = 2**25 + 100, 64
    codes = np.zeros((n_rows, n_columns), np.int8, order="F")
    codes[-1] = 1
    chain = [(i, i + 1) for i in range(n_columns - 1)]
    fit = pf.BayesianNetworkEstimator(chain, prior=1).fit(codes)
    assert fit.posterior_[n_columns - 1].tolist() == [[n_rows, 1], [1, 2]]
    scores = fit.score_samples(codes)
    assert scores[0] == scores[-2] > scores[-1]
    hidden = pf.BayesianNetworkEstimator([*chain, ("h", 0)], latent={"h": 2}, **EM).fit(codes)
    assert hidden.model_.query(0)[1] < 1e-6
