"""A time per pass is a whole fit, with its encoding and its start, divided by its passes."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.mixture import GaussianMixture

import pgmfast as pf
from oracles.mixtures import blanked, class_rows, clustered_points


def passes(fit):
    return fit.n_iter_


def quietly(fit, X):
    """The peers warn that a fixed number of passes has not converged."""
    with warnings.catch_warnings(action="ignore"):
        return fit(X)


@pytest.mark.parametrize(("n_states", "blank_share"), [(2, 0), (4, 0), (3, 0.2)])
def test_latent_class_pass(race, n_states, blank_share):
    stepmix = pytest.importorskip("stepmix")
    rng = np.random.default_rng(0)
    codes = class_rows(100_000, [n_states] * 30, 8, rng)[0]
    X = pd.DataFrame(blanked(codes, blank_share, rng) if blank_share else codes)
    measurement = ("binary" if n_states == 2 else "categorical") + "_nan" * bool(blank_share)
    options = {"n_components": 8, "n_init": 1, "max_iter": 10, "random_state": 0}
    peer = stepmix.StepMix(**options, measurement=measurement, abs_tol=0, rel_tol=0, progress_bar=0)
    ours, theirs = race(
        f"Latent class pass, 100k rows, 30 items of {n_states} states, 8 classes, {blank_share:.0%} blank",
        lambda: pf.LatentClass(**options, tol=0).fit(X),
        "StepMix",
        lambda: quietly(peer.fit, X),
        target=40,
        units=passes,
    )
    converged = pf.LatentClass(8, random_state=0).fit(X).score(X)
    assert theirs.score(X) - 1e-6 <= converged == pytest.approx(ours.score(X), rel=0.03)


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "kind", "target"),
    [
        (200_000, 8, "full", 15),
        (200_000, 8, "tied", 15),
        (200_000, 8, "diag", 15),
        (20_000, 64, "full", None),
    ],
)
def test_gaussian_mixture_pass(race, n_rows, n_columns, kind, target):
    X = clustered_points(n_rows, n_columns, 8, np.random.default_rng(0), distance=2)[0]
    options = {
        "n_components": 8,
        "covariance_type": kind,
        "n_init": 1,
        "max_iter": 10,
        "tol": 0,
        "random_state": 0,
    }
    peer = GaussianMixture(**options, init_params="random_from_data")  # its quickest start
    ours, theirs = race(
        f"Gaussian mixture pass ({kind}), {n_rows // 1000}k rows, {n_columns} dimensions, 8 components",
        lambda: pf.GaussianMixture(**options).fit(X),
        "scikit-learn",
        lambda: quietly(peer.fit, X),
        target=target,
        units=passes,
    )
    precisions = 1 / ours.covariances_ if kind == "diag" else np.linalg.inv(ours.covariances_)
    theirs.set_params(
        weights_init=ours.weights_, means_init=ours.means_, precisions_init=precisions, max_iter=1
    )
    step = pf.GaussianMixture(**options | {"max_iter": 1}, init=ours).fit(X)
    assert step.score(X) == pytest.approx(quietly(theirs.fit, X).score(X), abs=1e-6)
