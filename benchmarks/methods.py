"""Compares the papers' methods on a real cohort, through the public functions, and prints the tables of the docs.

The models are trained first, unless the work folder has them. Each is trained for as long as the others, and each
but the plain one makes up to 32 passes.
"""

from cohorts import PLAIN, SPU, Cohort, study_parser

from nnunet_uq import MemberOptions, ModelChoice, calibrate, compare, evaluate, predict_with_uncertainty
from nnunet_uq.cli import aligned
from nnunet_uq.cli.evaluation_summary import describe_evaluation

METHODS = {
    "TTA": (PLAIN, "tta"),
    "plain": (PLAIN, "native"),
    "LSU 2x": ("LSUNetTrainer2x", "native"),
    "LSU 3x": ("LSUNetTrainer3x", "native"),
    "SPU": (SPU, "native"),
}
STUDIES = {"brats": list(METHODS), "promise12": ["TTA", "plain", "SPU"], "hippocampus": ["TTA", "plain", "SPU"]}


def scored(cohort, method, *, calibrated):
    """Return the method's output folder for the test cases, and its evaluation."""
    trainer, kind = METHODS[method]
    model, output = ModelChoice(cohort.trained(trainer), folds=[0]), cohort.workspace.root / cohort.dataset / method
    if calibrated:
        calibrate(model, alpha=0.9, progress=False)
    calibration, members = None if calibrated else "none", MemberOptions(kind=kind)
    predict_with_uncertainty(model, output=output, calibration=calibration, members=members, progress=False)
    return output, evaluate(output, cohort.raw / "labelsTs", progress=False)


def main():
    arguments = study_parser(__doc__, STUDIES).parse_args()
    cohort, outputs = Cohort(arguments.study, arguments.data, arguments.work), []
    for method in STUDIES[arguments.study]:
        as_in_the_prostate_paper = (arguments.study, method) == ("promise12", "plain")
        output, evaluation = scored(cohort, method, calibrated=as_in_the_prostate_paper)
        outputs.append(output)
        if as_in_the_prostate_paper:
            print(*describe_evaluation(evaluation, output), sep="\n")
    comparison = compare(outputs, outputs[0].parent, measures=("dice", "qubrats"))
    print(*aligned(comparison.table()), *comparison.notes(), "\nSPU less TTA, with its 95 % interval:", sep="\n")
    for cell in comparison.cells:
        if cell.name == "SPU" and cell.measure in ("dice", "error_ap") and cell.difference:
            low, high = cell.difference.interval
            print(f"{cell.structure:16} {cell.measure:9} {cell.difference.mean:+.3f} ({low:+.3f} to {high:+.3f})")


if __name__ == "__main__":
    main()
