from pathlib import Path

import pandas as pd
import pytest
import torch
from runs import TABLE, TINY, assert_same_training, callbacks, result, saved, wandb_runs

from ocnode.cli.sweep.job import folder_name
from ocnode.cli.sweep.slots import Needs, slots
from ocnode.cli.sweep.values import Interval, read_values
from ocnode.errors import OcnodeError
from ocnode.training.folder import RunFolder

RATE = "model.optimizer.lr"
KEYS = (*TABLE, *(key for key in TINY if not key.startswith(RATE)), "trainer.max_steps=4")
SWEEP = ("sweep", *KEYS, "run_dir=sweep")


def test_with_two_processes_in_each_job_every_rank_has_its_own_jobs_value(ocnode):
    watch = callbacks(Watch={"name": "seen", "in_run": True})
    keys = (f"{RATE}=0.01,0.02", "model.schedule.warmup=0", "trainer=ddp_cpu", "wandb.mode=offline")
    ocnode(*SWEEP, *keys, "--jobs=2", watch)
    for rate in (0.01, 0.02):
        folder = Path(f"sweep/{RATE}={rate},seed=0")
        (run,) = wandb_runs(folder)
        first, second = (torch.load(folder / f"seen-{rank}.pt") for rank in (0, 1))
        assert first["rates"][0] == second["rates"][0] == rate
        logged = {key: value for row in run["history"] for key, value in row.items()}
        assert logged["train/learning_rate"] == first["rates"][-1]
        assert len(first["rows"]) + len(second["rows"]) == 32
        torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)


def test_each_job_of_a_grid_has_its_own_values_and_wandb_run(ocnode, jobs_in_process):
    grid = (f"{RATE}=0.01,0.02", "data.batch_size=16,32", "model.schedule.warmup=0")
    keys = [key for key in SWEEP if not key.startswith("data.batch_size")]
    ocnode(*keys, *grid, "wandb.mode=offline", callbacks(Watch={"name": "seen", "in_run": True}))

    found, ids = set(), set()
    for folder in Path("sweep").glob("data.*"):
        (run,) = wandb_runs(folder)
        rate, size = run["config"]["model"]["optimizer"]["lr"], run["config"]["data"]["batch_size"]
        assert folder.name == run["name"] == f"data.batch_size={size},{RATE}={rate},seed=0"
        assert run["group"] == "sweep"
        logged = {key: value for row in run["history"] for key, value in row.items()}
        assert logged["val/nll"] == pytest.approx(result(folder)["metrics"]["val/nll"])
        seen = torch.load(folder / "seen-0.pt")
        assert (seen["rates"][0], len(seen["rows"])) == (rate, size)
        found.add((rate, size))
        ids.add(run["id"])
    assert found == {(0.01, 16), (0.01, 32), (0.02, 16), (0.02, 32)}
    assert len(ids) == 4


def test_whole_ends_give_whole_numbers():
    texts = ("interval(1,3)", "tag(log,interval(16, 128))", "interval(1,3.0)", "interval(0.1,1)")
    assert [type(read_values("key", text).low) for text in texts] == [int, int, float, float]


def test_lists_paths_and_accents_can_be_swept(ocnode, jobs_in_process):
    Path("März.csv").write_text(Path("table.csv").read_text())
    keys = [key for key in SWEEP if not key.startswith("data.path")]
    ocnode(*keys, "data.path=./table.csv,März.csv", "data.columns=[a,b],[a]")
    found = [result(Path("sweep", name))["data"]["description"] for name in jobs_in_process]
    assert sorted(own["columns"] for own in found) == [["a"], ["a"], ["a", "b"], ["a", "b"]]


def test_settings_are_ranked_by_their_mean_and_a_failed_job_stops_no_other(ocnode, jobs_in_process):
    outcome = ocnode(*SWEEP, f"{RATE}=1e30,0.001,0.03", "seed=range(2)", status=1)
    assert "2 of 6 jobs did not finish" in outcome.err
    assert "non-finite" in outcome.out
    table = pd.read_csv("sweep/ranking.csv", dtype={RATE: str}).set_index(RATE)
    for rate in ("0.001", "0.03"):
        runs = Path("sweep").glob(f"{RATE}={rate},*")
        scores = pd.Series(result(run)["metrics"]["val/nll"] for run in runs)
        expected = [scores.mean(), scores.std(), 2]
        assert table.loc[rate, ["val/nll", "std", "seeds"]].tolist() == pytest.approx(expected)
    assert table["val/nll"][:2].is_monotonic_increasing
    assert table["rank"].fillna(0).tolist() == [1, 2, 0]
    assert table.loc["1e30", "status"].startswith("failed: The loss")
    assert pd.read_csv("sweep/jobs.csv")["status"].tolist() == 2 * ["failed"] + 4 * ["finished"]


def test_a_rerun_skips_finished_jobs_and_resumes_the_others(ocnode, jobs_in_process):
    stop = callbacks(Signal={"step": 2})
    ocnode(*SWEEP, "seed=choice(0)")
    assert "interrupted" in ocnode(*SWEEP, "seed=0,1", stop, status=1).out
    assert "1 to run, 1 already finished" in ocnode(*SWEEP, "seed=0,1", stop).out
    assert jobs_in_process == ["seed=0", "seed=1", "seed=1"]
    assert "from step 2" in Path("sweep/seed=1/job.log").read_text()
    ocnode("fit", *KEYS, "seed=1", "run_dir=whole")
    assert_same_training("whole", "sweep/seed=1")
    assert "different run" in ocnode(*SWEEP, "seed=0,1", "model.steps=3", status=1).err


def test_a_signal_to_the_sweep_saves_its_job_and_starts_no_other(ocnode):
    stop = callbacks(Signal={"step": 2, "to_parent": True})
    ocnode(*SWEEP, "seed=0,1", "trainer.max_steps=5000", stop, status=143)
    assert pd.read_csv("sweep/jobs.csv")["status"].tolist() == ["interrupted", "not started"]
    assert saved("sweep/seed=0")["global_step"] >= 2


def test_a_search_draws_from_its_space_and_can_be_continued(ocnode, jobs_in_process):
    search = (*SWEEP, f"{RATE}=tag(log,interval(0.001,0.03))", "data.split_seed=3,4")
    ocnode(*search, "--trials=2")
    ocnode(*search, "--trials=3")
    table = pd.read_csv("sweep/jobs.csv")
    assert len(jobs_in_process) == table[RATE].nunique() == 3
    assert table[RATE].between(0.001, 0.03).all()
    for row in table.to_dict("records"):
        model = saved(Path("sweep", row["folder"]))["ocnode"]["config"]["model"]["init_args"]
        assert model["optimizer"]["init_args"]["lr"] == pytest.approx(row[RATE])
    assert "other values" in ocnode(*search, "seed=0,1", "--trials=4", status=1).err


def test_submitit_runs_the_jobs(ocnode):
    ocnode(*SWEEP, f"{RATE}=choice(0.02)", "hydra/launcher=submitit_local", callbacks())
    assert pd.read_csv("sweep/jobs.csv")["status"].tolist() == ["finished"]
    assert list(Path("sweep/.submitit").rglob("*_result.pkl"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "nothing to sweep"),
        (["model.field.widht=4,8"], "Did you mean model.field.width?"),
        (["gradient=backprop,magic"], "no gradient 'magic'"),
        (["seed=0,1", "data.path=absent.csv"], "absent.csv was not found"),
        (["seed=0,"], "lacks a value"),
        (["seed=0,1", "seed=2"], "given twice"),
        ([f"{RATE}=interval(0.1,1)"], "--trials"),
        ([f"{RATE}=interval(1,0)", "--trials=2"], "interval(low,high)"),
        (["seed=0,1", "--jobs=0"], "--jobs"),
        (["seed=0,1", "hydra/sweeper=optuna"], "--trials"),
        (["seed=0,1", "hydra/launcher=absent"], "absent"),
    ],
)
def test_a_mistake_ends_in_one_line_before_any_job(ocnode, jobs_in_process, arguments, cause):
    (line,) = ocnode(*SWEEP, *arguments, status=1).err.splitlines()
    assert cause in line
    assert not jobs_in_process


def test_a_sweeps_folder_has_one_writer(ocnode, jobs_in_process):
    with RunFolder("sweep").locked():
        assert "Another process" in ocnode(*SWEEP, "seed=0,1", status=1).err


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a,b,a", ["a", "b"]),
        ("[a,b]", "[a,b]"),
        ("[a,b],[c]", ["[a,b]", "[c]"]),
        ("Time (s),Messung_ä.csv", ["Time (s)", "Messung_ä.csv"]),
        (r"a\,b", "a,b"),
        ("'a,b',O'Brien", ["a,b", "O'Brien"]),
        ("range(1,6,2)", ["1", "3", "5"]),
        ("glob(rk*)", ["rk4"]),
        ("tag(log,interval(0.1,1))", Interval(0.1, 1, log=True)),
    ],
)
def test_values(text, values):
    assert read_values("scheme", text) == values


def test_different_values_never_share_a_folder():
    values = ["a/b", "a_b", "a b", "A_b", "../a", "x" * 300, "x" * 301]
    names = {folder_name({"key": value}).lower() for value in values}
    assert len(names) == len(values)
    assert all("/" not in name and len(name.encode()) <= 255 for name in names)


def test_parallel_jobs_share_out_the_visible_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3,5,7")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in slots(2, Needs(2, 2))] == ["2,3", "5,7"]
    with pytest.raises(OcnodeError, match="need 6 GPUs"):
        slots(3, Needs(2, 2))


@pytest.mark.gpu
def test_a_job_trains_on_a_gpu_by_default(ocnode):
    ocnode(*SWEEP, "seed=0,1", f"--jobs={min(torch.cuda.device_count(), 2)}")
    assert all(result(f"sweep/seed={seed}")["hardware"]["device"] != "cpu" for seed in (0, 1))
