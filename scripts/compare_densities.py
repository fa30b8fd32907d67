"""Compare `--preset density` with zuko's MAF, NSF and CNF, which get twice its time.

    python scripts/compare_densities.py SHARED [--only casp] [--peers MAF NSF] [--seconds 240]

Every method gets the same array, and is scored in its units. Ours has default settings, and its
clock runs during validation. Theirs stops, and validation picks their weights. Each peer first
tries every one of `SETTINGS` for a sixteenth of the time. The best, and the best of the widest,
then get all of it, and validation picks again. A repeated command keeps what is finished.
"""

import argparse
import copy
import json
import time
from itertools import product
from pathlib import Path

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
SETTINGS = list(product(("unskew", "standardise"), (64, 192), (1e-3, 4e-3)))  # scaling, width, lr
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
        flow.transform.exact = True  # for the CNF
        scores = [flow().log_prob(block) for block in scaling(x).float().split(500)]
        return -torch.cat(scores).nan_to_num(-torch.inf) - scaling.log_determinant(x)

    curve, spent, best = [], 0.0, copy.deepcopy(flow)
    while spent < seconds:
        for places in torch.randperm(len(rows)).split(BATCH):
            start, used = time.perf_counter(), spent / seconds
            optimizer.param_groups[0]["lr"] = rate * max(min(used / 0.02, 1, (1 - used) / 0.7), 0)
            optimizer.zero_grad()
            (-flow().log_prob(rows[places]).mean()).backward()
            torch.nn.utils.clip_grad_norm_(flow.parameters(), 1.0)
            optimizer.step()
            spent += time.perf_counter() - start
            if spent >= seconds * (len(curve) + 1) / checks:
                curve.append((spent, nll(flow, parts[1]).mean().item()))
                best = copy.deepcopy(flow) if curve[-1][1] == min(x for _, x in curve) else best
            if spent >= seconds:
                break
    test = nll(best, parts[2]).mean().item() if checks > 1 else None
    return {"setting": setting, "curve": curve, "val": min(x for _, x in curve), "test": test}


def best_of_peer(name: str, parts: list[Tensor], seconds: float, folder: Path) -> dict:
    def fitted(setting: tuple, seconds: float, checks: int) -> dict:
        file = folder / f"{'-'.join(map(str, (name, *setting, seconds)))}.json"
        if not file.exists():
            file.write_text(json.dumps(fit_peer(name, setting, parts, seconds, checks)))
        return json.loads(file.read_text())

    ranked = sorted(SETTINGS, key=lambda setting: fitted(setting, seconds / 16, 1)["val"])
    finalists = {ranked[0], max(ranked, key=lambda setting: setting[1])}
    return min((fitted(setting, seconds, 10) for setting in finalists), key=lambda x: x["val"])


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
        (folder := options.out / name).mkdir(parents=True, exist_ok=True)
        if not (table := folder / "rows.parquet").exists():
            as_frame(TABLES[name](options.shared)).to_parquet(table)
        groups = pd.read_parquet(table).groupby("split")
        parts = [torch.tensor(groups.get_group(part).iloc[:, :-1].to_numpy()) for part in PARTS]
        fits = {"ocnode": fit_ours(table, folder / "ocnode", options.seconds / 2)}
        fits |= {peer: best_of_peer(peer, parts, options.seconds, folder) for peer in options.peers}
        for method, own in fits.items():
            axes.plot(*zip(*(curve := own.pop("curve")), strict=True), ".-", label=method)
            records.append({"data": name, "method": method, "seconds": curve[-1][0], **own})
        axes.set(title=name, xlabel="seconds", ylabel="validation NLL")
    axes.legend()
    figure.savefig(options.out / "densities.png")
    print(markdown(pd.DataFrame(records)))


if __name__ == "__main__":
    main()
