"""Compare `--preset density` with zuko's MAF, NSF and CNF, which get twice its time.

    python scripts/compare_densities.py SHARED [--only casp] [--peers MAF NSF] [--seconds 240]

Every method gets the same array, and is scored in its units. Ours has default settings, and its
clock runs during validation. Theirs counts only the time in which the processor trains them, and
validation picks their weights. Each peer first tries every one of `SETTINGS` for a sixteenth of
the time, and doubles the highest rate while that helps. The best then gets all of the time. Short
trials favour narrow networks, so the leading peer's best wide setting gets all of it too. A
repeated command keeps what is finished.
"""

import argparse
import copy
import json
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import zuko
from density_tables import TABLES, as_frame
from fitting import fit
from matplotlib.figure import Figure
from reporting import markdown
from torch import Tensor

from ocnode.datamodules.splits import PARTS
from ocnode.flows.scaling import Scaling
from ocnode.memory import keep_freed_memory

BATCH = 256
EXACT_COLUMNS = 16  # past these, the CNF is scored with its unbiased estimate of the trace
WIDTHS, RATES = (64, 192), (1e-3, 4e-3)
SETTINGS = list(product(("unskew", "standardise"), WIDTHS, RATES))
PEERS = {
    "MAF": lambda d, width: zuko.flows.MAF(d, transforms=8, hidden_features=(width, width)),
    "NSF": lambda d, width: zuko.flows.NSF(d, transforms=4, hidden_features=(width, width)),
    "CNF": lambda d, width: zuko.flows.CNF(
        d, hidden_features=(width, width), atol=1e-4, rtol=1e-4, exact=False
    ),
}


def fit_peer(name: str, setting: tuple, parts: list[Tensor], seconds: float, checks: int) -> dict:
    """Adam with clipping, a warm-up and a linear decay. One check makes a trial, untested."""
    (method, width, rate), d = setting, parts[0].shape[1]
    scaling = Scaling(d, method)
    scaling.fit(parts[0], parts[0][:, :0])
    torch.manual_seed(0)
    flow, rows = PEERS[name](d, width), scaling(parts[0]).float()
    optimizer = torch.optim.Adam(flow.parameters(), rate, fused=True)

    @torch.no_grad()
    def nll(flow: zuko.flows.Flow, x: Tensor) -> Tensor:
        flow = copy.deepcopy(flow)
        flow.transform.exact = d <= EXACT_COLUMNS
        scores = [flow().log_prob(block) for block in scaling(x).float().split(500)]
        return -torch.cat(scores).nan_to_num(-torch.inf) - scaling.log_determinant(x)

    curve, spent, best = [], 0.0, copy.deepcopy(flow)
    while spent < seconds:
        for places in torch.randperm(len(rows)).split(BATCH):
            start, used = time.thread_time(), spent / seconds
            optimizer.param_groups[0]["lr"] = rate * max(min(used / 0.02, 1, (1 - used) / 0.7), 0)
            optimizer.zero_grad()
            (-flow().log_prob(rows[places]).mean()).backward()
            torch.nn.utils.clip_grad_norm_(flow.parameters(), 1.0)
            optimizer.step()
            spent += time.thread_time() - start
            if spent >= seconds * (len(curve) + 1) / checks:
                curve.append((spent, nll(flow, parts[1]).mean().item()))
                best = copy.deepcopy(flow) if curve[-1][1] == min(x for _, x in curve) else best
            if spent >= seconds:
                break
    test = nll(best, parts[2]).mean().item() if checks > 1 else None
    return {"setting": setting, "curve": curve, "val": min(x for _, x in curve), "test": test}


def fit_peers(names: list[str], parts: list[Tensor], seconds: float, folder: Path) -> dict:
    def fitted(name: str, setting: tuple, seconds: float, checks: int) -> dict:
        file = folder / f"{'-'.join(map(str, (name, *setting, seconds)))}.json"
        if not file.exists():
            file.write_text(json.dumps(fit_peer(name, setting, parts, seconds, checks)))
        return json.loads(file.read_text())

    def best(name: str, settings: list[tuple]) -> dict:
        def trial(setting: tuple) -> float:
            return fitted(name, setting, seconds / 16, 1)["val"]

        chosen = min(settings, key=trial)
        while chosen[2] >= RATES[-1] and trial(bolder := (*chosen[:2], 2 * chosen[2])) < trial(
            chosen
        ):
            chosen = bolder
        return fitted(name, chosen, seconds, 10)

    fits = {name: best(name, SETTINGS) for name in names}
    for name in sorted(names, key=lambda name: fits[name]["val"])[:1]:
        wide = best(name, [setting for setting in SETTINGS if setting[1] == WIDTHS[-1]])
        fits[name] = min(fits[name], wide, key=lambda fit: fit["val"])
    return fits


def load_parts(name: str, shared: Path, table: Path) -> list[Tensor]:
    if not table.exists():
        table.parent.mkdir(parents=True, exist_ok=True)
        as_frame(TABLES[name](shared)).to_parquet(table)
    groups = pd.read_parquet(table).groupby("split")
    return [torch.tensor(groups.get_group(part).iloc[:, :-1].to_numpy()) for part in PARTS]


def fit_ours(table: Path, run: Path, seconds: float) -> dict:
    keys = (f"data.path={table}", "data.split=split", f"trainer.max_time={seconds}s")
    scores = fit(run, "density", *keys)["metrics"]
    curve = pd.read_csv(run / "metrics.csv")[["seconds", "val/nll"]].dropna().to_numpy().tolist()
    setting = f"{scores['val/components']:.0f} components"
    return {
        "setting": setting,
        "curve": curve,
        "val": scores["val/nll"],
        "test": scores["test/nll"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path, help="the folder above data and golden")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--seconds", type=float, default=240.0, help="for each peer")
    parser.add_argument("--out", type=Path, default=Path("runs/densities"))
    options = parser.parse_args()
    keep_freed_memory()

    figure, records = Figure(figsize=(4 * len(options.only), 3.5), layout="constrained"), []
    panels = figure.subplots(1, len(options.only), squeeze=False)[0]
    for name, axes in zip(options.only, panels, strict=True):
        folder = options.out / name
        parts = load_parts(name, options.shared, table := folder / "rows.parquet")
        fits = {"ocnode": fit_ours(table, folder / "ocnode", options.seconds / 2)}
        fits |= fit_peers(options.peers, parts, options.seconds, folder)
        for method, own in fits.items():
            times, scores = np.array(curve := own.pop("curve")).T
            axes.plot(
                times, np.minimum.accumulate(scores), ".-", label=method, drawstyle="steps-post"
            )
            records.append({"data": name, "method": method, "seconds": curve[-1][0], **own})
        axes.set(title=name, xlabel="seconds", ylabel="best validation NLL")
    axes.legend()
    figure.savefig(options.out / "densities.png")
    print(markdown(pd.DataFrame(records)))


if __name__ == "__main__":
    main()
