"""The closing summary of ``calibrate``."""

import math
from collections.abc import Iterator
from fractions import Fraction

from nnunet_uq.conformal.bounds import BoundName, explain_withheld
from nnunet_uq.conformal.calibration import Calibration, joint_bounds
from nnunet_uq.conformal.level import cases_needed, single_level
from nnunet_uq.conformal.shift import FLAG_RATE
from nnunet_uq.conformal.sizes import coverage_range, leave_one_out_sizes
from nnunet_uq.conformal.voxel_sample import class_names
from nnunet_uq.io.calibration_file import CalibrationFile


def describe_calibration(stored: CalibrationFile) -> Iterator[str]:
    """Yield the lines that say what was calibrated, and what it will give."""
    made = stored.provenance
    yield f"Calibrated on {len(stored.cases)} cases from {made.source}."
    yield f"Level {float(stored.level):g}, tolerance {float(made.tolerance):g}. Basis of the bounds: {made.basis}."
    if made.out_of_fold:
        yield "  Single folds were scored, but their ensemble predicts. For proved bounds, calibrate on cases that"
        yield "  no fold trained on (-i IMAGES -l LABELS), or calibrate and predict with one fold (-f 0)."
    if not made.independence_verified:
        yield "  The model's training cases are not known here. If any was among these cases, nothing is guaranteed."
    for name, group in stored.groups.items():
        if made.group_column:
            yield f"{made.group_column} '{name}', {len(group.cases)} cases:"
        yield from _describe_group(group, stored.level, joint_bounds(stored.joint, group.scheme))
    yield f"Saved as {stored.path}"


def _describe_group(group: Calibration, level: Fraction, together: int) -> Iterator[str]:
    patients, own_level = len(group.patients), single_level(level, together)
    if together > 1:
        yield f"For {together} bounds to hold together, each needs {cases_needed(own_level)} patients."
    if spread := coverage_range(patients, own_level):
        yield (
            f"With {patients} patients, a bound's true coverage is {spread[0]:.1%} to {spread[1]:.1%} "
            "in nine of ten calibrations."
        )
    yield "Typical bounds for a non-empty mask (medians, leaving one patient out):"
    for structure in group.scheme.structures:
        typical = leave_one_out_sizes(group.scores_of(structure), level, together, group.outer_rule)
        sizes = ", ".join(_describe_size(bound, size) for bound, size in typical.sizes.items())
        yield f"  {structure.name}: {sizes or 'none'}"
        yield from (f"    {line}" for line in explain_withheld(typical.withheld))
    for name, scores in zip(class_names(group.scheme), group.voxel_scores, strict=True):
        if len(scores) < cases_needed(level):
            yield (
                f"Only {len(scores)} calibration voxels are '{name}', so it is never ruled out and the review map "
                "flags all other voxels. Add cases that have it."
            )
    if patients < cases_needed(1 - FLAG_RATE):
        yield f"No case can be marked atypical: that needs {cases_needed(1 - FLAG_RATE)} patients."


def _describe_size(bound: BoundName, size: float) -> str:
    if bound == "volume":
        return f"volume +/- {size:.0%}"
    if bound == "dice":
        return f"Dice at least {size:.2f}"
    return f"{bound} contour {size:.2f} x the mask" if math.isfinite(size) else "outer margin above 16 mm"
