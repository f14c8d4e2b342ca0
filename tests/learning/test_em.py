import numpy as np
import pytest

import pgmfast as pf
from pgmfast.learning.em import EMProblem, keep_positive, run_em


class PoissonMixture(EMProblem):
    """Hasselblad's counts of death notices per day, on which plain EM takes thousands of steps."""

    deaths = np.arange(10)
    days = np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1.0])
    total_weight = days.sum()

    def __init__(self):
        self.n_passes = 0

    def start(self, rng, restart):
        return np.array([0.5, 0.5, *rng.uniform(0.5, 4, 2)])

    def expect(self, parameters):
        self.n_passes += 1
        shares, rates = parameters[:2, None], parameters[2:, None]
        joint = shares * np.exp(-rates) * rates**self.deaths / np.cumprod(np.maximum(self.deaths, 1))
        return self.days @ np.log(joint.sum(axis=0)), joint / joint.sum(axis=0) * self.days

    def maximize(self, statistics, parameters):
        sizes = statistics.sum(axis=1)
        return np.array([*sizes / sizes.sum(), *statistics @ self.deaths / sizes])


class Accelerated(PoissonMixture):
    def repair(self, proposal, anchor):
        valid = keep_positive(proposal, anchor)
        valid[:2] /= valid[:2].sum()
        return valid


@pytest.mark.parametrize("seed", range(5))
def test_acceleration_reaches_the_published_optimum_in_few_passes(seed):
    run, plain = (
        run_em(kind(), tol=1e-12, max_iter=5000, rng=seed) for kind in (Accelerated, PoissonMixture)
    )
    assert run.converged
    assert run.log_likelihood == pytest.approx(-1989.946, abs=1e-3)
    np.testing.assert_allclose(np.sort(run.parameters[2:]), [1.2561, 2.6634], atol=1e-3)
    assert run.n_iter < plain.n_iter / 10
    assert (np.diff(run.history) >= 0).all()


@pytest.mark.parametrize("max_iter", [1, 2, 7, 200])
def test_zero_tolerance_runs_every_pass_and_scores_the_result(max_iter):
    problem = Accelerated()
    run = run_em(problem, max_iter=max_iter, tol=0, rng=0)
    assert run.n_iter == max_iter == problem.n_passes - 1
    assert run.log_likelihood == run.history[-1] == problem.expect(run.parameters)[0]


def test_one_pass_is_one_textbook_step():
    problem = Accelerated()
    start = problem.start(np.random.default_rng(0), 0)
    expected = problem.maximize(problem.expect(start)[1], start)
    np.testing.assert_array_equal(run_em(problem, max_iter=1, tol=0, rng=0).parameters, expected)


def test_stopping_unconverged_warns():
    with pytest.warns(pf.ConvergenceWarning, match="3 passes"):
        assert not run_em(Accelerated(), max_iter=3, rng=0).converged


def test_the_best_restart_wins_unless_it_is_degenerate():
    class Picky(Accelerated):
        def start(self, rng, restart):
            return np.array([0.5, 0.5, 2.0, 2.0 + restart % 2])  # equal rates never part

    assert run_em(Picky(), n_init=3).log_likelihood == pytest.approx(-1989.946, abs=1e-2)
    Picky.is_degenerate = lambda self, parameters: abs(parameters[2] - parameters[3]) > 0.1
    assert run_em(Picky(), n_init=3).log_likelihood == pytest.approx(-2001.398, abs=1e-2)


def test_a_callback_stops_the_whole_fit():
    run = run_em(Accelerated(), n_init=5, rng=0, callback=lambda run: len(run.history) == 3)
    assert not run.converged
    assert len(run.history) == 4


@pytest.mark.parametrize("options", [{"n_init": 0}, {"max_iter": 1.5}, {"tol": -1}, {"tol": np.nan}])
def test_bad_options_are_named(options):
    with pytest.raises(pf.ModelError, match=next(iter(options))):
        run_em(Accelerated(), **options)
