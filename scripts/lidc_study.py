"""Cross-validate the nodules preset on LIDC crops, beside MONAI's 3-D ResNet and the diameter.

    python scripts/lidc_study.py CROPS_FOLDER [--time 10m] [--folds 5] [key=value ...]

labels.csv must also have diameter_mm. Both models get the same folds, inputs, loss and time. A
crop's depth follows its nodule's size and so leaks the label; the bands hold it nearly fixed.
Repeating the command resumes.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from peers import command, parameters
from torch import Tensor

from ocnode.classification.screening import auc, intervals
from ocnode.datamodules.ct.sources import find_sources
from ocnode.training.folder import RunFolder

MODELS = {
    "ode": ("trainer.max_steps=600",),  # the preset's, which may end before the time does
    "resnet": ("model=peers.ScreeningResNetTask", "optimizer=adam", "model.optimizer.lr=0.001"),
}
RIVALS = ("resnet", "diameter_mm", "depth_mm")
BANDS = (0, 7, 10, 14, 20, np.inf)  # of depth, in millimetres


def depths(folder: Path) -> dict[str, float]:
    volumes = {source.path.name: source.read()[0] for source in find_sources(folder)}
    return {name: abs(v.affine[2, :3]) @ v.voxels.shape for name, v in volumes.items()}


def compare(table: pd.DataFrame, resamples: int) -> list[str]:
    """Each score's AUC and the ODE's lead over each rival, with paired 95% intervals."""
    scores = {name: torch.tensor(table[name].to_numpy()) for name in ("ode", *RIVALS)}
    labels = torch.tensor(table["label"].to_numpy())

    def measure(places: Tensor) -> dict[str, float]:
        areas = {name: auc(score[places], labels[places]) for name, score in scores.items()}
        return areas | {f"lead {name}": areas["ode"] - areas[name] for name in RIVALS}

    ends = intervals(measure, table["patient_id"].to_numpy(str), resamples)
    return [
        f"{value:.4f} ({ends[f'{name}_low']:.3f}, {ends[f'{name}_high']:.3f})"
        for name, value in measure(torch.arange(len(table))).items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of the crops and labels.csv")
    parser.add_argument("--time", default="10m", help="of training, for each fold of each model")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--resamples", type=int, default=2000)
    parser.add_argument("--out", type=Path, default=Path("runs/lidc-study"))
    options, keys = parser.parse_known_args()

    table = pd.read_csv(options.data / "labels.csv").set_index("file")
    table["depth_mm"] = pd.Series(depths(options.data))
    sizes = []
    for name, own in MODELS.items():
        run = options.out / name
        shared = (f"data.path={options.data}", f"trainer.max_time={options.time}", *keys)
        folds = ("--folds", options.folds, f"run_dir={run}")
        command("crossvalidate", "--preset", "nodules", *own, *shared, *folds)
        table[name] = pd.read_csv(run / "records/predictions.csv", index_col="file")["probability"]
        results = [RunFolder(fold).read_result() for fold in run.glob("data.fold=*")]
        seconds, area = np.mean([(x["seconds"], x["metrics"]["test/auc"]) for x in results], 0)
        size = parameters(next(run.glob("data.fold=*")))
        sizes.append(f"{name}: {size:,} parameters; a fold takes {seconds:.0f} s, AUC {area:.4f}")

    heads = ["Depth, mm", "Crops (malignant)", "ode", *RIVALS, *(f"ode − {x}" for x in RIVALS)]
    print(*sizes, sep="\n")
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    bands = table.groupby(pd.cut(table["depth_mm"], BANDS, right=False), observed=True)
    for band, part in [("all", table), *bands]:
        cells = [band, f"{len(part)} ({part['label'].sum()})", *compare(part, options.resamples)]
        print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
