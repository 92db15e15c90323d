"""What the calibration says of one case, as figures."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nnunet_uq.arrays import Mask
from nnunet_uq.conformal.bounds import BOUND_NAMES, Bounds, explain_withheld
from nnunet_uq.conformal.calibration import Calibration
from nnunet_uq.conformal.ranking import disagreement
from nnunet_uq.conformal.segmentation import Estimate
from nnunet_uq.conformal.shift import atypicality
from nnunet_uq.conformal.voxel_sets import VoxelSets
from nnunet_uq.inference.prediction import Prediction
from nnunet_uq.io.calibration_file import UNGROUPED, CalibrationFile
from nnunet_uq.io.images import Image
from nnunet_uq.io.results import CaseInput, CaseResult, RunSettings, StructureResult
from nnunet_uq.structures import Structure
from nnunet_uq.workflows.case_files import CaseFiles


@dataclass(frozen=True)
class Standing:
    """What a calibration can say about a case.

    Attributes:
        group: The calibration of the case's own group, if there is one.
        no_bounds: Why the case gets no bounds, if it gets none.
    """

    seen_in: Literal["training", "calibration"] | None
    group: Calibration | None
    no_bounds: str | None

    @classmethod
    def of(
        cls, name: str, digest: str, source: CaseInput, stored: CalibrationFile | None, *, trained_on: bool
    ) -> "Standing":
        """Place a case by its name, its content and its patient."""
        if stored is None:
            return cls("training", None, "used in training") if trained_on else cls(None, None, "no calibration")
        made, facts = stored.provenance, source.facts
        group = stored.groups.get((facts.group or "?") if made.group_column else UNGROUPED)
        if trained_on or digest in made.training_digests or facts.patient in made.training_patients:
            return cls("training", group, "used in training")
        if any(name == case.name or digest == case.digest or facts.patient == case.patient for case in stored.cases):
            return cls("calibration", group, "used in calibration")
        if group is None:
            whose = f"the {made.group_column} '{facts.group}'" if facts.group else f"an unknown {made.group_column}"
            return cls(None, None, f"no calibration case has {whose}")
        return cls(None, group, None)


class CaseFigures:
    """Applies the calibration to one prediction.

    Attributes:
        sets: The voxel sets, if the case's group is calibrated.
    """

    def __init__(
        self,
        name: str,
        image: Image,
        prediction: Prediction,
        source: CaseInput,
        settings: RunSettings,
        stored: CalibrationFile | None,
        *,
        trained_on: bool,
    ) -> None:
        self._name = name
        self._image = image
        self._prediction = prediction
        self._source = source
        self._settings = settings
        self._standing = Standing.of(name, image.digest, source, stored, trained_on=trained_on)
        self._out_of_fold = bool(stored and stored.provenance.out_of_fold)
        self.sets: VoxelSets | None = None
        if self._standing.group and settings.calibration:
            self.sets = self._standing.group.voxel_sets(prediction.segmentation, alpha=settings.calibration.level)

    def result(self, files: CaseFiles) -> CaseResult:
        """Return the figures. Each structure's volumes go to ``files`` before the next one's are made."""
        structures = [
            self._structure(structure, files) for structure in self._prediction.segmentation.scheme.structures
        ]
        traits = self._prediction.traits_like_calibration(self._image.digest, out_of_fold=self._out_of_fold)
        group = None if self._standing.seen_in else self._standing.group
        return CaseResult(
            case=self._name,
            seen_in=self._standing.seen_in,
            unit="px" if self._image.voxel_ml is None else "ml",
            review_volume=self._volume_of(self.sets.review if self.sets else None),
            structures=tuple(structures),
            atypicality=atypicality(group.reference_traits, traits) if group else None,
            traits=traits,
            image_digest=self._image.digest,
            input=self._source,
            settings=self._settings,
        )

    def _structure(self, structure: Structure, files: CaseFiles) -> StructureResult:
        estimate = self._prediction.segmentation.estimate(structure)
        bounds, figures = self._bounds(structure, estimate)
        volume, psa = self._volume(estimate.voxels), self._source.facts.psa
        if psa is not None and self._image.voxel_ml is not None:
            figures |= _psa_densities(psa, volume, figures.get("volume_low"), figures.get("volume_high"))
        agreement, group = self._prediction.agreement[structure.name], self._standing.group
        return StructureResult(
            name=structure.name,
            folder=files.add(structure, estimate, bounds),
            voxels=estimate.voxels,
            volume=volume,
            agreement=agreement,
            disagreement=disagreement(agreement, estimate.voxels, estimate.expected_errors),
            border_share=estimate.border_share,
            review_volume=self._volume_of(self.sets.review_of(structure) if self.sets else None),
            # A single fold agrees with itself more than the ensemble does, so it sets no standard for it.
            usual=group.usual[structure.name] if group and not self._out_of_fold else None,
            **figures,
        )

    def _bounds(self, structure: Structure, estimate: Estimate) -> tuple[Bounds | None, dict[str, Any]]:
        group, used = self._standing.group, self._settings.calibration
        if not group or not used or self._standing.no_bounds:
            return None, {"basis": f"withheld: {self._standing.no_bounds}"}
        bounds = group.bounds_of(estimate, structure, alpha=used.level, joint=used.joint)
        low, high = map(self._volume, bounds.volume) if bounds.volume else (None, None)
        return bounds, {
            "basis": _basis(bounds, used.basis),
            "level": used.level,
            "volume_low": low,
            "volume_high": high,
            "dice_low": bounds.dice_low,
            "inner_volume": self._volume_of(bounds.inner),
            "outer_volume": self._volume_of(bounds.outer),
            "withheld": bounds.withheld,
            "unbounded": bounds.unbounded,
            "calibration_patients": bounds.patients,
        }

    def _volume(self, voxels: int) -> float:
        return voxels * (self._image.voxel_ml or 1)

    def _volume_of(self, mask: Mask | None) -> float | None:
        return None if mask is None else self._volume(int(np.count_nonzero(mask)))


def _basis(bounds: Bounds, basis: str) -> str:
    """Return how far the bounds are established, with the reason for each that is withheld."""
    parts = [basis] if len(bounds.withheld) < len(BOUND_NAMES) else []
    parts += explain_withheld(bounds.withheld)
    parts += [f"unbounded ({', '.join(bounds.unbounded)})"] if bounds.unbounded else []
    return "; ".join(parts)


def _psa_densities(psa: float, volume: float, low: float | None, high: float | None) -> dict[str, float | None]:
    volumes = {"psa_density": volume, "psa_density_low": high, "psa_density_high": low}
    return {name: psa / ml if ml else None for name, ml in volumes.items()}
