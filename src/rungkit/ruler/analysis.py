"""What the ruler finds: each series' spread, each change from the baseline, and the runs that a plan needs."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from rungkit import stats
from rungkit.errors import RungkitError
from rungkit.ruler.numbers import Series

FEWEST_FOR_HEAPS = 6
_SUSPICIOUS_RANGE = 20


@dataclass(frozen=True)
class Heap:
    runs: int
    mean: float


@dataclass(frozen=True)
class Spread:
    """`two_heaps` is None where the runs are too few to tell."""

    name: str
    group: str
    values: list[float]
    runs: int
    mean: float
    sd: float | None
    cv_pct: float | None
    smallest_visible_pct: float | None
    smallest_visible_one_run_pct: float | None
    two_heaps: bool | None
    heaps: list[Heap]


@dataclass(frozen=True)
class Test:
    """t is that of the baseline less the arm, and None when neither has any spread."""

    t: float | None
    df: float
    p: float


@dataclass(frozen=True)
class Comparison:
    group: str
    baseline: str
    arm: str
    ratio: float
    change_pct: float
    low_pct: float | None
    high_pct: float | None
    verdict: stats.Verdict
    method: str | None
    comparisons: int
    welch: Test | None
    paired: Test | None
    pairs: list[float] | None
    smallest_visible_pct: float | None


@dataclass(frozen=True)
class Reach:
    """What a number of runs an arm can see: by the rule of thumb, and four times in five."""

    runs: int
    smallest_visible_pct: float
    effect_for_power_pct: float | None


@dataclass(frozen=True)
class Need:
    effect_pct: float
    runs_by_rule_of_thumb: int
    runs_for_power: int | None


@dataclass(frozen=True)
class Plan:
    cv_pct: float
    reach: list[Reach]
    need: Need | None


@dataclass
class Reading:
    metric: str | None = None
    series: list[Spread] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    plan: Plan | None = None
    notes: list[str] = field(default_factory=list)


def _percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


def spread_of(series: Series, negligible_pct: float) -> Spread:
    values, cv, heaps = series.values, stats.cv(series.values), stats.two_heaps(series.values)
    if heaps and 100 * (stats.mean(heaps.high) / stats.mean(heaps.low) - 1) < negligible_pct:
        heaps = None  # the last digit of a very steady reading makes heaps too
    return Spread(
        series.name,
        series.group,
        values,
        len(values),
        stats.mean(values),
        None if cv is None else math.sqrt(stats.variance(values)),
        _percent(cv),
        None if cv is None else 100 * stats.smallest_visible(cv, len(values)),
        None if cv is None else 100 * stats.smallest_visible(cv, 1),
        heaps is not None if len(values) >= FEWEST_FOR_HEAPS else None,
        [Heap(len(heap), stats.mean(heap)) for heap in (heaps.low, heaps.high)] if heaps else [],
    )


def _test(change: stats.Change | None) -> Test | None:
    if change is None or change.df is None or change.p is None:
        return None
    return Test(None if change.t is None else 0.0 - change.t, change.df, change.p)


def compare(base: Series, arm: Series, count: int, *, paired: bool, negligible: float) -> Comparison:
    """`count` is how many comparisons share the 5 % risk of a false verdict."""
    alpha, pairs_up = stats.ALPHA / count, len(base.values) == len(arm.values) and base.gaps == arm.gaps
    if paired and not pairs_up:
        raise RungkitError(
            f"--paired needs a run of each arm in every pair, but {base.name} has {len(base.values)} runs and "
            f"{arm.name} has {len(arm.values)}{', in other places' * (base.gaps != arm.gaps)}."
        )
    welch = stats.welch_change(base.values, arm.values, alpha)
    in_pairs = stats.paired_change(base.values, arm.values, alpha) if paired else None
    change = in_pairs or welch
    visible = [stats.smallest_visible(cv, len(s.values)) for s in (base, arm) if (cv := stats.cv(s.values)) is not None]
    return Comparison(
        base.group,
        base.name,
        arm.name,
        stats.mean(arm.values) / stats.mean(base.values),
        100 * change.value,
        _percent(change.low),
        _percent(change.high),
        change.verdict(negligible),
        None if change.low is None else "paired" if paired else "welch",
        count,
        _test(welch),
        _test(in_pairs),
        [b / a for a, b in zip(base.values, arm.values, strict=True)] if pairs_up else None,
        100 * math.hypot(*visible) / math.sqrt(2) if len(visible) == 2 else None,
    )


def measure(series: list[Series], *, paired: bool, negligible_pct: float) -> Reading:
    groups = defaultdict(list)
    for each in series:
        groups[each.group].append(each)
    count = len(series) - len(groups)
    reading = Reading(series=[spread_of(each, negligible_pct) for each in series])
    for base, *arms in groups.values():
        reading.comparisons += (
            compare(base, arm, count, paired=paired, negligible=negligible_pct / 100) for arm in arms
        )
    for each in series:
        if max(each.values) > _SUSPICIOUS_RANGE * min(each.values):
            reading.notes.append(
                f"{each.name} runs from {min(each.values):g} to {max(each.values):g}. Check that these are runs of "
                "one thing, and that no comma inside a number was taken to part two."
            )
    return reading


def pooled_cv_pct(series: list[Spread]) -> float | None:
    known = [(each.cv_pct, each.runs - 1) for each in series if each.cv_pct is not None]
    return math.sqrt(sum(cv**2 * df for cv, df in known) / sum(df for _, df in known)) if known else None


def _effect_for_power(cv: float, runs: int) -> float | None:
    """The least effect that `runs` an arm find four times in five. One run has no test."""
    if runs < 2 or cv == 0:
        return None if runs < 2 else 0.0
    small, large = 0.0, 5 * stats.smallest_visible(cv, runs)
    for _ in range(24):
        middle = (small + large) / 2
        small, large = (small, middle) if stats.runs_for_power(cv, middle) <= runs else (middle, large)
    return large


def plan(cv_pct: float, runs: list[int], effect_pct: float | None) -> Plan:
    cv, need = cv_pct / 100, None
    if effect_pct is not None:
        powered = stats.runs_for_power(cv, effect_pct / 100)
        by_rule = stats.runs_by_rule_of_thumb(cv, effect_pct / 100)
        need = Need(effect_pct, by_rule, powered if powered < stats.MOST_RUNS else None)
    reach = [Reach(n, 100 * stats.smallest_visible(cv, n), _percent(_effect_for_power(cv, n))) for n in runs]
    return Plan(cv_pct, reach, need)
