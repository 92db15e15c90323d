"""The content of ``result.json``: a case's figures, and what produced them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from nnunet_uq.conformal.bounds import BoundName
from nnunet_uq.conformal.contours import FORMAT_1_RULE, OuterRule
from nnunet_uq.conformal.ranking import Signs, Usual
from nnunet_uq.conformal.shift import Atypicality
from nnunet_uq.settings import Fingerprint, Fold, Joint, MapChoice, Measure, Precision


class Stored(BaseModel):
    """A part of a JSON file."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class CalibrationUsed(Stored):
    """The calibration behind a result, and the level that it was applied at."""

    name: str
    path: Path
    identity: str
    level: float
    joint: Joint
    tolerance: float
    basis: str
    cases: int
    outer_rule: OuterRule = FORMAT_1_RULE


class RunSettings(Stored):
    """What all results in one output folder have in common."""

    version: str
    model: Path
    fingerprint: Fingerprint
    out_of_fold: bool
    measure: Measure
    maps: MapChoice
    mapped_structures: tuple[str, ...]
    pictures: bool = False
    dicom: bool = False
    device: str
    precision: Precision
    patches_per_pass: int
    calibration: CalibrationUsed | None

    def differences(self, other: "RunSettings") -> list[str]:
        """Name what would make other results. Where the model or the calibration is kept does not."""
        found = self.fingerprint.differences(other.fingerprint)
        for name in ("out_of_fold", "measure", "maps", "mapped_structures", "dicom", "device", "precision"):
            if getattr(self, name) != getattr(other, name):
                found.append(f"{name.replace('_', ' ')} {getattr(self, name)}, not {getattr(other, name)}")
        here, there = self.calibration, other.calibration
        if here and there and (here.identity, here.outer_rule) == (there.identity, there.outer_rule):
            if (here.level, here.joint) != (there.level, there.joint):
                found.append(f"level {here.level} (joint: {here.joint}), not {there.level} (joint: {there.joint})")
        elif here or there:
            found.append("another calibration" if here else "no calibration")
        return found


class CaseFacts(Stored):
    """What the user's table says of a case."""

    group: str | None = None
    patient: str | None = None
    psa: float | None = None


class CaseInput(Stored):
    """What a case's result was made from."""

    files: tuple[Path, ...]
    files_digest: str
    facts: CaseFacts
    fold: Fold | None = None


class StructureResult(Stored):
    """One structure of one case. Volumes are in the case's unit; what is not known is None."""

    name: str
    folder: str | None
    voxels: int
    volume: float
    agreement: float | None
    disagreement: float | None
    border_share: float | None = None
    basis: str
    level: float | None = None
    volume_low: float | None = None
    volume_high: float | None = None
    dice_low: float | None = None
    inner_volume: float | None = None
    outer_volume: float | None = None
    review_volume: float | None = None
    psa_density: float | None = None
    psa_density_low: float | None = None
    psa_density_high: float | None = None
    withheld: dict[BoundName, str] = {}
    unbounded: tuple[BoundName, ...] = ()
    calibration_patients: dict[BoundName, int] = {}
    usual: Usual | None = None

    @property
    def signs(self) -> Signs:
        """What the ranking judges."""
        return Signs(self.voxels > 0, self.disagreement, self.border_share)


class CaseResult(Stored):
    """One case. If ``error`` is set the case failed, and has neither a mask nor figures."""

    format_version: int = 1
    case: str
    error: str | None = None
    seen_in: Literal["training", "calibration"] | None = None
    unit: Literal["ml", "px"] | None = None
    review_volume: float | None = None
    structures: tuple[StructureResult, ...] = ()
    atypicality: Atypicality | None = None
    traits: dict[str, float] = {}
    image_digest: str | None = None
    input: CaseInput
    settings: RunSettings


@dataclass(frozen=True)
class WorklistEntry:
    """One case in the worklist. The greater ``urgency``, the sooner."""

    urgency: tuple[float, ...]
    result: CaseResult
    status: str
    worst_structure: str | None
    reason: str


@dataclass(frozen=True)
class GroupShift:
    """The shift check of one group's new cases.

    Attributes:
        flagged: How many are marked atypical.
        expected_false_flags: How many would be, on average, were all drawn like the calibration cases.
        batch_p: The p-value of the permutation test; None without the calibration file.
    """

    group: str
    cases: int
    flagged: int
    expected_false_flags: float
    batch_p: float | None
