import json
import shutil
import zipfile
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_models import DATASET, bordered_phantom, read_image, small_model, write_cases, write_image

from nnunet_uq import CalibrationFile, InputError, ModelChoice, calibrate, predict_with_uncertainty
from nnunet_uq.conformal.contours import FORMAT_1_RULE
from nnunet_uq.inference.model import Model


def organs(summary):
    return [result.structures[0] for result in summary.results.values()]


def test_bare_commands_find_the_model_and_its_held_out_cases(site, cli):
    printed = cli("calibrate", "--alpha", "0.95")
    assert "24 cases" in printed
    assert "imagesCal" in printed
    assert "organ: outer contour" in printed
    assert "Basis of the bounds: proved" in cli("predict-with-uncertainty")
    assert len(list((site.model / "uq_predictions").glob("case_20*.nii.gz"))) == 4


def test_one_fold_is_calibrated_on_its_validation_cases(site):
    shutil.rmtree(site.raw / "imagesCal")
    stored = calibrate(ModelChoice(folds=[1]), alpha=0.9, progress=False)
    assert [case.name for case in stored.cases] == [f"case_{n:03d}" for n in range(1, 20, 2)]
    summary = predict_with_uncertainty(progress=False)
    assert summary.settings.fingerprint.folds == (1,)
    assert {row.basis for row in organs(summary)} == {"proved"}


def test_several_folds_without_spare_cases_are_scored_out_of_fold(site, cli):
    shutil.rmtree(site.raw / "imagesCal")
    assert "For proved bounds" in cli("calibrate")
    stored = CalibrationFile.read(site.model / "uq_calibrations" / "default.npz")
    alone = calibrate(ModelChoice(folds=[1]), calibration=site.root / "one.npz", progress=False)
    assert len(stored.cases) == 20
    assert stored.cases[1::2] == alone.cases
    assert {row.basis for row in organs(predict_with_uncertainty(progress=False))} == {"empirical"}
    validation = predict_with_uncertainty(validation=True, progress=False)
    assert validation.settings.calibration is None
    assert validation.results["case_001"].structures[0].voxels == alone.cases[0].scores["organ"].voxels
    assert not any(result.seen_in for result in validation.results.values())


def test_training_cases_are_refused_by_name_content_and_patient(site, cli, tmp_path):
    error = cli("calibrate", "-i", site.raw / "imagesTr", "-l", site.raw / "labelsTr", status=2)
    assert "trained on 20 of the calibration cases" in error
    assert "never saw" in error
    table = tmp_path / "table.csv"
    names = [f"case_{n},{'p7' if n == 103 else n}" for n in range(100, 124)]
    table.write_text("\n".join(["case,who", "case_004,P7", *names]))
    assert "case_103 (the patient of case_004)" in cli("calibrate", "--table", table, "--patient", "who", status=2)
    write_image(site.raw / "imagesCal" / "case_100_0000.nii.gz", bordered_phantom(3)[0].astype(float))
    assert "case_100 (a copy of case_003)" in cli("calibrate", status=2)
    assert not list(site.model.glob("uq_calibrations/*"))


def test_a_checkpoint_that_validation_chose_is_not_calibrated_there(site, cli):
    shutil.copy(site.model / "fold_0/checkpoint_final.pth", site.model / "fold_0/checkpoint_best.pth")
    images, labels = write_cases(site.root, [0, 2])
    cli("calibrate", "-f", "0", "-i", images, "-l", labels, "--calibration", "final")
    best = ("calibrate", "-chk", "checkpoint_best.pth")
    assert "or chose this checkpoint on" in cli(*best, "-i", images, "-l", labels, status=2)
    shutil.rmtree(site.raw / "imagesCal")
    assert "validation cases chose this checkpoint" in cli(*best, status=2)
    final = site.model / "fold_0" / "checkpoint_final.pth"
    torch.save(torch.load(final), final.with_name("checkpoint_best.pth"))
    final.with_name("checkpoint_best.pth").replace(final)
    assert "validation cases chose this checkpoint" in cli("calibrate", "-f", "0", status=2)


@pytest.mark.parametrize("moved_to", ["val", "unused"])
def test_a_split_edited_after_training_does_not_clear_a_case(site, cli, moved_to):
    path = site.root / "nnUNet_preprocessed" / DATASET / "splits_final.json"
    splits = json.loads(path.read_text())
    splits[0].setdefault(moved_to, []).append(splits[0]["train"].pop(0))
    path.write_text(json.dumps(splits))
    images, labels = write_cases(site.root, [1])
    assert "trained on 1" in cli("calibrate", "-f", "0", "-i", images, "-l", labels, status=2)


def test_validation_files_of_an_earlier_split_clear_no_case(site, cli):
    path = site.root / "nnUNet_preprocessed" / DATASET / "splits_final.json"
    path.write_text(json.dumps(json.loads(path.read_text())[::-1]))
    images, labels = write_cases(site.root, [0, 1])
    assert "trained on 2" in cli("calibrate", "-f", "0", "-i", images, "-l", labels, status=2)


def test_a_split_file_alone_verifies_nothing(site, cli):
    shutil.rmtree(site.model / "fold_0" / "validation")
    assert "independence not verified" in cli("calibrate")


def test_the_datasets_patients_count_whatever_table_is_given(site, cli, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("case,scanner\n" + "".join(f"case_{n},a\n" for n in range(100, 124)))
    command = ("calibrate", "--table", table, "--by", "scanner")
    cli(*command)
    (site.raw / "cohort.csv").write_text("case,patient\ncase_001,P1\ncase_105,p1\n")
    assert "case_105 (the patient of case_001)" in cli(*command, "--overwrite", status=2)


def test_running_again_checks_for_leaks_again(site, cli):
    write_image(site.raw / "imagesTr" / "case_000_0000.nii.gz", bordered_phantom(100)[0])
    assert "a copy of case_000" in cli("calibrate", "--calibration", site.calibration, status=2)


def test_cases_that_the_split_left_unused_may_calibrate(site, cli):
    write_cases(site.raw, [77], suffix="Tr")
    images, labels = write_cases(site.root, [77])
    assert "Basis of the bounds: proved" in cli("calibrate", "-i", images, "-l", labels)


def test_fold_all_has_no_validation_cases(site, cli):
    shutil.rmtree(site.raw / "imagesCal")
    shutil.copytree(site.model / "fold_0", site.model / "fold_all")
    assert "Fold all has no known validation cases" in cli("calibrate", "-f", "all", status=2)


def test_an_exported_model_is_marked_unverified(site, cli, tmp_path):
    held_out = site.raw.rename(tmp_path / "elsewhere")
    shutil.rmtree(site.root / "nnUNet_preprocessed")
    assert "not known here" in cli("calibrate", "-i", held_out / "imagesCal", "-l", held_out / "labelsCal")
    summary = predict_with_uncertainty(images=held_out / "imagesTs", progress=False)
    assert all(row.basis.startswith("independence not verified") for row in organs(summary))


def test_all_bad_cases_are_listed_and_none_is_dropped(site, cli):
    images, labels = site.raw / "imagesCal", site.raw / "labelsCal"
    (labels / "case_100.nii.gz").unlink()
    write_image(labels / "case_101.nii.gz", read_image(labels / "case_101.nii.gz") * 4)
    write_image(labels / "case_102.nii.gz", read_image(labels / "case_102.nii.gz"), origin=(0, 0, 0))
    write_image(labels / "case_103.nii.gz", read_image(labels / "case_103.nii.gz")[1:])
    (images / "case_104_0000.nii.gz").write_bytes((images / "case_104_0000.nii.gz").read_bytes()[:2000])
    lines = cli("calibrate", status=2).splitlines()
    causes = ["5 case(s)", "no label map", "holds 4, 8", "another origin", "it has size", "cannot be read"]
    for line, cause in zip(lines, causes, strict=True):
        assert cause in line
    assert not list(site.model.glob("uq_calibrations/*"))


def test_a_case_that_occurs_twice_is_refused(site, cli):
    shutil.copy(site.raw / "imagesCal/case_100_0000.nii.gz", site.raw / "imagesCal/case_101_0000.nii.gz")
    assert "case_100, case_101" in cli("calibrate", status=2)


def test_running_again_only_changes_the_level(site, cli, monkeypatch):
    monkeypatch.setattr(Model, "predict", lambda *_, **__: pytest.fail("the network ran"))
    before = CalibrationFile.read(site.calibration)
    cli("calibrate", "--calibration", site.calibration, "--confidence", "0.8", "--joint", "bounds")
    after = CalibrationFile.read(site.calibration)
    assert (float(after.level), after.joint, after.cases) == (0.8, "bounds", before.cases)
    assert calibrate(calibration=site.calibration, progress=False).joint == "bounds"


def test_another_calibration_is_replaced_only_on_request(site, cli):
    before, command = site.calibration.read_bytes(), ("calibrate", "--calibration", site.calibration)
    assert "tolerance 0.05, not 0.01" in cli(*command, "--tolerance", "0.01", status=2)
    assert "mirroring True, not False" in cli(*command, "--disable_tta", status=2)
    (site.raw / "imagesCal" / "case_100_0000.nii.gz").unlink()
    assert "--overwrite" in cli(*command, status=2)
    assert site.calibration.read_bytes() == before
    assert "23 cases" in cli(*command, "--overwrite")


def test_an_interrupted_calibration_resumes_to_the_same_file(site, monkeypatch):
    predict, calls = Model.predict, []

    def interrupted(*arguments, **options):
        calls.append(1)
        if len(calls) == 10:
            raise KeyboardInterrupt
        return predict(*arguments, **options)

    monkeypatch.setattr(Model, "predict", interrupted)
    with pytest.raises(KeyboardInterrupt):
        calibrate(progress=False)
    resumed, unbroken = calibrate(progress=False), CalibrationFile.read(site.calibration)
    assert len(calls) == 25
    assert resumed.cases == unbroken.cases
    np.testing.assert_equal(resumed.groups[""].voxel_scores, unbroken.groups[""].voxel_scores)
    assert [path.name for path in resumed.path.parent.iterdir()] == ["default.npz"]


def test_drafts_that_were_scored_under_another_rule_are_not_resumed(site, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as earlier_release:
        for module in ("conformal.calibration", "workflows.calibrate"):
            earlier_release.setattr(import_module(f"nnunet_uq.{module}"), "OUTER_RULE", FORMAT_1_RULE)
        earlier_release.setattr(CalibrationFile, "write", interrupted)
        with pytest.raises(KeyboardInterrupt):
            calibrate(progress=False)
    assert calibrate(progress=False).cases == CalibrationFile.read(site.calibration).cases


def test_prediction_refuses_a_calibration_made_for_something_else(site, cli):
    command = ("predict-with-uncertainty", "--calibration", site.calibration)
    assert "folds 0 1, not 0" in cli(*command, "-f", "0", status=2)
    assert "step_size 0.5, not 1.0" in cli(*command, "-step_size", "1", status=2)
    plans = (site.model / "plans.json").read_text()
    (site.model / "plans.json").write_text(plans.replace("ZScoreNormalization", "NoNormalization"))
    assert "other plans" in cli(*command, status=2)
    (site.model / "plans.json").write_text(plans)
    shutil.copy(site.model / "fold_0/checkpoint_final.pth", site.model / "fold_1/checkpoint_final.pth")
    error = cli(*command, status=2)
    assert "other weights" in error
    assert "calibrate again" in error
    assert not (site.model / "uq_predictions").exists()


def test_prediction_asks_which_of_several_calibrations(site, cli):
    (site.model / "uq_calibrations").mkdir()
    for name in ("oslo", "bergen"):
        shutil.copy(site.calibration, site.model / "uq_calibrations" / f"{name}.npz")
    assert "nnunet-uq predict-with-uncertainty --calibration bergen" in cli("predict-with-uncertainty", status=2)
    assert "Calibration 'oslo'" in cli("predict-with-uncertainty", "--calibration", "oslo")


def test_several_models_are_listed_ready_to_paste(site, cli):
    small_model(site.root, name="other")
    pasted = cli("calibrate", "--alpha", "0.9", status=2).splitlines()[1].split()
    assert pasted[:4] == ["nnunet-uq", "calibrate", "--alpha", "0.9"]
    cli(*pasted[1:])
    assert str(site.model) in cli("predict-with-uncertainty")
    assert "No model" in cli("calibrate", "-d", "8", status=2)


def test_bad_options_and_an_untrained_model_get_a_cause_and_a_remedy(site, cli):
    assert "use --alpha 0.95" in cli("calibrate", "--alpha", "0.05", status=2)
    assert "For 5 %, use 0.05" in cli("calibrate", "--tolerance", "5", status=2)
    assert "both -i and -l" in cli("calibrate", "-i", site.raw / "imagesCal", status=2)
    assert "SPUNetTrainer" in cli("calibrate", "--views", "8", status=2)
    assert "-device" in cli("calibrate", "-device", "cuda:99", status=2)
    assert "use -f 0 1" in cli("calibrate", "-f", "3", status=2)
    for path in site.model.glob("fold_*/*.pth"):
        path.rename(path.with_name("checkpoint_latest.pth"))
    error = cli("calibrate", status=2)
    assert "is not trained" in error
    assert "nnUNetv2_train" in error


@given(st.data())
def test_a_damaged_file_is_refused_or_reads_the_same(site_template, tmp_path_factory, data):
    whole, path = CalibrationFile.read(site_template / "calibration.npz"), tmp_path_factory.mktemp("bad") / "c.npz"
    content = bytearray(whole.path.read_bytes())
    place = data.draw(st.integers(0, 400) | st.integers(0, len(content) - 1) | st.integers(-400, -1))
    if data.draw(st.booleans()):
        content[place] ^= data.draw(st.integers(1, 255))
    else:
        del content[place:]
    path.write_bytes(content)
    try:
        read = CalibrationFile.read(path)
    except InputError as error:
        assert "damaged" in str(error)
    else:
        assert (read.cases, read.provenance) == (whole.cases, whole.provenance)
        np.testing.assert_equal(read.groups[""].voxel_scores, whole.groups[""].voxel_scores)


def test_the_file_round_trips_without_pickles_and_a_newer_format_is_refused(site):
    stored = CalibrationFile.read(site.calibration)
    replace(stored, path=site.root / "copy.npz").write()
    assert CalibrationFile.read(site.root / "copy.npz").cases == stored.cases
    with np.load(site.calibration, allow_pickle=False) as archive:
        arrays = dict(archive)
    assert len(arrays) == len(zipfile.ZipFile(site.calibration).namelist()) == 4
    record = json.loads(arrays["record"].tobytes()) | {"format_version": 3}
    np.savez(site.calibration, **arrays | {"record": np.frombuffer(json.dumps(record).encode(), np.uint8)})
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        CalibrationFile.read(site.calibration)


def test_groups_get_their_own_guarantees_and_lend_none(site, cli, tmp_path):
    scanners = {n: "Siemens" if n < 120 else "GE" for n in range(100, 124)}
    scanners |= {101: " SIEMENS ", 200: "siemens", 201: "GE", 202: "Canon", 203: ""}
    table = tmp_path / "table.csv"
    table.write_text("Case;Scanner;PSA\n" + "".join(f"case_{n};{name};6,5\n" for n, name in scanners.items()))
    assert "scanner 'siemens', 20 cases" in cli("calibrate", "--table", table, "--by", "scanner")
    assert "is by scanner" in cli("predict-with-uncertainty", "--table", table, "--by", "psa", status=2)
    assert "Add --table" in cli("predict-with-uncertainty", status=2)
    summary = predict_with_uncertainty(table=table, output=site.out, progress=False)
    known, small, unseen, blank = (summary.results[f"case_{n}"].structures[0] for n in range(200, 204))
    assert (known.basis, known.calibration_patients["dice"]) == ("proved", 20)
    assert known.psa_density_low == pytest.approx(6.5 / known.volume_high)
    assert known.psa_density_high == pytest.approx(6.5 / known.volume_low)
    assert "has 4 (enough for level 0.8)" in small.basis
    assert unseen.basis == "withheld: no calibration case has the scanner 'canon'"
    assert small.volume_low is unseen.volume_low is blank.volume_low is unseen.psa_density_low is None
    assert not (site.out / "case_202" / "review.nii.gz").exists()


def test_a_datasets_own_table_counts_patients_without_being_named(site, cli):
    patients = {n: f"p{n // 2}" for n in (*range(100, 124), 200, 201, 202)} | {203: "p50"}
    (site.raw / "cohort.csv").write_text("case,patient\n" + "".join(f"case_{n},{p}\n" for n, p in patients.items()))
    assert "needs 19 calibration patients with a non-empty mask and has 12" in cli("calibrate")
    results = predict_with_uncertainty(alpha=0.9, progress=False).results
    assert results["case_200"].structures[0].basis == "proved"
    assert results["case_203"].structures[0].basis == "withheld: used in calibration"


def test_ignored_voxels_in_label_files_withhold_the_volume(tmp_path):
    model = small_model(tmp_path, labels={"background": 0, "organ": 1, "core": 2, "ignore": 3})
    images, labels = write_cases(tmp_path, range(5))
    partial = sitk.ReadImage(str(labels / "case_000.nii.gz"))
    partial[:, :, 3] = 3
    sitk.WriteImage(partial, str(labels / "case_000.nii.gz"))
    calibrate(model, images=images, labels=labels, alpha=0.8, progress=False)
    (organ,) = organs(
        predict_with_uncertainty(model, images=write_cases(tmp_path, [9], suffix="Ts")[0], progress=False)
    )
    assert list(organ.withheld) == ["volume"]
    assert organ.dice_low > 0
