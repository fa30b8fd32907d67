import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from runs import TABLE, TINY, result, saved

from ocnode import load
from ocnode.errors import OcnodeError
from ocnode.numerics import Heun
from ocnode.tasks.density import DensityTask

FIT = ("fit", *TABLE, *TINY, "trainer.max_steps=3", "run_dir=run")


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_lone_checkpoint_restores_architecture_solver_and_scaling(ocnode):
    ocnode(*FIT, "scheme=heun", "model.field.width=5", "model.scaling=standardise")
    ocnode("predict", "--run", "run", "--out", "before.csv")
    task = DensityTask.load_from_checkpoint("run/best.ckpt")
    shutil.move("run/best.ckpt", "kept.ckpt")
    shutil.rmtree("run")
    shutil.move("table.csv", "new.csv")
    ocnode("predict", "--ckpt_path", "kept.ckpt", "data.path=new.csv", "--out", "after.csv")
    assert Path("before.csv").read_bytes() == Path("after.csv").read_bytes()

    state = torch.get_rng_state()
    model, table = load("kept.ckpt"), pd.read_csv("after.csv")
    assert torch.equal(state, torch.get_rng_state())
    assert isinstance(model.scheme, Heun)
    assert model.log_prob(table).numpy() == pytest.approx(table["log_prob"], abs=1e-5)
    assert torch.equal(task.model.log_prob(table), model.log_prob(table))


def test_loading_and_sampling_import_no_training_library(ocnode, process):
    ocnode(*FIT)
    Path("table.csv").unlink()
    script = (
        "import sys, ocnode; from ocnode.cli import main; ocnode.load('run');"
        "main('sample --run run --out out.csv'.split()); print(*sys.modules)"
    )
    modules = process(program=[sys.executable, "-c", script]).out.split()
    assert len(pd.read_csv("out.csv")) == 1000
    assert not {"lightning", "wandb", "hydra", "torchmetrics"} & set(modules)


def test_a_pickled_payload_is_refused_without_running(ocnode):
    ocnode(*FIT)
    for name in ("best", "last"):
        torch.save(saved("run", name) | {"extra": Payload()}, f"run/{name}.ckpt")
    with pytest.raises(OcnodeError, match="refused"):
        load("run")
    for command in (
        ["test", "--run", "run"],
        ["fit", "--run", "run"],
        ["sample", "--run", "run", "--out", "out.csv"],
        [*FIT, "run_dir=other", "init_from=run"],
    ):
        assert "refused" in ocnode(*command, status=1).err
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "name", ["planted.Thing", "ocnode.checkpoint.Path", "ocnode.cli.parser.Session", "ocnodes.X"]
)
def test_a_model_of_a_foreign_class_is_refused_without_importing_it(ocnode, monkeypatch, name):
    ocnode(*FIT)
    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    checkpoint = saved("run", "best")
    checkpoint["ocnode"]["model"]["init_args"]["scheme"] = {"class_path": name}
    torch.save(checkpoint, "run/best.ckpt")
    with pytest.raises(OcnodeError, match="has not been allowed"):
        load("run")
    assert not Path("ran").exists()


@pytest.mark.parametrize("field", [{"class_path": "planted.Thing"}, "planted.Thing"])
@pytest.mark.parametrize("where", ["config", "checkpoint"])
def test_a_saved_config_naming_a_foreign_class_is_refused(ocnode, monkeypatch, field, where):
    ocnode(*FIT)
    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    checkpoint = saved("run", "best")
    checkpoint["ocnode"]["config"]["model"]["init_args"]["field"] = field
    if where == "config":
        Path("run/config.yaml").write_text(yaml.safe_dump(checkpoint["ocnode"]["config"]))
        commands = [("test", "--run", "run"), ("fit", "--run", "run")]
    else:
        torch.save(checkpoint, "run/last.ckpt")
        commands = [("test", "--ckpt_path", "run/last.ckpt"), FIT]
    for command in commands:
        assert ("different run" if command is FIT else "allow") in ocnode(*command, status=1).err
    assert not Path("ran").exists()


def test_a_field_that_differentiates_inside_itself_works_once_allowed(ocnode):
    Path("own.yaml").write_text(
        "defaults: [preset/density]\nmodel:\n  field: {class_path: mine.Gradient}"
    )
    keys = ("data.path=table.csv", "trainer.max_steps=2", "wandb.mode=disabled", "run_dir=run")
    ocnode("fit", "--preset", "own.yaml", *keys, "model.field.hidden=3", "model.steps=2")
    assert "--allow mine" in ocnode("test", "--run", "run", status=1).err
    with pytest.raises(OcnodeError, match='allow="mine"'):
        load("run")
    assert load("run", allow="mine").field.inner.out_features == 3

    (pd.read_csv("table.csv")[:20] * 1.001).to_csv("new.csv", index=False)
    new = ("--run", "run", "--allow", "mine", "data.path=new.csv")
    ocnode("validate", *new)
    ocnode("test", *new)
    ocnode("predict", *new, "--out", "out.csv")
    tested, validated = (result(path)["metrics"] for path in sorted(Path("run").glob("eval*/*")))
    nll = -pd.read_csv("out.csv")["log_prob"].mean()
    assert tested["test/nll"] == pytest.approx(nll, abs=1e-5)
    assert validated["val/nll"] == pytest.approx(nll, abs=0.01)


def test_damaged_foreign_and_newer_checkpoints_are_named(ocnode):
    ocnode(*FIT)
    Path("cut.ckpt").write_bytes(Path("run/best.ckpt").read_bytes()[:2000])
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save({"ocnode": {"format": 99}}, "newer.ckpt")
    for name, cause in [("cut", "damaged"), ("foreign", "not written by"), ("newer", "Upgrade")]:
        with pytest.raises(OcnodeError, match=f"{name}.ckpt.*{cause}"):
            load(f"{name}.ckpt")
