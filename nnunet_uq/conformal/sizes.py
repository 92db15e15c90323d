"""What a calibration will give: the sizes of its bounds, and how far its coverage may stray."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import median

import numpy as np
from scipy.special import betaincinv

from nnunet_uq.conformal import intervals
from nnunet_uq.conformal.bounds import BoundName, BoundScores, Quantiles
from nnunet_uq.conformal.contours import SIZE_MARGINS, OuterRule
from nnunet_uq.conformal.level import conformal_rank


@dataclass(frozen=True)
class TypicalSizes:
    """Medians over the calibration cases with a non-empty mask, each bounded by the other patients.

    Attributes:
        sizes: For ``outer`` and ``inner``, the contour's volume over the mask's; infinite for an outer
            margin above 16 mm. For ``volume``, half the interval's width over the mask's volume.
            For ``dice``, the lower bound.
        withheld: Why a bound has no size.
    """

    sizes: dict[BoundName, float]
    withheld: dict[BoundName, str]


def leave_one_out_sizes(
    patients: Sequence[Sequence[BoundScores]], level: Fraction, joint_bounds: int, rule: OuterRule
) -> TypicalSizes:
    """Return the sizes of one structure's bounds. Where no patient can be spared, all of them are used."""
    with_all = Quantiles.of(patients, level, empty=False, joint_bounds=joint_bounds)
    sizes: dict[BoundName, list[float]] = {}
    for index, scans in enumerate(patients):
        others = Quantiles.of(
            [*patients[:index], *patients[index + 1 :]], level, empty=False, joint_bounds=joint_bounds
        )
        for bound, quantile in with_all.values.items():
            for scan in scans:
                if scan.voxels:
                    sizes.setdefault(bound, []).append(_size(bound, scan, others.values.get(bound, quantile), rule))
    return TypicalSizes({bound: median(found) for bound, found in sizes.items()}, dict(with_all.withheld))


def _size(bound: BoundName, scan: BoundScores, quantile: float, rule: OuterRule) -> float:
    if bound == "outer":
        margin = quantile * rule.scale(scan.voxels, scan.expected_errors)
        return float(np.interp(margin, SIZE_MARGINS, scan.outer_sizes, right=np.inf)) / scan.voxels
    if bound == "inner":
        return float(np.interp(quantile, SIZE_MARGINS, scan.inner_sizes, right=0)) / scan.voxels
    if bound == "dice":
        return intervals.dice_bound(scan.voxels, scan.expected_errors, quantile)
    low, high = intervals.volume_interval(scan.voxels, scan.expected_errors, quantile)
    return (high - low) / 2 / scan.voxels


def coverage_range(patients: int, level: Fraction) -> tuple[float, float] | None:
    """Return where the true coverage lies for nine in ten calibrations of this size (Marques, arXiv:2303.02770).

    None means that the size is too small for the level.
    """
    rank = conformal_rank(patients, level)
    if rank > patients:
        return None
    low, high = betaincinv(rank, patients + 1 - rank, [0.05, 0.95])
    return float(low), float(high)
