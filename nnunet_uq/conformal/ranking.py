"""How much a case needs review, judging each structure against others of its own kind.

There are two signs of a poor mask. The members' disagreement shows the errors that they do not share.
Those that they do share lie at the border, so they cost most where a mask is thin, ragged or in pieces.
Both signs are always greater for small organs. So what ranks is how far each lies above its usual
level for that structure, in units of its usual spread.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

_NEARLY_ALWAYS = 0.9
_LEAST_SIGN = 1e-3
_LEAST_SPREAD = 0.1
_MAD_TO_SD = 1.4826


def disagreement(agreement: float | None, voxels: int, expected_errors: float) -> float | None:
    """Return one minus the agreement or, for a single member, the Dice loss that its probabilities expect.

    None means that no member found the structure.
    """
    if agreement is not None:
        return 1 - agreement
    return expected_errors / (2 * voxels + expected_errors) if voxels else None


class Signs(NamedTuple):
    """One structure of one case: whether the mask has it, its :func:`disagreement`, and its share at the border."""

    found: bool
    disagreement: float | None
    border_share: float | None


class Usual(BaseModel):
    """What a structure is usually like: how often it is found, and the logs of its disagreement and border share."""

    model_config = ConfigDict(frozen=True)

    cases: int
    found_in: int
    centre: float
    spread: float
    border: tuple[float, float] | None = None
    """The centre and the spread; None if no case has a border share."""

    @classmethod
    def among(cls, cases: Sequence[Signs]) -> "Usual":
        """Summarise one structure over some cases."""
        found = [case for case in cases if case.found]
        centre, spread = _centre_and_spread([case.disagreement for case in found]) or (_log(0), -_log(0))
        border = _centre_and_spread([case.border_share for case in found])
        return cls(cases=len(cases), found_in=len(found), centre=centre, spread=spread, border=border)


@dataclass(frozen=True, order=True)
class Concern:
    """Why a structure should be looked at. The greater, the sooner."""

    missing: bool
    excess: float
    structure: str
    reason: str

    @classmethod
    def about(cls, structure: str, signs: Signs, usual: Usual, *, members: bool) -> "Concern":
        """Judge one structure, whose disagreement comes from ``members`` or from the probabilities of one."""
        others = usual.cases - 1
        if not signs.found and usual.found_in >= max(_NEARLY_ALWAYS * others, 1):
            reason = f"{structure} is missing here but found in {usual.found_in} of {usual.cases} cases"
            return cls(True, 0.0, structure, reason)
        if signs.disagreement is None:
            return cls(False, -math.inf, structure, f"no member finds {structure}")
        measure = "members agree on {} to Dice" if members else "the probabilities for {} suggest Dice"
        reason = f"{measure.format(structure)} {1 - signs.disagreement:.2f}"
        reason += f" (usual: {1 - math.exp(usual.centre):.2f})" if usual.found_in else ""
        excesses = [(_log(signs.disagreement) - usual.centre) / usual.spread]
        if signs.border_share is not None and usual.border:
            centre, spread = usual.border
            excesses.append((_log(signs.border_share) - centre) / spread)
            reason += f"; {signs.border_share:.0%} of its mask is border (usual: {math.exp(centre):.0%})"
        # Not the mean: a mask that has leaked is large and smooth, which must not excuse its disagreement.
        return cls(False, max(excesses), structure, reason)


def urgency(concerns: Sequence[Concern]) -> tuple[bool, float]:
    """Return what orders a case: its worst structure, and the mean of all, which one bad among many barely moves."""
    worst = max(concerns)
    judged = [concern.excess for concern in concerns if math.isfinite(concern.excess)]
    return worst.missing, worst.excess + fmean(judged or [0])


def _centre_and_spread(values: Sequence[float | None]) -> tuple[float, float] | None:
    logs = [_log(value) for value in values if value is not None]
    if not logs:
        return None
    centre = median(logs)
    return centre, max(_MAD_TO_SD * median(abs(value - centre) for value in logs), _LEAST_SPREAD)


def _log(value: float) -> float:
    return math.log(max(value, _LEAST_SIGN))
