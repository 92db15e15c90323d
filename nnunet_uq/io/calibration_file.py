"""Calibration files: what they record, and how they are read and written."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from nnunet_uq.conformal.calibration import Calibration, ScoredCase
from nnunet_uq.conformal.contours import FORMAT_1_RULE, OuterRule
from nnunet_uq.conformal.voxel_sample import class_names
from nnunet_uq.errors import InputError
from nnunet_uq.io.archive import DAMAGE, read_archive, write_archive
from nnunet_uq.io.calibration_names import calibration_name
from nnunet_uq.settings import Fingerprint, Joint, Precision
from nnunet_uq.structures import LabelScheme

UNGROUPED = ""


class Provenance(BaseModel):
    """What a calibration was made from, and for.

    Attributes:
        identity: Hashes the cases and the settings, but not the default level.
        out_of_fold: Whether single folds were scored in place of the ensemble, which proves nothing for it.
        independence_verified: Whether the model's training cases were known, and so could be kept out.
        training_digests: The content hashes of the training images that were at hand.
        training_patients: The patients of the training cases that the table listed.
    """

    model_config = ConfigDict(frozen=True)

    identity: str
    source: str
    fingerprint: Fingerprint
    precision: Precision
    tolerance: Fraction
    out_of_fold: bool
    independence_verified: bool
    group_column: str | None
    patient_column: str | None
    training_digests: tuple[str, ...]
    training_patients: tuple[str, ...]

    @property
    def basis(self) -> str:
        """How far the bounds are established."""
        basis = "empirical" if self.out_of_fold else "proved"
        return basis if self.independence_verified else f"independence not verified; otherwise {basis}"


class _Record(BaseModel):
    format_version: int = 2
    level: Fraction
    joint: Joint
    provenance: Provenance
    scheme: LabelScheme
    outer_rule: OuterRule = FORMAT_1_RULE
    groups: dict[str, list[ScoredCase]]


@dataclass(frozen=True)
class CalibrationFile:
    """A stored calibration.

    Attributes:
        level: The level that prediction uses unless told otherwise.
        joint: Which bounds hold together.
        groups: The calibration of each Mondrian group; without groups, one under ``UNGROUPED``.
    """

    path: Path
    level: Fraction
    joint: Joint
    provenance: Provenance
    groups: Mapping[str, Calibration]

    @property
    def name(self) -> str:
        """What ``--calibration`` calls it."""
        return calibration_name(self.path)

    @property
    def cases(self) -> list[ScoredCase]:
        """The cases of all groups."""
        return [case for group in self.groups.values() for case in group.cases]

    @property
    def outer_rule(self) -> OuterRule:
        """The rule under which all groups' outer contours were scored."""
        return next(iter(self.groups.values())).outer_rule

    @classmethod
    def read(cls, path: Path) -> "CalibrationFile":
        """Read a calibration, or say why that cannot be done."""
        if not path.is_file():
            raise InputError(f"There is no calibration at {path}. Make it with nnunet-uq calibrate.")
        try:
            record, arrays = read_archive(path, _Record)
            classes = range(len(class_names(record.scheme)))
            groups = {
                name: Calibration(
                    record.scheme, cases, [arrays[_array_name(index, label)] for label in classes], record.outer_rule
                )
                for index, (name, cases) in enumerate(record.groups.items())
            }
        except InputError:
            raise
        except (*DAMAGE, OSError) as error:
            raise InputError(
                f"{path} is damaged or not a calibration. Copy it again, or run calibrate with --overwrite."
            ) from error
        return cls(path, record.level, record.joint, record.provenance, groups)

    def write(self) -> None:
        """Replace the file in one step."""
        record = _Record(
            level=self.level,
            joint=self.joint,
            provenance=self.provenance,
            scheme=next(iter(self.groups.values())).scheme,
            outer_rule=self.outer_rule,
            groups={name: list(group.cases) for name, group in self.groups.items()},
        )
        arrays = {
            _array_name(index, label): scores
            for index, group in enumerate(self.groups.values())
            for label, scores in enumerate(group.voxel_scores)
        }
        write_archive(self.path, record, arrays)


def _array_name(group: int, label: int) -> str:
    return f"voxel_scores_{group}_{label}"
