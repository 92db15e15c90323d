"""What conformal prediction needs to know of one predicted case."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from nnunet_uq.arrays import Floats, Labels, Maps, Mask, bounding_box
from nnunet_uq.conformal.scores import log_odds_from_probabilities, probabilities_from_log_odds
from nnunet_uq.errors import InputError
from nnunet_uq.structures import LabelScheme, Structure


@dataclass(frozen=True)
class Estimate:
    """One structure as the model sees it.

    Attributes:
        background: Returns the log-odds that a voxel is in no structure. Only an outer contour needs that volume.
    """

    mask: Mask
    log_odds: Floats
    background: Callable[[], Floats]
    spacing: tuple[float, ...]

    @cached_property
    def voxels(self) -> int:
        """The size of the mask."""
        return int(np.count_nonzero(self.mask))

    @cached_property
    def expected_errors(self) -> float:
        """How many voxels the mask would have wrong, were the probabilities exact."""
        wrong = probabilities_from_log_odds(np.where(self.mask, -self.log_odds, self.log_odds))
        return float(wrong.sum(dtype=np.float64))

    @property
    def border_share(self) -> float | None:
        """The share of the mask's voxels that have a face on a voxel outside it; None for an empty mask."""
        box = bounding_box(self.mask, [1] * self.mask.ndim)
        if box is None:
            return None
        interior = self.mask[box].copy()
        for axis in range(self.mask.ndim):  # Shifted views erode many times faster than SciPy does.
            kept, mask = np.moveaxis(interior, axis, 0), np.moveaxis(self.mask[box], axis, 0)
            kept[1:] &= mask[:-1]
            kept[:-1] &= mask[1:]
        return 1 - int(np.count_nonzero(interior)) / self.voxels


@dataclass(frozen=True)
class Segmentation:
    """A label map, with the log-odds of each head behind it.

    Attributes:
        labels: The mask that is written, after any post-processing.
        log_odds: For each head, a volume in the shape of ``labels``.
        scheme: What the labels and heads stand for.
        spacing: The size of a voxel on each array axis, in mm where that is known.
        slice_axis: The axis that is not in-plane.
    """

    labels: Labels
    log_odds: Maps
    scheme: LabelScheme
    spacing: tuple[float, ...]
    slice_axis: int = 0

    @classmethod
    def from_probabilities(
        cls, probabilities: Floats, scheme: LabelScheme, *, spacing: tuple[float, float, float] = (1, 1, 1)
    ) -> "Segmentation":
        """Build one from any model's probabilities, shape ``(heads, slices, rows, columns)``."""
        if probabilities.ndim != 4 or len(probabilities) != scheme.heads:
            raise InputError(
                f"Probabilities must have the shape ({scheme.heads}, slices, rows, columns), "
                f"but theirs is {probabilities.shape}."
            )
        if not (probabilities.min() >= 0 and probabilities.max() <= 1):
            raise InputError("Probabilities must lie from 0 to 1, with no NaN. Apply the softmax or sigmoid first.")
        log_odds = log_odds_from_probabilities(probabilities)
        return cls(scheme.label_map(log_odds), log_odds, scheme, spacing)

    def estimate(self, structure: Structure) -> Estimate:
        """Return one structure's part."""
        return Estimate(
            structure.within(self.labels), self.log_odds[structure.head], lambda: self._background, self.spacing
        )

    @cached_property
    def _background(self) -> Floats:
        if not self.scheme.regions:
            return self.log_odds[0]
        return np.negative(reduce(np.maximum, (self.log_odds[head] for head in range(self.scheme.heads))))
