"""Fitting, predicting and auditing time series from the command line."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import spiral_study
import torch
from runs import result, saved

from ocnode import load

KEYS = "--preset series data.time=t data.group=id data.states=y data.inputs=u model.compile=false"
FIT = ("fit", *KEYS.split(), "wandb.mode=disabled", "data.batch_size=8", "model.field.width=8")


@pytest.fixture
def table(workplace):
    """y′ = 3u − y/2, for five series with their own times, starts and constant inputs."""
    rng, parts = np.random.default_rng(0), []
    for number in range(5):
        t = np.r_[0, rng.uniform(0.3, 0.7, 4 + number % 2).cumsum()].round(3)
        u, first = rng.uniform(1, 2, 2)
        y = 6 * u + (first - 6 * u) * np.exp(-t / 2)
        parts.append(pd.DataFrame({"id": f"=s{number}", "t": t, "y": y, "u": u}))
    (frame := pd.concat(parts, ignore_index=True)).to_csv("series.csv", index=False)
    return frame


def test_constants_are_recovered_and_predictions_keep_the_rows(ocnode, table):
    law = "model.equations={y: b*u - a*y}", "model.constants={a: 1, b: 1}", "model.optimizer.lr=0.1"
    ocnode(*FIT, "data.path=series.csv", *law, "trainer.max_steps=120", "run_dir=run")
    assert load("run").constants == pytest.approx({"a": 0.5, "b": 3}, rel=0.02)
    scores = result("run")["metrics"]
    assert scores["test/rmse/y"] < scores["test/constant_rmse/y"] / 50

    new = table.sample(frac=1, random_state=0)
    new.assign(y=new["y"].where(new["t"] == 0)).to_csv("new.csv", index=False)
    ocnode("predict", "--run", "run", "data.path=new.csv", "--out", "out.parquet")
    out = pd.read_parquet("out.parquet")
    assert out["id"].tolist() == new["id"].tolist()
    assert out["predicted_y"].tolist() == pytest.approx(new["y"].tolist(), rel=0.01)

    Path("new.csv").write_text("id,t,y,u\na,0,100,1\na,1,6,1\na,9,,1\n")
    ocnode("predict", "--run", "run", "data.path=new.csv", "data.forecast=true", "--out", "out.csv")
    found = pd.read_csv("out.csv")["predicted_y"].tolist()
    assert found == pytest.approx([np.nan, 6, 6], rel=0.02, nan_ok=True)

    for text, message in ("id,t,y\na,0,1\n", "no column 'u'"), ("id,t,u\na,0,1\n", "series 'a'"):
        Path("new.csv").write_text(text)
        command = "predict", "--run", "run", "data.path=new.csv", "--out", "out.csv"
        assert message in ocnode(*command, status=1).err


def test_order_of_rows_and_origin_and_unit_of_time_leave_the_fit_alone(ocnode, table):
    table.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    table.assign(t=1.7e9 + 3600 * table["t"]).to_csv("unix.csv", index=False)
    for name in ("series", "shuffled", "unix"):
        ocnode(
            *FIT,
            f"data.path={name}.csv",
            "optimizer=adam",
            "trainer.max_steps=4",
            f"run_dir={name}",
        )
    weights = [saved(name)["state_dict"] for name in ("series", "shuffled")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert result("unix")["metrics"] == pytest.approx(result("series")["metrics"], rel=1e-4)


def test_a_fitted_first_state_overrules_a_wrong_first_row(ocnode, table):
    first = table[table["id"] == "=s1"]
    first.assign(y=first["y"] + (first["t"] == 0)).to_csv("off.csv", index=False)
    keys = "model.equations={y: 3*u - y/2}", "model.initial=fitted", "data.fractions=[0,0]"
    keys += ("model.optimizer.lr=0.05",)
    ocnode(*FIT, "data.path=off.csv", *keys, "trainer.max_steps=80", "run_dir=run")
    ocnode("predict", "--run", "run", "--out", "out.csv")
    decay = np.exp(-first["t"] / 2)  # least squares spreads the error of 1 along this curve
    wanted = first["y"] + decay / decay.pow(2).sum()
    assert pd.read_csv("out.csv")["predicted_y"].tolist() == pytest.approx(
        wanted.tolist(), abs=0.02
    )


@pytest.mark.parametrize("formula", ["y^2", "-1000000*(y - cos(t))"])
def test_an_unbounded_or_stiff_equation_stops_before_training(ocnode, table, formula, monkeypatch):
    monkeypatch.setattr("ocnode.series.evaluation.DOUBLINGS", 3)
    keys = f"model.equations={{y: {formula}}}", "run_dir=run"
    message = ocnode(*FIT, "data.path=series.csv", *keys, status=1).err
    assert "blows up in series '=s" in message
    assert 0 < float(re.search(r" at t = ([\d.]+\d)", message)[1]) < 2
    assert not list(Path("run").glob("*.ckpt"))


def test_validation_refines_a_grid_that_is_too_coarse(ocnode, table):
    keys = "model.equations={y: 20*(k*u - y)}", "model.constants={k: 3}", "trainer.max_steps=1"
    ocnode(*FIT, "data.path=series.csv", *keys, "run_dir=run")
    assert result("run")["metrics"]["val/steps"] >= 4  # RK4 is unstable beyond 20h = 2.8
    assert load("run").simulate([0, 1], [[0]], [[[1], [1]]])[0, 1].item() == pytest.approx(
        3, rel=0.04
    )


def test_the_audit_passes_backpropagation_and_fails_a_loose_adjoint(ocnode, table):
    ocnode(*FIT, "data.path=series.csv", "model.field.gain=1", "trainer.max_steps=2", "run_dir=run")
    ocnode("check", "--run", "run")
    ocnode(
        "check",
        "--run",
        "run",
        "gradient=adjoint",
        "model.gradient.scheme=ocnode.numerics.Euler",
        status=3,
    )


def test_the_spiral_study_starts_both_approaches_alike(workplace, monkeypatch):
    monkeypatch.setattr("ocnode.tasks.series.SeriesTask.figures", lambda *_: {})
    spiral_study.main(
        ["study", "--seeds", "1", "trainer.max_steps=2", "data.points=6", "model.steps=4"]
    )
    first = [
        spiral_study.history(Path(f"study/{name}-0"))["train/loss"][1] for name in ("DO", "OD")
    ]
    assert first[0] == pytest.approx(first[1], rel=0.01)
    assert Path("study/extrapolation.png").stat().st_size > 0


def test_a_known_start_serves_new_doses_and_forecasts_and_needs_time_zero(ocnode, table):
    law = "model.equations={gut: -gut, y: gut}", "model.start={gut: u, y: 0}"
    ocnode(*FIT, "data.path=series.csv", *law, "trainer.max_steps=1", "run_dir=run")
    predict = "predict", "--run", "run", "data.path=new.csv", "--out", "out.csv"
    Path("new.csv").write_text("t,u\n0,2\n1,2\n")
    ocnode(*predict)
    assert pd.read_csv("out.csv")["predicted_y"][1] == pytest.approx(2 - 2 / np.e, rel=1e-3)
    Path("new.csv").write_text("t,u,y\n0,2,0\n1,2,5\n2,2,\n")
    ocnode(*predict, "data.forecast=true")
    wanted = [np.nan, 5, 5 + 2 / np.e - 2 / np.e**2]
    assert pd.read_csv("out.csv")["predicted_y"].tolist() == pytest.approx(
        wanted, 1e-3, nan_ok=True
    )
    Path("new.csv").write_text("t,u,y\n1,2,5\n2,2,\n")
    assert "Add a row at 0" in ocnode(*predict, status=1).err


def test_a_forecast_heeds_the_later_rows_of_a_series_whose_start_was_fitted(ocnode, table):
    keys = "model.equations={gut: -gut, y: gut}", "model.initial=fitted", "data.test==s0"
    ocnode(*FIT, "data.path=series.csv", *keys, "trainer.max_steps=1", "run_dir=run")
    table.loc[table.groupby("id").tail(1).index, "y"] = np.nan
    table.to_csv("new.csv", index=False)
    ocnode("predict", "--run", "run", "data.path=new.csv", "data.forecast=true", "--out", "out.csv")
    last = pd.read_csv("out.csv").dropna(subset="y").groupby("id").tail(1)
    assert last["predicted_y"].tolist() == pytest.approx(last["y"].tolist(), abs=0.2)


def test_fine_tuning_keeps_the_shape_refits_the_baselines_and_refuses_a_leak(ocnode, table):
    keys = "trainer.max_steps=1", "data.path=series.csv"
    ocnode(*FIT, *keys, "data.history=2", "data.test==s0", "run_dir=first")
    tune = (*FIT, *keys, "data.test==s1", "init_from=first", "run_dir=second")
    assert "trained on 1 of the test records, first series '=s1'" in ocnode(*tune, status=1).err
    ocnode(*tune, "data.same_series=false")
    first, second = load("first"), load("second")
    assert second.history == 2
    assert second.baselines.mean != first.baselines.mean
    ocnode("test", "--run", "second")
