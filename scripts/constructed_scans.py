"""Whether patient labels alone teach the model where the malignant nodule is, on constructed scans.

    python scripts/constructed_scans.py CROPS_FOLDER CHEST --side right [--ratio 1.2] [key=value]

Each scan is a block of one real lung with three LIDC crops blended in. A positive scan has a
malignant nodule and two benign ones of similar diameter; its negative twin has three benign ones.
No patient's crops are in two parts of the split. All scans share the one lung, which must be the
`--side` of CHEST that has no tumour. Repeating the command resumes.

Training begins on a primer: smaller scans, with decoys of any size, cut so that each crop lies near
the middle of one of four cubes. They too have only a label each. `--primer-steps 0` leaves it out.
The model is also tested on scans whose decoys may be half or twice as large.
"""

import argparse
from functools import cache
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from peers import command
from scipy import ndimage

from ocnode.classification.samples import Samples
from ocnode.classification.screening import intervals
from ocnode.datamodules.ct.preparation import Preparation
from ocnode.datamodules.ct.sources import find_sources
from ocnode.datamodules.splits import PARTS
from ocnode.datamodules.strata import stratified_parts
from ocnode.training.folder import RunFolder

SPACING, CUBE, CROPS = 1.25, 24, 3
BLOCK = np.array([60, 60, 36])
QUARTERS = np.array([(x, y, 18) for x in (18, 42) for y in (18, 42)])  # the primer's cubes' centres
PRIMER, JITTER = np.s_[6:54, 6:54, 6:30], 4
RADIUS, FEATHER = 15.5, 3.0  # of the window through which a crop is blended, in millimetres
PLACE = ["x_mm", "y_mm", "z_mm"]


class Lung:
    """One lung of a real chest, and the voxels at which a nodule would lie inside it."""

    def __init__(self, chest: Path, side: str) -> None:
        (source,) = find_sources(chest)
        scan = Preparation(SPACING, CUBE, "lungs")(source.read()[0], chest)
        middle = int(scan.points[:, 0].float().mean())
        voxels, near = scan.voxels.numpy(), np.zeros(scan.voxels.shape, bool)
        near[tuple(scan.points.numpy().clip(max=np.array(near.shape) - 1).T)] = True
        inside = near & (ndimage.uniform_filter((voxels < -500).astype(np.float32), 12) > 0.9)
        half = slice(middle) if side == "left" else slice(middle, None)
        self.voxels, self.sites = voxels[half], np.argwhere(inside[half])

    def block(self, rng: Generator, is_primer: bool) -> tuple[np.ndarray, np.ndarray]:
        """A block, and sites in it of which no cube holds two."""
        for _ in range(10_000):
            corner = (rng.choice(self.sites) - BLOCK // 2).clip(0, self.voxels.shape - BLOCK)
            free, chosen = self.sites - corner, []
            free = free[((free >= CUBE // 2) & (free <= BLOCK - CUBE // 2)).all(1)]
            if is_primer:
                free = free[(abs(free[:, None] - QUARTERS).max(2) <= JITTER).any(1)]
            while len(free) and len(chosen) < CROPS:
                chosen.append(rng.choice(free))
                free = free[abs(free - chosen[-1]).max(1) >= CUBE - 2 * JITTER * is_primer]
            if len(chosen) == CROPS:
                region = tuple(map(slice, corner, corner + BLOCK, strict=True))
                return self.voxels[region].astype(np.float32), rng.permutation(chosen)
        raise SystemExit(f"The lung has no room for {CROPS} crops.")


def blend(block: np.ndarray, crop: np.ndarray, site: np.ndarray) -> None:
    """Only what is denser than the lung shows, so a crop's padding and depth leave no edge."""
    offsets = np.indices(crop.shape) - (CUBE - 1) / 2
    window = ((RADIUS - SPACING * np.linalg.norm(offsets, axis=0)) / FEATHER).clip(0, 1)
    region = block[tuple(map(slice, site - CUBE // 2, site + CUBE // 2, strict=True))]
    region += window * (crop - region).clip(min=0)


def matched_sets(crops: pd.DataFrame, ratio: float) -> list[tuple[int, pd.Index]]:
    """Each malignant crop that has enough benign ones of its size, with those."""
    benign, sets = crops[crops["label"] == 0], []
    for row, diameter in crops["diameter_mm"][crops["label"] == 1].items():
        similar = benign.index[benign["diameter_mm"].between(diameter / ratio, diameter * ratio)]
        if len(similar) >= CROPS:
            sets.append((row, similar))
    return sets


def construct(options: argparse.Namespace, folder: Path, ratio: float, counts: list[int]) -> None:
    """Write the scans, labels.csv with a label for each, and sites.csv, which no training reads."""
    crops, rng = pd.read_csv(options.crops / "labels.csv"), np.random.default_rng(0)
    labels, patients = crops["label"].to_numpy(), crops["patient_id"].to_numpy(str)
    parts = stratified_parts(Samples(labels, labels, labels, patients), None, (0.15, 0.25), 0)
    sources = {source.path.name: source for source in find_sources(options.crops)}
    lung, centred = Lung(options.chest, options.side), Preparation(SPACING, CUBE, "centre")

    @cache
    def cube(name: str) -> np.ndarray:
        return centred(sources[name].read()[0], sources[name].path).voxels.numpy()

    scans, sites, is_primer = [], [], folder.name == "primer"
    for number, (part, pairs) in enumerate(zip(PARTS, counts, strict=True)):
        (folder / part).mkdir(parents=True, exist_ok=True)
        sets = matched_sets(crops[parts == number], ratio)
        for count in range(2 * pairs):
            (malignant, similar), label = sets[count // 2 % len(sets)], count % 2
            rows = [malignant] * label + list(rng.choice(similar, CROPS - label, replace=False))
            name, (block, places) = f"{part}/{count:04}.nii", lung.block(rng, is_primer)
            for (_, crop), place in zip(crops.loc[rows].iterrows(), places, strict=True):
                mirrored = tuple(np.flatnonzero(rng.random(3) < 0.5))
                blend(block, np.flip(cube(crop["file"]), mirrored), place)
                lps = dict(zip(PLACE, SPACING * (place - 0.5) * [-1, -1, 1], strict=True))
                sites.append({"scan": name, **crop, **lps})
            block, affine = block[PRIMER] if is_primer else block, np.diag([SPACING] * 3 + [1])
            nibabel.save(nibabel.Nifti1Image(block.round().astype(np.int16), affine), folder / name)
            scans.append({"file": name, "patient_id": name, "label": label, "split": part})
    pd.DataFrame(sites).to_csv(folder / "sites.csv", index=False)
    pd.DataFrame(scans).to_csv(folder / "labels.csv", index=False)


def report(sites: pd.DataFrame, tops: pd.DataFrame) -> None:
    """A hit is a top cube that holds the malignant nodule's centre, and so holds no decoy's."""
    malignant = sites[sites["scan"].str.startswith("test/") & (sites["label"] == 1)]
    top = tops.set_index("test/" + tops["file"]).loc[malignant["scan"], PLACE].to_numpy()
    largest = sites.loc[sites.groupby("scan")["diameter_mm"].idxmax()].set_index("scan")["label"]
    hits = {
        "Top cube": abs(top - malignant[PLACE].to_numpy()).max(1) < CUBE * SPACING / 2,
        "Largest nodule": largest[malignant["scan"]].to_numpy() == 1,
    }

    def measure(places: torch.Tensor) -> dict[str, float]:
        return {name: hit[places.numpy()].mean() for name, hit in hits.items()}

    ends = intervals(measure, malignant["patient_id"].to_numpy(str), 2000)
    print(
        f"\n{len(malignant)} constructed positive test scans, with {malignant['file'].nunique()} "
        "different malignant nodules. Intervals resample their patients.\n\n"
        "| Pick | On the malignant nodule | 95% interval |\n|---|--:|--:|"
    )
    for name, hit in hits.items():
        print(
            f"| {name} | {hit.mean():.0%} | {ends[name + '_low']:.0%}–{ends[name + '_high']:.0%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("crops", type=Path, help="a folder with a labels.csv that has diameter_mm")
    parser.add_argument("chest", type=Path, help="a whole chest CT")
    parser.add_argument("--side", required=True, choices=("left", "right"), help="the patient's")
    parser.add_argument("--ratio", type=float, default=1.2, help="of diameters in a scan, at most")
    parser.add_argument("--pairs", type=int, nargs=3, default=(600, 50, 150), help="in each part")
    parser.add_argument("--steps", type=int, default=200, help="of training")
    parser.add_argument("--primer-steps", type=int, default=700)
    parser.add_argument("--out", type=Path, default=Path("runs/constructed"))
    options, keys = parser.parse_known_args()

    kinds = {
        "primer": (np.inf, [*options.pairs[:2], 5]),
        "matched": (options.ratio, options.pairs),
        "loose": (2.0, [0, 0, options.pairs[2]]),
    }
    for name, kind in kinds.items():
        if not (options.out / name / "labels.csv").exists():
            construct(options, options.out / name, *kind)

    def fit(name: str, steps: int, *own: str) -> Path:
        data = (f"data.path={options.out / name}", "data.split=split", "data.lungs=false")
        data += (f"data.cache={options.out / 'cache'}", "data.augment.mirror=[0,1,2]")
        # A scan pays for all its cubes, so the network is coarser than the preset's.
        model = ("model.stride=3", "model.steps=2", "model.step_spread=0", "data.batch_size=16")
        run, budget = options.out / f"{name}-run", f"trainer.max_steps={steps}"
        budget += f" trainer.val_check_interval={max(steps // 5, 1)}"
        command(
            "fit", "--preset", "nlst", *data, *model, *budget.split(), *own, *keys, f"run_dir={run}"
        )
        return run

    start = []
    if options.primer_steps:
        cubes = (f"data.stride={CUBE}", "data.augment.shift=0", "model.leaders=4")
        primed = fit("primer", options.primer_steps, *cubes, "model.optimizer.lr=0.01")
        start = [f"init_from={primed}"]
    run = fit("matched", options.steps, "model.optimizer.lr=0.003", *start)
    print(f"\nAUC on matched test scans: {RunFolder(run).read_result()['metrics']['test/auc']:.3f}")
    for name in ("matched", "loose"):
        scans, tops = options.out / name, options.out / f"{name}.csv"
        command("predict", "--run", run, f"data.path={scans / 'test'}", "--out", tops)
        print(f"\nDecoys within a factor of {kinds[name][0]}:")
        report(pd.read_csv(scans / "sites.csv"), pd.read_csv(tops))


if __name__ == "__main__":
    main()
