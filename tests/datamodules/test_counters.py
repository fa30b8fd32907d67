"""Counters give away the class in a sorted file, so they are no inputs or states."""

import numpy as np
import pandas as pd
import pytest

from ocnode.datamodules.recordings import Recordings
from ocnode.datamodules.targets import TargetTable

N = 600
RNG = np.random.default_rng(0)
ROWS, X = np.arange(N), RNG.normal(size=N)
COUNTERS = {
    "gapless": ROWS,
    "deleted rows": np.sort(RNG.choice(3 * N, N, replace=False)),
    "shuffled": RNG.choice(2 * N, N, replace=False),
    "sparse": np.sort(RNG.choice(10**7, N, replace=False))[::-1],
    "in blocks": ROWS + 10**6 * (ROWS >= N / 2),
    "copied rows": np.sort(np.r_[ROWS[5:], 10:15]),
    **dict.fromkeys(("Nr", "No.", "#", "Kunden-Nr", "PatientID"), ROWS // 3),
}
MEASUREMENTS = {
    "age": np.sort(RNG.integers(18, 90, N)),
    "month": ROWS % 12,
    "grams": RNG.integers(3000, 3000 + N, N),
    "price": RNG.choice(10**6, N, replace=False),
    "population": np.sort(RNG.lognormal(16, 1, N).round()),
    "NO": RNG.integers(200, size=N),
    "smoker_no": RNG.integers(2, size=N),
}


def loaded(data, frame, saved=None):
    frame.to_csv(data.path, index=False)
    if saved:
        data.follow(saved)
    data.load()
    return data.description


@pytest.mark.parametrize("name", COUNTERS | MEASUREMENTS)
def test_only_counters_are_left_out_when_blanks_drop_rows(tmp_path, name):
    sex = np.where(ROWS % 200 == 5, None, RNG.choice(["f", "m"], N))
    columns = {name: (COUNTERS | MEASUREMENTS)[name], "x": X, "sex": sex, "ill": ROWS >= N / 2}
    found = loaded(TargetTable(str(tmp_path / "t.csv"), "ill"), pd.DataFrame(columns))
    assert found["columns"] == (["x"] if name in COUNTERS else [name, "x"])


def test_a_saved_run_keeps_its_counter(tmp_path):
    frame, saved = pd.DataFrame({"Nr": ROWS, "x": X, "y": X**2}), {"columns": ["Nr", "x"]}
    found = loaded(TargetTable(str(tmp_path / "t.csv"), "y"), frame, saved)
    assert found["columns"] == saved["columns"]


@pytest.mark.parametrize("saved", [None, {"states": ["sample", "x", "meter"]}])
def test_a_counter_is_no_state_but_a_meter_is(tmp_path, saved):
    frame = pd.DataFrame({"sample": ROWS, "x": X, "meter": RNG.integers(5, 15, N).cumsum()})
    found = loaded(Recordings(path=str(tmp_path / "t.csv"), period=1), frame, saved)
    assert found["states"] == (saved["states"] if saved else ["x", "meter"])
