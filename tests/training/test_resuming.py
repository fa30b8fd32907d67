import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from runs import TABLE, TINY, assert_same_training, callbacks, result, saved

from ocnode import load

FIT = ("fit", *TABLE, *TINY)  # 88 training rows: three batches in an epoch


@pytest.fixture(scope="module")
def uninterrupted():
    """The folder of the run with each set of keys, made by the first test that needs it."""
    return {}


@pytest.mark.parametrize(
    ("step", "name", "status", "keys"),
    [
        (4, "SIGTERM", 143, []),  # in the middle of an epoch
        (6, "SIGINT", 130, []),  # at the end of one
        (5, "SIGUSR1", 138, []),  # on a step with validation
        (15, "SIGTERM", 143, []),  # at the end of an epoch, with validation
        (20, "SIGTERM", 143, []),  # on the last step
        (7, "SIGTERM", 143, ["data.num_workers=2"]),
        (3, "SIGTERM", 143, ["trainer.accumulate_grad_batches=2"]),
    ],
)
def test_an_interrupted_run_ends_as_an_uninterrupted_one(
    ocnode, uninterrupted, step, name, status, keys
):
    fit = (*FIT, *keys, "trainer.max_steps=20", "trainer.val_check_interval=5")
    whole = uninterrupted.setdefault(fit, Path("whole").resolve())
    if not whole.exists():
        ocnode(*fit, f"run_dir={whole}")
    stop = callbacks(Signal={"step": step, "name": name})
    assert "ocnode fit --run" in ocnode(*fit, "run_dir=cut", stop, status=status).err
    assert (saved("cut")["global_step"], result("cut")["status"]) == (step, "interrupted")

    shutil.move("cut", "moved")
    ocnode("fit", "--run", "moved", "--allow", "mine")
    assert not Path("cut").exists()
    assert_same_training(whole, "moved")
    assert saved(whole)["epoch"] == saved("moved")["epoch"]
    checks = [pd.read_csv(f"{run}/metrics.csv")[["step", "val/nll"]] for run in (whole, "moved")]
    assert checks[0].dropna().values.tolist() == checks[1].dropna().values.tolist()


def test_two_epochs_and_two_more_equal_four(ocnode):
    stop = callbacks(Signal={"step": 6})
    ocnode(*FIT, "trainer.max_epochs=4", "run_dir=four")
    ocnode(*FIT, "trainer.max_epochs=4", "run_dir=halves", stop, status=143)
    ocnode(*FIT, "trainer.max_epochs=4", "run_dir=halves", stop)
    assert saved("halves")["global_step"] == 12
    assert_same_training("four", "halves")


def test_extending_at_a_constant_rate_equals_the_longer_run(ocnode):
    constant = ("model.schedule.warmup=0", "model.schedule.decay=0")
    fit = (*FIT, *constant, "--trainer.check_val_every_n_epoch=1")
    ocnode(*fit, "--trainer.max_epochs=4", "run_dir=four")
    ocnode(*fit, "--trainer.max_epochs=2", "run_dir=two")
    ocnode("fit", "--run", "two", "--trainer.max_epochs", "4")
    assert_same_training("four", "two")


def test_a_limit_of_another_kind_replaces_the_saved_one(ocnode):
    ocnode(*FIT, "trainer.max_steps=2", "run_dir=run")
    ocnode("fit", "--run", "run", "trainer.max_epochs=2")
    assert result("run")["steps"] == 6


def test_a_finished_run_is_left_alone(ocnode):
    ocnode(*FIT, "trainer.max_steps=2")
    (run,) = Path("runs").iterdir()
    before = {path: path.read_bytes() for path in run.glob("[!.]*.*")}
    assert "already finished" in ocnode(*FIT, "trainer.max_steps=2").out
    for key in ("model.steps=3", "trainer.max_steps=3", "seed=1", "data.exclude=c"):
        refusal = ocnode(*FIT, "trainer.max_steps=2", f"run_dir={run}", key, status=1)
        assert key.partition("=")[0] in refusal.err
    assert before == {path: path.read_bytes() for path in before}
    ocnode(*FIT, "trainer.max_steps=2", "seed=1")
    assert len(list(Path("runs").iterdir())) == 2


def test_other_default_epochs_are_another_budget(ocnode):
    ocnode(*FIT, "default_epochs=1", "run_dir=run")
    refusal = ocnode(*FIT, "default_epochs=2", "run_dir=run", status=1)
    assert "default_epochs is 1 there and 2 here" in refusal.err
    ocnode("fit", "--run", "run", "default_epochs=2")
    assert result("run")["steps"] == 6
    for epochs in (1, 2):
        ocnode(*FIT, f"default_epochs={epochs}")
    assert len(list(Path("runs").iterdir())) == 2


def test_moved_data_resumes_and_changed_data_is_refused(ocnode):
    ocnode(*FIT, "trainer.max_steps=2", "run_dir=run")
    shutil.move("table.csv", "moved.csv")
    ocnode("fit", "--run", "run", "data.path=moved.csv", "trainer.max_steps=3")
    with Path("moved.csv").open("a") as file:
        file.write("99,1,0\n")
    assert "data has changed" in ocnode("fit", "--run", "run", "trainer.max_steps=4", status=1).err
    assert "data has changed" in ocnode("test", "--run", "run", status=1).err
    assert result("run")["steps"] == 3


def test_files_that_no_run_wrote_are_kept(ocnode):
    Path("config.yaml").write_text("mine")
    assert "config.yaml" in ocnode(*FIT, "run_dir=.", status=1).err
    assert Path("config.yaml").read_text() == "mine"


def test_a_folder_has_one_writer(ocnode):
    Path("run").mkdir()
    hold = (
        "import filelock; lock = filelock.FileLock('run/.lock'); lock.acquire(); print(); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", hold], **pipes) as other:
        other.stdout.readline()
        assert "Another process" in ocnode(*FIT, "run_dir=run", status=1).err
        assert [path.name for path in Path("run").iterdir()] == [".lock"]
        other.kill()
    ocnode(*FIT, "run_dir=run", "trainer.max_steps=1")


def test_a_full_disk_leaves_the_last_checkpoint(ocnode, monkeypatch):
    ocnode(*FIT, "trainer.max_steps=2", "run_dir=run")
    before = {path: path.read_bytes() for path in Path("run").glob("*.ckpt")}
    write = Path.write_bytes

    def run_out(path, content):
        if path.suffix != ".ckpt":
            return write(path, content)
        write(path, content[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", run_out)
        failure = ocnode("fit", "--run", "run", "trainer.max_steps=4", status=1)
    assert "No space left on device" in failure.err
    assert before == {path: path.read_bytes() for path in Path("run").glob("*.ckpt")}
    ocnode("fit", "--run", "run")
    assert result("run")["steps"] == 4


@pytest.mark.parametrize("saving", ["checkpoint_every=2m", "checkpoint_every=0.0001s"])
def test_no_checkpoint_holds_nan(ocnode, saving):
    keys = ("run_dir=run", "trainer.val_check_interval=2", saving, callbacks(Poison={"step": 3}))
    assert "non-finite" in ocnode(*FIT, *keys, status=1).err
    assert result("run")["status"] == "failed"
    for name in ("best", "last"):
        assert saved("run", name)["global_step"] == 2
        assert all(value.isfinite().all() for value in saved("run", name)["state_dict"].values())


def test_a_run_that_diverged_before_saving_can_be_corrected_in_place(ocnode):
    fit = (*FIT, "run_dir=run", "trainer.max_steps=10")
    assert "model.optimizer.lr" in ocnode(*fit, "model.optimizer.lr=1e30", status=1).err
    ocnode(*fit)
    assert result("run")["status"] == "finished"


def test_init_from_starts_with_the_saved_weights_and_scaling(ocnode):
    ocnode(*FIT, "trainer.max_steps=5", "run_dir=first")
    fit = (*FIT, "trainer.max_steps=1", "init_from=first")
    ocnode(*fit, "run_dir=second", "model.optimizer.lr=0", "seed=1", "data.split_seed=1")
    rows = pd.read_csv("table.csv")
    assert torch.equal(*(load(run).trajectories(rows)[-1] for run in ("first", "second")))
    assert "do not fit" in ocnode(*fit, "run_dir=wide", "model.field.width=9", status=1).err
    assert "columns" in ocnode(*fit, "run_dir=swapped", "data.columns=[b,a,c]", status=1).err


def test_a_checkpoint_resumes_into_a_new_folder(ocnode):
    fit = (*FIT, "trainer.max_steps=8")
    ocnode(*fit, "run_dir=whole")
    ocnode(*fit, "run_dir=cut", callbacks(Signal={"step": 4}), status=143)
    ocnode(*fit, "run_dir=copy", "--ckpt_path", "cut/last.ckpt")
    assert_same_training("whole", "copy")


def test_killed_runs_resume(process):
    script = Path(__file__).parents[2] / "scripts" / "kill_trial.py"
    assert "2 of 2" in process("--trials=2", "--steps=50", program=[sys.executable, script]).out
