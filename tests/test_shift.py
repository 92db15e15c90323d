import numpy as np
import pytest

from nnunet_uq.conformal.shift import atypicality, batch_shift_p


def traits(random, count, shift=0.0):
    """Skewed, correlated and constant traits, of which the first may be shifted."""
    common = random.normal(size=(count, 1))
    table = np.column_stack([random.normal(shift, size=count), np.exp(common + random.normal(size=(count, 5)))])
    return [{**{f"trait {n}": value for n, value in enumerate(row)}, "constant": 1.0} for row in table]


def test_p_values_of_exchangeable_cases_are_exactly_uniform():
    cases = traits(np.random.default_rng(0), 40)
    found = [atypicality([*cases[:n], *cases[n + 1 :]], case) for n, case in enumerate(cases)]
    assert sorted(result.p for result in found) == pytest.approx(np.arange(1, 41) / 40)
    assert sum(result.flagged for result in found) == 2 == pytest.approx(40 * found[0].false_flag_rate)


def test_an_outlier_is_flagged_with_its_trait_if_there_are_enough_cases():
    random = np.random.default_rng(1)
    (outlier,) = traits(random, 1, shift=30)
    found = atypicality(traits(random, 80), outlier)
    assert (found.flagged, found.trait) == (True, "trait 0")
    few = atypicality(traits(random, 18), outlier)
    assert (few.flagged, few.false_flag_rate) == (False, 0)


@pytest.mark.parametrize("shifts", [[3, -3] * 20, [6] * 4 + [0] * 36], ids=["every trait", "one kind"])
def test_a_fault_stands_out_among_cases_that_each_have_one_extreme_trait(shifts):
    names = [f"kind{kind} in channel {channel}" for kind in range(10) for channel in range(4)]
    table = np.random.default_rng(3).normal(size=(20, 40)) + np.vstack([9 * np.eye(40)[:38:2], shifts])
    *reference, faulty = (dict(zip(names, row, strict=True)) for row in table)
    assert atypicality(reference, faulty).flagged


def test_batch_test_keeps_its_size_for_a_large_batch_and_finds_a_shift():
    random = np.random.default_rng(2)
    alarms = [batch_shift_p(traits(random, 20), traits(random, 120)) <= 0.05 for _ in range(300)]
    assert 0.02 < np.mean(alarms) < 0.08
    assert batch_shift_p(traits(random, 20), traits(random, 120, shift=1.5)) < 0.01
