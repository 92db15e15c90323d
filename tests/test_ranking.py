import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.ndimage import binary_erosion

from nnunet_uq.conformal.ranking import Concern, Signs, Usual, disagreement, urgency
from nnunet_uq.conformal.segmentation import Estimate

ABSENT = Signs(False, None, None)


def usual(disagreement=0.1, border_share=0.4):
    factors = np.exp(np.linspace(-0.4, 0.4, 21))
    return Usual.among([Signs(True, disagreement * x, border_share and border_share * x) for x in factors])


def concern(kind, disagreement=0.1, border_share=0.4):
    return Concern.about("x", Signs(True, disagreement, border_share), kind, members=True)


def test_a_structure_is_judged_against_its_own_kind():
    liver, adrenal = usual(0.02, 0.1), usual(0.25, 0.6)
    assert concern(liver, 0.08, 0.1) > concern(adrenal, 0.3, 0.65) > concern(liver, 0.02, 0.1)


def test_a_ragged_mask_ranks_higher_though_the_members_agree_as_usual():
    ragged = concern(usual(), border_share=0.7)
    assert ragged > concern(usual(), disagreement=0.12) > concern(usual())
    assert ragged.reason == "members agree on x to Dice 0.90 (usual: 0.90); 70% of its mask is border (usual: 40%)"


def test_a_leaked_mask_is_not_excused_by_its_small_share_of_border():
    assert concern(usual(), 0.5, 0.0).excess == concern(usual(), 0.5).excess
    assert concern(usual(), 0.5, 0.1) > concern(usual(), 0.15, 0.5)


def test_without_a_border_share_on_either_side_disagreement_ranks_alone():
    alone = concern(usual(border_share=None), 0.2)
    assert alone == concern(usual(), 0.2, None)
    assert alone.excess > 0
    assert "border" not in alone.reason


def test_only_a_structure_that_is_nearly_always_there_is_missed():
    present = Signs(True, 0.1, 0.4)
    organ, lesion = Usual.among([present] * 19 + [ABSENT]), Usual.among([present, ABSENT] * 10)
    missed, healthy = (Concern.about("x", ABSENT, kind, members=True) for kind in (organ, lesion))
    fine, poor = concern(organ), concern(organ, 0.9, 1.0)
    assert urgency([missed, fine]) > urgency([poor, poor]) > urgency([healthy, fine]) > urgency([healthy, healthy])
    assert urgency([healthy, fine]) == urgency([fine])
    assert "found in 19 of 20" in missed.reason


def test_more_doubtful_structures_rank_higher_but_one_bad_among_many_is_not_averaged_away():
    fine, doubtful, bad = (concern(usual(), value) for value in (0.1, 0.15, 0.6))
    assert urgency([doubtful, doubtful]) > urgency([doubtful, fine])
    assert urgency([bad, *[fine] * 99]) > urgency([doubtful] * 100)


def test_a_single_member_is_ranked_by_its_probabilities():
    assert disagreement(None, 1000, 300.0) > disagreement(None, 1000, 30.0) > 0
    assert disagreement(None, 0, 3.0) is None


@given(arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=6)))
def test_the_border_is_what_an_erosion_removes_and_not_the_edge_of_the_image(mask):
    share = Estimate(mask, np.zeros(mask.shape), lambda: np.zeros(mask.shape), (1, 1, 1)).border_share
    assert share == (pytest.approx(1 - binary_erosion(mask, border_value=1)[mask].mean()) if mask.any() else None)
