"""What every task must do. A new task joins by a line in CASES."""

import math
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import torch
from runs import TABLE, TINY, assert_same_training, callbacks, result, saved, wandb_runs

from ocnode import load
from ocnode.checkpoint import weights
from ocnode.cli.presets import groups, options
from ocnode.training.monitor import SHARED_KEYS

# The keys of a small run, by preset.
CASES = {
    "density": (*TABLE, *TINY),
    "moons": ("--preset", "moons", *TINY, "data.batch_size=32", "data.rows=50"),
}


@pytest.fixture(params=CASES)
def fit(request):
    return ("fit", *CASES[request.param], "trainer.max_steps=6")


def test_fit_fills_the_run_folder_and_logs_what_the_task_declares(ocnode, fit):
    ocnode(*fit, "run_dir=run", "wandb.mode=offline", in_full=True)
    files = {"config.yaml", "best.ckpt", "last.ckpt", "result.json", "metrics.csv", "figures"}
    assert files <= {path.name for path in Path("run").iterdir()}

    module, _, name = saved("run")["ocnode"]["config"]["model"]["class_path"].rpartition(".")
    task = getattr(import_module(module), name)
    declared = {*SHARED_KEYS, *task.logged}
    figures = {f"figures/{path.stem}" for path in Path("run/figures").iterdir()}
    (run,) = wandb_runs("run")
    logged = {key for row in run["history"] for key in row if not key.startswith("_")}
    assert set() < figures <= {f"figures/{name}" for name in task.drawn}
    assert logged == declared | figures | {"trainer/global_step"}
    assert set(pd.read_csv("run/metrics.csv")) == declared | {"step"}
    assert task.monitor.startswith("val/")
    assert math.isfinite(result("run")["metrics"][task.monitor])


def test_validate_test_and_load_repeat_the_run(ocnode, fit):
    ocnode(*fit, "run_dir=run")
    ocnode("validate", "--run", "run")
    ocnode("test", "--run", "run")
    tested, validated = (result(path)["metrics"] for path in sorted(Path("run").glob("eval*/*")))
    assert validated | tested == result("run")["metrics"]
    model = load("run")
    assert not model.training
    torch.testing.assert_close(model.state_dict(), weights(saved("run", "best")), rtol=0, atol=0)


def test_resuming_is_exact(ocnode, fit):
    ocnode(*fit, "run_dir=whole")
    ocnode(*fit, "run_dir=cut", callbacks(Signal={"step": 4}), status=143)
    ocnode("fit", "--run", "cut", "--allow", "mine")
    assert_same_training("whole", "cut")


def test_the_saved_config_reproduces_the_run(ocnode, fit):
    ocnode(*fit, "run_dir=first")
    ocnode("fit", "--config", "first/config.yaml", "run_dir=second")
    assert_same_training("first", "second")


def test_two_processes_score_as_one(ocnode, process, fit):
    ocnode(*fit, "run_dir=one")
    process(*fit, "run_dir=two", "trainer=ddp_cpu")
    one, two = (result(run)["metrics"][result(run)["monitor"]] for run in ("one", "two"))
    assert two == pytest.approx(one, rel=1e-3)


@pytest.mark.parametrize("preset", options("preset"))
def test_every_preset_takes_a_step(ocnode, preset):
    data = [key for key in CASES.get(preset, ()) if key.startswith("data.path")]
    keys = ("trainer.fast_dev_run=true", "trainer.limit_val_batches=0", "model.compile=false")
    ocnode("fit", "--preset", preset, *data, *keys, callbacks(Watch={"name": "seen"}))
    gradient = torch.load("seen-0.pt")["gradient"]
    assert 0 < gradient.norm() < math.inf
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("group", "name"), [(g, name) for g in groups() if g != "trainer" for name in options(g)]
)
def test_every_option_of_a_group_trains_and_resumes(ocnode, group, name):
    fit = ("fit", *TABLE, f"{group}={name}", "model.compile=false", "wandb.mode=disabled")
    ocnode(*fit, "trainer.max_steps=3", "run_dir=run", callbacks(Signal={"step": 2}), status=143)
    ocnode("fit", "--run", "run", "--allow", "mine")
    chosen = saved("run")["ocnode"]["config"]["model"][group]["class_path"]
    assert chosen.rpartition(".")[2] in options(group)[name].read_text()
    assert result("run")["steps"] == 3
