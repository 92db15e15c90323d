"""Inner and outer contours: the mask, shrunk or grown by a calibrated margin.

A voxel's margin is its distance in mm from the other side of the mask's border, plus a share of
the log-odds in favour of its own side. So the contours keep close to the mask where the model is
sure, and open up where it is not. Stored scores depend on every constant here but ``OUTER_RULE``,
which a calibration records.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.ndimage import distance_transform_edt

from nnunet_uq.arrays import Box, Floats, Mask, bounding_box
from nnunet_uq.conformal.segmentation import Estimate

_INNER_MM_PER_LOG_ODDS = 1 / 3
# Finite, so that truth outside nnU-Net's crop, where the probability is exactly 0, can still be reached.
_MOST_LOG_ODDS = 30.0
# An empty mask has no volume to set its errors against. It counts as an ordinary case.
_DOUBT_OF_EMPTY_MASK = 0.1

SIZE_MARGINS = (0.0, *(2 ** (step / 5) for step in range(-2, 21)))


class OuterRule(BaseModel):
    """How the outer contour grows. Scores hold only under the rule that made them.

    Attributes:
        against_structure: The mm that a voxel's margin gains for each unit of log-odds against the structure.
        for_background: Likewise for the background. A neighbouring structure is then reached sooner.
        widening: How much further the contour of a doubtful mask reaches. Without it, the worst
            calibration case would set the margin of every sure one.
    """

    model_config = ConfigDict(frozen=True)

    against_structure: float
    for_background: float
    widening: float

    def scale(self, voxels: int, expected_errors: float) -> float:
        """Return a case's margin for each unit of score."""
        doubt = expected_errors / (voxels + expected_errors) if voxels else _DOUBT_OF_EMPTY_MASK
        return 1 + self.widening * doubt

    def confidence(self, estimate: Estimate, where: Mask | Box) -> Floats:
        """Return the part of some voxels' margins that is not distance."""
        own = _in_mm(-estimate.log_odds[where], self.against_structure)
        return own + _in_mm(estimate.background()[where], self.for_background)


OUTER_RULE = OuterRule(against_structure=1 / 6, for_background=1 / 3, widening=10)
FORMAT_1_RULE = OuterRule(against_structure=1 / 3, for_background=0, widening=0)
"""The rule of the stored files that record none."""


def outer_score(estimate: Estimate, truth: Mask, tolerance: Fraction, rule: OuterRule) -> float:
    """Return the least score whose outer contour misses at most ``tolerance`` of the true structure."""
    allowed = math.floor(tolerance * int(np.count_nonzero(truth)))
    margin = _least_margin(truth & ~estimate.mask, allowed, lambda wrong: _outer_margins(estimate, wrong, rule))
    return margin / rule.scale(estimate.voxels, estimate.expected_errors)


def inner_score(estimate: Estimate, truth: Mask, annotated: Mask, tolerance: Fraction) -> float:
    """Return the least margin whose inner contour has at most ``tolerance`` of the mask's volume wrong."""
    judged = estimate.mask & annotated
    allowed = math.floor(tolerance * int(np.count_nonzero(judged)))
    return _least_margin(judged & ~truth, allowed, lambda wrong: _inner_margins(estimate, wrong))


def outer_contour(estimate: Estimate, score: float, rule: OuterRule) -> Mask:
    """Return the mask with all voxels up to this score added."""
    # Rounding to the margins' own precision undoes the error of dividing by the scale, which could lose a tie.
    margin = float(np.float32(score * rule.scale(estimate.voxels, estimate.expected_errors)))
    candidates = _within_reach(estimate, margin, rule)
    contour = estimate.mask.copy()
    contour[candidates] = _outer_margins(estimate, candidates, rule) <= margin
    return contour


def inner_contour(estimate: Estimate, margin: float) -> Mask:
    """Return the mask with all voxels up to this margin removed."""
    contour = estimate.mask.copy()
    contour[estimate.mask] = _inner_margins(estimate, estimate.mask) > margin
    return contour


def outer_sizes(estimate: Estimate, rule: OuterRule) -> tuple[int, ...]:
    """Return the voxels in the outer contour at each of ``SIZE_MARGINS``, which are in mm and not scaled."""
    margins = _outer_margins(estimate, _within_reach(estimate, SIZE_MARGINS[-1], rule), rule)
    return tuple(estimate.voxels + added for added in _counts_up_to(margins))


def inner_sizes(estimate: Estimate) -> tuple[int, ...]:
    """Return the voxels in the inner contour at each of ``SIZE_MARGINS``."""
    return tuple(estimate.voxels - removed for removed in _counts_up_to(_inner_margins(estimate, estimate.mask)))


def _counts_up_to(margins: Floats) -> list[int]:
    return [int(count) for count in np.searchsorted(np.sort(margins), SIZE_MARGINS, side="right")]


def _within_reach(estimate: Estimate, margin: float, rule: OuterRule) -> Mask:
    """Return the voxels outside the mask that neither their place nor their log-odds alone rules out."""
    box = bounding_box(estimate.mask, [math.ceil(margin / step) + 1 for step in estimate.spacing]) or ()
    found = np.zeros_like(estimate.mask)
    found[box] = (rule.confidence(estimate, box) <= margin) & ~estimate.mask[box]
    return found


def _least_margin(wrong: Mask, allowed: int, margins_of: Callable[[Mask], Floats]) -> float:
    excess = int(np.count_nonzero(wrong)) - allowed
    if excess <= 0:  # A mask within the tolerance needs no distance transform.
        return 0.0
    return float(np.partition(margins_of(wrong), excess - 1)[excess - 1])


def _in_mm(log_odds: Floats, mm_per_unit: float) -> Floats:
    return np.asarray(np.clip(log_odds, 0, _MOST_LOG_ODDS).astype(np.float32, copy=False) * np.float32(mm_per_unit))


def _outer_margins(estimate: Estimate, voxels: Mask, rule: OuterRule) -> Floats:
    return rule.confidence(estimate, voxels) + _distances(estimate, voxels, inside=False)


def _inner_margins(estimate: Estimate, voxels: Mask) -> Floats:
    return _in_mm(estimate.log_odds[voxels], _INNER_MM_PER_LOG_ODDS) + _distances(estimate, voxels, inside=True)


def _distances(estimate: Estimate, voxels: Mask, *, inside: bool) -> Floats:
    """Return how far some voxels, all on one side of the border, are from the other, in array order."""
    box = bounding_box(estimate.mask | voxels)
    # An empty mask has no border to measure from; the model's doubt alone then says where to look.
    if box is None or not estimate.voxels or not voxels.any():
        return np.zeros(np.count_nonzero(voxels), dtype=np.float32)
    own_side = np.pad(estimate.mask[box], 1) == inside
    wanted = np.pad(voxels[box], 1)
    nearest = distance_transform_edt(own_side, sampling=estimate.spacing, return_distances=False, return_indices=True)
    squares = sum(
        ((found[wanted] - own) * step) ** 2
        for found, own, step in zip(nearest, np.nonzero(wanted), estimate.spacing, strict=True)
    )
    return np.asarray(np.sqrt(squares), dtype=np.float32)
