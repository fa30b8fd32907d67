"""What every task must do. A new task joins by a line in `runs.CASES`."""

import math
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import torch
from ranks import on_two_ranks
from runs import (
    CASES,
    CODES,
    SERIES,
    SMALL,
    TABLE,
    assert_same_training,
    callbacks,
    result,
    saved,
    wandb_runs,
)

from ocnode import load
from ocnode.checkpoint import weights
from ocnode.cli.dashboard import workspace
from ocnode.cli.presets import compose_preset, groups, options
from ocnode.datamodules.toys import TOYS
from ocnode.training.monitor import OPTIONAL_KEYS, SHARED_KEYS

PARTS = [group for group in groups() if group not in ("method", "trainer")]
# What a preset needs to be given.
INPUTS = {
    "agents": "data.path=scene.yaml",
    "control": "data.problem=mine.Slider",
    "density": "data.path=table.csv",
    "bsds300": "data.path=small/photographs data.scaling_rows=200",
    **dict.fromkeys(("power", "gas", "hepmass", "miniboone"), "data.path=small/maf"),
    **{
        f"thesis/{name}": "data.path=small/maf model.field.width=8 model.steps=1"
        for name in ("power", "gas", "hepmass", "miniboone", "bsds300")
    },
    **{
        f"thesis/ffjord_{name}": "data.path=small/maf model.field.width=4 model.scheme.rtol=0.1"
        for name in ("power", "gas", "hepmass", "miniboone", "bsds300")
    },
    **dict.fromkeys(("mnist_flow", "thesis/mnist_flow"), CODES),
    "thesis/swissroll": "data.rows=10 model.steps=1",
    "series": SERIES,
    "table": "data.path=table.csv data.target=b",
    "tanks": "data.path=tanks.csv",
    "silverbox": "data.path=table.csv data.states=a data.inputs=b data.group=null data.split=null",
    "lynx_hare": "data.path=pelts.csv",
    "images": "data.path=small/pictures",
    **dict.fromkeys(("mnist", "fashion_mnist", "mnist_dense"), "data.path=small/idx"),
    **dict.fromkeys(("cifar10", "thesis/cifar10"), "data.path=small/cifar model.widths=[4,4]"),
    "nodules": "data.path=small/crops data.size=16 data.spacing=8",
    "nlst": "data.path=small/scans data.size=16 data.spacing=16",
    "thesis/nlst": "data.path=small/scans data.size=8 data.spacing=16 model.widths=[4,4]",
}


@pytest.fixture(params=CASES)
def fit(request):
    return ("fit", *CASES[request.param], "trainer.max_steps=6")


def dashboard_keys(task):
    keys = set()
    for section in workspace(task, "team", "project", None).sections:
        for panel in section.panels:
            for role in ("y", "metrics", "media_keys"):
                keys.update(getattr(panel, role, ()))
            keys.update([panel.x] if hasattr(panel, "x") else [])
    return keys


def test_fit_fills_the_run_folder_and_logs_what_the_dashboard_shows(ocnode, fit):
    ocnode(*fit, "run_dir=run", "wandb.mode=offline", in_full=True)
    files = {"config.yaml", "best.ckpt", "last.ckpt", "result.json", "metrics.csv", "figures"}
    assert files <= {path.name for path in Path("run").iterdir()}

    module, _, name = saved("run")["ocnode"]["config"]["model"]["class_path"].rpartition(".")
    task = getattr(import_module(module), name)
    declared = {*SHARED_KEYS, *task.logged}
    figures = {f"figures/{path.stem}" for path in Path("run/figures").iterdir()}
    (run,) = wandb_runs("run")
    logged = {key for row in run["history"] for key in row if not key.startswith("_")}
    drawn = {f"figures/{name}" for name in task.drawn}
    assert set() < figures <= drawn
    by_column = {key for key in logged if key.count("/") > 1}  # named by the user's data
    extra = by_column | logged & {*task.optional}
    logged -= extra
    assert logged == declared | figures | {"trainer/global_step"}
    assert set(pd.read_csv("run/metrics.csv")) == declared | extra | {"step"}
    shown = logged - {"epoch"} | {*task.optional, *OPTIONAL_KEYS}
    assert dashboard_keys(task) - (drawn - figures) == shown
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


# tests/training/test_distributed.py holds the density preset to tighter bounds.
@pytest.mark.parametrize("fit", [name for name in CASES if name != "density"], indirect=True)
def test_two_processes_score_as_one(ocnode, fit):
    fit = (*fit, "optimizer=adam", callbacks())  # a preconditioner magnifies rounding
    ocnode(*fit, "run_dir=one")
    on_two_ranks(*fit, "run_dir=two")
    one, two = (result(run)["metrics"][result(run)["monitor"]] for run in ("one", "two"))
    assert two == pytest.approx(one, rel=1e-3)


def test_a_sweep_ranks_runs_on_the_validation_metric(ocnode, fit, jobs_in_process):
    ocnode("sweep", *fit[1:], "model.optimizer.lr=0.001,0.003", "run_dir=sweep")
    results = [result(run) for run in Path("sweep").glob("model.*")]
    monitor, mode = results[0]["monitor"], results[0]["mode"]
    scores = sorted({run["metrics"][monitor] for run in results}, reverse=mode == "max")
    assert pd.read_csv("sweep/ranking.csv")[monitor].tolist() == pytest.approx(scores)


LIKE_SWISSROLL = [f"thesis/{name}" for name in TOYS if name != "swissroll"]


@pytest.mark.parametrize("preset", LIKE_SWISSROLL)
def test_the_published_toys_differ_only_in_values(preset):
    def keys(node):
        return {key: keys(node[key]) for key in node} if isinstance(node, dict) else type(node)

    config = compose_preset(preset)
    assert keys(config) == keys(compose_preset("thesis/swissroll"))
    assert f"thesis/{config['data']['init_args']['name']}" == preset


@pytest.mark.parametrize("preset", sorted(options("preset").keys() - LIKE_SWISSROLL))
def test_every_preset_takes_a_step(ocnode, preset, monkeypatch):
    if preset != "quadcopter":  # agents are stable around any plan, so a rough one will do
        monkeypatch.setattr("ocnode.control.value.PLAN_ITERATIONS", 1)
    Path("tanks.csv").write_text("uEst,uVal,yEst,yVal\n3,1,5,5\n3,2,6,4\n2,2,7,4\n")
    Path("pelts.csv").write_text("Year,Hare,Lynx\n1900,30,4\n1901,47,6\n1902,70,10\n")
    data = [*INPUTS.get(preset, "").split(), "data.batch_size=16"]
    keys = ("trainer.log_every_n_steps=1", "model.compile=false", "wandb.mode=disabled")
    stop = callbacks(Signal={"step": 1})  # before any evaluation, which is slow at full size
    ocnode("fit", "--preset", preset, *data, *keys, stop, "run_dir=run", status=143)
    assert 0 < pd.read_csv("run/metrics.csv")["train/gradient_norm"].item() < math.inf


@pytest.mark.parametrize(("group", "name"), [(g, name) for g in PARTS for name in options(g)])
def test_every_option_of_a_group_trains(ocnode, group, name):
    sizes = [key for key in SMALL if group != "field" or not key.startswith("model.field")]
    data = CASES["table"][:5] if name == "multistep" else TABLE
    ocnode("fit", *data, *sizes, f"{group}={name}", "trainer.max_steps=3", "run_dir=run")
    chosen = saved("run")["ocnode"]["config"]["model"]["init_args"][group]["class_path"]
    assert chosen.rpartition(".")[2] in options(group)[name].read_text()
    assert result("run")["steps"] == 3


@pytest.mark.parametrize("name", sorted(options("optimizer").keys() - {"binary", "msa"}))
def test_every_optimizer_resumes_exactly(ocnode, name):
    # Long enough to renew a preconditioner both before and after the stop.
    fit = ("fit", *TABLE, *SMALL, f"optimizer={name}", "trainer.max_steps=24")
    ocnode(*fit, "run_dir=whole")
    ocnode(*fit, "run_dir=cut", callbacks(Signal={"step": 13}), status=143)
    ocnode("fit", "--run", "cut", "--allow", "mine")
    assert_same_training("whole", "cut")
