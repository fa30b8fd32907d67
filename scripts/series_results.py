"""Fit the public time series, and print each result beside its reference.

    python scripts/series_results.py DATA runs/series [--only tanks pendulum] [--seeds 0 1 2]

DATA holds cascaded_tanks/, silverbox/, pendulum/, Theoph.csv and hudson-bay-lynx-hare.csv. Time
leaves out the imports. Run it again to add to the folder: no fit is done twice.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from fitting import fit
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import ocnode
from ocnode.datamodules.benchmarks import Silverbox
from ocnode.tables import read_table

PUBLISHED = {"a": 0.55, "b": 0.028, "c": 0.80, "d": 0.024}


def rms(errors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(np.square(errors), axis=0))


def tanks(data: Path, run: Path, seed: str) -> str:
    path = f"data.path={data}/cascaded_tanks/dataBenchmark.csv"
    scores = fit(run, "tanks", path, seed)["metrics"]
    return f"{scores['test/rmse/y']:.3f} V; linear {scores['test/linear_rmse/y']:.3f}"


def silverbox(data: Path, run: Path, seed: str) -> str:
    path = data / "silverbox/SNLS80mV.csv"
    scores = fit(run, "silverbox", f"data.path={path}", seed)["metrics"]
    model, frame = (
        ocnode.load(run),
        Silverbox("arrow", path=str(path)).read().query("split=='test'"),
    )
    u, y = (frame[name].to_numpy()[None, :, None] for name in ("V1", "V2"))
    t, k = 0.0016384 * np.arange(len(frame)), model.history - 1
    arrow = model.simulate(t[k:], y[:, k], u[:, k:], history=(t[:k], y[:, :k], u[:, :k]))
    return (
        f"{1e3 * scores['test/rmse/V2']:.3f} mV; linear {1e3 * scores['test/linear_rmse/V2']:.2f}; "
        f"arrow {1e3 * rms(arrow.numpy()[0, 1:, 0] - y[0, k + 1 :, 0]):.2f}"
    )


def pendulum(data: Path, run: Path, seed: str) -> str:
    """The authors' validation segments are labelled test here, so that they choose nothing."""
    frame = read_table(data / "pendulum/single_pendulum_100hz.csv").replace({"val": "test"})
    frame.to_csv(table := run.with_name("pendulum.csv"), index=False)
    keys = "data.time=t data.states=[theta,omega] data.group=segment data.split=split"
    scores = fit(run, "series", f"data.path={table}", *keys.split(), seed)["metrics"]

    a, m, inertia, k, g = 0.147755, 0.147585, 1.09119e-4, 2.23940e-4, 9.81001
    errors = []
    for _, segment in frame.query("split=='test'").groupby("segment"):
        t, y = segment["t"].to_numpy(), segment[["theta", "omega"]].to_numpy()

        def physics(t: float, z: np.ndarray) -> list[float]:
            return [z[1], (a * g * m * np.sin(z[0]) - k * z[1]) / (m * a**2 + inertia)]

        solved = solve_ivp(physics, t[[0, -1]], y[0], t_eval=t, rtol=1e-10, atol=1e-10)
        errors.append((solved.y.T - y)[1:])
    theta, omega = rms(np.concatenate(errors))
    return (
        f"{scores['test/rmse/theta']:.4f} rad, {scores['test/rmse/omega']:.3f} rad/s; "
        f"the authors' {theta:.4f}, {omega:.3f}; linear {scores['test/linear_rmse/theta']:.3f}"
    )


def theophylline(data: Path, run: Path, seed: str) -> str:
    """Each subject is predicted from its dose and its first row, which is not scored."""
    frame, ours, pooled = read_table(path := data / "Theoph.csv"), [], []

    def misses(p: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
        (ka, ke, volume), t = p, rows["Time"].to_numpy()
        curve = ka / (volume * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))
        return rows["Dose"].to_numpy() * curve - rows["conc"].to_numpy()

    keys = (
        f"data.path={path} data.time=Time data.states=conc data.group=Subject data.covariates=Dose"
    )
    for subject, rows in frame.groupby("Subject"):
        result = fit(run / str(subject), "series", *keys.split(), f"data.test={subject}", seed)
        ours.append(result["metrics"]["test/rmse/conc"])  # each has ten scored rows
        constants = least_squares(misses, [1.5, 0.1, 0.5], args=(frame.drop(rows.index),)).x
        pooled.append(rms(misses(constants, rows[1:])))
    return f"{rms(np.array(ours)):.3f} mg/L; one compartment {rms(np.array(pooled)):.3f}"


def lynx_hare(data: Path, run: Path, seed: str) -> str:
    fit(run, "lynx_hare", f"data.path={data}/hudson-bay-lynx-hare.csv", seed)
    fitted = ocnode.load(run).constants
    return ", ".join(f"{k} {x:.4f} ({x / PUBLISHED[k] - 1:+.1%})" for k, x in fitted.items())


STUDIES: dict[str, Callable[[Path, Path, str], str]] = {
    study.__name__: study for study in (tanks, silverbox, pendulum, theophylline, lynx_hare)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=STUDIES, choices=STUDIES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print("| Data | Seed | Test error | Seconds |\n|---|--:|---|--:|")
    for name in options.only:
        for seed in options.seeds:
            start = time.perf_counter()
            line = STUDIES[name](options.data, options.folder / f"{name}-{seed}", f"seed={seed}")
            print(f"| {name} | {seed} | {line} | {time.perf_counter() - start:.0f} |", flush=True)


if __name__ == "__main__":
    main()
