"""The real cohorts of the studies, and small models trained on them. What a work folder holds already is kept."""

import argparse
import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import tifffile

from nnunet_uq.workflows.workspace import Workspace
from nnunet_uq_conversion import Options, convert_brats

PLAIN, SPU, FIVE_FOLDS = "nnUNetTrainer_10epochs", "SPUNetTrainer_10epochs", "nnUNetTrainer_5epochs"


def hippocampus(source: Path, workspace: Workspace, raw: Path) -> None:
    """Write the Decathlon's hippocampus task with 100 cases in imagesTr and the others in imagesTs."""
    names = sorted(path.name.removesuffix(".nii.gz") for path in (source / "labelsTr").glob("[!.]*.nii.gz"))
    for name, split in _dealt(names, Tr=100, Ts=len(names) - 100):
        for kind, channel in (("images", "_0000"), ("labels", "")):
            (raw / f"{kind}{split}").mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / f"{kind}Tr" / f"{name}.nii.gz", raw / f"{kind}{split}" / f"{name}{channel}.nii.gz")
    _describe(raw, ("anterior", "posterior"), 100, ".nii.gz")


def brats(source: Path, workspace: Workspace, raw: Path) -> None:
    """Write BraTS at half resolution, with half of the cases in imagesTs."""
    convert_brats(source, Options(dataset_id=20, test=0.5, calibration_share=0)).folder.rename(raw)
    for path in raw.glob("*/*.nii.gz"):
        sitk.WriteImage(sitk.ReadImage(str(path))[::2, ::2, ::2], str(path))


def promise12(source: Path, workspace: Workspace, raw: Path) -> None:
    """Write PROMISE12 from arrays of 32 x 128 x 128, halved in-plane. They have no spacing, so they become TIFF."""
    for number, split in _dealt(range(50), Tr=20, Cal=19, Ts=11):
        for kind, channel, stored_as in (("image", "_0000", np.int16), ("label", "", np.uint8)):
            (folder := raw / f"{kind}s{split}").mkdir(parents=True, exist_ok=True)
            voxels = np.load(source / f"{kind}_train{number:02d}.npy")[:, ::2, ::2].astype(stored_as)
            tifffile.imwrite(folder / f"case{number:02d}{channel}.tif", voxels)
            (folder / f"case{number:02d}.json").write_text(json.dumps({"spacing": [1, 1, 1]}))
    _describe(raw, ("gland",), 20, ".tif", overwrite_image_reader_writer="Tiff3DIO")


COHORTS = {
    "hippocampus": (hippocampus, "Dataset004_Hippo", 16),
    "brats": (brats, "Dataset020_BraTS", 8),
    "promise12": (promise12, "Dataset024_Promise", 12),
}
"""For each, its writer, its dataset and its batch size."""


def _dealt(names, **counts):
    names = list(names)
    random.Random(0).shuffle(names)
    return zip(names, [split for split, count in counts.items() for _ in range(count)], strict=True)


def _describe(raw, structures, cases, ending, **more):
    labels = {name: label for label, name in enumerate(("background", *structures))}
    described = {"channel_names": {"0": "MRI"}, "labels": labels, "numTraining": cases, "file_ending": ending}
    (raw / "dataset.json").write_text(json.dumps(described | more))


class Cohort:
    """A planned dataset in a work folder."""

    def __init__(self, name: str, source: Path, work: Path) -> None:
        write, self.dataset, batch = COHORTS[name]
        self.workspace = Workspace(work)
        self.raw = self.workspace.folder("raw", self.dataset)
        os.environ.update(self.workspace.variables)
        if not self.workspace.folder("preprocessed", self.dataset).is_dir():
            write(source, self.workspace, self.raw)
            self.workspace.plan(self.dataset)
            self.workspace.shrink(self.dataset, features=16, changes={"batch_size": batch, "spu_net": {"epochs": 10}})

    def trained(self, trainer: str, folds=(0,)) -> Path:
        """Return the model's folder, after training the folds that it lacks."""
        model = self.workspace.folder("results", self.dataset) / f"{trainer}__nnUNetPlans__2d"
        for fold in folds:
            if not (model / f"fold_{fold}" / "checkpoint_final.pth").is_file():
                self.workspace.train(self.dataset, trainer, fold=fold)
        return model


def study_parser(description: str, studies) -> argparse.ArgumentParser:
    """Return a parser of the command line that the studies share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("study", choices=studies)
    parser.add_argument("data", type=Path, help="the folder of the study's cohort; see docs/results.md")
    parser.add_argument("--work", type=Path, default=Path("build/studies"))
    return parser
