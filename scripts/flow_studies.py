"""The studies of the thesis's chapter 5. Each prints a table, and saves it with a figure in --out.

    python scripts/flow_studies.py rediscretise --run RUN                   table 5.7
    python scripts/flow_studies.py traces                                   figure 5.2
    python scripts/flow_studies.py multilevel [--preset P] [key=value ...]  figure 5.5
    python scripts/flow_studies.py estimator [--preset P] [key=value ...]   figure 5.8
    python scripts/flow_studies.py penalties [--preset P] [key=value ...]   figures 5.6 and 5.7
    python scripts/flow_studies.py compare --run RUN RUN ...                tables 5.5, 5.6 and 5.8

Those with a preset train for --steps, with `method=otflow` unless a key names another method. Run
again, they keep finished runs.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import repeat

import pandas as pd
import torch
from fitting import fit
from matplotlib.figure import Figure
from reporting import markdown
from torch import Tensor

import ocnode
from ocnode.cli.evaluate import restore
from ocnode.cli.parser import opened
from ocnode.flows import Density
from ocnode.flows.metrics import InverseError, thesis_mmd
from ocnode.nn import MLP, Potential
from ocnode.numerics import RK4, Dopri5, Solver
from ocnode.training.folder import RunFolder

SOLVERS = {
    **{f"RK4, h = {1 / steps:g}": (RK4(), steps) for steps in (1, 2, 4, 20)},
    **{f"Dopri5, rtol {rtol:g}": (Dopri5(rtol, rtol / 100), 1) for rtol in (1e-1, 1e-2, 1e-6)},
}
PENALTIES = {"neither": (0, 0), "transport": (1, 0), "HJB": (0, 1), "both": (1, 1)}

Study = tuple[pd.DataFrame, Figure]


def rediscretise(options: argparse.Namespace) -> Study:
    """A trained flow under other solvers. A coarse one can claim a likelihood that it lacks."""
    (model, rows), records = _held_out(options.run[0], options.rows), []
    for name, choice in SOLVERS.items():
        model.scheme, model.steps = choice
        solver, state = Solver(model.scheme, model.steps), model.scaled(rows)
        for link in model.links:
            (state,), *_ = solver.solve(link.with_costs, state, link.weights(), solver.grid(state))
        records.append({"solver": name, "evaluations": solver.tally.calls, **_scores(model, rows)})
    table, figure = pd.DataFrame(records), Figure(figsize=(10, 4), layout="constrained")
    for axes, column in zip(figure.subplots(1, 2), ("nll", "inverse error"), strict=True):
        for kind, part in table.groupby(table["solver"].str.split(",").str[0]):
            axes.semilogx(part["evaluations"], part[column], "o-", label=kind)
        axes.set(xlabel="evaluations", ylabel=column)
    axes.set_yscale("log")
    axes.legend()
    return table, figure


def traces(options: argparse.Namespace) -> Study:
    """The time and error of each trace, for random fields of width 64 on a batch of 512."""
    records = []
    for d in options.dimensions:
        for name, field in (("potential", Potential(d, 64)), ("mlp", MLP(d, 64, gain=1))):
            t, z = torch.tensor(0.5), torch.randn(512, d)
            weights = field.requires_grad_(False).weights()
            ways: dict[str, Callable] = {"analytic": partial(field.with_costs, t, z, weights)}
            for count in (1, 4, 16):
                probes = torch.randn(count, *z.shape)
                for law, draws in (("Rademacher", probes.sign()), ("Gaussian", probes)):
                    ways[f"{law}, {count}"] = partial(field.probed, t, z, (weights, draws))
            blocks = [partial(field.probed, t, x, (weights, field.axes(x))) for x in z.split(32)]
            ways["autograd"] = partial(_joined, blocks)
            exact = ways["analytic"]()[1]["divergence"]
            for way, work in ways.items():
                error = (work()[1]["divergence"] - exact).norm() / exact.norm()
                seconds = min(repeat(work, number=1, repeat=3))
                records.append((name, d, way, 1e3 * seconds, error.item()))
    table = pd.DataFrame(records, columns=["field", "d", "trace", "ms", "relative error"])
    figure, last = Figure(figsize=(10, 4), layout="constrained"), table[table["d"] == d]
    for axes, column in zip(figure.subplots(1, 2), ("ms", "relative error"), strict=True):
        last.pivot(index="trace", columns="field", values=column).plot.barh(ax=axes, logx=True)
        axes.set(xlabel=column, title=f"d = {d}")
    return table, figure


def multilevel(options: argparse.Namespace) -> Study:
    """A quarter of the training on half the steps, against all of it on the fine grid."""
    train, first = partial(_train, options, "model.adapt_steps=false"), options.steps // 4
    fine = train("model.steps=4", name="fine")
    coarse = train("model.steps=2", "model.schedule.decay=0", name="coarse", steps=first)
    start = (f"init_from={coarse}", "model.schedule.warmup=0")
    refined = train("model.steps=4", *start, name="refined", steps=options.steps - first)
    return _curves({"fine": [fine], "multilevel": [coarse, refined]}, "seconds")


def estimator(options: argparse.Namespace) -> Study:
    """The same model trained with the exact trace, and with one probe."""
    keys = {trace: f"model.loss.trace={trace}" for trace in ("analytic", "rademacher", "gaussian")}
    runs = {
        trace: [_train(options, key, "model.loss.trace_samples=0", name=trace)]
        for trace, key in keys.items()
    }
    return _curves(runs, "step")


def penalties(options: argparse.Namespace) -> Study:
    """How the transport and HJB terms straighten the paths, and what two steps then get right."""
    figure, records = Figure(figsize=(14, 3.8), layout="constrained"), []
    panels = figure.subplots(1, len(PENALTIES), sharex=True, sharey=True)
    for axes, (name, shares) in zip(panels, PENALTIES.items(), strict=True):
        weights = zip(("transport", "hjb"), shares, strict=True)
        keys = [f"model.loss.{term}_weight={0.1 * share}" for term, share in weights]
        model, rows = _held_out(_train(options, *keys, name=name), options.rows)
        paths = model.trajectories(rows[:300])
        detour = paths.diff(dim=0).norm(dim=2).sum() / (paths[-1] - paths[0]).norm(dim=1).sum()
        record = {"penalty": name, "steps needed": model.steps, "path over chord": detour.item()}
        record |= _scores(model, rows)
        model.steps = 2
        records.append(record | {f"{key}, 2 steps": x for key, x in _scores(model, rows).items()})
        axes.plot(paths[:, :100, 0], paths[:, :100, -1], color="grey", linewidth=0.6)
        axes.plot(paths[0, :100, 0], paths[0, :100, -1], ".")
        axes.set_title(name)
    return pd.DataFrame(records), figure


def compare(options: argparse.Namespace) -> Study:
    """Finished runs side by side. The thesis's MMD takes the rows as they are, and 1/n is in it."""
    records = []
    for run in options.run:
        (model, rows), folder = _held_out(run, options.rows), RunFolder(run)
        result, history = folder.read_result(), pd.read_csv(folder.metrics)
        start = time.perf_counter()
        model.score(rows)
        seconds, d = time.perf_counter() - start, len(model.columns)
        samples = model.resampled(rows, torch.Generator().manual_seed(0))
        tested = {key: result["metrics"][f"test/{key}"] for key in ("nll", "inverse_error", "mmd")}
        records.append(
            {
                "run": run.name,
                "parameters": model.operations // 2,
                "components": result["metrics"].get("val/components", 0),
                "iterations": result["steps"],
                "training, s": result["seconds"],
                "s per iteration": result["seconds"] / result["steps"],
                "evaluations": history["train/evaluations"].mean(),
                f"s for {len(rows)} rows": seconds,
                **tested,
                "thesis's MMD": thesis_mmd(rows[:, :d], samples[:, :d]).item(),
                "its floor": 2 / len(rows),
            }
        )
    return pd.DataFrame(records), _curves({run.name: [run] for run in options.run}, "seconds")[1]


def _joined(blocks: list[Callable]) -> tuple[None, dict[str, Tensor]]:
    return None, {"divergence": torch.cat([block()[1]["divergence"] for block in blocks])}


def _held_out(run: Path, count: int) -> tuple[Density, Tensor]:
    """The run's best model, and test rows that are dequantised as in `ocnode test`."""
    with opened("test", ["--run", str(run)]) as (session, _):
        restore(session, "test")
        rows = session.model.all_rows(session.datamodule, "test")
    return ocnode.load(run), rows[:: -(-len(rows) // count)]


def _scores(model: Density, rows: Tensor) -> dict[str, float]:
    error = InverseError().per_row(model, rows)
    return {"nll": -model.score(rows).mean().item(), "inverse error": error.mean().item()}


def _train(options: argparse.Namespace, *keys: str, name: str, steps: int = 0) -> Path:
    run, budget = options.out / options.study / name, f"trainer.max_steps={steps or options.steps}"
    fit(run, options.preset, "method=otflow", *options.keys, *keys, budget)
    return run


def _curves(runs: dict[str, list[Path]], clock: str) -> Study:
    """Validation along each sequence of runs, and how each sequence ended."""
    figure, records = Figure(layout="constrained"), []
    axes = figure.subplots()
    for name, stages in runs.items():
        histories, spent = [], pd.Series({"seconds": 0.0, "step": 0})
        for run in stages:
            history = pd.read_csv(RunFolder(run).metrics)
            history[spent.index] += spent
            histories, spent = [*histories, history], history[spent.index].max()
        history, result = pd.concat(histories), RunFolder(stages[-1]).read_result()
        axes.plot(clock, "val/nll", ".-", data=history.dropna(subset="val/nll"), label=name)
        records.append({"run": name, **spent, "test nll": result["metrics"]["test/nll"]})
    axes.set(xlabel=clock, ylabel="validation NLL")
    axes.legend()
    return pd.DataFrame(records), figure


STUDIES = {f.__name__: f for f in (rediscretise, traces, multilevel, estimator, penalties, compare)}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--run", type=Path, nargs="+", help="trained densities")
    parser.add_argument("--preset", default="8gaussians")
    parser.add_argument("--steps", type=int, default=400, help="of training")
    parser.add_argument("--rows", type=int, default=4000, help="of the test part, at most")
    parser.add_argument("--dimensions", type=int, nargs="+", default=(43, 63, 784))
    parser.add_argument("--out", type=Path, default=Path("runs/flow-studies"))
    options, keys = parser.parse_known_args(arguments)
    options.keys = keys
    if options.study in ("rediscretise", "compare") and not options.run:
        parser.error(f"{options.study} needs --run")

    table, figure = STUDIES[options.study](options)
    options.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.out / f"{options.study}.csv", index=False)
    figure.savefig(options.out / f"{options.study}.png")
    print(markdown(table))


if __name__ == "__main__":
    main()
