import shutil
from datetime import timedelta
from itertools import count, islice
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from runs import TABLE, TINY, callbacks, result, saved
from torch.nn.utils import parameters_to_vector

from ocnode import load
from ocnode.errors import OcnodeError
from ocnode.training.budget import seconds
from ocnode.training.schedule import Schedule

FIT = ("fit", *TABLE, *TINY, "run_dir=run", callbacks(Watch={"name": "seen"}))


@pytest.mark.parametrize(
    ("duration", "expected"),
    [
        ("90s", 90),
        ("1.5m", 90),
        ("1h30m", 5400),
        ("00:02:00", 120),
        ("1:00:00:05", 86405),
        ({"minutes": 2}, 120),
        (timedelta(hours=1), 3600),
    ],
)
def test_durations(duration, expected):
    assert seconds(duration, "key") == expected


@pytest.mark.parametrize("duration", ["120", "1:30", "0s", "-2m", "soon", {"minute": 2}])
def test_unclear_durations_are_refused(duration):
    with pytest.raises(OcnodeError, match="key"):
        seconds(duration, "key")


def test_the_schedule_rises_holds_and_falls():
    schedule = Schedule(warmup=0.1, decay=0.5, floor=0.2)
    assert [schedule(x) for x in (0.05, 0.3, 0.75, 1)] == pytest.approx([0.5, 1, 0.6, 0.2])


@pytest.mark.parametrize("limit", ["trainer.max_time=1m", "--trainer.max_time=00:01:00"])
def test_the_schedule_spans_the_time_limit_in_place_of_the_presets_steps(
    ocnode, monkeypatch, limit
):
    clock = SimpleNamespace(monotonic=count().__next__)  # a second for each look
    monkeypatch.setattr("ocnode.training.budget.time", clock)
    ocnode(*FIT, limit, "default_steps=5", "model.optimizer.lr=0.01", "model.components=0")
    rates = torch.load("seen-0.pt")["rates"]
    assert len(rates) > 40
    assert 60 <= result("run")["seconds"] <= 62
    assert max(rates) == 0.01
    assert max(rates[0], rates[-1]) < 0.001


def test_a_time_limit_leaves_room_for_a_long_last_validation_and_counts_it(ocnode, monkeypatch):
    ticks = count()
    monkeypatch.setattr("ocnode.training.budget.time", SimpleNamespace(monotonic=ticks.__next__))
    monkeypatch.setattr("ocnode.tasks.density.fit_base", lambda *_: list(islice(ticks, 10)))
    ocnode(*FIT, "trainer.max_time=20s", "model.base_effort=1", "trainer.val_check_interval=99")
    assert result("run")["steps"] == 10
    assert 20 <= result("run")["seconds"] <= 22


def test_a_checkpoint_counts_the_time_of_the_validation_before_it(ocnode, monkeypatch):
    ticks = count()
    monkeypatch.setattr("ocnode.training.budget.time", SimpleNamespace(monotonic=ticks.__next__))
    monkeypatch.setattr("ocnode.tasks.density.fit_base", lambda *_: list(islice(ticks, 10)))
    ocnode(*FIT, "trainer.max_steps=2", "trainer.val_check_interval=1", "model.optimizer.lr=0")
    budget = saved("run", "best")["callbacks"]["Budget"]
    assert budget["step"] == 1 and budget["elapsed"] > 10


def test_time_that_ran_out_in_a_validation_leaves_the_last_one_to_a_resumed_run(
    ocnode, monkeypatch
):
    ticks = count()
    monkeypatch.setattr("ocnode.training.budget.time", SimpleNamespace(monotonic=ticks.__next__))
    monkeypatch.setattr("ocnode.tasks.density.fit_base", lambda *_: list(islice(ticks, 50)))
    ocnode(*FIT, "trainer.max_time=20s", "trainer.val_check_interval=1", "model.optimizer.lr=0")
    assert saved("run", "best")["callbacks"]["Budget"]["step"] == 1 < result("run")["steps"]
    shutil.copy("run/best.ckpt", "cut.ckpt")
    ocnode("fit", "--ckpt_path", "cut.ckpt", "run_dir=resumed", "--allow", "mine")
    assert result("resumed")["steps"] == result("run")["steps"]


@pytest.mark.parametrize(
    ("keys", "checks"),
    [
        (["default_steps=60"], [25, 50, 60]),
        (["default_steps=60", "default_epochs=10"], [25, 30]),
        (["trainer.max_epochs=2"], [6]),
        (["trainer.max_epochs=3", "trainer.max_steps=7"], [7]),
        (["trainer.max_epochs=2", "trainer.accumulate_grad_batches=2"], [4]),
        (["trainer.max_epochs=2", "trainer.limit_train_batches=2"], [4]),
        (["trainer.max_steps=7", "trainer.val_check_interval=4"], [4, 7]),
        (["trainer.max_steps=3", "trainer.val_check_interval=0.67"], [2, 3]),
        (["trainer.max_steps=7", "trainer.check_val_every_n_epoch=2"], [6, 7]),
    ],
)
def test_validation_comes_when_asked_and_at_the_end(ocnode, keys, checks):
    ocnode(*FIT, *keys)
    assert torch.load("seen-0.pt")["checks"] == checks
    assert saved("run")["global_step"] == checks[-1]


def test_the_best_checkpoint_is_the_one_tested_and_the_last_is_the_latest(ocnode):
    wild = ("model.optimizer.lr=0.3", "model.schedule.decay=0")
    ocnode(*FIT, *wild, "trainer.max_steps=12", "trainer.val_check_interval=1")
    scores = pd.read_csv("run/metrics.csv").set_index("step")
    assert scores["val/nll"].idxmin() == result("run")["best_step"] < 12
    assert scores["val/nll"].min() == pytest.approx(result("run")["metrics"]["val/nll"])
    assert saved("run")["global_step"] == 12
    nll = result("run")["metrics"]["test/nll"]
    assert f"{nll:.6g}" in ocnode("test", "--run", "run").out
    assert f"{nll:.6g}" not in ocnode("test", "--run", "run", "--ckpt_path", "last").out


@pytest.mark.parametrize(("algorithm", "order"), [("norm", 2), ("value", torch.inf)])
def test_gradients_are_clipped(ocnode, algorithm, order):
    plain = ("model.optimizer=torch.optim.SGD", "model.optimizer.lr=1", "model.schedule.warmup=0")
    clip = ("trainer.gradient_clip_val=0.01", f"trainer.gradient_clip_algorithm={algorithm}")
    fit = (*FIT, *plain, *clip, "trainer.max_steps=1")
    ocnode(*fit)
    ocnode(*fit, "run_dir=still", "model.optimizer.lr=0")
    moved, still = (parameters_to_vector(load(run).parameters()) for run in ("run", "still"))
    assert (moved - still).norm(order).item() == pytest.approx(0.01, rel=1e-3)


def test_without_validation_the_last_weights_are_the_best(ocnode):
    ocnode(*FIT, "trainer.max_steps=4", "trainer.limit_val_batches=0")
    assert saved("run", "best")["global_step"] == saved("run")["global_step"] == 4


def test_lightnings_early_stopping_sees_the_validation_metric(ocnode):
    stopping = ("--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor=val/nll")
    keys = (
        "--trainer.callbacks.patience=2",
        "model.optimizer.lr=0",
        "trainer.val_check_interval=2",
    )
    ocnode(*FIT, *stopping, *keys)
    assert result("run")["steps"] == 6
