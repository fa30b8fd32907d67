import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from runs import TABLE, TINY, assert_same_training, callbacks, result, saved

from ocnode import load

FIT = ("fit", *TABLE, *TINY)


def watched(name):
    return [torch.load(path) for path in sorted(Path().glob(f"{name}-*.pt"))]


def test_two_processes_train_and_score_as_one(ocnode, process):
    stamped = "defaults: [preset/density]\nrun_dir: stamped/${now:%H-%M-%S-%f}\n"
    Path("stamped.yaml").write_text(stamped)
    # An odd batch gives the ranks unequal shares.
    keys = (*TINY, "data.path=table.csv", "data.batch_size=31", "trainer.max_steps=5")
    fit = ("fit", "--preset", "stamped.yaml", *keys, "trainer.precision=64-true")
    ocnode(*fit, "run_dir=one", callbacks(Watch={"name": "one"}), in_full=True)
    outcome = process(*fit, "trainer=ddp_cpu", callbacks(Watch={"name": "two"}))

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


def test_two_processes_resume_exactly_after_a_signal_to_one(process):
    fit = (*FIT, "trainer=ddp_cpu", "trainer.max_steps=10", "data.num_workers=1")
    process(*fit, "run_dir=whole")
    outcome = process(*fit, "run_dir=cut", callbacks(Signal={"step": 4, "rank": 1}), status=143)
    assert outcome.err.count("SIGTERM") == 1
    assert "Traceback" not in outcome.err
    assert saved("cut")["global_step"] == 4
    process("fit", "--run", "cut", "--allow", "mine")
    assert_same_training("whole", "cut")


def test_under_torchrun_all_ranks_follow_the_first_clock(process):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    keys = ("trainer=ddp_cpu", "trainer.max_time=2s", callbacks(FastClock={}, Watch={"name": "w"}))
    process(*FIT, *keys, "run_dir=run", program=[*torchrun, "-m", "ocnode"])
    first, second = watched("w")
    assert (first["rates"], first["checks"]) == (second["rates"], second["checks"])
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert result("run")["seconds"] >= 2


def test_a_rank_may_be_left_without_samples(ocnode, process):
    ocnode(*FIT, "trainer.max_steps=2", "run_dir=run")
    rows = pd.read_csv("table.csv")[:1]
    rows.to_csv("one.csv", index=False)
    process("test", "--run", "run", "data.path=one.csv", "trainer=ddp_cpu")
    (folder,) = Path("run/evaluations").iterdir()
    assert result(folder)["metrics"]["test/nll"] == pytest.approx(
        -load("run").log_prob(rows).item()
    )


def test_two_processes_predict_in_the_order_of_the_input(ocnode, process):
    ocnode(*FIT, "trainer.max_steps=2", "run_dir=run")
    rows = pd.read_csv("table.csv").sample(
        16_385, replace=True, random_state=0
    )  # a batch and a row
    rows.to_csv("many.csv", index=False)
    process("predict", "--run", "run", "data.path=many.csv", "trainer=ddp_cpu", "--out", "out.csv")
    expected = load("run").log_prob(rows).numpy()
    assert pd.read_csv("out.csv")["log_prob"].to_numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.gpu
def test_a_run_on_a_gpu_scores_the_same_on_the_cpu(ocnode):
    ocnode(*FIT, "trainer=gpu", "trainer.max_steps=5", "run_dir=run")
    ocnode("test", "--run", "run", "trainer=cpu")
    (folder,) = Path("run/evaluations").iterdir()
    scores = [result(run)["metrics"]["test/nll"] for run in ("run", folder)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-4)
