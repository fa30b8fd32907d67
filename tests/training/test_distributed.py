import os
import socket
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_only
from ranks import on_two_ranks
from runs import TABLE, TINY, assert_same_training, callbacks, result, saved

from ocnode import load
from ocnode.cli.parser import opened
from ocnode.datamodules.table import Table
from ocnode.training.stopping import Stopped

FIT = ("fit", *TABLE, *TINY)
SLURM_FIT = Path(__file__).parents[2] / "scripts" / "slurm_fit.sh"

# Starts one task on each of two nodes, as SLURM would, but all on this machine.
SRUN = """
while [[ $1 == --* ]]; do shift; done
export SLURM_STEP_NUM_TASKS=2
for node in 0 1; do
    SLURM_NTASKS=2 SLURM_PROCID=$node SLURM_NODEID=$node SLURM_LOCALID=0 "$@" &
done
wait -n && wait -n
"""

STALE = """
from lightning.pytorch import Callback
import torch, warnings

class Stale(Callback):
    def on_fit_start(self, trainer, task):
        warnings.filterwarnings("error", ".*sync_dist")
        task.figures = lambda data: {}
        if not trainer.is_global_zero:
            torch.load = None
"""


@pytest.fixture
def slurm(workplace, monkeypatch):
    """The environment of a job on two nodes, with the given scripts as SLURM's commands."""

    def enter(**scripts):
        Path("bin").mkdir()
        for name, script in (scripts | {"ocnode": f'exec {sys.executable} -m ocnode "$@"'}).items():
            Path("bin", name).write_text(f"#!/usr/bin/env bash\n{script}\n")
            Path("bin", name).chmod(0o755)
        with socket.create_server(("127.0.0.1", 0)) as free:
            monkeypatch.setenv("MASTER_PORT", str(free.getsockname()[1]))
        monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
        monkeypatch.setenv("PATH", str(workplace / "bin"), prepend=os.pathsep)
        job = {"JOB_ID": "7", "NNODES": "2", "NTASKS_PER_NODE": "1", "CPUS_PER_TASK": "1"}
        for name, value in job.items():
            monkeypatch.setenv(f"SLURM_{name}", value)

    return enter


def watched(name):
    return [torch.load(path, map_location="cpu") for path in sorted(Path().glob(f"{name}-*.pt"))]


def test_two_processes_train_as_one_and_resume_exactly(ocnode, process, slurm):
    """One test, so that each of its slow runs serves several checks."""
    stamped = "defaults: [preset/density]\nrun_dir: stamped/${now:%H-%M-%S-%f}\n"
    Path("stamped.yaml").write_text(stamped)
    # An odd batch gives the ranks unequal shares.
    keys = (*TINY, "data.path=table.csv", "data.batch_size=31", "trainer.max_steps=8")
    fit = ("fit", "--preset", "stamped.yaml", *keys, "trainer.precision=64-true")
    ocnode(*fit, "run_dir=one", callbacks(Watch={"name": "one"}), in_full=True)
    fit = (*fit, "trainer=ddp_cpu", "data.num_workers=1")
    outcome = process(*fit, callbacks(Watch={"name": "two"}))

    (alone,), (first, second) = watched("one"), watched("two")
    assert torch.equal(alone["rows"], torch.cat([first["rows"], second["rows"]]))
    torch.testing.assert_close(first["gradient"], alone["gradient"], rtol=1e-10, atol=1e-12)
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    (run,) = Path("stamped").iterdir()
    assert result(run)["data"]["samples"]["test"] == 11
    assert result(run)["hardware"]["processes"] == 2
    assert result(run)["metrics"] == pytest.approx(result("one")["metrics"], rel=1e-6, abs=1e-9)
    assert outcome.out.count("Finished") == 1
    assert "warn" not in outcome.err.lower()

    # A signal reaches only the second rank, in the middle of the second epoch.
    stop = callbacks(Signal={"step": 4, "rank": 1})
    outcome = on_two_ranks(*fit, "run_dir=cut", stop, status=143)
    assert outcome.err.count("SIGTERM") == 1
    assert "Traceback" not in outcome.err
    assert saved("cut")["global_step"] == 4
    slurm(srun=SRUN)
    process("--run", "cut", "--allow", "mine", "trainer.accelerator=cpu", program=[SLURM_FIT])
    assert_same_training(run, "cut")


@pytest.mark.parametrize(("status", "calls"), [(138, ["requeue 7"]), (0, [])])
def test_at_its_time_limit_a_slurm_job_requeues_unless_it_finished(process, slurm, status, calls):
    srun = f"trap 'exit {status}' USR1; kill -USR1 $PPID; while :; do sleep 0.05; done"
    slurm(srun=f"sleep 0.2; {srun}", scontrol='echo "$@"')
    assert process(program=[SLURM_FIT], status=status).out.splitlines() == calls


def test_a_rank_that_slurm_started_leaves_the_status_to_the_first(workplace, monkeypatch):
    """srun and torchrun kill all ranks once one has failed, before rank 0 could record why."""
    place = {"STEP_NUM_TASKS": 2, "NTASKS": 2, "NTASKS_PER_NODE": 2, "NODEID": 0}
    for name, value in (place | {"PROCID": 1, "LOCALID": 1}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr(rank_zero_only, "rank", 0)  # to be restored
    with pytest.raises(SystemExit, match="0"), opened("fit", [*FIT[1:], "trainer=ddp_cpu"]):
        raise Stopped("Out of time.")


@pytest.mark.parametrize("tasks", [{"NTASKS": 1, "STEP_NUM_TASKS": 1}, {"NTASKS": 8}])
def test_in_a_slurm_job_of_one_process_it_starts_the_other_ranks(workplace, monkeypatch, tasks):
    for name, value in (tasks | {"PROCID": 0, "LOCALID": 0, "NODEID": 0}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    with opened("fit", [*FIT[1:], "trainer=ddp_cpu"]) as (session, _):
        assert session.trainer.world_size == 2
        assert not session.trainer.strategy.cluster_environment.creates_processes_externally


@pytest.mark.parametrize("per_node", [{"NTASKS_PER_NODE": 4}, {}])
def test_tasks_that_do_not_match_the_devices_end_in_one_line(ocnode, monkeypatch, per_node):
    place = {"STEP_NUM_TASKS": 4, "NTASKS": 4, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    for name, value in (place | per_node).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    (line,) = ocnode(*FIT, "trainer=ddp_cpu", "run_dir=run", status=1).err.splitlines()
    assert "--ntasks-per-node" in line
    assert not Path("run").exists()


def test_under_slurm_the_checkpoint_of_another_program_is_not_resumed(ocnode, monkeypatch):
    Path("hpc_ckpt_1.ckpt").write_text("from another project that uses Lightning")
    monkeypatch.setattr(SLURMEnvironment, "detect", staticmethod(lambda: True))
    ocnode(*FIT, "trainer.max_steps=1")


def test_only_the_first_rank_reads_what_it_has_just_written(workplace):
    """Other nodes may see a shared file system as it was some seconds ago."""
    Path("stale.py").write_text(STALE)
    keys = ("trainer.max_steps=2", "trainer.callbacks=stale.Stale", "run_dir=run")
    on_two_ranks(*FIT, *keys)
    assert result("run")["status"] == "finished"


def test_under_torchrun_ranks_follow_the_first_clock_and_may_lack_samples(ocnode, process):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    keys = ("trainer=ddp_cpu", "trainer.max_time=1s", callbacks(FastClock={}, Watch={"name": "w"}))
    keys += ("data.validation_rows=1", "model.base_effort=0", "run_dir=run")
    process(*FIT, *keys, program=[*torchrun, "-m", "ocnode"])
    first, second = watched("w")
    assert (first["rates"], first["checks"]) == (second["rates"], second["checks"])
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert result("run")["seconds"] >= 1

    ocnode("validate", "--run", "run")
    (alone,) = Path("run/evaluations").iterdir()
    assert result("run")["metrics"]["val/nll"] == pytest.approx(result(alone)["metrics"]["val/nll"])


def test_two_processes_predict_in_the_order_of_the_input(ocnode):
    ocnode(*FIT, "trainer.max_steps=2", "run_dir=run")
    count = Table.evaluation_batch_size + 1  # the last batch leaves a rank without rows
    rows = pd.read_csv("table.csv").sample(count, replace=True, random_state=0)
    rows.to_csv("many.csv", index=False)
    on_two_ranks("predict", "--run", "run", "data.path=many.csv", "--out", "out.csv")
    expected = load("run").log_prob(rows).numpy()
    assert pd.read_csv("out.csv")["log_prob"].to_numpy() == pytest.approx(expected, abs=1e-4)


def test_a_solve_that_fails_on_one_rank_stops_both_with_one_message(workplace):
    keys = ("scheme=dopri5", "trainer.max_steps=400", callbacks(Poison={"step": 1, "rank": 1}))
    error = on_two_ranks(*FIT, *keys, "run_dir=run", status=1).err
    assert error.count("Training diverged at step 2") == error.count("non-finite at t = 0") == 1


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_with_cuda_graphs_give_the_gradient_of_the_cpu(ocnode, process):
    fit = (*FIT, "trainer.max_steps=5")
    ocnode(*fit, "trainer=cpu", callbacks(Watch={"name": "one"}))
    keys = ("trainer=ddp", "trainer.devices=2", "model.compile=true", "run_dir=run")
    process(*fit, *keys, callbacks(Watch={"name": "two"}))
    (alone,), (first, second) = watched("one"), watched("two")
    torch.testing.assert_close(first["gradient"], alone["gradient"], rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_run_in_mixed_precision_is_scored_in_full_precision(ocnode, device):
    keys = (f"trainer={device}", "trainer.precision=bf16-mixed", "trainer.max_steps=5")
    ocnode(*FIT, *keys, "run_dir=run")
    ocnode("test", "--run", "run", "trainer=cpu", "trainer.precision=32-true")
    (folder,) = Path("run/evaluations").iterdir()
    scores = [result(run)["metrics"]["test/nll"] for run in ("run", folder)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-4)
