"""The shared statistics against SciPy's, and against simulations whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference

from rungkit import stats

readings = st.lists(st.integers(100, 10**6).map(lambda n: n / 100), min_size=2, max_size=12, unique=True)


@given(readings, readings)
def test_welch_is_scipys(base, arm):
    ours, theirs = stats.welch_change(base, arm), reference.ttest_ind(arm, base, equal_var=False)
    assert (ours.t, ours.df, ours.p) == pytest.approx((theirs.statistic, theirs.df, theirs.pvalue), rel=1e-6, abs=1e-6)
    low, high = theirs.confidence_interval()
    assert ours.reach == pytest.approx((high - low) / 2 / np.mean(base))
    assert (ours.verdict() == "no-change") == (theirs.pvalue >= 0.05)


@given(readings)
def test_cv_is_scipys(values):
    assert stats.cv(values) == pytest.approx(reference.variation(values, ddof=1))


@pytest.mark.parametrize("compare", [stats.welch_change, stats.paired_change])
@given(st.floats(0.001, 1e6), st.floats(0.5, 2), st.integers(2, 20))
def test_identical_readings_give_a_zero_width_interval(compare, level, ratio, runs):
    change = compare([level] * runs, [level * ratio] * runs)
    assert change.low == change.value == change.high == pytest.approx(ratio - 1, abs=1e-12)
    assert compare([level] * runs, [level] * runs).verdict() == "no-change"


@pytest.mark.parametrize(("blocks", "truth"), [(2, 0), (4, -0.02), (12, 0.3)])
def test_the_paired_interval_covers_the_truth_nineteen_times_in_twenty(blocks, truth):
    chance = np.random.default_rng(blocks)
    drift = chance.lognormal(0, 0.1, (4000, blocks))
    base, arm = (level * drift * chance.normal(1, 0.03, drift.shape) for level in (100, 100 * (1 + truth)))
    changes = map(stats.paired_change, base.tolist(), arm.tolist())
    assert np.mean([change.low <= truth <= change.high for change in changes]) == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize("truth", [-0.3, 0, 0.5])
def test_the_unpaired_interval_covers_the_true_ratio(truth):
    base, arm = np.random.default_rng(7).normal(1, 0.05, (2, 4000, 6)) * [[[1]], [[1 + truth]]]
    changes = map(stats.welch_change, base.tolist(), arm.tolist())
    assert np.mean([change.low <= truth <= change.high for change in changes]) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(("cv", "effect"), [(0.15, 0.1), (0.04, 0.05)])
def test_the_planned_runs_find_the_effect_as_often_as_promised(cv, effect):
    def found(runs):
        base, arm = np.random.default_rng(runs).normal([[[1]], [[1 + effect]]], cv, (2, 4000, runs))
        return np.mean(reference.ttest_ind(base, arm, axis=1).pvalue < 0.05)

    assert 0.78 < found(stats.runs_for_power(cv, effect)) < 0.85
    assert 0.4 < found(stats.runs_by_rule_of_thumb(cv, effect)) < 0.6


@pytest.mark.parametrize("runs", [6, 8, 12, 30, 100])
def test_two_heaps_stays_quiet_on_one_cloud_and_finds_two(runs):
    clouds = np.random.default_rng(runs).normal(100, 1, (1000, runs))
    heaped = clouds + 18 * (np.arange(runs) % 2)
    quiet, found = (np.mean([stats.two_heaps(row) is not None for row in rows.tolist()]) for rows in (clouds, heaped))
    assert (quiet < 0.03, found > 0.95) == (True, True)
