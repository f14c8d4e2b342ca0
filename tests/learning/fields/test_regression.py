"""The regressions behind graph learning."""

import numpy as np
import pytest

from pgmfast.learning.fields.regression import Predictor, Regression


@pytest.mark.parametrize("cards", [(2, 3), (9, 7)])
def test_the_hessian_is_the_slope_of_the_gradient(cards):
    rng, n = np.random.default_rng(0), 300
    predictors = [Predictor(np.zeros(n, dtype=np.int8), np.ones((1, 1)))]
    predictors += [Predictor(rng.integers(k, size=n), rng.normal(size=(k, k - 1))) for k in cards]
    contrasts, weights = rng.normal(size=(6, 5)), rng.dirichlet(np.ones(n))
    regression = Regression(predictors, contrasts, rng.integers(6, size=n), weights, n)
    here, step = rng.normal(size=(2, regression.starts[-1])) * [[0.1], [1e-6]]
    (before, _), (_, hessian), (after, _) = (
        regression.derivatives(regression.at(here + sign * step)) for sign in (-1, 0, 1)
    )
    assert hessian @ step == pytest.approx((after - before) / 2, abs=1e-12)
