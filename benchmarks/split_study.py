"""Coverage and size of the guarantees over random splits into calibration and test cases.

Each statement is checked against the true labels from its definition, not from the calibration's own scores.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from nnunet_uq.conformal.bounds import Bounds, Quantiles
from nnunet_uq.conformal.calibration import merge_scores, score_case
from nnunet_uq.conformal.contours import OUTER_RULE
from nnunet_uq.conformal.level import conformal_rank, parse_level
from nnunet_uq.conformal.voxel_sample import class_names, region_of_interest
from nnunet_uq.conformal.voxel_sets import fit_thresholds

SPLITS = 200
SMALL_POOL = 50


@dataclass(frozen=True, eq=False)
class Labelled:
    """A prediction with its truth."""

    image: object
    prediction: object
    truth: np.ndarray

    @property
    def segmentation(self):
        return self.prediction.segmentation

    @cache  # noqa: B019 - The cases live as long as the study.
    def scored(self, tolerance=Fraction(1, 20)):
        seed = int(self.image.digest, 16)
        return score_case(self.segmentation, self.truth, tolerance, seed=seed, name="", patient="")

    def dice(self, structure):
        true, found = structure.within(self.truth), structure.within(self.segmentation.labels)
        return 2 * np.sum(true & found) / (true.sum() + found.sum()) if true.any() or found.any() else 1.0


def predict_all(model, cases, folds=None):
    """Return each case as ``Labelled``, predicted by all folds or by its own one."""
    pairs = map(model.read_labelled, cases)
    folds = folds or [None] * len(cases)
    return [
        Labelled(image, model.predict(image, fold=fold), truth)
        for (image, truth), fold in zip(pairs, folds, strict=True)
    ]


def random_splits(calibration_pool, test_pool, size):
    """Yield calibration and test cases. From one pool they are disjoint.

    A small pool leaves few cases to test in each split, so it gives ten times as many, or all that it has.
    """
    random, count = np.random.default_rng(0), SPLITS * (10 if len(calibration_pool) < SMALL_POOL else 1)
    choices = [random.permutation(len(calibration_pool))[:size] for _ in range(count)]
    if math.comb(len(calibration_pool), size) <= count:
        choices = itertools.combinations(range(len(calibration_pool)), size)
    for indices in choices:
        chosen = [calibration_pool[index] for index in indices]
        taken = {case.image.digest for case in chosen}
        yield chosen, [case for case in test_pool if case.image.digest not in taken]


def voxel_coverage(splits, levels):
    """Return each class's pooled coverage, as a mean over the splits, by level and class name."""

    @cache
    def true_scores(case):
        scheme, odds = case.segmentation.scheme, case.segmentation.log_odds
        region = region_of_interest(case.truth, scheme, case.segmentation.slice_axis)
        if not scheme.regions:
            return [np.sort(-odds[label][region & (case.truth == label)]) for label in range(scheme.heads)]
        sides = [(odds[part.head], part.within(case.truth)) for part in scheme.structures]
        return [np.sort(scores) for own, true in sides for scores in (own[region & ~true], -own[true])]

    found = defaultdict(list)
    for calibration, test in splits:
        scheme, (_, scores) = test[0].segmentation.scheme, merge_scores(case.scored() for case in calibration)
        for level, thresholds in zip(levels, fit_thresholds(scores, scheme, [*map(parse_level, levels)]), strict=True):
            for index, name in enumerate(class_names(scheme)):
                own = [true_scores(case)[index] for case in test]
                kept = sum(np.searchsorted(part, np.float32(thresholds[index]), side="right") for part in own)
                found[level, name].append(kept / sum(map(len, own)))
    return {key: float(np.mean(values)) for key, values in found.items()}


@cache
def _outcome(case, structure, bound, quantile, tolerance):
    """Return whether one bound holds, and its size: in true volumes, voxels or Dice."""
    estimate, true = case.segmentation.estimate(structure), structure.within(case.truth)
    bounds = Bounds.of(estimate, Quantiles({bound: quantile}, {}, {}), OUTER_RULE)
    if bound == "outer":
        return int(np.sum(true & ~bounds.outer)) <= tolerance * int(true.sum()), bounds.outer.sum() / true.sum()
    if bound == "inner":
        return int(np.sum(bounds.inner & ~true)) <= tolerance * estimate.voxels, bounds.inner.sum() / max(true.sum(), 1)
    if bound == "volume":
        return bounds.volume[0] <= true.sum() <= bounds.volume[1], np.ptp(bounds.volume)
    return case.dice(structure) >= bounds.dice_low, bounds.dice_low


def bound_coverage(splits, level, tolerance=Fraction(1, 20)):
    """Return, by structure and bound, the mean coverage, its Monte Carlo error, and the mean size."""
    found = defaultdict(list)
    for calibration, test in splits:
        for structure in test[0].segmentation.scheme.structures:
            scores = [[case.scored(tolerance)[0].scores[structure.name]] for case in calibration]
            by_kind = {empty: Quantiles.of(scores, parse_level(level), empty=empty) for empty in (False, True)}
            outcomes = defaultdict(list)
            for case in test:
                own = case.scored(tolerance)[0].scores[structure.name]
                for bound, quantile in by_kind[own.voxels == 0].values.items():
                    if bound != "outer" or own.outer is not None:
                        outcomes[bound].append(_outcome(case, structure, bound, quantile, tolerance))
            for bound, values in outcomes.items():
                found[structure.name, bound].append(np.mean(values, axis=0))
    return {
        key: (np.mean(values, axis=0)[0], np.std(values, axis=0)[0] / len(values) ** 0.5, np.mean(values, axis=0)[1])
        for key, values in found.items()
    }


def baseline_sizes(splits, structure, level, tolerance):
    """Return the mean size of an outer contour that thresholds the probability, and of a constant-width interval."""

    @cache
    def facts(case):
        scores, true = -case.segmentation.log_odds[structure.head], structure.within(case.truth)
        needed = np.sort(scores[true])[::-1][int(tolerance * int(true.sum()))] if true.any() else None
        return (
            needed,
            np.sort(scores, axis=None),
            int(true.sum()),
            int(structure.within(case.segmentation.labels).sum()),
        )

    def quantile(values):
        rank = conformal_rank(len(values), parse_level(level))
        return sorted(values)[rank - 1] if rank <= len(values) else None

    outer, width = [], []
    for calibration, test in splits:
        known, new = [facts(case) for case in calibration], [facts(case) for case in test]
        threshold = quantile([needed for needed, *_ in known if needed is not None])
        if threshold is not None:
            outer.append(
                np.mean([np.searchsorted(s, threshold, "right") / true for _, s, true, _ in new if true] or np.nan)
            )
        reach = quantile([abs(true - found) for *_, true, found in known if found])
        if reach is not None:
            width.append(np.mean([reach + min(reach, found) for *_, found in new if found] or np.nan))
    return np.nanmean(outer) if outer else np.nan, np.nanmean(width) if width else np.nan
