"""Where Lightning, left to itself, would do something else."""

import json
import signal
import warnings
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch.accelerators import MPSAccelerator
from runs import TABLE, TINY, callbacks, result

FIT = ("fit", *TABLE, *TINY, "trainer.max_steps=3", "run_dir=run")


def test_apples_gpu_is_passed_over(ocnode, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("lightning.fabric.accelerators.MPSAccelerator.is_available", lambda: True)
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    ocnode(*FIT)
    assert result("run")["hardware"]["device"] == "cpu"


@pytest.mark.parametrize("hook", ["objective", "end_evaluation"])
def test_an_impatient_ctrl_c_counts_as_an_interruption(ocnode, monkeypatch, request, hook):
    handler = signal.getsignal(signal.SIGINT)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))  # Lightning ignores it
    ocnode(*FIT)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"ocnode.tasks.density.DensityTask.{hook}", interrupt)
    command = ("fit", "trainer.max_steps=4") if hook == "objective" else ("test",)
    assert "Interrupted" in ocnode(*command, "--run", "run", status=130).err
    assert result("run")["status"] == ("interrupted" if hook == "objective" else "finished")


def test_a_fused_step_is_refused_where_gradients_are_scaled(ocnode):
    scaled = {"precision": "16-mixed", "device": "cpu"}
    plugin = {"class_path": "lightning.pytorch.plugins.MixedPrecision", "init_args": scaled}
    keys = (f"trainer.plugins={json.dumps(plugin)}", "model.optimizer.fused=true")
    assert "bf16-mixed" in ocnode(*FIT, *keys, status=1).err


def test_stopping_resuming_and_testing_warn_of_nothing(ocnode):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", UserWarning)
        ocnode(*FIT, callbacks(Signal={"step": 1}), status=143)
        ocnode("fit", "--run", "run", "--allow", "mine")
        config = yaml.safe_load(Path("run/config.yaml").read_text())
        config["trainer"]["precision"] = "16-mixed"  # as if from a GPU
        Path("run/config.yaml").write_text(yaml.safe_dump(config))
        ocnode("test", "--run", "run")
    assert not [str(warning.message) for warning in seen]


def test_advice_that_applies_is_shown(ocnode, monkeypatch):
    monkeypatch.setattr("ocnode.tasks.density.DensityTask.prepare", lambda task, _: task.eval())
    with pytest.warns(UserWarning, match="in eval mode"):
        ocnode(*FIT)
