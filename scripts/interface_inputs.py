"""Random inputs of any size for each task, and the calls that users make of its model."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import torch
from PIL import Image
from torchdiffeq import odeint

RNG = np.random.default_rng(0)


@dataclass
class Case:
    keys: list[str]  # of `fit`
    new: Path | None  # what `predict` reads
    calls: dict[str, tuple[Callable, int]]  # functions of (model, n), each with its largest n
    commands: dict[str, list[str]] = field(default_factory=dict)  # beyond those of every task


def table(folder: Path, size: int) -> Case:
    file = write_rows(folder / "rows.csv", size)
    calls = {"predict": (lambda model, n: model.predict(torch.rand(n, 9)), 10**6)}
    return Case([f"data.path={file}", "data.target=x0"], file, calls)


def density(folder: Path, size: int) -> Case:
    file = write_rows(folder / "rows.csv", size)
    calls = {
        "log_prob": (lambda model, n: model.log_prob(_rows(n)), 10**6),
        "sample": (lambda model, n: model.sample(n), 10**6),
        "to_base": (lambda model, n: model.to_base(_rows(n)), 10**5),
        "from_base": (lambda model, n: model.from_base(torch.randn(n, 10)), 10**5),
    }
    sample = ["-n", str(size), "--out", str(folder / "samples.csv")]
    return Case([f"data.path={file}", "model.bypass=false"], file, calls, {"sample": sample})


def series(folder: Path, size: int) -> Case:
    t = np.arange(size) / 10
    frame = pd.DataFrame({"t": t, "a": np.sin(t), "b": np.cos(t)})
    frame.to_csv(file := folder / "rows.csv", index=False)

    def simulate(model: torch.nn.Module, rows: int, series: int) -> None:
        model.simulate(np.arange(rows + 1) / 10, torch.tensor([[0.0, 1.0]]).expand(series, 2))

    def with_torchdiffeq(model: torch.nn.Module, rows: int) -> None:
        z, weights = torch.tensor([[0.0], [1.0]]), model.law.weights(model.scales)
        times = torch.arange(rows + 1) / 10 / weights.unit
        odeint(lambda t, z: model.law.rate(t, z, z[:0], weights), z, times, method="rk4")

    calls = {
        "the same law on torchdiffeq, rows": (with_torchdiffeq, 10**4),
        "simulate, rows": (lambda model, n: simulate(model, n, 1), 10**6),
        "simulate, series of 100 rows": (lambda model, n: simulate(model, 100, n), 10**4),
    }
    return Case([f"data.path={file}", "data.time=t"], file, calls)


def images(folder: Path, size: int) -> Case:
    for at in range(size):
        (place := folder / "pictures" / "ab"[at % 2]).mkdir(parents=True, exist_ok=True)
        pixels = RNG.integers(256, size=(48, 48, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(place / f"{at}.png")
    calls = {"predict_proba": (_classify, 10**4)}
    return Case([f"data.path={folder / 'pictures'}"], folder / "pictures", calls)


def nodules(folder: Path, size: int) -> Case:
    (crops := folder / "crops").mkdir()
    names = [f"{at}.nii" for at in range(size)]
    for name in names:
        voxels = RNG.integers(-1000, 400, (32, 32, 32), np.int16)
        nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), crops / name)
    labels = pd.DataFrame({"file": names, "patient_id": names, "label": np.arange(size) % 2})
    labels.to_csv(crops / "labels.csv", index=False)
    keys = [f"data.path={crops}", f"data.cache={folder / 'cache'}"]
    return Case(keys, crops, {"predict_proba": (_classify, 1000)})


def mnist_flow(folder: Path, size: int) -> Case:
    for part, count in {"train": size, "t10k": size // 6}.items():
        pixels = RNG.integers(256, size=(count, 28, 28), dtype=np.uint8)
        labels = (np.arange(count) % 10).astype(np.uint8)
        for kind, array in ("images-idx3", pixels), ("labels-idx1", labels):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            content = gzip.compress(header + array.tobytes(), compresslevel=0)
            (folder / f"{part}-{kind}-ubyte.gz").write_bytes(content)
    calls = {"generate": (lambda model, n: model.generate(n, context="3"), 10**4)}
    return Case([f"data.path={folder}", "model.autoencoder_steps=50"], None, calls)


def agents(folder: Path, size: int) -> Case:
    angles = 2 * np.pi * np.arange(size) / size
    starts = size * np.stack([np.cos(angles), np.sin(angles)], 1)
    scene = f"starts: {starts.tolist()}\ntargets: {(-starts).tolist()}\nradius: 0.4"
    (folder / "scene.yaml").write_text(scene)
    np.save(folder / "starts.npy", starts.reshape(1, -1).repeat(100, 0))
    calls = {
        "control": (lambda model, n: model.control(0.0, model.problem.sample(n)), 10**6),
        "value": (lambda model, n: model.value(0.0, model.problem.sample(n)), 10**6),
        "simulate": (lambda model, n: model.simulate(model.problem.sample(n)), 1000),
    }
    export = {"export": ["--out", str(folder / "controller.onnx")]}
    keys = [f"data.path={folder / 'scene.yaml'}", "model.gap_starts=0"]
    return Case(keys, folder / "starts.npy", calls, export)


# The size of each task's smaller input: rows, pictures, crops or agents.
SIZES = {
    table: 100_000,
    density: 100_000,
    series: 10_000,
    images: 300,
    nodules: 100,
    mnist_flow: 6000,
    agents: 2,
}


def write_rows(file: Path, size: int) -> Path:
    pd.DataFrame(_rows(size)).add_prefix("x").to_csv(file, index=False, float_format="%.6f")
    return file


def _rows(n: int) -> np.ndarray:
    return RNG.gamma(3, size=(n, 10)).cumsum(1)


def _classify(model: torch.nn.Module, n: int) -> None:
    model.predict_proba(torch.rand(1, *model.shape).expand(n, *model.shape))
