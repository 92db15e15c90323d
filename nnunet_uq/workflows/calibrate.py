"""Calibrates a trained model on cases that it never saw."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from pathlib import Path

from pydantic import BaseModel

from nnunet_uq.conformal.calibration import Calibration, ScoredCase, joint_bounds, merge_scores, score_case
from nnunet_uq.conformal.contours import OUTER_RULE
from nnunet_uq.conformal.level import LevelLike, parse_level, parse_tolerance
from nnunet_uq.conformal.voxel_sample import VoxelSample
from nnunet_uq.digests import digest_json
from nnunet_uq.errors import InputError
from nnunet_uq.inference.devices import blaming_case_for_memory
from nnunet_uq.inference.discovery import ModelChoice
from nnunet_uq.inference.model import Model
from nnunet_uq.io.archive import read_archive, write_archive
from nnunet_uq.io.calibration_file import UNGROUPED, CalibrationFile, Provenance
from nnunet_uq.io.calibration_names import DEFAULT_NAME, calibration_path
from nnunet_uq.io.case import optional_path
from nnunet_uq.io.case_table import CaseTable
from nnunet_uq.progress import in_threads
from nnunet_uq.settings import FINAL_CHECKPOINT, Compute, Joint, MemberOptions, Precision, Preset
from nnunet_uq.workflows import calibration_cases
from nnunet_uq.workflows.calibration_cases import CheckedCase, Selection
from nnunet_uq.workflows.team import Team, join_team
from nnunet_uq.workflows.training_cases import TrainingCases, training_digests


def calibrate(
    model: ModelChoice | str | Path | None = None,
    *,
    alpha: LevelLike = 0.95,
    images: str | Path | None = None,
    labels: str | Path | None = None,
    calibration: str | Path = DEFAULT_NAME,
    tolerance: LevelLike = 0.05,
    joint: Joint | None = None,
    members: MemberOptions | None = None,
    preset: Preset | None = None,
    table: str | Path | None = None,
    by: str | None = None,
    patient: str | None = None,
    series: Sequence[str] = (),
    device: str | None = None,
    precision: Precision | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> CalibrationFile:
    """Fit the voxel sets and the case bounds of a model, and store them.

    Run again on the same cases and settings, it only changes the default level. After an
    interruption it goes on from the cases that were scored.

    Args:
        model: The model's folder, or a choice; by default the only one in ``nnUNet_results``.
        alpha: The confidence level that prediction uses by default.
        images: A folder of held-out images; by default ``imagesCal``, or else the validation cases.
        labels: The folder of their label maps.
        calibration: A name within the model folder, or a path.
        tolerance: The share of a structure that the inner and outer contours may have wrong.
        joint: ``"bounds"`` makes a structure's four bounds hold together, ``"all"`` those of all structures.
            By default it stays as the calibration has it, or ``"none"``.
        members: Which forward passes make a prediction.
        preset: ``"paper"`` for the members of the SPU-Net paper's protocol.
        table: A CSV or Excel file with a row for each case.
        by: The table's column that divides the cases into Mondrian groups.
        patient: The table's column that says which scans are one patient's.
        series: For DICOM, the description or the number of each channel's series.
        device: By default the best one present.
        precision: ``"fp32"``, ``"fp16"`` or ``"bf16"``; by default the fastest that the device has.
        overwrite: Replace a calibration that was made from other cases or settings.
        progress: Show progress bars.

    Raises:
        InputError: For bad input, and for cases that the model has learnt from.
    """
    level, share = parse_level(alpha), parse_tolerance(tolerance)
    choice, team = ModelChoice.of(model), join_team()
    progress = progress and team.leads
    folder = choice.find()
    path = calibration_path(folder.path, calibration)
    loaded = Model(
        folder,
        folds=choice.folds,
        checkpoint=choice.checkpoint or FINAL_CHECKPOINT,
        members=(members or MemberOptions()).with_preset(preset),
        compute=Compute(team.device(device), precision),
    )
    joint_bounds(joint or "none", loaded.scheme)
    selection = calibration_cases.select_cases(loaded, optional_path(images), optional_path(labels), series)
    facts = CaseTable.read(
        optional_path(table), folder.raw_dataset, selection.cases, by=by, patient=patient, filled=True
    )
    checked = calibration_cases.check_cases(loaded, selection.cases, progress=progress)
    job = _Job(loaded, selection, facts, share, path)
    identity = digest_json([job.key(item) for item in checked])
    earlier = CalibrationFile.read(path) if path.exists() and not overwrite else None
    if earlier:
        job.refuse_to_replace(earlier, identity)
    digests = training_digests(loaded, progress=progress)
    calibration_cases.refuse_leaks(loaded, selection, checked, digests, facts)
    stored = CalibrationFile(
        path=path,
        level=level,
        joint=joint or (earlier.joint if earlier else "none"),
        provenance=job.provenance(identity, digests, earlier.provenance if earlier else None),
        groups=earlier.groups if earlier else job.run(checked, team, progress=progress),
    )
    team.wait()
    if team.leads:
        stored.write()
        shutil.rmtree(job.drafts, ignore_errors=True)
    team.wait()
    return stored


class _Draft(BaseModel):
    format_version: int = 1
    case: ScoredCase


@dataclass(frozen=True)
class _Job:
    model: Model
    selection: Selection
    table: CaseTable
    tolerance: Fraction
    path: Path

    @property
    def drafts(self) -> Path:
        """Holds each case's scores until all are in, for resuming and for sharing the work."""
        return self.path.with_name(f".{self.path.name}.unfinished")

    def key(self, item: CheckedCase) -> str:
        """Return a hash of all that a case's scores depend on."""
        name, facts = item.case.name, self.table.facts(item.case.name)
        fingerprint = asdict(self.model.fingerprint)
        model = [fingerprint[part] for part in ("folds", "weights", "plans", "member_digest")]
        case = [name, item.files_digest, facts.group, facts.patient, self.selection.folds.get(name)]
        return digest_json([model, self.model.members.step_size, str(self.tolerance), case])

    def refuse_to_replace(self, earlier: CalibrationFile, identity: str) -> None:
        """Refuse unless the earlier calibration is the one that this job would make."""
        made = earlier.provenance
        if made.identity == identity:
            return
        differences = made.fingerprint.differences(self.model.fingerprint)
        if made.tolerance != self.tolerance:
            differences.append(f"tolerance {float(made.tolerance):g}, not {float(self.tolerance):g}")
        raise InputError(
            f"{earlier.path} was made with {'; '.join(differences) or 'other cases, labels or groups'}. "
            "Keep both with --calibration NEW_NAME, or replace it with --overwrite."
        )

    def run(self, checked: Sequence[CheckedCase], team: Team, *, progress: bool) -> dict[str, Calibration]:
        """Score the cases that are not scored yet, and merge each group's."""
        model = self.model
        self.drafts.mkdir(parents=True, exist_ok=True)
        own = [item for item in team.share(checked) if not self._draft(item).is_file()]
        outcomes = in_threads(self._score, own, "Calibrating", threads=model.cases_at_once, show=progress)
        calibration_cases.refuse_bad_cases(
            team.pooled(calibration_cases.problems([item.case for item in own], outcomes))
        )
        return {
            group: Calibration(model.scheme, *merge_scores(self._read_scores(checked, group)))
            for group in sorted({self._group(item) for item in checked})
        }

    def provenance(self, identity: str, digests: Mapping[str, str], earlier: Provenance | None) -> Provenance:
        """Describe the calibration. What an earlier run knew of the training cases is kept."""
        model = self.model
        learnt = TrainingCases.of(model, None, digests, self.table)
        verified = all(split.verified for split in model.splits.values())
        return Provenance(
            identity=identity,
            source=self.selection.source,
            fingerprint=model.fingerprint,
            precision=earlier.precision if earlier else model.predictor.precision,
            tolerance=self.tolerance,
            out_of_fold=bool(self.selection.folds),
            independence_verified=verified or bool(earlier and earlier.independence_verified),
            group_column=self.table.group_column,
            patient_column=self.table.patient_column,
            training_digests=tuple(sorted({*learnt.by_content, *(earlier.training_digests if earlier else ())})),
            training_patients=tuple(sorted({*learnt.by_patient, *(earlier.training_patients if earlier else ())})),
        )

    def _draft(self, item: CheckedCase) -> Path:
        # An upgrade may come between an interruption and the next run, and scores of two rules must not mix.
        name = digest_json([self.key(item), self.model.predictor.precision, OUTER_RULE.model_dump()])
        return self.drafts / f"{name}.npz"

    def _group(self, item: CheckedCase) -> str:
        return self.table.facts(item.case.name).group or UNGROUPED

    @blaming_case_for_memory()
    def _score(self, item: CheckedCase) -> None:
        name = item.case.name
        image, truth = self.model.read_labelled(item.case)
        prediction = self.model.predict(image, fold=self.selection.folds.get(name))
        case, sample = score_case(
            prediction.segmentation,
            truth,
            self.tolerance,
            seed=int(item.image_digest, 16),
            name=name,
            patient=self.table.facts(name).patient or name,
            digest=item.image_digest,
            traits=prediction.traits,
            agreement=prediction.agreement,
        )
        arrays = {str(index): array for index, array in enumerate((*sample.scores, *sample.lots))}
        write_archive(self._draft(item), _Draft(case=case), arrays)

    def _read_scores(self, checked: Sequence[CheckedCase], group: str) -> Iterator[tuple[ScoredCase, VoxelSample]]:
        for item in (item for item in checked if self._group(item) == group):
            draft, named = read_archive(self._draft(item), _Draft)
            arrays = tuple(named.values())
            yield draft.case, VoxelSample(arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :])
