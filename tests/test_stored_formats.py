"""What users stored with a released format must open, and give the figures that it gave then.

Each ``stored/format_N`` holds a tiny SPU model with a calibration of that format, one phantom, and its results and
evaluation.
"""

import shutil
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest
from small_models import write_cases

from nnunet_uq import CalibrationFile, InputError, evaluate, predict_with_uncertainty, rebuild_report
from nnunet_uq.io.evaluation_file import current_evaluation
from nnunet_uq.io.tables import read_table

STORED = sorted(Path(__file__).with_name("stored").glob("format_*"))
OPTIONS = {"device": "cpu", "precision": "fp32", "progress": False}
FIGURES = (
    "volume",
    "volume_low",
    "volume_high",
    "dice_low",
    "inner_volume",
    "outer_volume",
    "review_volume",
    "agreement",
)


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_an_output_folder_opens(stored):
    assert list(rebuild_report(stored / "output").results) == ["phantom"]
    assert read_table(stored / "output" / "cases.csv", key=["case"]).text("basis") == ["proved", "proved"]


def test_an_output_folder_evaluates_as_it_did(stored):
    then = current_evaluation(stored / "output", rebuild_report(stored / "output").results.values())
    now = evaluate(stored / "output", stored / "labels", progress=False)
    assert [row.mean for row in now.summary] == pytest.approx([row.mean for row in then.summary])
    assert now.coverage == then.coverage


def test_a_model_and_its_calibration_give_the_same_figures(stored):
    then = rebuild_report(stored / "output").results["phantom"]
    summary = predict_with_uncertainty(stored / "model", images=stored / "images", **OPTIONS)
    now = summary.results["phantom"]
    assert now.image_digest == then.image_digest
    assert {name: now.traits[name] for name in then.traits} == pytest.approx(then.traits, abs=0.02)
    for new, old in zip(now.structures, then.structures, strict=True):
        assert [getattr(new, name) for name in FIGURES] == pytest.approx(
            [getattr(old, name) for name in FIGURES], rel=0.02
        )


def test_a_calibration_keeps_its_contours_at_a_new_level_and_results_resume(stored, tmp_path):
    then = CalibrationFile.read(stored / "model" / "uq_calibrations" / "default.npz")
    replace(then, level=Fraction(1, 2)).write()
    now = CalibrationFile.read(then.path)
    assert (now.outer_rule, now.cases) == (then.outer_rule, then.cases)
    write_cases(tmp_path, [301], suffix="Ts", shape=(4, 20, 28))
    added = {"images": tmp_path / "imagesTs", "output": stored / "output", "alpha": then.level}
    summary = predict_with_uncertainty(stored / "model", **added, **OPTIONS)
    assert sorted(entry.result.case for entry in summary.worklist) == ["case_301", "phantom"]


def test_results_of_two_contour_rules_do_not_mix(tmp_path):
    stored = shutil.copytree(STORED[0], tmp_path / "stored")
    same_cases = CalibrationFile.read(STORED[1] / "model" / "uq_calibrations" / "default.npz")
    assert same_cases.provenance.identity == rebuild_report(stored / "output").settings.calibration.identity
    with pytest.raises(InputError, match=r"another calibration.*--overwrite"):
        predict_with_uncertainty(
            stored / "model", images=stored / "images", output=stored / "output", calibration=same_cases.path, **OPTIONS
        )
