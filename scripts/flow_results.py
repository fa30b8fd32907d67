"""Fit the presets for flows, and judge them by more than their likelihood.

    python scripts/flow_results.py toys [--only moons]
    python scripts/flow_results.py digits MNIST_FOLDER CLASSIFIER_RUN
    python scripts/flow_results.py small SHARED
    python scripts/flow_results.py large

Each takes keys for `ocnode fit`, and keeps finished runs in --out.
"""

import argparse
import resource
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from density_tables import casp, miniboone
from fitting import fit
from peers import command
from reporting import markdown
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score

import ocnode
from ocnode.datamodules.image_archives import MNIST
from ocnode.datamodules.toys import TOYS
from ocnode.training.batches import seeded

POINTS = 10_000


def toys(options: argparse.Namespace) -> list[dict]:
    """The likelihood on a doubled grid, and how often boosted trees tell samples from data."""
    records = []
    for name in options.only:
        result = fit(options.out / name, name, *options.keys)
        model, scores = ocnode.load(options.out / name), result["metrics"]
        data = TOYS[name](POINTS, np.random.default_rng(1))
        both = np.concatenate([data, model.sample(POINTS, seeded("toys"))])
        told = cross_val_score(HistGradientBoostingClassifier(), both, np.repeat([0, 1], POINTS))
        steps, before = model.steps, model.log_prob(data).mean()
        model.steps *= 2
        moved = (model.log_prob(data).mean() - before).abs().item()
        records.append(
            {"toy": name, "seconds": result["seconds"], "steps": steps}
            | {key: scores[key] for key in ("val/components", "test/nll", "test/inverse_error")}
            | {"moved on a doubled grid": moved, "told apart": told.mean()}
        )
    return records


def digits(options: argparse.Namespace) -> list[dict]:
    """Whether generated digits have the class asked for, and as much variety as real ones."""
    (folder, judge), run = options.paths, options.out / "digits"
    fit(run, "mnist_flow", f"data.path={folder}", *options.keys)
    model, classifier, data = ocnode.load(run), ocnode.load(judge), MNIST(str(folder))
    data.load()
    images, labels, _ = data.fetch("test", torch.arange(data.size("test")), slice(None), 0)
    decoded = model.decode(model.encode(images))
    generated = model.generate(len(labels), seeded("digits"), labels)
    return [
        {
            "images": name,
            "right class": (classifier.predict_proba(x).argmax(1) == labels).float().mean().item(),
            "variance within a class": float(
                np.mean([x[labels == k].var(0).sum() for k in range(10)])
            ),
        }
        for name, x in (("decoded test digits", decoded), ("generated", generated))
    ]


def small(options: argparse.Namespace) -> list[dict]:
    """Tables of 300 rows, scored on 2000 more beside the Gaussian."""
    (shared,), records = options.paths, []
    sources = {"casp": casp(shared)[0], "miniboone": miniboone(shared, 2300)[0]}
    sources["normal"] = torch.randn(2300, 10, generator=seeded("normal"))
    for name, rows in sources.items():
        rows = rows[torch.randperm(len(rows), generator=seeded(name))[:2300]]
        np.save(table := options.out / f"{name}.npy", rows[:300])
        fit(run := options.out / f"small-{name}", "density", f"data.path={table}", *options.keys)
        model = ocnode.load(run)
        gain = model.log_prob(rows[300:]) - model.gaussian_log_prob(rows[300:])
        error = gain.std().item() / len(gain) ** 0.5
        records.append({"rows of": name, "gain on the Gaussian": gain.mean().item(), "s.e.": error})
    return records


def large(options: argparse.Namespace) -> list[dict]:
    """The peak memory of a whole `fit` command, on ever longer tables of six columns."""
    records, table = [], options.out / "large.npy"
    for rows in (100_000, 1_000_000, 10_000_000):
        np.save(table, np.random.default_rng(0).gamma(2, size=(rows, 6)))
        keys = (f"data.path={table}", "data.fractions=[0.01,0.01]", "trainer.max_steps=50")
        run = options.out / f"large-{rows}"
        command("fit", "--preset", "density", *keys, *options.keys, f"run_dir={run}")
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        records.append({"rows": rows, "table, MB": table.stat().st_size / 2**20, "peak, MB": peak})
    table.unlink()
    return records


def main() -> None:
    trials = {trial.__name__: trial for trial in (toys, digits, small, large)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trial", choices=trials)
    parser.add_argument("words", nargs="*", help="paths, and key=value")
    parser.add_argument("--only", nargs="+", choices=TOYS, default=TOYS)
    parser.add_argument("--out", type=Path, default=Path("runs/flow-results"))
    options = parser.parse_intermixed_args()
    options.paths = [Path(word) for word in options.words if "=" not in word]
    options.keys = [word for word in options.words if "=" in word]
    options.out.mkdir(parents=True, exist_ok=True)
    print(markdown(pd.DataFrame(trials[options.trial](options))))


if __name__ == "__main__":
    main()
