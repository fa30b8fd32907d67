import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from runs import TABLE, TINY, _records, _values, callbacks, result, wandb_runs

from ocnode.training.loggers import MetricsFile

FIT = ("fit", *TABLE, *TINY, "wandb.mode=null", "run_dir=run", "trainer.max_steps=4")
SCHEDULER = """
import os, signal, time
from pathlib import Path
from lightning.pytorch import Callback

class Cancel(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 1:
            threads = Path("/proc/self/task").glob("*/children")
            children = [int(child) for file in threads for child in file.read_text().split()]
            assert len(children) >= 2  # the loader's worker, and W&B's service
            for process in (os.getpid(), *children):
                os.kill(process, signal.SIGTERM)
            time.sleep(0.5)
"""


def test_a_resumed_run_continues_its_wandb_id_with_its_whole_config(ocnode):
    named = ("wandb.project=flows", "wandb.entity=lab", "wandb.group=trial", "wandb.name=first")
    ocnode(*FIT, *named, "trainer.log_every_n_steps=1", callbacks(Signal={"step": 2}), status=143)
    ocnode("fit", "--run", "run", "--allow", "mine")
    runs = wandb_runs("run")
    assert {run["id"] for run in runs} == {result("run")["wandb_id"]}
    rows = [row for run in runs for row in run["history"] if "train/loss" in row]
    assert sorted(row["trainer/global_step"] for row in rows) == [1, 2, 3, 4]
    run = runs[0]
    assert [run[k] for k in ("project", "entity", "group", "name")] == [
        n.split("=")[1] for n in named
    ]
    assert run["config"]["model"]["field"]["width"] == 8
    assert run["config"]["data"]["batch_size"] == 32
    assert run["config"]["trainer"]["max_steps"] == 4


def test_the_summary_holds_the_best_validation_and_not_the_last(ocnode):
    scores = callbacks(Scores={"first": [3, 1, 2, 2], "others": []})
    ocnode(*FIT, "trainer.val_check_interval=1", scores)
    (file,) = Path("run").rglob("offline-run-*/run-*.wandb")
    updates = [_values(record.summary.update) for record in _records(file.read_bytes())]
    assert [update["val/nll"] for update in updates if "val/nll" in update][-1:] == [1]


@pytest.mark.skipif(sys.platform != "linux", reason="lists its children in /proc")
def test_a_run_saves_though_sigterm_reaches_all_its_processes(process):
    Path("scheduler.py").write_text(SCHEDULER)
    keys = ("data.num_workers=1", "trainer.log_every_n_steps=1")
    outcome = process(*FIT, *keys, "trainer.callbacks=scheduler.Cancel", status=143)
    assert "saved at step 2" in outcome.err
    assert "Traceback" not in outcome.err


def test_online_without_a_key_fails_instead_of_prompting(ocnode, wandb_server):
    assert "wandb login" in ocnode(*FIT, "wandb.mode=online", status=1).err


def test_a_default_run_is_quiet_and_opens_no_network_connection(process):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    trace = ["strace", "-f", "--seccomp-bpf", "-o", "calls", "-e", "trace=connect,sendto,sendmsg"]
    outcome = process(*FIT, program=[*trace, sys.executable, "-m", "ocnode"])
    calls = Path("calls").read_text()
    assert "AF_UNIX" in calls  # to W&B's own process
    assert "AF_INET" not in calls
    assert [line.split()[0] for line in outcome.err.splitlines()] == ["100%"]


def test_metrics_after_the_resumed_step_and_a_torn_line_are_dropped(tmp_path):
    path = tmp_path / "metrics.csv"
    path.write_text("step,a\n1,0.5\n2,0.25\n3,0.1\n1")
    MetricsFile(path, resumed_step=2).log_metrics({"b": 7}, 3)
    assert pd.read_csv(path).fillna(0).values.tolist() == [[1, 0.5, 0], [2, 0.25, 0], [3, 0, 7]]
