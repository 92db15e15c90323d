"""Ranks the cases of a batch, those to check first at the top."""

import math
from collections.abc import Sequence

from nnunet_uq.conformal.ranking import Concern, Signs, Usual, urgency
from nnunet_uq.io.results import CaseResult, WorklistEntry


def rank_cases(results: Sequence[CaseResult]) -> list[WorklistEntry]:
    """Put failed cases first, then atypical ones, then those that lack a usual structure, then the rest.

    A structure is compared with its kind in the calibration or, without one, in the batch.
    """
    seen: dict[str, list[Signs]] = {}
    for result in results:
        for structure in result.structures:
            seen.setdefault(structure.name, []).append(structure.signs)
    in_batch = {name: Usual.among(cases) for name, cases in seen.items()}
    return sorted((_judge(result, in_batch) for result in results), key=lambda entry: entry.urgency, reverse=True)


def _judge(result: CaseResult, in_batch: dict[str, Usual]) -> WorklistEntry:
    if result.error:
        return WorklistEntry((math.inf,), result, "failed", None, result.error)
    concerns = [
        Concern.about(part.name, part.signs, part.usual or in_batch[part.name], members=part.agreement is not None)
        for part in result.structures
    ]
    worst = max(concerns)
    if result.atypicality and result.atypicality.flagged:
        reason = f"unlike the calibration cases, most in the {result.atypicality.trait}; {worst.reason}"
        return WorklistEntry((result.atypicality.score,), result, "atypical", worst.structure, reason)
    status = f"used in {result.seen_in}" if result.seen_in else "predicted"
    return WorklistEntry((-1, *urgency(concerns)), result, status, worst.structure, worst.reason)
