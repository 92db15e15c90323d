import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from nnunet_uq import Calibration, InputError, LabelScheme, Segmentation
from nnunet_uq.conformal.bounds import BOUND_NAMES, Bounds, Quantiles
from nnunet_uq.conformal.contours import OUTER_RULE
from nnunet_uq.conformal.level import cases_needed, conformal_rank, highest_level, parse_level
from nnunet_uq.conformal.sizes import coverage_range, leave_one_out_sizes

SCHEME = LabelScheme.from_dataset({"labels": {"background": 0, "lesion": 1, "ignore": 2}})
LESION = SCHEME.structures[0]
SPACING = (2.5, 1.0, 0.8)
GRID = np.indices((5, 18, 22)).T * SPACING


def case(seed, *, present=True, found=True, steepness=2.0):
    """A ball, and a prediction of it whose error varies from case to case."""
    random = np.random.default_rng(seed)
    depth = (random.uniform(4, 6) - np.linalg.norm(GRID - random.uniform(6, 9, 3), axis=-1)).T
    error = gaussian_filter(random.normal(size=depth.shape), 1.5)
    logits = steepness * (depth + random.normal(0, 0.3) + random.uniform(0.8, 1.6) * error / error.std())
    probability = expit(logits if found else logits - logits.max() - 1)
    prediction = Segmentation.from_probabilities(np.stack([1 - probability, probability]), SCHEME, spacing=SPACING)
    return prediction, ((depth > 0) & present).astype(np.uint8)


def holds(bounds, prediction, truth, tolerance=0.05):
    """Each bound's statement, checked from its definition."""
    true, mask, annotated = truth == 1, prediction.labels == 1, truth != 2
    both = true.sum() + (mask & annotated).sum()
    checks = {
        "outer": lambda: (true & ~bounds.outer).sum() <= tolerance * true.sum(),
        "inner": lambda: (bounds.inner & annotated & ~true).sum() <= tolerance * (mask & annotated).sum(),
        "volume": lambda: bounds.volume[0] <= true.sum() <= bounds.volume[1],
        "dice": lambda: (2 * (true & mask).sum() / both if both else 1) >= bounds.dice_low,
    }
    return {name: bool(check()) for name, check in checks.items() if name not in bounds.withheld}


def leave_one_out_hits(cases, alpha, tolerance=0.05):
    whole = Calibration.fit(cases, tolerance=tolerance)
    hits = dict.fromkeys(BOUND_NAMES, 0)
    for index, (prediction, truth) in enumerate(cases):
        others = replace(whole, cases=[*whole.cases[:index], *whole.cases[index + 1 :]])
        for name, held in holds(others.bounds(prediction, alpha=alpha)["lesion"], prediction, truth, tolerance).items():
            hits[name] += held
    return hits


@pytest.fixture(scope="module")
def cases():
    return [case(seed) for seed in range(40)]


@pytest.mark.parametrize(("count", "alpha", "rank"), [(20, 0.95, 19), (20, 0.9, 18), (21, 0.9, 19), (40, 0.55, 22)])
def test_exactly_the_conformal_rank_of_exchangeable_cases_is_covered(cases, count, alpha, rank):
    # Over all ways to hold one case out, coverage is rank / count with no Monte Carlo error.
    assert leave_one_out_hits(cases[:count], alpha, tolerance=0.01) == dict.fromkeys(BOUND_NAMES, rank)


def test_saturated_probabilities_and_ties_keep_coverage():
    saturated = [case(seed // 2, steepness=1e6) for seed in range(20)]
    assert np.isinf(saturated[0][0].log_odds).mean() > 0.99
    assert min(leave_one_out_hits(saturated, 0.85).values()) >= 17


def test_missed_lesions_are_covered_and_healthy_cases_do_not_dilute_the_rest(cases):
    missed = [case(seed, found=False) for seed in range(50, 56)]
    healthy = [case(seed, present=False, found=False) for seed in range(60, 84)]
    false_alarms = [case(seed, present=False) for seed in range(90, 92)]
    mixed = [*cases[:18], *missed, *healthy, *false_alarms]
    hits = leave_one_out_hits(mixed, 0.9)
    assert min(hits.values()) >= 45
    assert hits["outer"] >= 26 + 22  # Those without a lesion hold trivially.
    calibration = Calibration.fit(mixed)
    empty = calibration.bounds(healthy[0][0], alpha=0.9)["lesion"]
    assert empty.volume[0] == 0 < empty.volume[1]
    assert empty.dice_low == 0
    assert not empty.inner.any()
    assert empty.patients == {"outer": 24, "inner": 30, "volume": 30, "dice": 30}
    assert calibration.bounds(cases[30][0], alpha=0.9)["lesion"].patients["volume"] == 20


def test_an_empty_mask_gets_no_volume_from_cases_that_were_all_found(cases):
    bounds = Calibration.fit(cases).bounds(case(1, found=False)[0])["lesion"]
    assert (bounds.volume, bounds.dice_low) == (None, None)
    assert "19 calibration patients with an empty mask and has 0" in bounds.withheld["volume"]


def test_certain_misses_make_the_bounds_unbounded():
    blind = np.stack([np.ones((5, 18, 22)), np.zeros((5, 18, 22))])
    prediction = Segmentation.from_probabilities(blind, SCHEME)
    bounds = Calibration.fit([(prediction, case(seed)[1]) for seed in range(20)]).bounds(prediction)["lesion"]
    assert bounds.outer.all()
    assert bounds.unbounded == ("outer",)


def test_too_few_cases_withhold_and_say_what_they_support(cases):
    bounds = Calibration.fit(cases[:18]).bounds(cases[30][0])["lesion"]
    assert (bounds.outer, bounds.inner, bounds.volume, bounds.dice_low) == (None,) * 4
    assert "needs 19" in bounds.withheld["outer"]
    assert "has 18 (enough for level 0.947)" in bounds.withheld["outer"]
    assert not Calibration.fit(cases[:18]).bounds(cases[30][0], alpha=0.947)["lesion"].withheld
    assert not Calibration.fit(cases[:19]).bounds(cases[30][0])["lesion"].withheld


def test_ignored_voxels_do_not_count_and_withhold_the_volume(cases):
    partial = [(prediction, np.where(GRID.T[2] > 8, 2, truth)) for prediction, truth in cases[:20]]
    assert leave_one_out_hits(partial, 0.9, tolerance=0) == {"outer": 18, "inner": 18, "volume": 0, "dice": 18}
    assert (
        "ignored voxels" in Calibration.fit([partial[0], *cases[1:]]).bounds(cases[0][0])["lesion"].withheld["volume"]
    )


def test_joint_bounds_share_the_error_rate(cases):
    calibration, new = Calibration.fit(cases), case(99)[0]
    joint, single = calibration.bounds(new, alpha=0.8, joint="bounds"), calibration.bounds(new, alpha=0.95)
    assert joint["lesion"].volume == single["lesion"].volume != calibration.bounds(new, alpha=0.8)["lesion"].volume
    assert "needs 79" in calibration.bounds(new, joint="bounds")["lesion"].withheld["dice"]


def test_a_patient_counts_once_and_as_the_worst_scan(cases):
    scores = [scans[0] for scans in Calibration.fit(cases).scores_of(LESION)]
    pairs = [scores[n : n + 2] for n in range(0, 40, 2)]
    quantiles = Quantiles.of(pairs, Fraction(1, 2), empty=False)
    assert quantiles.patients["dice"] == 20
    assert quantiles.values["dice"] == sorted(max(a.dice, b.dice) for a, b in pairs)[10]
    assert len(Quantiles.of(pairs[:18], Fraction(19, 20), empty=False).withheld) == 4


def test_contours_are_nested_within_and_across_levels(cases):
    calibration, new = Calibration.fit(cases, tolerance=0.01), case(99)[0]
    low, high = (calibration.bounds(new, alpha=alpha)["lesion"] for alpha in (0.6, 0.95))
    for smaller, larger in itertools.pairwise([high.inner, low.inner, new.labels == 1, low.outer, high.outer]):
        assert not (smaller & ~larger).any()
        assert larger.sum() > smaller.sum()
    assert high.volume[0] < low.volume[0] < low.volume[1] < high.volume[1]
    assert high.dice_low < low.dice_low


def test_bounds_are_wider_where_the_model_is_unsure(cases):
    calibration = Calibration.fit(cases)
    sure, unsure = (calibration.bounds(case(99, steepness=steep)[0])["lesion"] for steep in (4, 1))
    assert np.ptp(sure.volume) < np.ptp(unsure.volume)
    assert sure.dice_low > unsure.dice_low
    assert sure.outer.sum() < unsure.outer.sum()


def test_reported_sizes_match_the_bounds_that_the_other_cases_give(cases):
    scores, level = Calibration.fit(cases).scores_of(LESION), Fraction(9, 10)
    found = []
    for index, (prediction, _) in enumerate(cases):
        estimate = prediction.estimate(LESION)
        bounds = Bounds.of(
            estimate, Quantiles.of([*scores[:index], *scores[index + 1 :]], level, empty=False), OUTER_RULE
        )
        sizes = np.array([bounds.outer.sum(), bounds.inner.sum(), np.ptp(bounds.volume) / 2]) / estimate.voxels
        found.append([*sizes, bounds.dice_low])
    expected = dict(zip(BOUND_NAMES, np.median(found, axis=0), strict=True))
    assert leave_one_out_sizes(scores, level, 1, OUTER_RULE).sizes == pytest.approx(expected, abs=0.03)


def test_coverage_range_matches_a_simulation():
    coverages = np.sort(np.random.default_rng(0).random((20_000, 33)), axis=1)[:, 30]
    assert coverage_range(33, Fraction(9, 10)) == pytest.approx(np.quantile(coverages, [0.05, 0.95]), abs=0.003)
    assert coverage_range(8, Fraction(9, 10)) is None


def test_ranks_are_exact_where_floats_are_not():
    assert 100 * 0.55 > 55
    assert conformal_rank(99, parse_level(0.55)) == 55
    assert [cases_needed(parse_level(level)) for level in ("0.8", 0.9, 0.95, 0.99)] == [4, 9, 19, 99]
    assert [highest_level(count) for count in (0, 1, 19, 33)] == [None, 0.5, 0.95, 0.97]


@pytest.mark.parametrize(
    ("alpha", "hint"),
    [
        (0.05, "--alpha 0.95"),
        (90, "--alpha 0.9"),
        (1, "0.95"),
        ("nan", "decimal"),
        ("0,9", "decimal"),
        ("1e999999999", ""),
    ],
)
def test_unusable_levels_are_refused_with_a_hint(alpha, hint):
    with pytest.raises(InputError, match=f"--alpha.*{hint}"):
        parse_level(alpha)
