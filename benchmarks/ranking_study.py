"""What the worklist puts first: how its order follows the true Dice, and whether corrupted cases lead it."""

from functools import cache

import numpy as np
from scipy.stats import bootstrap, spearmanr

from nnunet_uq.conformal.ranking import Usual, disagreement
from nnunet_uq.conformal.shift import atypicality, batch_shift_p
from nnunet_uq.io.results import CaseResult, StructureResult
from nnunet_uq.workflows.worklist import rank_cases


@cache
def _structures(case):
    """Return the part of each structure's result that the worklist reads."""
    found = []
    for part in case.segmentation.scheme.structures:
        estimate, agreement = case.segmentation.estimate(part), case.prediction.agreement[part.name]
        found.append(
            StructureResult.model_construct(
                name=part.name,
                voxels=estimate.voxels,
                agreement=agreement,
                disagreement=disagreement(agreement, estimate.voxels, estimate.expected_errors),
                border_share=estimate.border_share,
            )
        )
    return found


@cache
def _entropy_and_loss(case):
    dices = [case.dice(part) for part in case.segmentation.scheme.structures]
    return case.prediction.uncertainty().mean(), 1 - np.mean(dices)


def _traits(case, *, out_of_fold):
    return case.prediction.traits_like_calibration(case.image.digest, out_of_fold=out_of_fold)


def _worklist(cases, calibration=(), *, out_of_fold=False):
    """Return the cases' results in the worklist's order, each named by its index."""
    known = () if out_of_fold else zip(*map(_structures, calibration), strict=True)
    usual = {kind[0].name: Usual.among([part.signs for part in kind]) for kind in known}
    reference = [case.prediction.traits for case in calibration]
    results = [
        CaseResult.model_construct(
            case=index,
            structures=[part.model_copy(update={"usual": usual.get(part.name)}) for part in _structures(case)],
            atypicality=atypicality(reference, _traits(case, out_of_fold=out_of_fold)) if reference else None,
        )
        for index, case in enumerate(cases)
    ]
    return [entry.result for entry in rank_cases(results)]


def _columns(cases, calibration=()):
    """Return the cases' places from the bottom of the worklist, their mean entropy and their Dice loss."""
    places = np.argsort([result.case for result in reversed(_worklist(cases, calibration))])
    return places, *np.transpose([_entropy_and_loss(case) for case in cases])


def _correlations(places, entropy, loss):
    return np.array([spearmanr(places, loss)[0], spearmanr(entropy, loss)[0]])


def show_ranking(test):
    """Print Spearman's correlations for a batch without a calibration, with a 95 % interval over cases for the lead."""
    columns = _columns(test)
    lead = bootstrap(
        columns, lambda *own: np.subtract(*_correlations(*own)), paired=True, n_resamples=2000, rng=0
    ).confidence_interval
    ours, entropy = _correlations(*columns)
    print(
        f"Spearman with Dice: worklist {ours:.2f}, mean entropy {entropy:.2f}, lead {lead.low:.2f} to {lead.high:.2f}"
    )


def show_calibrated_ranking(splits):
    """Print the mean correlations where a calibration says what is usual, and puts atypical cases first."""
    ours, entropy = np.mean([_correlations(*_columns(new, calibration)) for calibration, new in splits], axis=0)
    print(f"the same, calibrated: worklist {ours:.2f}, mean entropy {entropy:.2f}")


def show_shift(splits, corrupted, *, out_of_fold):
    """Print how often clean and corrupted cases are marked. ``corrupted`` holds a kind, an original and its copy."""
    clean_flags, alarms, marked, above = [], [], {}, {}
    for calibration, new in splits:
        copies = [(kind, copy) for kind, original, copy in corrupted if original in new]
        order = _worklist([*new, *(copy for _, copy in copies)], calibration, out_of_fold=out_of_fold)
        clean = [result for result in order if result.case < len(new)]
        clean_flags.append(np.mean([result.atypicality.flagged for result in clean]))
        batch = [_traits(case, out_of_fold=out_of_fold) for case in new]
        alarms.append(batch_shift_p([case.prediction.traits for case in calibration], batch) <= 0.05)
        places = {result.case: place for place, result in enumerate(order)}
        for index, (kind, _) in enumerate(copies, len(new)):
            marked.setdefault(kind, []).append(order[places[index]].atypicality.flagged)
            above.setdefault(kind, []).append(sum(places[result.case] < places[index] for result in clean))
    print(f"clean cases marked: {np.mean(clean_flags):.3f}, stated {clean[0].atypicality.false_flag_rate:.3f}")
    print(f"false alarms of the batch test at 0.05: {np.mean(alarms):.3f}")
    for kind, flags in sorted(marked.items()):
        ahead = np.array(above[kind])
        print(
            f"{kind}: marked {np.mean(flags):.3f}, first {np.mean(ahead == 0):.3f}, clean above it {ahead.mean():.2f}"
        )
