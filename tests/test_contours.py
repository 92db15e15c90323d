from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist
from scipy.special import expit, logit, softmax

from nnunet_uq import LabelScheme, Segmentation
from nnunet_uq.conformal import contours
from nnunet_uq.conformal.contours import FORMAT_1_RULE, OUTER_RULE

LABELS = LabelScheme.from_dataset({"labels": {"background": 0, "head": 1, "tail": 2}})
REGIONS = LabelScheme.from_dataset(
    {"labels": {"background": 0, "whole": [1, 2], "core": 2}, "regions_class_order": [1, 2]}
)
SPACING = (2.5, 1.0, 0.8)


def blobs(seed, scheme):
    """Return a segmentation, and the probabilities of its second structure and of the background."""
    logits = gaussian_filter(np.random.default_rng(seed).normal(size=(scheme.heads, 5, 16, 18)), (0, 1, 2, 2))
    logits -= logits.mean((1, 2, 3), keepdims=True)
    probabilities = expit(4 * logits / logits.std() - 2) if scheme.regions else softmax(3 * logits / logits.std(), 0)
    background = 1 - probabilities.max(0) if scheme.regions else probabilities[0]
    return Segmentation.from_probabilities(probabilities, scheme, spacing=SPACING), probabilities[-1], background


def favour(probability):
    return np.clip(logit(probability), 0, 30)


def distances_by_brute_force(mask):
    """Return each voxel's distance from the other side of the border. Beyond the image is outside."""
    padded = np.pad(mask, 1)
    between = cdist(np.argwhere(padded) * SPACING, np.argwhere(~padded) * SPACING)
    distances = np.empty(padded.shape)
    distances[padded], distances[~padded] = between.min(1), between.min(0)
    return distances[1:-1, 1:-1, 1:-1]


@given(st.integers(0, 1000), st.sampled_from([LABELS, REGIONS]), st.floats(0, 9))
def test_contours_match_the_documented_scores_found_by_brute_force(seed, scheme, score):
    segmentation, own, background = blobs(seed, scheme)
    estimate = segmentation.estimate(scheme.structures[-1])
    mask, distances = estimate.mask, distances_by_brute_force(estimate.mask)
    errors = np.where(mask, 1 - own, own).sum()
    scale = 1 + 10 * errors / (mask.sum() + errors)
    for rule, scores in (
        (OUTER_RULE, (distances + favour(1 - own) / 6 + favour(background) / 3) / scale),
        (FORMAT_1_RULE, distances + favour(1 - own) / 3),
    ):
        clear = np.abs(scores - score) > 1e-4
        assert (contours.outer_contour(estimate, score, rule) == (mask | (scores <= score)))[clear].all()
    scores = distances + favour(own) / 3
    assert (contours.inner_contour(estimate, score) == (mask & (scores > score)))[np.abs(scores - score) > 1e-4].all()


@pytest.mark.parametrize("scheme", [LABELS, REGIONS])
def test_a_case_is_covered_at_exactly_its_own_score_and_not_below(scheme):
    for seed in range(100):
        estimate = blobs(seed, scheme)[0].estimate(scheme.structures[-1])
        truth = np.roll(estimate.mask, 2, axis=1)
        score = contours.outer_score(estimate, truth, Fraction(0), OUTER_RULE)
        assert contours.outer_contour(estimate, score, OUTER_RULE)[truth].all()
        assert not contours.outer_contour(estimate, score * (1 - 1e-6), OUTER_RULE)[truth].all()


def test_the_outer_contour_enters_a_neighbour_sooner_than_the_background():
    labels = np.repeat([0, 1, 2], 12)[None, None]
    probabilities = softmax(9.0 * np.array([labels == label for label in range(3)]), 0)
    estimate = Segmentation.from_probabilities(probabilities, LABELS).estimate(LABELS.structures[0])
    outer = contours.outer_contour(estimate, 7, OUTER_RULE)
    assert 0 < outer[labels == 0].sum() < outer[labels == 2].sum() < 12
