"""Reading and splitting a table of time series."""

import numpy as np
import pandas as pd
import pytest
import torch

from ocnode.datamodules.benchmarks import CascadedTanks, Silverbox, spiral
from ocnode.datamodules.recordings import Recordings
from ocnode.errors import OcnodeError


@pytest.fixture
def load(tmp_path):
    def load(table, **keys):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        (path := tmp_path / "table.csv").write_text(text)
        data = Recordings(path=str(path), **({"time": "t"} if "period" not in keys else {}) | keys)
        data.load()
        return data

    return load


def oscillators(series, rows):
    t = np.tile(0.1 * np.arange(rows), series)
    number = np.arange(series).repeat(rows)
    return pd.DataFrame({"id": number, "t": t, "x": np.sin(t + number), "v": np.cos(t + number)})


def scored(data, split):
    records = data.splits[split]
    history = data.description["history"] if split != "train" else 0
    pairs = zip(records.names, records.rows(), strict=True)
    return {(name, t) for name, rows in pairs for t in records.times[rows][history:].tolist()}


def test_few_long_series_are_split_by_time_and_many_by_series(load):
    data = load(oscillators(2, 100), group="id", states="x")
    train, val, test = (scored(data, split) for split in ("train", "val", "test"))
    assert [len(train), len(val), len(test)] == [160, 20, 20]
    assert max(t for _, t in train) < min(t for _, t in val)
    assert max(t for _, t in val) < min(t for _, t in test)

    names = [set(r.names) for r in load(oscillators(20, 8), group="id").splits.values()]
    assert [len(part) for part in names] == [16, 2, 2]
    assert len(set.union(*names)) == 20


def test_named_series_are_the_test_part(load):
    data = load(oscillators(5, 8), group="id", test=["1", "3"])
    assert data.splits["test"].names == ["series '1'", "series '3'"]
    assert len(data.splits["train"]) == 2


def test_hidden_states_are_asked_for_only_when_the_columns_lack_some(load):
    both, one = (
        load(oscillators(2, 200), group="id", states=s).description for s in (["x", "v"], "x")
    )
    assert (both["complete"], both["history"]) == (True, 1)
    assert (one["complete"], one["history"]) == (False, 16)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["2024-03-30", "2024-03-31", "2024-04-02"], 86400),
        (["30.03.2024", "31.03.2024", "02.04.2024"], 86400),
        (["3/30/2024 9:00", "3/31/2024 9:00", "4/2/2024 9:00"], 86400),
        (["20240330", "20240331", "20240402"], 86400),
        (["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00", "2024-03-31T05:00+02:00"], 3600),
        (["0:00:59", "0:01:00", "0:01:02"], 1),
        (["1700000000", "1700000060", "1700000180"], 60),
    ],
)
def test_times_may_be_dates_or_durations(load, cells, seconds):
    data = load(pd.DataFrame({"t": cells, "y": [1.0, 2.0, 4.0]}), fractions=(0, 0))
    assert data.splits["train"].times.diff().tolist() == [seconds, 2 * seconds]


def test_blank_inputs_are_bridged_and_one_cell_gives_a_covariate(load):
    text = "t,y,u,dose\n0,1,0,5\n1,,,\n4,2,8,\n"
    for how, middle in ("linear", 2), ("hold", 0):
        keys = {"inputs": "u", "covariates": "dose", "interpolation": how, "fractions": (0, 0)}
        records = load(text, **keys).splits["train"]
        assert records.inputs[:, 0].tolist() == [0, middle, 8]
        assert records.context.tolist() == [[5]]
        assert records.states[1].isnan().all()


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("id,t,y\na,0,1\nb,2,1\nb,2,3\n", {"group": "id"}, "rows 3 and 4 .* series 'b' at t = 2"),
        ("t,y,z\n0,1,\n1,2,\n", {"states": ["y", "z"]}, "'z' is empty in the series at t = 0"),
        ("id,t,y,u\na,0,1,1\nb,7,1,\n", {"group": "id", "inputs": "u"}, "series 'b' at t = 7"),
        ("id,t,y\nAb,0,1\nab,1,1\nAb,2,3\n", {"group": "id"}, "differ only in spelling"),
        ("t,y\n23:00,1\n23:30,2\n00:10,3\n", {}, "row 4: the clock seems to pass midnight"),
        ("t,y,c\n0,1,1\n1,2,2\n", {"covariates": "c"}, "belongs in data.inputs"),
        ("t,y\n0,1\n,2\n", {}, "rows 3 have no time"),
        ("t,y\n01/02/2024,1\n01/03/2024,2\n", {}, "day or the month first"),
        ("t,y\n2024-01-01,1\nsoon,2\n", {}, "row 3: 'soon'"),
        ("t,y\n0,1\n1,2\n", {"states": "y", "inputs": "y"}, "in data.states, and in data.inputs"),
        ("t,y\n0,1\n1,2\n2,3\n", {}, "too few observed rows"),
        ("t,y\n0,1\n1,2\n", {"time": None}, "data.time, .* data.period"),
        ("y,u\n1,1\n2,1\n\n3,1\n", {"period": 1}, "row 4 is blank"),
        ("t,y\n0,1\n1,2\n", {"test": "7"}, "data.test names the series '7'"),
    ],
)
def test_faults_are_named(load, text, keys, message):
    with pytest.raises(OcnodeError, match=message):
        load(text, **keys)


def test_a_split_by_random_rows_is_refused(load):
    table = oscillators(1, 100).assign(part=["train", "train", "train", "test"] * 25)
    with pytest.raises(OcnodeError, match="label whole series"):
        load(table, states="x", split="part")


def test_the_spiral_ends_at_the_published_point():
    assert spiral([0, 1.5])[-1].tolist() == pytest.approx([1.291992, 0.972586], abs=1e-6)


def test_the_benchmarks_keep_their_own_splits(shared):
    keys = {"group": "record", "split": "split", "fractions": (0, 0), "period": 1}
    path = shared("data/timeseries/cascaded_tanks/dataBenchmark.csv")
    (tanks := CascadedTanks(path=str(path), states="y", inputs="u", **keys)).load()
    assert [tanks.splits[s].states[0].item() for s in ("train", "test")] == [5.205, 4.9728]
    path = shared("data/timeseries/silverbox/SNLS80mV.csv")
    (box := Silverbox(path=str(path), states="V2", inputs="V1", **keys)).load()
    whole = torch.cat([box.splits[split].states[:, 0] for split in ("train", "test")])
    assert len(box.splits["train"].times) == 65062
    assert whole.tolist() == pytest.approx(pd.read_csv(path)["V2"][40650:127400].tolist())


def test_a_long_pause_begins_a_new_record(load):
    table = oscillators(1, 200)
    table.loc[100:, "t"] += 86400
    records = load(table, states=["x", "v"], fractions=(0, 0)).splits["train"]
    assert (records.offsets.tolist(), records.fresh.tolist()) == ([0, 100, 200], [True, False])


def test_held_inputs_explain_their_own_steps(load):
    u, y = np.random.default_rng(0).normal(size=300), np.zeros(300)
    for k in range(299):
        y[k + 1] = u[k] + (y[k] - u[k]) * np.exp(-0.1)
    data = load(pd.DataFrame({"u": u, "y": y}), period=0.1, inputs="u", interpolation="hold")
    assert data.description["complete"]
