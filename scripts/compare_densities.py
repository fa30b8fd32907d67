"""Compare `--preset density` with a Gaussian mixture and zuko's MAF and NSF, at equal time.

    python scripts/compare_densities.py ../shared/data/tabular/CASP.csv --exclude FA_ENPR

Every method gets the rows, dequantisation and scaling of our run, and is scored in the table's
units. Ours has default settings, and its time includes validation. The peers' validation is free,
and picks the mixture's size and the flows' weights.
"""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import zuko
from sklearn.mixture import GaussianMixture
from torch import Tensor

import ocnode
from ocnode.datamodules.table import Table
from ocnode.memory import keep_freed_memory
from ocnode.training.batches import seeded

BATCH = 512
CHECKS = 20
# Transforms, width and lr: for each flow, the better of these two on CASP's validation rows.
FLOWS = {zuko.flows.MAF: (10, 64, 3e-3), zuko.flows.NSF: (5, 128, 3e-3)}


class Fitted(NamedTuple):
    setting: str
    validation_nll: float
    log_prob: Callable[[Tensor], Tensor]


def fit_ours(options: argparse.Namespace, folder: Path) -> dict:
    command = [sys.executable, "-m", "ocnode", "fit", "--preset", "density"]
    keys = {
        "data.path": options.table,
        "data.exclude": json.dumps(options.exclude),
        "trainer.max_time": f"{options.seconds}s",
        "run_dir": folder / "run",
    }
    cold_cache = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"), "TMPDIR": str(folder)}
    arguments = [f"{key}={value}" for key, value in keys.items()]
    subprocess.run(command + arguments, check=True, env=os.environ | cold_cache, stdout=sys.stderr)
    return json.loads((folder / "run" / "result.json").read_text())


def fit_mixtures(draw: Callable[[], Tensor], validation: Tensor, seconds: float) -> list[Fitted]:
    """Double the components until the time is spent. The last fit may run over."""
    fits, start, components = [], time.perf_counter(), 8
    rows = draw().numpy()
    while time.perf_counter() - start < seconds and components < len(rows):
        mixture = GaussianMixture(components, max_iter=200, random_state=0).fit(rows)

        def log_prob(x: Tensor, mixture: GaussianMixture = mixture) -> Tensor:
            return torch.from_numpy(mixture.score_samples(x.numpy()))

        fits.append(Fitted(f"{components} components", -log_prob(validation).mean(), log_prob))
        components *= 2
    return fits


def fit_flow(
    kind: type, setting: tuple, draw: Callable[[], Tensor], validation: Tensor, seconds: float
) -> Fitted:
    """Adam with clipping, a warm-up and a linear decay. Validation is not on the clock."""
    transforms, width, rate = setting
    torch.manual_seed(0)
    flow = kind(validation.shape[1], transforms=transforms, hidden_features=(width, width))
    optimizer = torch.optim.Adam(flow.parameters(), rate, fused=True)
    best, spent, checks = (torch.inf, copy.deepcopy(flow)), 0.0, 0
    while spent < seconds:
        rows = draw().float()
        for batch in rows[torch.randperm(len(rows))].split(BATCH):
            start, used = time.perf_counter(), spent / seconds
            optimizer.param_groups[0]["lr"] = rate * max(min(used / 0.02, 1, (1 - used) / 0.7), 0)
            optimizer.zero_grad()
            (-flow().log_prob(batch).mean()).backward()
            torch.nn.utils.clip_grad_norm_(flow.parameters(), 1.0)
            optimizer.step()
            spent += time.perf_counter() - start
            if spent >= seconds * (checks + 1) / CHECKS:
                checks += 1
                with torch.no_grad():
                    nll = -flow().log_prob(validation.float()).mean().item()
                if nll < best[0]:
                    best = nll, copy.deepcopy(flow)
            if spent >= seconds:
                break
    nll, kept = best[0], best[1].requires_grad_(False)
    label = f"{transforms} transforms, width {width}, lr {rate}"
    return Fitted(label, nll, lambda x: kept().log_prob(x.float()).double())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table")
    parser.add_argument("--exclude", nargs="*", default=[], metavar="COLUMN")
    parser.add_argument("--seconds", type=float, default=120)
    options = parser.parse_args()
    keep_freed_memory()

    with tempfile.TemporaryDirectory() as folder:
        result = fit_ours(options, Path(folder))
        model = ocnode.load(Path(folder, "run"))
    data = Table(options.table, exclude=options.exclude)
    data.load()
    held_out = {
        part: model.dequantised(data.splits[part], seeded(part)) for part in ("val", "test")
    }
    validation, test = (model.scaling(rows) for rows in held_out.values())
    shifts = {part: model.scaling.log_determinant(rows) for part, rows in held_out.items()}
    ours = -model.log_prob(held_out["test"])

    def draw() -> Tensor:
        return model.scaling(model.dequantised(data.splits["train"]))

    def report(name: str, setting: str, nll: Tensor) -> None:
        gap = nll - ours
        error = gap.std() / len(gap) ** 0.5
        print(
            f"| {name} | {setting} | {nll.mean():.3f} | {gap.mean():.3f} ± {error:.3f} |",
            flush=True,
        )

    def report_best(name: str, fits: list[Fitted]) -> None:
        for fit in fits:
            nll = fit.validation_nll - shifts["val"].mean()
            print(f"{name}, {fit.setting}: val {nll:.3f}", file=sys.stderr)
        best = min(fits, key=lambda fit: fit.validation_nll)
        report(name, best.setting, -best.log_prob(test) - shifts["test"])

    print("| Method | Setting | Test NLL | Above ours, ± s.e. |\n|---|---|--:|--:|")
    report("ocnode", f"default, {result['steps']} steps", ours)
    report("Gaussian", "", -model.gaussian_log_prob(held_out["test"]))
    report_best("Gaussian mixture", fit_mixtures(draw, validation, options.seconds))
    for kind, setting in FLOWS.items():
        fit = fit_flow(kind, setting, draw, validation, options.seconds)
        report_best(f"zuko {kind.__name__}", [fit])


if __name__ == "__main__":
    main()
