"""Regress a table's column with `--preset table`, beside boosted trees on the same rows.

    python scripts/table_study.py TABLE TARGET [key=value ...]

The trees stop early on the validation rows, which also choose among their `SETTINGS`.
"""

import argparse
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from timeit import repeat, timeit

import numpy as np
import pandas as pd
from fitting import fit
from reporting import markdown
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error

import ocnode
from ocnode.datamodules.targets import TargetTable

SETTINGS = list(product((31, 255, 1023), (0.05, 0.1)))  # leaves, and the learning rate


def latencies(predict: Callable, rows: np.ndarray) -> dict[str, float]:
    many = np.resize(rows, (100_000, rows.shape[1]))
    return {
        "1 row, ms": 1e3 * min(repeat(lambda: predict(rows[:1]), number=1)),
        "100,000 rows, s": timeit(lambda: predict(many), number=1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table")
    parser.add_argument("target")
    parser.add_argument("--out", type=Path, default=Path("runs/table-study"))
    options, keys = parser.parse_known_args()
    keys = [f"data.path={options.table}", f"data.target={options.target}", *keys]
    result = fit(options.out, "table", *keys)
    own = {part: result["metrics"][f"{part}/rmse"] for part in ("val", "test")}
    records = [{"model": "table", "seconds": result["seconds"], **own}]

    (data := TargetTable(options.table, options.target)).load()
    parts = {name: (x[:, :-1].numpy(), x[:, -1].numpy()) for name, x in data.splits.items()}
    new = parts["test"][0]
    records[0] |= latencies(ocnode.load(options.out).predict, new)
    for leaves, rate in SETTINGS:
        start = time.perf_counter()
        trees = HistGradientBoostingRegressor(
            learning_rate=rate, max_iter=5000, max_leaf_nodes=leaves, n_iter_no_change=30
        )
        trees.fit(*parts["train"], X_val=parts["val"][0], y_val=parts["val"][1])
        about = {"model": f"trees of {leaves}, rate {rate}", "seconds": time.perf_counter() - start}
        errors = {x: root_mean_squared_error(parts[x][1], trees.predict(parts[x][0])) for x in own}
        records.append(about | errors | latencies(trees.predict, new))
    print(markdown(pd.DataFrame([records[0], min(records[1:], key=lambda x: x["val"])])))


if __name__ == "__main__":
    main()
