"""How well the worklist's order follows the true Dice, against an order by mean entropy."""

from functools import cache

import numpy as np
from scipy.stats import bootstrap, spearmanr

from nnunet_uq.conformal.ranking import Usual, disagreement
from nnunet_uq.conformal.shift import atypicality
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


def _columns(cases, calibration=()):
    """Return the cases' places from the bottom of the worklist, their mean entropy and their Dice loss."""
    known = zip(*map(_structures, calibration), strict=True)
    usual = {kind[0].name: Usual.among([part.signs for part in kind]) for kind in known}
    reference = [case.prediction.traits for case in calibration]
    results = [
        CaseResult.model_construct(
            case=index,
            structures=[part.model_copy(update={"usual": usual.get(part.name)}) for part in _structures(case)],
            atypicality=atypicality(reference, case.prediction.traits) if reference else None,
        )
        for index, case in enumerate(cases)
    ]
    places = np.argsort([entry.result.case for entry in rank_cases(results)][::-1])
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
