"""Settles what a prediction run is to use: calibration, model, cases, table and maps."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import get_args

from nnunet_uq.errors import InputError, UnclearChoice, name_some
from nnunet_uq.inference.discovery import ModelChoice
from nnunet_uq.inference.model import Model
from nnunet_uq.inference.model_folder import ModelFolder
from nnunet_uq.io.calibration_file import CalibrationFile
from nnunet_uq.io.calibration_names import NO_CALIBRATION, calibration_names, calibration_path
from nnunet_uq.io.case import Case
from nnunet_uq.io.case_table import CaseTable
from nnunet_uq.io.output_folder import OutputFolder
from nnunet_uq.io.results import CalibrationUsed
from nnunet_uq.settings import FINAL_CHECKPOINT, Compute, Fold, MapChoice, Measure, MemberOptions, Precision
from nnunet_uq.structures import FEW_STRUCTURES
from nnunet_uq.workflows.calibration_cases import validation_cases
from nnunet_uq.workflows.training_cases import TrainingCases, training_digests


def find_calibration(folder: ModelFolder, wanted: str | Path | None, *, validation: bool) -> CalibrationFile | None:
    """Return the calibration to use, if any. Among several the user must choose."""
    if wanted == NO_CALIBRATION:
        return None
    names = calibration_names(folder.path)
    options = [["--calibration", name] for name in (*names, NO_CALIBRATION)]
    if wanted is None and len(names) > 1:
        raise UnclearChoice(
            "The model has several calibrations, and each holds only for cases like its own. Choose one:",
            options,
        )
    if wanted is None and not names:
        return None
    path = calibration_path(folder.path, names[0] if wanted is None else wanted)
    if not path.exists():
        raise UnclearChoice(
            f"There is no calibration {path}. Make it with nnunet-uq calibrate, or choose one:", options
        )
    stored = CalibrationFile.read(path)
    if validation and len(stored.provenance.fingerprint.folds) > 1:
        if wanted is None:
            return None
        raise InputError(
            f"--validation predicts with single folds, but {path} is for several. Leave out --calibration."
        )
    return stored


def describe_calibration(stored: CalibrationFile, level: Fraction | None) -> CalibrationUsed:
    """Return what the results record of their calibration."""
    return CalibrationUsed(
        name=stored.name,
        path=stored.path.absolute(),
        identity=stored.provenance.identity,
        level=float(level or stored.level),
        joint=stored.joint,
        tolerance=float(stored.provenance.tolerance),
        basis=stored.provenance.basis,
        cases=len(stored.cases),
        outer_rule=stored.outer_rule,
    )


def resumed_compute(out: OutputFolder, device: str | None, precision: Precision | None) -> Compute:
    """Return the settings of the results that are there already, so that a resumed run rounds as they did."""
    earlier = next((result.settings for result in out.results() if not result.error), None)
    if earlier is None:
        return Compute(device, precision)
    return Compute(device or earlier.device, precision or earlier.precision, earlier.patches_per_pass)


def load_model(
    folder: ModelFolder,
    choice: ModelChoice,
    members: MemberOptions,
    measure: Measure,
    stored: CalibrationFile | None,
    compute: Compute,
) -> Model:
    """Load the model as it was calibrated, and refuse if the options or its files say otherwise."""
    made_for = stored.provenance.fingerprint if stored else None
    if made_for and members.kind in (None, made_for.members.kind):  # Another kind could not take over its views.
        members = members.completed_by(made_for.members)
    model = Model(
        folder,
        folds=choice.folds or (made_for.folds if made_for else None),
        checkpoint=choice.checkpoint or (made_for.checkpoint if made_for else FINAL_CHECKPOINT),
        members=members,
        measure=measure,
        compute=compute,
    )
    if stored and (differences := stored.provenance.fingerprint.differences(model.fingerprint)):
        raise InputError(
            f"The calibration {stored.path} was made for {'; '.join(differences)}, so its guarantees would not "
            "hold. Leave out the options that differ, calibrate again, or predict with --calibration none."
        )
    return model


def find_cases(
    model: Model, images: Path | None, series: Sequence[str], *, validation: bool
) -> list[tuple[Case, Fold | None]]:
    """Return the cases to predict, each with its fold if it is to have only one."""
    if validation:
        if images is not None:
            raise InputError("--validation predicts the folds' own validation cases. Leave out -i.")
        return list(validation_cases(model))
    raw = model.folder.raw_dataset
    if images is None and (raw is None or not (raw / "imagesTs").is_dir()):
        raise InputError("The model's dataset has no imagesTs folder in nnUNet_raw. Name the images with -i.")
    return [(case, None) for case in model.reader.find(images or Path(str(raw), "imagesTs"), series)]


def read_facts(
    path: Path | None,
    folder: ModelFolder,
    cases: Sequence[Case],
    stored: CalibrationFile | None,
    *,
    by: str | None,
    patient: str | None,
) -> CaseTable:
    """Read the table's facts about the cases, from the columns that the calibration used."""
    made = stored.provenance if stored else None
    if made and by and by.casefold().split() != (made.group_column or "").casefold().split():
        grouping = f"is by {made.group_column}" if made.group_column else "has no groups"
        raise InputError(f"The calibration {grouping}. Calibrate with --by {by}, or leave --by out.")
    by, likely = (made.group_column, made.patient_column) if made else (by, None)
    return CaseTable.read(path, folder.raw_dataset, cases, by=by, patient=patient, likely_patient=likely, filled=False)


def find_training_cases(
    model: Model,
    cases: Sequence[tuple[Case, Fold | None]],
    table: CaseTable,
    stored: CalibrationFile | None,
    *,
    progress: bool,
) -> dict[Fold | None, TrainingCases]:
    """Return the training cases of each fold in use, with the hashes that a calibration does not hold already."""
    digests = {}
    if not stored or not stored.provenance.training_digests:
        # Where bounds are at stake, every training image is worth reading.
        digests = training_digests(model, sized_like=None if stored else [case for case, _ in cases], progress=progress)
    return {fold: TrainingCases.of(model, fold, digests, table) for fold in {fold for _, fold in cases}}


def choose_maps(
    names: Sequence[str], maps: MapChoice | None, structures: Sequence[str]
) -> tuple[MapChoice, tuple[str, ...]]:
    """Return which maps to write, and the structures that get a folder."""
    if unknown := [name for name in structures if name not in names]:
        raise InputError(f"The model has no structure {name_some(unknown)}. It has {name_some(names, limit=120)}.")
    if maps is None:
        maps = "summary" if structures or len(names) > FEW_STRUCTURES else "all"
    if maps not in get_args(MapChoice):
        raise InputError(f"--maps must be one of {', '.join(get_args(MapChoice))}, but it is '{maps}'.")
    return maps, tuple(name for name in names if maps == "all" or name in structures)
