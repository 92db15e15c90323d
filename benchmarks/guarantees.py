"""Measures the guarantees, the ranking and the shift check on a real cohort, and prints the tables of the docs.

The models are trained first, unless the work folder has them. Test cases are never trained or tuned on.
"""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from cohorts import FIVE_FOLDS, SPU, Cohort, study_parser
from ranking_study import show_calibrated_ranking, show_ranking, show_shift
from scipy.ndimage import label
from split_study import Labelled, baseline_sizes, bound_coverage, predict_all, random_splits, voxel_coverage
from torch.nn.modules.module import register_module_forward_hook

from nnunet_uq.inference.acceleration import Accelerated
from nnunet_uq.inference.model import Model
from nnunet_uq.inference.model_folder import ModelFolder
from nnunet_uq.io.case import Case
from nnunet_uq.settings import Compute, MemberOptions
from nnunet_uq.workflows.calibration_cases import validation_cases

STUDIES = {
    "hippocampus": "hippocampus",
    "five-folds": "hippocampus",
    "precision": "hippocampus",
    "brats": "brats",
    "views": "brats",
    "promise12": "promise12",
}
"""Each study's cohort."""
FEWEST_TO_RANK = 10
CORRUPTED_CASES = 10
STOPPED_CASES = 10
PAPER_CASES = 4


def held_out(model):
    raw, ending = model.folder.raw_dataset, model.folder.dataset_json["file_ending"]
    return [
        case.labelled_from(raw / f"labels{split}", ending)
        for split in ("Cal", "Ts")
        if (raw / f"images{split}").is_dir()
        for case in model.reader.find(raw / f"images{split}")
    ]


def further_cases(model, task):
    """Return the cases of the whole Decathlon task that the model's dataset does not have."""
    known = {path.name for path in model.folder.raw_dataset.glob("labels*/*")}
    return [
        Case(path.name.removesuffix(".nii.gz"), {0: task / "imagesTr" / path.name}).labelled_from(
            path.parent, ".nii.gz"
        )
        for path in sorted((task / "labelsTr").glob("[!.]*.nii.gz"))
        if path.name not in known
    ]


def show_coverage(splits, test):
    dice = {part.name: np.mean([case.dice(part) for case in test]) for part in test[0].segmentation.scheme.structures}
    print(f"{len(test)} cases, {len(splits[0][0])} to calibrate. Dice:", {name: f"{x:.3f}" for name, x in dice.items()})
    for (level, name), coverage in voxel_coverage(splits, (0.75, 0.9, 0.95)).items():
        print(f"voxels at {level}: {name:24} {coverage:.3f}")
    for level in (0.8, 0.9, 0.95):
        for (name, bound), (coverage, error, size) in bound_coverage(splits, level).items():
            print(f"bound at {level}: {name:16} {bound:7} {coverage:.3f} +- {error:.3f}, size {size:.2f}")


def show_tightness(splits, level):
    for tolerance in (Fraction(1, 100), Fraction(1, 20)):
        ours = bound_coverage(splits, level, tolerance)
        for part in splits[0][0][0].segmentation.scheme.structures:
            outer, width = baseline_sizes(splits, part, level, tolerance)
            own_outer, own_width = (ours.get((part.name, bound), [np.nan])[-1] for bound in ("outer", "volume"))
            print(
                f"size at {level}, tolerance {float(tolerance)}: {part.name:16} excess of the outer contour "
                f"{own_outer - 1:.2f} against {outer - 1:.2f}; interval {own_width:.0f} against {width:.0f} voxels"
            )


def corruptions(image, other_anatomy, random):
    voxels, inside = image.voxels, image.voxels != 0
    tissue = [channel[channel != 0] for channel in voxels]
    spread, top = (np.reshape([f(values) for values in tissue], (-1, 1, 1, 1)) for f in (np.std, np.max))
    # One channel can only be wrong by showing something else: here, the same scan along other axes.
    wrong = voxels[::-1] if len(voxels) > 1 else other_anatomy(voxels)
    changed = {
        "noise": inside * (voxels + spread * random.normal(size=voxels.shape)),
        "flipped contrast": inside * (top * 1.01 - voxels),
        "wrong channel": wrong,
    }
    return {name: replace(image, voxels=np.ascontiguousarray(values, np.float32)) for name, values in changed.items()}


def corrupted_cases(model, test):
    random = np.random.default_rng(0)
    return [
        (kind, case, Labelled(image, model.predict(image), case.truth))
        for case in test[:CORRUPTED_CASES]
        for kind, image in corruptions(case.image, lambda voxels: voxels.transpose(0, 2, 3, 1), random).items()
    ]


def study_one_fold(model, unseen, further, calibration_size):
    test = predict_all(model, [*unseen, *further])
    splits = list(random_splits(test, test, calibration_size))
    show_coverage(splits, test)
    for level in (0.9, 0.95):
        show_tightness(splits, level)
    show_shift(splits, corrupted_cases(model, test), out_of_fold=False)
    show_ranking(test)
    if len(splits[0][1]) >= FEWEST_TO_RANK:
        show_calibrated_ranking(splits)
    if further:
        for title, part in (("DATA's own", test[: len(unseen)]), ("The further", test[len(unseen) :])):
            print(f"# {title} cases alone")
            show_tightness(list(random_splits(part, part, calibration_size)), 0.95)
            show_ranking(part)


def study_five_folds(model, unseen):
    """Calibrate single folds and predict with all five.

    The validation cases and the test cases are two fixed sets, and no split averages out how they differ by
    chance. So the calibration cases are also drawn from the unseen ones, each predicted by one fold.
    """
    test = predict_all(model, unseen)
    pools = {
        "Drawn from the unseen cases": predict_all(model, unseen, [index % 5 for index in range(len(unseen))]),
        "Drawn from the validation cases": predict_all(model, *zip(*validation_cases(model), strict=True)),
    }
    corrupted = corrupted_cases(model, test)
    for title, pool in pools.items():
        print(f"# {title}")
        splits = list(random_splits(pool, test, 33))
        show_coverage(splits, test)
        show_shift(splits, corrupted, out_of_fold=True)
    show_ranking(test)


def study_precision(folder):
    def load(precision):  # Without mirrors, since a CPU may have to emulate the reduced types.
        return Model(folder, folds=[0], members=MemberOptions(mirroring=False), compute=Compute(precision=precision))

    exact = load("fp32")
    cases = held_out(exact)
    predicted = {name: predict_all(load(name), cases) for name in ("fp32", "fp16", "bf16")}
    for calibrated, tested in (
        ("fp32", "fp32"),
        ("fp16", "fp16"),
        ("fp32", "fp16"),
        ("fp16", "fp32"),
        ("bf16", "bf16"),
        ("fp32", "bf16"),
        ("bf16", "fp32"),
    ):
        splits = list(random_splits(predicted[calibrated], predicted[tested], 33))
        voxels, bounds = (
            voxel_coverage(splits, [0.95]).values(),
            [found[0] for found in bound_coverage(splits, 0.95).values()],
        )
        pairs = zip(predicted[calibrated], predicted[tested], strict=True)
        same = min(
            replace(a, truth=b.segmentation.labels).dice(part) for a, b in pairs for part in exact.scheme.structures
        )
        print(
            f"{calibrated} then {tested}, at 0.95: voxels {min(voxels):.4f} to {max(voxels):.4f}, "
            f"bounds {min(bounds):.3f} to {max(bounds):.3f}; least Dice between the masks {same:.4f}"
        )


def study_views(folder):
    default, unstopped = Model(folder), Model(folder, members=MemberOptions(early_stop=False))
    cases, passes = held_out(default)[:STOPPED_CASES], []
    with register_module_forward_hook(
        lambda module, _, output: passes.append(len(output)) if isinstance(module, Accelerated) else None
    ):
        stopped = predict_all(default, cases)
        stopped_passes = sum(passes)
        complete = predict_all(unstopped, cases)
    print(f"views for each tile with the early stop: {32 * stopped_passes / (sum(passes) - stopped_passes):.1f}")
    small = lost = 0
    for early, full in zip(stopped, complete, strict=True):
        for mask, kept in zip(full.segmentation.labels > 0, early.segmentation.labels > 0, strict=True):
            lesions, count = label(mask)
            sizes, left = (np.bincount(lesions[part], minlength=count + 1)[1:] for part in (mask, kept))
            small, lost = small + np.sum(sizes <= 9), lost + np.sum(left == 0)
    print(f"lesions in a slice that it loses: {lost}; those of up to 9 pixels number {small}", flush=True)

    paper, dices, correlations = Model(folder, members=MemberOptions(views="paper")), [], []
    for case in stopped[:PAPER_CASES]:
        image = replace(case.image, voxels=case.image.voxels[:, 4::8])
        ours, reference = default.predict(image), paper.predict(image)
        dices += [Labelled(image, ours, reference.segmentation.labels).dice(part) for part in paper.scheme.structures]
        seen = image.voxels.any(axis=0)
        correlations.append(np.corrcoef(ours.uncertainty()[seen], reference.uncertainty()[seen])[0, 1])
    print(f"against 1024 views: Dice {np.mean(dices):.4f}, correlation of entropy {np.mean(correlations):.4f}")


def main():
    parser = study_parser(__doc__, STUDIES)
    parser.add_argument("--further", type=Path, help="the whole hippocampus task, to test also on the cases DATA lacks")
    arguments = parser.parse_args()
    cohort = Cohort(STUDIES[arguments.study], arguments.data, arguments.work)
    if arguments.study in ("five-folds", "precision"):
        folder = ModelFolder(cohort.trained(FIVE_FOLDS, range(5)))
    else:
        folder = ModelFolder(cohort.trained(SPU))
    if arguments.study == "precision":
        study_precision(folder)
    elif arguments.study == "views":
        study_views(folder)
    else:
        model = Model(folder)
        further = further_cases(model, arguments.further) if arguments.further else []
        if arguments.study == "five-folds":
            study_five_folds(model, [*held_out(model), *further])
        else:
            study_one_fold(model, held_out(model), further, 33 if arguments.study == "hippocampus" else 19)


if __name__ == "__main__":
    main()
