import numpy as np
import pytest
from rliable import library, metrics

from joyride.core.reference_scores import ATARI5, reference_scores, suites
from joyride.reports.aggregates import estimates, performance_profile, probability_of_improvement


@pytest.mark.parametrize("shape", [(5, 7), (4, 6)])
def test_estimates_and_intervals_agree_with_rliable(shape):
    rng = np.random.default_rng(0)
    scores = rng.lognormal(rng.normal(size=shape[1]), 0.4, shape)
    oracles = {"IQM": metrics.aggregate_iqm, "Median": metrics.aggregate_median, "Mean": metrics.aggregate_mean}
    np.random.seed(0)  # rliable draws from NumPy's global generator
    values, intervals = library.get_interval_estimates(
        {"": scores}, lambda each: np.array([oracle(each) for oracle in oracles.values()]), reps=3000
    )
    ours = estimates(scores, [f"game {index}" for index in range(shape[1])])
    assert list(ours) == list(oracles)
    for estimate, value, (low, high) in zip(ours.values(), values[""], intervals[""].T, strict=True):
        assert estimate.value == pytest.approx(value)
        assert (estimate.low, estimate.high) == pytest.approx((low, high), abs=0.05 * (high - low))


def test_profiles_and_their_bands_agree_with_rliable():
    scores = np.random.default_rng(0).lognormal(np.linspace(-1, 1, 6), 0.5, (5, 6)).round(1)
    thresholds = np.array([0, *np.sort(scores.ravel())[2::5], 99])  # at scores, where above is not the same as at least
    np.random.seed(0)
    fractions, bands = library.create_performance_profile({"": scores}, thresholds, reps=500)
    ours = performance_profile(scores, thresholds)
    np.testing.assert_allclose(ours.fractions, fractions[""])
    np.testing.assert_allclose([ours.low, ours.high], bands[""], atol=1.01 / scores.size)
    assert np.isnan(performance_profile(scores[:1], thresholds).low).all()


def test_the_probability_of_improvement_agrees_with_rliable_with_ties_and_unequal_seeds():
    rng = np.random.default_rng(0)
    x, y = rng.normal(1, 2, (7, 2)).round(), rng.normal(0, 2, (5, 2)).round()
    np.random.seed(0)
    values, intervals = library.get_interval_estimates({"": (x, y)}, metrics.probability_of_improvement, reps=400)
    value, low, high = probability_of_improvement(x, y)
    assert value == pytest.approx(values[""])
    assert (low, high) == pytest.approx(intervals[""].ravel(), abs=0.04)
    assert probability_of_improvement(x[:1], x[:1]) == (0.5, None, None)


def test_the_atari5_estimate_and_no_interval_from_one_seed():
    # In percent: 99, 9, below 0, 999 and 0, with a sixth game that does not count.
    estimate = estimates(np.array([[5, 0.99, 0.09, -1, 9.99, 0]]), ["pong", *ATARI5])["Atari-5"]
    assert estimate == (pytest.approx((10 ** (2 * 0.3820 + 0.0679 + 3 * 0.1241) - 1) / 100), None, None)


def test_the_suites():
    assert {name: len(set(games) & reference_scores().keys()) for name, games in suites().items()} == {
        "atari5": 5,
        "atari100k": 26,
        "atari57": 57,
    }
