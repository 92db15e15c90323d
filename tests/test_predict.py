import csv
import errno
import gzip
import json
import os
import shutil
import struct
import sys

import numpy as np
import pytest
import torch
from scipy.ndimage import binary_erosion
from small_models import bordered_phantom, configuration, files_of, read_image, small_model, write_cases, write_image

from nnunet_uq import predict_with_uncertainty
from nnunet_uq.inference.model import Model
from nnunet_uq.io import maps


@pytest.fixture
def predict(site, cli):
    def run(*options, out=site.out, status=0):
        return cli("predict-with-uncertainty", "--calibration", site.calibration, "-o", out, *options, status=status)

    return run


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_output_has_the_documented_files_and_they_agree(site, predict):
    predict()
    per_structure = [
        f"{s}/{m}" for s in ("organ", "core") for m in ("probability", "uncertainty", "set", "inner", "outer")
    ]
    expected = {f"{name}.nii.gz" for name in ("uncertainty", "review", *per_structure)}
    assert {name for name in files_of(site.out / "case_200") if name.endswith(".gz")} == expected
    row = table(site.out / "cases.csv")[1]
    assert ",".join(row) == (
        "case,structure,volume_ml,volume_low_ml,volume_high_ml,dice_low,agreement,review_ml,level,basis,group"
    )
    assert ",".join(table(site.out / "worklist.csv")[0]) == (
        "rank,case,status,worst_structure,reason,atypical_p,calibration"
    )
    assert (row["case"], row["structure"], row["level"], row["basis"]) == ("case_200", "core", "0.95", "proved")
    core = read_image(site.out / "case_200.nii.gz") == 2
    inner, outer, codes = (read_image(site.out / f"case_200/core/{name}.nii.gz") for name in ("inner", "outer", "set"))
    review = read_image(site.out / "case_200/review.nii.gz")
    assert (inner <= core).all()
    assert (core <= outer).all()
    assert inner.sum() < outer.sum()
    np.testing.assert_array_equal(review[core], codes[core] != 1)
    assert float(row["volume_low_ml"]) < float(row["volume_ml"]) == pytest.approx(core.sum() * 0.002)
    stored = json.loads((site.out / "case_200/result.json").read_text())["structures"][1]
    assert stored["dice_low"] - 1e-5 < float(row["dice_low"]) <= stored["dice_low"]


def test_a_case_is_the_same_alone_in_a_batch_and_on_a_second_run(site, predict, tmp_path):
    predict()
    predict(out=tmp_path / "again")
    predict("-i", site.raw / "imagesTs" / "case_202_0000.nii.gz", out=tmp_path / "alone")
    assert files_of(site.out) == files_of(tmp_path / "again")
    assert files_of(site.out / "case_202") == files_of(tmp_path / "alone" / "case_202")
    assert files_of(site.out)["case_202.nii.gz"] == files_of(tmp_path / "alone")["case_202.nii.gz"]


@pytest.mark.parametrize("calibrated", [True, False])
def test_the_worklist_gives_the_written_masks_border_share(site, predict, calibrated):
    predict(*(() if calibrated else ("--calibration", "none")))
    rows = [row for row in table(site.out / "worklist.csv") if "is missing" not in row["reason"]]
    assert len(rows) >= 3
    for row in rows:
        mask = read_image(site.out / f"{row['case']}.nii.gz") == {"organ": 1, "core": 2}[row["worst_structure"]]
        assert f"{1 - binary_erosion(mask, border_value=1)[mask].mean():.0%} of its mask is border" in row["reason"]


def test_without_a_calibration_there_is_still_a_worklist(site, cli):
    assert "nnunet-uq calibrate" in cli("predict-with-uncertainty", "-o", site.out)
    assert [row["rank"] for row in table(site.out / "worklist.csv")] == ["1", "2", "3", "4"]
    assert {(row["dice_low"], row["basis"]) for row in table(site.out / "cases.csv")} == {
        ("", "withheld: no calibration")
    }
    assert not list(site.out.rglob("review*"))
    assert "needs a calibration" in cli("predict-with-uncertainty", "--alpha", "0.9", status=2)


@pytest.mark.parametrize(
    ("options", "count"), [(["--maps", "none"], 0), (["--maps", "summary"], 2), (["--structures", "core"], 7)]
)
def test_choice_of_maps(site, predict, options, count):
    predict(*options)
    assert len(list((site.out / "case_200").rglob("*.nii.gz"))) == count
    assert table(site.out / "cases.csv")[0]["volume_low_ml"]


def test_cases_seen_in_training_or_calibration_get_no_bounds(site, predict, tmp_path):
    images, _ = write_cases(tmp_path, [3, 100, 300])
    for seed in (4, 101):
        write_image(images / f"renamed {seed}.nii.gz", bordered_phantom(seed)[0])
    predict("-i", images)
    assert {row["case"]: (row["basis"], bool(row["dice_low"])) for row in table(site.out / "cases.csv")} == {
        "case_003": ("withheld: used in training", False),
        "renamed 4": ("withheld: used in training", False),
        "case_100": ("withheld: used in calibration", False),
        "renamed 101": ("withheld: used in calibration", False),
        "case_300": ("proved", True),
    }
    assert [path.parts[-3] for path in site.out.rglob("outer.nii.gz")] == ["case_300"] * 2


def test_training_patients_and_copies_are_recognised_without_the_calibrations_help(site, predict, cli, tmp_path):
    rows = "".join(f"case_{n},{n % 199}\n" for n in (200, 201, 202, 203))
    (tmp_path / "table.csv").write_text(f"case,patient\ncase_007,1\n{rows}")
    predict("--table", tmp_path / "table.csv")
    assert [row["case"] for row in table(site.out / "worklist.csv") if row["status"] == "used in training"] == [
        "case_200"
    ]
    shutil.copy(site.raw / "imagesTr" / "case_001_0000.nii.gz", site.raw / "imagesTs" / "renamed.nii.gz")
    assert "trained on renamed" in cli("predict-with-uncertainty")


def test_users_files_survive_a_retry_and_a_removed_failure_is_forgotten(site, predict):
    images = site.raw / "imagesTs"
    (images / "bad_0000.nii.gz").write_bytes(b"")
    predict(status=1)
    (site.out / "bad.nii.gz").write_bytes(b"drawn by a reader")
    assert "did not write" in predict(status=2)
    (site.out / "case_200.nii.gz").rename(site.out / "case_200" / "core" / "corrected.nii.gz")
    (images / "bad_0000.nii.gz").unlink()
    predict()
    assert (site.out / "case_200" / "core" / "corrected.nii.gz").exists()
    assert (site.out / "bad.nii.gz").read_bytes() == b"drawn by a reader"
    assert len(table(site.out / "worklist.csv")) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such file names")
def test_a_name_that_is_not_utf8_and_a_lack_of_memory_fail_only_their_case(site, predict, monkeypatch):
    shutil.copy(site.raw / "imagesTs" / "case_200_0000.nii.gz", site.raw / "imagesTs" / os.fsdecode(b"Ren\xe9.nii.gz"))
    write_image(site.raw / "imagesTs" / "large.nii.gz", bordered_phantom(1, (9, 20, 28))[0])
    original = Model.predict

    def greedy(model, image, **options):
        torch.empty(2**50 if image.voxels.shape[1] == 10 else 0)
        return original(model, image, **options)

    monkeypatch.setattr(Model, "predict", greedy)
    printed = predict(status=1)
    for line in ("4 case(s) predicted", "Ren_: Its path is not valid UTF-8", "large: It does not fit in memory"):
        assert line in printed


def test_corrupted_cases_rank_first_and_are_marked(site, predict):
    image, random = bordered_phantom(300)[0], np.random.default_rng(0)
    inside = image > 0
    write_image(site.raw / "imagesTs/noisy.nii.gz", inside * (image + random.normal(0, 400, image.shape)))
    write_image(site.raw / "imagesTs/inverted.nii.gz", inside * (1500 - image))
    printed = predict()
    worklist = table(site.out / "worklist.csv")
    assert {(row["case"], row["status"]) for row in worklist[:2]} == {("noisy", "atypical"), ("inverted", "atypical")}
    assert "of 6; 0.2 are expected by chance" in printed


def test_a_shifted_batch_is_told_to_calibrate_for_itself(site, predict, tmp_path):
    images, _ = write_cases(tmp_path, range(300, 312), shape=(6, 34, 44))
    assert "--calibration SITE" in predict("-i", images)


def test_each_bad_case_fails_by_itself(tmp_path, cli):
    model = small_model(tmp_path, configuration(channels=2))
    images, _ = write_cases(tmp_path, range(10), channels=2)
    image = bordered_phantom(0)[0]
    whole = (images / "case_001_0001.nii.gz").read_bytes()
    (images / "case_001_0001.nii.gz").write_bytes(whole[: len(whole) // 2])
    write_image(images / "case_002_0000.nii.gz", np.where(image > 700, np.nan, image))
    for channel in (0, 1):
        write_image(images / f"case_003_000{channel}.nii.gz", np.full_like(image, 7))
        write_image(images / f"case_007_000{channel}.nii.gz", image, spacing=(2, 9000, 9000))
    (images / "case_004_0001.nii.gz").unlink()
    write_image(images / "case_005_0001.nii.gz", image, origin=(0, 0, 0))
    header = bytearray(write_image(tmp_path / "plain.nii", image).read_bytes())
    struct.pack_into("<3h", header, 42, 30000, 30000, 30000)
    (images / "case_006_0000.nii.gz").write_bytes(gzip.compress(header))
    shutil.copy(images / "case_008_0000.nii.gz", images / "case_008_0002.nii.gz")

    printed = cli("predict-with-uncertainty", "-m", model, "-i", images, "-o", tmp_path / "out", status=1)
    causes = {
        "case_001": "case_001_0001.nii.gz cannot be read",
        "case_002": "NaN",
        "case_003": "constant",
        "case_004": "A channel is missing. Add case_004_0001.nii.gz (T2)",
        "case_005": "not on the grid",
        "case_006": "claims 27,000,000,000,000 voxels",
        "case_007": "Check the spacing",
        "case_008": "case_008_0002.nii.gz fits none",
    }
    worklist = table(tmp_path / "out" / "worklist.csv")
    for row, (name, cause) in zip(worklist, causes.items(), strict=False):
        assert (row["case"], row["status"]) == (name, "failed")
        assert cause in row["reason"]
        assert f"{name}: {row['reason']}" in printed
    assert sorted(path.name for path in (tmp_path / "out").glob("*.nii.gz")) == ["case_000.nii.gz", "case_009.nii.gz"]
    write_cases(tmp_path, range(8), channels=2)
    (images / "case_008_0002.nii.gz").unlink()
    assert "10 case(s)" in cli("predict-with-uncertainty", "-m", model, "-i", images, "-o", tmp_path / "out")


def test_non_finite_logits_fail_the_case_and_stop_a_calibration(site, cli):
    path = site.model / "fold_1" / "checkpoint_final.pth"
    checkpoint = torch.load(path)
    next(iter(checkpoint["network_weights"].values())).fill_(torch.nan)
    torch.save(checkpoint, path)
    assert "case_200: The network gave NaN" in cli("predict-with-uncertainty", "--measure", "view-entropy", status=1)
    assert "24 case(s) need fixing" in cli("calibrate", status=2)


def test_finished_cases_are_kept_with_any_corrections(site, predict, monkeypatch):
    predict()
    (site.out / "case_200.nii.gz").write_bytes(b"corrected by a reader")
    before = files_of(site.out)
    monkeypatch.setattr(Model, "predict", lambda *_, **__: pytest.fail("the network ran"))
    predict()
    predict("--overwrite")
    assert files_of(site.out) == before


def test_other_settings_or_inputs_are_never_mixed_in(site, predict, cli):
    predict()
    before = files_of(site.out)
    assert "level 0.95 (joint: none), not 0.9" in predict("--alpha", "0.9", status=2)
    assert "measure entropy, not variance" in predict("--measure", "variance", status=2)
    assert "another calibration" in cli("predict-with-uncertainty", "-o", site.out, status=2)
    one = site.raw / "imagesTs" / "case_200_0000.nii.gz"
    assert "other cases" in predict("--alpha", "0.9", "--overwrite", "-i", one, status=2)
    write_image(one, bordered_phantom(999)[0])
    assert "case_200 from other images" in predict(status=2)
    assert files_of(site.out) == before
    one.write_bytes(b"now broken")
    predict("--alpha", "0.9", "--overwrite", "--maps", "none", status=1)
    assert {row["level"] for row in table(site.out / "cases.csv")} == {"0.9"}
    assert sorted(path.name for path in site.out.rglob("*.nii.gz")) == [f"case_20{n}.nii.gz" for n in (1, 2, 3)]


def test_what_we_did_not_write_is_never_replaced(site, predict):
    before = files_of(site.root)
    assert "holds input files" in predict("--overwrite", out=site.raw / "imagesTs", status=2)
    assert "did not write" in predict("--overwrite", out=site.raw / "labelsTs", status=2)
    assert "did not write" in predict("--overwrite", out=site.model, status=2)
    assert files_of(site.root) == before


def test_a_full_disk_loses_nothing(site, predict, tmp_path, monkeypatch):
    predict(out=tmp_path / "unbroken")
    compress, written = maps.compress, []

    def filling_up(path):
        written.append(path)
        if len(written) == 30:
            raise OSError(errno.ENOSPC, "No space left on device")
        compress(path)

    monkeypatch.setattr(maps, "compress", filling_up)
    assert "No space left" in predict(status=2)
    assert not (site.out / "case_202.nii.gz").exists()
    assert (site.out / "case_201.nii.gz").exists()
    predict()
    assert files_of(site.out) == files_of(tmp_path / "unbroken")


def test_parts_merge_into_the_result_of_one_run(site, predict, cli, tmp_path):
    predict(out=tmp_path / "whole")
    for part in (1, 0, 2):
        predict("-num_parts", 3, "-part_id", part)
    for name in ("cases.csv", "worklist.csv", "shift.json", "report.html"):
        (site.out / name).unlink()
    assert "4 case(s)" in cli("report", site.out)
    assert files_of(site.out) == files_of(tmp_path / "whole")
    assert "-part_id" in predict("-num_parts", 3, "-part_id", 3, status=2)
    assert "no results" in cli("report", tmp_path, status=2)


def test_the_report_can_be_skipped_and_added_later(site, predict):
    predict("--no-report")
    assert not [*site.out.glob("report.html"), *site.out.rglob("pictures.js")]
    assert "report.html" in predict("--overwrite")
    assert len(list(site.out.rglob("pictures.js"))) == 4
    assert "case_203" in (site.out / "report.html").read_text(encoding="utf-8")


def test_a_table_must_list_every_case(site, predict, tmp_path):
    (tmp_path / "table.csv").write_text("case,psa\ncase_200,4\n201,5\n")
    assert "no row for case_201" in predict("--table", tmp_path / "table.csv", status=2)


def test_accents_match_however_they_are_encoded(site, predict, tmp_path):
    image = write_image(tmp_path / "in" / "Zoe\u0308.nii.gz", bordered_phantom(300)[0])
    (tmp_path / "table.csv").write_text("case,psa\nZo\u00eb,4\n", encoding="utf-8")
    predict("-i", image, "--table", tmp_path / "table.csv")
    row = table(site.out / "cases.csv")[0]
    assert float(row["psa_density"]) == pytest.approx(4 / float(row["volume_ml"]), rel=1e-4)


def test_python_api_reports_failures(site):
    (site.raw / "imagesTs" / "case_200_0000.nii.gz").write_bytes(b"")
    summary = predict_with_uncertainty(site.model, output=site.out, progress=False)
    assert list(summary.failed) == ["case_200"]
    assert sorted(summary.results) == ["case_201", "case_202", "case_203"]
