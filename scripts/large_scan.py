"""The peak memory of training on a 512 × 512 × 300 scan, and the time to predict it from DICOM.

    python scripts/large_scan.py CHEST_SERIES [--only fit|predict]

The scan is constructed: a real chest's DICOM series, interpolated to 300 slices. It shares its
batch with a thin slab, and other slabs stand in for validation and test data. Linux only.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np
import pandas as pd
import pydicom
from pydicom.uid import generate_uid

from ocnode.datamodules.ct.sources import find_sources
from ocnode.datamodules.ct.volumes import FLIP

SLICES = 300
PARTS = ("train", "train", "validation", "validation", "test", "test")


def construct(chest: Path, folder: Path) -> None:
    (source,) = find_sources(chest)
    (voxels, affine), files, _ = source.read()
    (folder / "large").mkdir(parents=True)
    dataset = pydicom.dcmread(files[0])
    dataset.RescaleSlope, dataset.RescaleIntercept = 1, 0
    dataset.SeriesInstanceUID = generate_uid()
    for number, place in enumerate(np.linspace(0, len(files) - 1, SLICES)):
        below = min(int(place), len(files) - 2)
        plane = voxels[..., below : below + 2] @ [below + 1 - place, place - below]
        dataset.set_pixel_data(plane.T.round().astype(np.int16), "MONOCHROME2", 16)
        dataset.ImagePositionPatient = (FLIP @ affine @ [0, 0, place, 1])[:3].round(4).tolist()
        dataset.save_as(folder / "large" / f"{number:03}.dcm")
    names = ["large", *(f"{number}.nii" for number in range(1, len(PARTS)))]
    for at, name in enumerate(names[1:], len(files) // 2):
        nibabel.save(nibabel.Nifti1Image(voxels[..., at : at + 3], affine), folder / name)
    table = {"file": names, "patient_id": names, "label": [1, 0] * 3, "split": PARTS}
    pd.DataFrame(table).to_csv(folder / "labels.csv", index=False)


def measured(*arguments: object) -> str:
    """Run `ocnode` with an empty cache."""
    with TemporaryDirectory() as cache:
        start, words = time.monotonic(), map(str, [*arguments, f"data.cache={cache}"])
        process = subprocess.Popen([sys.executable, "-m", "ocnode", *words])
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
    if status:
        sys.exit(1)
    return f"{arguments[0]}: {seconds:.0f} s, with a peak of {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("chest", type=Path, help="the folder of a 512 × 512 DICOM series")
    parser.add_argument("--only", choices=("fit", "predict"))
    parser.add_argument("--out", type=Path, default=Path("runs/large-scan"))
    options = parser.parse_args()

    scans, run, out = (options.out / name for name in ("scans", "run", "large.csv"))
    if not scans.exists():
        construct(options.chest, scans)
    if options.only != "predict":
        if run.exists():
            parser.error(f"{run} exists, so nothing would be trained. Choose another --out")
        keys = (f"data.path={scans}", "data.split=split", "trainer.max_steps=2", f"run_dir={run}")
        print(measured("fit", "--preset", "nlst", *keys))
    if options.only != "fit":
        print(measured("predict", "--run", run, f"data.path={scans / 'large'}", "--out", out))
        print(len(pd.read_csv(out.with_name("large-report") / "cubes.csv")), "cubes")


if __name__ == "__main__":
    main()
