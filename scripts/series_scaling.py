"""Time and peak memory of whole commands, for records of growing length.

    python scripts/series_scaling.py runs/scaling [--rows 10000 100000 1000000]

The record is a driven oscillator of which one state is seen. Each fit takes 400 steps; the first
is repeated, so that none waits for the compiler.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def measured(*arguments: object) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "ocnode", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
    if status:
        raise SystemExit(1)
    return f"{time.perf_counter() - start:.0f} | {usage.ru_maxrss / 1024:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 100_000, 1_000_000])
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print("| Rows | Fit, s | Fit, MB | Predict, s | Predict, MB |\n|--:|--:|--:|--:|--:|")
    for turn, rows in enumerate([options.rows[0], *options.rows]):
        u = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=rows))
        table, run = options.folder / "record.csv", options.folder / "run"
        pd.DataFrame({"u": u, "y": lfilter([0, 1], [1, -1.9, 0.92], u)}).to_csv(table, index=False)
        shutil.rmtree(run, ignore_errors=True)
        keys = ["data.period=1", "data.inputs=u", "trainer.max_steps=400", "model.compile=true"]
        fit = measured("fit", "--preset", "series", f"data.path={table}", *keys, f"run_dir={run}")
        predict = measured("predict", "--run", run, "--out", options.folder / "predicted.csv")
        if turn:
            print(f"| {rows:,} | {fit} | {predict} |", flush=True)


if __name__ == "__main__":
    main()
