"""The four bounds on one structure, with the patient as the unit: split conformal prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, TypeAlias, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict

from nnunet_uq.arrays import Mask
from nnunet_uq.conformal import contours, intervals
from nnunet_uq.conformal.contours import OuterRule
from nnunet_uq.conformal.level import cases_needed, conformal_rank, highest_level, single_level
from nnunet_uq.conformal.segmentation import Estimate

BoundName: TypeAlias = Literal["outer", "inner", "volume", "dice"]
BOUND_NAMES: tuple[BoundName, ...] = get_args(BoundName)


class BoundScores(BaseModel):
    """How far one structure of one labelled case was off, for each bound.

    A score is None where the case says nothing about that bound: ``outer`` without a true
    structure, and ``volume`` where some voxels are not annotated.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    outer: float | None
    inner: float
    volume: float | None
    dice: float
    voxels: int
    expected_errors: float
    outer_sizes: tuple[int, ...]
    inner_sizes: tuple[int, ...]

    @classmethod
    def of(
        cls, estimate: Estimate, truth: Mask, annotated: Mask, tolerance: Fraction, rule: OuterRule
    ) -> "BoundScores":
        """Score a structure against its truth, on the annotated voxels."""
        size = (estimate.voxels, estimate.expected_errors)
        true_voxels = int(np.count_nonzero(truth))
        both = true_voxels + int(np.count_nonzero(estimate.mask & annotated))
        dice = 2 * int(np.count_nonzero(estimate.mask & truth)) / both if both else 1.0
        return cls(
            outer=contours.outer_score(estimate, truth, tolerance, rule) if true_voxels else None,
            inner=contours.inner_score(estimate, truth, annotated, tolerance),
            volume=intervals.volume_score(*size, true_voxels) if annotated.all() else None,
            dice=intervals.dice_score(*size, dice),
            voxels=estimate.voxels,
            expected_errors=estimate.expected_errors,
            outer_sizes=contours.outer_sizes(estimate, rule),
            inner_sizes=contours.inner_sizes(estimate),
        )


@dataclass(frozen=True)
class Quantiles:
    """The calibrated scores for one kind of prediction, and the reason for each that there is none."""

    values: Mapping[BoundName, float]
    withheld: Mapping[BoundName, str]
    patients: Mapping[BoundName, int]
    """How many calibration patients each rests on."""

    @classmethod
    def of(
        cls, patients: Sequence[Sequence[BoundScores]], level: Fraction, *, empty: bool, joint_bounds: int = 1
    ) -> "Quantiles":
        """Calibrate the bounds of one structure.

        Args:
            patients: Each patient's scans. A patient scores as the worst of them.
            level: The confidence level.
            empty: Whether the bounds are for an empty mask. Volume, Dice and the inner contour rest on
                like masks only, or many healthy cases would make a volume of 0 look certain.
            joint_bounds: How many bounds are to hold together, by Bonferroni's inequality.
        """
        own_level = single_level(level, joint_bounds)
        values: dict[BoundName, float] = {}
        withheld: dict[BoundName, str] = {}
        counts: dict[BoundName, int] = {}
        for bound in BOUND_NAMES:
            scores = sorted(_worst_scores(patients, bound, empty=empty))
            counts[bound] = len(scores)
            rank = conformal_rank(len(scores), own_level)
            if bound == "inner" and empty:
                values[bound] = 0.0  # Nothing in an empty contour can be wrong.
            elif bound == "volume" and any(scan.volume is None for scans in patients for scan in scans):
                withheld[bound] = "the calibration labels have ignored voxels, so true volumes are unknown"
            elif rank > len(scores):
                withheld[bound] = _too_few(bound, len(scores), own_level, empty, joint_bounds)
            else:
                values[bound] = scores[rank - 1]
        return cls(values, withheld, counts)


def _worst_scores(patients: Sequence[Sequence[BoundScores]], bound: BoundName, *, empty: bool) -> list[float]:
    worst = []
    for scans in patients:
        alike = [getattr(scan, bound) for scan in scans if bound == "outer" or (scan.voxels == 0) == empty]
        if scores := [score for score in alike if score is not None]:
            worst.append(max(scores))
    return worst


def _too_few(bound: BoundName, count: int, level: Fraction, empty: bool, joint_bounds: int) -> str:
    kind = "that have the structure" if bound == "outer" else f"with {'an empty' if empty else 'a non-empty'} mask"
    supported = highest_level(count, joint_bounds=joint_bounds)
    enough = "too few for any level" if supported is None else f"enough for level {supported:g}"
    return f"needs {cases_needed(level)} calibration patients {kind} and has {count} ({enough})"


def explain_withheld(withheld: Mapping[BoundName, str]) -> list[str]:
    """Return a phrase for each reason, with the bounds that it withholds."""
    bounds = {reason: [bound for bound in withheld if withheld[bound] == reason] for reason in withheld.values()}
    return [f"withheld ({', '.join(names)}): {reason}" for reason, names in bounds.items()]


@dataclass(frozen=True)
class Bounds:
    """What is guaranteed of one structure in a new case. A bound that is withheld is None.

    Attributes:
        outer: Misses at most the tolerance of the true structure, if there is one.
        inner: Its voxels outside the true structure number at most the tolerance of the mask's.
        volume: The least and the most voxels of the true structure.
        dice_low: The mask's least Dice.
        withheld: Why a bound is None.
        unbounded: The bounds that reach the whole image, and so say nothing.
        patients: How many calibration patients each bound rests on.
    """

    outer: Mask | None
    inner: Mask | None
    volume: tuple[int, int] | None
    dice_low: float | None
    withheld: Mapping[BoundName, str]
    unbounded: tuple[BoundName, ...]
    patients: Mapping[BoundName, int]

    @classmethod
    def of(cls, estimate: Estimate, quantiles: Quantiles, rule: OuterRule) -> "Bounds":
        """Apply quantiles that were calibrated under this rule, and for this kind of mask, empty or not."""
        found, size = quantiles.values, (estimate.voxels, estimate.expected_errors)
        outer = contours.outer_contour(estimate, found["outer"], rule) if "outer" in found else None
        volume = intervals.volume_interval(*size, found["volume"]) if "volume" in found else None
        unbounded: list[BoundName] = ["outer"] if outer is not None and outer.all() else []
        if volume and volume[1] >= estimate.mask.size:
            volume = volume[0], estimate.mask.size
            unbounded.append("volume")
        return cls(
            outer=outer,
            inner=contours.inner_contour(estimate, found["inner"]) if "inner" in found else None,
            volume=volume,
            dice_low=intervals.dice_bound(*size, found["dice"]) if "dice" in found else None,
            withheld=quantiles.withheld,
            unbounded=tuple(unbounded),
            patients=quantiles.patients,
        )
