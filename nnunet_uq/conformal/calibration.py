"""A calibration: the scores of held-out cases, from which any level's sets and bounds follow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from nnunet_uq.arrays import Floats, Labels
from nnunet_uq.conformal.bounds import BOUND_NAMES, Bounds, BoundScores, Quantiles
from nnunet_uq.conformal.contours import OUTER_RULE, OuterRule
from nnunet_uq.conformal.level import LevelLike, parse_level, parse_tolerance
from nnunet_uq.conformal.ranking import Signs, Usual, disagreement
from nnunet_uq.conformal.segmentation import Estimate, Segmentation
from nnunet_uq.conformal.shift import Traits
from nnunet_uq.conformal.voxel_sample import VoxelSample
from nnunet_uq.conformal.voxel_sets import VoxelSets, fit_thresholds, stored_levels
from nnunet_uq.errors import InputError
from nnunet_uq.settings import Joint
from nnunet_uq.structures import LabelScheme, Structure


class ScoredCase(BaseModel):
    """One calibration case, reduced to numbers."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    patient: str
    scores: dict[str, BoundScores]
    digest: str = ""
    traits: dict[str, float] = {}
    agreement: dict[str, float | None] = {}
    border_shares: dict[str, float | None] = {}

    def signs(self, structure: str) -> Signs:
        """Return what the ranking judges of one structure."""
        own = self.scores[structure]
        value = disagreement(self.agreement.get(structure), own.voxels, own.expected_errors)
        return Signs(own.voxels > 0, value, self.border_shares.get(structure))


def score_case(
    segmentation: Segmentation, truth: Labels, tolerance: Fraction, *, seed: int, **identity: Any
) -> tuple[ScoredCase, VoxelSample]:
    """Score a labelled case under ``OUTER_RULE``. ``identity`` holds the other fields of :class:`ScoredCase`."""
    if truth.shape != segmentation.labels.shape:
        raise InputError(f"The truth has the shape {truth.shape}, but the prediction {segmentation.labels.shape}.")
    annotated = segmentation.scheme.annotated(truth)
    scores, border_shares = {}, {}
    for structure in segmentation.scheme.structures:
        estimate = segmentation.estimate(structure)
        scores[structure.name] = BoundScores.of(estimate, structure.within(truth), annotated, tolerance, OUTER_RULE)
        border_shares[structure.name] = estimate.border_share
    case = ScoredCase(scores=scores, border_shares=border_shares, **identity)
    return case, VoxelSample.of_case(segmentation, truth, seed=seed)


def joint_bounds(joint: Joint, scheme: LabelScheme) -> int:
    """Return how many bounds are to hold together."""
    counts = {"none": 1, "bounds": len(BOUND_NAMES), "all": len(BOUND_NAMES) * len(scheme.structures)}
    if joint not in counts:
        raise InputError(f"--joint must be one of {', '.join(counts)}, but it is '{joint}'.")
    return counts[joint]


@dataclass(frozen=True)
class Calibration:
    """The calibration of one group of cases. It holds for new cases that are drawn like them.

    Attributes:
        scheme: The model's structures.
        cases: The scores of the case bounds.
        voxel_scores: The sampled scores of each Mondrian class.
        outer_rule: The rule under which the outer contour was scored.
    """

    scheme: LabelScheme
    cases: Sequence[ScoredCase]
    voxel_scores: Sequence[Floats]
    outer_rule: OuterRule = OUTER_RULE
    _thresholds: dict[Fraction, Floats] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def fit(cls, cases: Iterable[tuple[Segmentation, Labels]], *, tolerance: LevelLike = 0.05) -> "Calibration":
        """Calibrate on predictions and true label maps, one pair for each patient that the model never saw."""
        share = parse_tolerance(tolerance)
        schemes: list[LabelScheme] = []

        def scored() -> Iterable[tuple[ScoredCase, VoxelSample]]:
            for index, (segmentation, truth) in enumerate(cases):
                schemes.append(segmentation.scheme)
                yield score_case(segmentation, truth, share, seed=index, name=str(index), patient=str(index))

        merged = merge_scores(scored())
        return cls(schemes[0], *merged)

    @cached_property
    def patients(self) -> list[list[ScoredCase]]:
        """The cases, gathered by patient."""
        gathered: dict[str, list[ScoredCase]] = {}
        for case in self.cases:
            gathered.setdefault(case.patient, []).append(case)
        return list(gathered.values())

    @cached_property
    def reference_traits(self) -> list[Traits]:
        """The traits of one scan from each patient, picked by content so that no kind of scan is favoured."""
        return [min(scans, key=lambda scan: scan.digest).traits for scans in self.patients]

    @cached_property
    def usual(self) -> dict[str, Usual]:
        """What the ranking compares each structure with, by name."""
        return {name: Usual.among([case.signs(name) for case in self.cases]) for name in self.scheme.names}

    def scores_of(self, structure: Structure) -> list[list[BoundScores]]:
        """Return one structure's scores, for each patient and scan."""
        return [[scan.scores[structure.name] for scan in scans] for scans in self.patients]

    def voxel_sets(self, segmentation: Segmentation, *, alpha: LevelLike = 0.95) -> VoxelSets:
        """Return the Mondrian set of every voxel. Their level is an average over voxels, not one per patient."""
        level = parse_level(alpha)
        levels = stored_levels(level)
        if level not in self._thresholds:
            self._thresholds[level] = fit_thresholds(self.voxel_scores, self.scheme, levels)
        return VoxelSets(segmentation, self._thresholds[level], levels, level)

    def bounds(
        self, segmentation: Segmentation, *, alpha: LevelLike = 0.95, joint: Joint = "none"
    ) -> Mapping[str, Bounds]:
        """Return every structure's bounds, by name."""
        return {
            structure.name: self.bounds_of(segmentation.estimate(structure), structure, alpha=alpha, joint=joint)
            for structure in self.scheme.structures
        }

    def bounds_of(self, estimate: Estimate, structure: Structure, *, alpha: LevelLike, joint: Joint) -> Bounds:
        """Return one structure's bounds."""
        quantiles = Quantiles.of(
            self.scores_of(structure),
            parse_level(alpha),
            empty=estimate.voxels == 0,
            joint_bounds=joint_bounds(joint, self.scheme),
        )
        return Bounds.of(estimate, quantiles, self.outer_rule)


def merge_scores(scored: Iterable[tuple[ScoredCase, VoxelSample]]) -> tuple[list[ScoredCase], list[Floats]]:
    """Return the cases and the sorted voxel scores of a calibration, holding one case's voxels at a time."""
    cases, sample = [], None
    for case, voxels in scored:
        cases.append(case)
        sample = voxels if sample is None else sample.merged_with(voxels)
    if sample is None:
        raise InputError("A calibration needs at least one labelled case.")
    return cases, [np.sort(scores) for scores in sample.scores]
