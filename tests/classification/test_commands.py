"""Images and CT, from the command line."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from pictures import chest, patterns, write_crops, write_series
from runs import COARSE, IMAGES, NODULES, SCANS, callbacks, result, saved, wandb_runs

from ocnode import load
from ocnode.classification.screening import auc
from ocnode.cli.crossvalidate import _predictions
from ocnode.datamodules.pictures import read_pictures
from ocnode.tables import write_table
from ocnode.tasks.classification import ClassificationTask
from ocnode.training.monitor import SHARED_KEYS
from ocnode.training.schedule import Schedule


def test_pictures_are_learnt_refined_and_predicted(ocnode):
    keys = ("trainer.max_steps=30", "data.augment.shift=0", "model.show_images=true")
    ocnode("fit", *IMAGES, *keys, "run_dir=run", in_full=True)
    assert set(pd.read_csv("run/metrics.csv")) == {"step", *SHARED_KEYS, *ClassificationTask.logged}
    assert {path.stem for path in Path("run/figures").iterdir()} == set(ClassificationTask.drawn)
    assert result("run")["metrics"]["test/accuracy"] == 1

    shutil.copytree("small/pictures/elm", "new")
    Path("new/=1+1.png").write_bytes(b"not a picture")
    outcome = ocnode("predict", "--run", "run", "data.path=new", "--out", "out.csv")
    assert "1 files failed" in outcome.err
    table = pd.read_csv("out.csv")
    failed = table.iloc[-1]
    assert (failed["file"], np.isnan(failed["probability_elm"])) == ("'=1+1.png", True)
    assert "could not be read" in failed["error"]
    assert set(table["prediction"][:-1]) == {"elm"}
    pixels = read_pictures([Path("new", name) for name in table["file"][:-1]], (8, 8), 1)
    expected = load("run").predict_proba(pixels)
    np.testing.assert_allclose(table.filter(like="probability_")[:-1], expected, atol=1e-6)

    finer = ("init_from=run", "model.control_layers=3", "model.steps=4", "model.optimizer.lr=1e-9")
    ocnode("fit", *IMAGES, *finer, "trainer.max_steps=1", "run_dir=finer")
    before, after = load("run").refine(3, 4), load("finer")
    assert (after.steps, len(after.odes[0].layers)) == (4, 3)
    images = torch.from_numpy(patterns([0, 1, 2], 8))[:, None] / 255
    torch.testing.assert_close(after(images), before(images))


def test_the_released_cifar_network_has_its_parameters_limits_and_rates(ocnode):
    keys = ("data.path=small/cifar", "data.batch_size=2", "model.optimizer.lr=1e4")
    keys += ("wandb.mode=disabled", callbacks(Signal={"step": 1}), "run_dir=run")
    ocnode("fit", "--preset", "thesis/cifar10", *keys, status=143)
    weights = list(load("run").parameters())
    assert sum(weight.numel() for weight in weights) == 251_866
    assert max(weight.abs().max() for weight in weights if weight.ndim > 2) == 0.5
    assert max(weight.abs().max() for weight in weights) == 1.5
    schedule = Schedule(**saved("run")["ocnode"]["config"]["model"]["init_args"]["schedule"])
    rates = [schedule(epoch / 120) for epoch in (59, 61, 79, 81, 101)]
    assert rates == pytest.approx([1, 0.1, 0.1, 0.01, 0.001])


def test_new_data_is_scored_with_the_saved_calibration_and_threshold(ocnode, monkeypatch):
    ocnode("fit", *NODULES, "trainer.max_steps=20", "run_dir=run")
    metrics, model = result("run")["metrics"], load("run")
    assert (metrics["val/sensitivity"], metrics["val/threshold"]) == (1, model.threshold)
    write_crops("new", patients=4, seed=1)
    for command in "validate", "test":
        ocnode(command, "--run", "run", "data.path=new")
    tested, validated = sorted(Path("run/evaluations").iterdir())
    assert result(validated)["metrics"]["val/threshold"] == model.threshold
    scored = pd.read_csv(tested / "records/predictions.csv")
    flagged = scored["probability"] >= model.threshold
    assert flagged.equals(scored["prediction"] == "positive")
    hits = (flagged & (scored["label"] == "positive")).sum()
    assert result(tested)["metrics"]["test/true_positives"] == hits

    refusal = ocnode(
        "predict", "--run", "run", "data.path=new", "--out", "new/labels.csv", status=1
    )
    assert "would overwrite" in refusal.err
    Path("new/labels.csv").unlink()
    ocnode("predict", "--run", "run", "data.path=new/image", "--out", "out.csv")
    predicted = pd.read_csv("out.csv")
    assert predicted["file"].equals(scored["file"])
    np.testing.assert_allclose(predicted["probability"], scored["probability"], atol=1e-6)

    few = ("trainer.max_steps=1", "data.batch_size=2", "trainer.limit_test_batches=1")
    monkeypatch.setattr("ocnode.datamodules.ct.nodules.Nodules.evaluation_batch_size", 1)
    again = ocnode("fit", *NODULES, "init_from=run", "data.split_seed=1", *few, "run_dir=again")
    assert "samples changed parts" in again.err
    assert len(pd.read_csv("again/records/predictions.csv")) == 1
    ocnode("fit", "--run", "again", "trainer.max_steps=2")
    ocnode("test", "--run", "again")
    splits = [path.read_text() for path in Path("again").rglob("split.csv")]
    assert splits == [Path("run/records/split.csv").read_text()] * 2
    shutil.rmtree("again/records")
    assert "Name the whole run folder" in ocnode("test", "--run", "again", status=1).err


def test_one_command_runs_and_pools_the_folds(ocnode, jobs_in_process):
    command = ("crossvalidate", *NODULES, "--folds", 2, "trainer.max_steps=2", "run_dir=folds")
    assert "Pooled over 2 folds and 24 samples" in ocnode(*command).out
    pooled = pd.read_csv("folds/records/predictions.csv")
    assert pooled["file"].is_unique
    for fold, run in enumerate(sorted(Path("folds").glob("data.fold=*"))):
        split = pd.read_csv(run / "records/split.csv")
        seen = set(split["patient_id"][split["split"] != "test"])
        assert len(seen) == 6 and seen.isdisjoint(pooled["patient_id"][pooled["fold"] == fold])
    summary = result("folds")
    labels = torch.tensor(pooled["label"] == "positive").long()
    assert summary["metrics"]["test/auc"] == auc(torch.tensor(pooled["probability"]), labels)
    alarms = [fold["test/false_positives"] for fold in summary["folds"].values()]
    assert summary["metrics"]["test/false_positives"] == sum(alarms)
    assert {path.stem for path in Path("folds/figures").iterdir()} == {"roc", "calibration"}
    ocnode(*command)
    assert len(jobs_in_process) == 2
    assert "is for screening" in ocnode("crossvalidate", *IMAGES, status=1).err


def test_the_names_in_a_folds_predictions_are_pooled_as_they_were_written(tmp_path):
    table = pd.DataFrame({"file": ["+a.png", "NA"], "label": ["true", "false"], "probability": 0.1})
    write_table(table, tmp_path / "records/predictions.csv")
    job = SimpleNamespace(folder=tmp_path, values={"data.fold": "1"})
    assert _predictions(job).to_dict("list") == table.assign(fold=1).to_dict("list")


def test_a_nodule_model_is_trained_on_scans_and_its_report_shows_the_nodule(ocnode):
    ocnode("fit", *NODULES, "trainer.max_steps=100", "run_dir=nodules")
    fit = ("fit", *SCANS, "init_from=nodules", "trainer.max_steps=5")
    ocnode(*fit, "run_dir=run", "wandb.mode=offline", in_full=True)
    (logged,) = wandb_runs("run")
    assert "Patient" not in str(logged)
    assert {path.stem for path in Path("run/figures").iterdir()} == {
        "roc",
        "calibration",
        "confusion",
    }

    # A patient's three screens. DICOM's axes run against those of `chest`.
    for year, nodule in enumerate([None, (5, 7, 4), None]):
        voxels = chest(nodule=nodule, seed=20 + year)[::-1, ::-1]
        files = write_series(f"patient/{year}/ct", voxels, (16, 16, 16), (-150, -120, -300))
    os.truncate(files[1], 100)
    nodule = np.array([-150 + 16 * 14.5, -120 + 16 * 8.5, -300 + 16 * 3.5])

    outcome = ocnode("predict", "--run", "run", "data.path=patient/1", "--out", "one.csv")
    (row,), cubes = pd.read_csv("one.csv").to_dict("records"), pd.read_csv("one-report/cubes.csv")
    assert f"probability is {row['probability']:.3g}" in outcome.out
    assert cubes["probability"].is_monotonic_decreasing
    assert cubes["probability"][0] == pytest.approx(row["probability"])
    centres = cubes[["x_mm", "y_mm", "z_mm"]].to_numpy()
    assert centres[0].tolist() == [row["x_mm"], row["y_mm"], row["z_mm"]]
    assert abs(centres[0] - nodule).max() < cubes["edge_mm"][0] / 2 == 64
    heat = nibabel.load("one-report/heatmap.nii.gz")
    assert heat.shape == voxels.shape
    for voxel in (14, 7, 3), (2, 9, 6), (9, 3, 0):
        place = (heat.affine @ [*voxel, 1])[:3] * [-1, -1, 1]
        assert place.tolist() == (np.array([-150, -120, -300]) + 16 * np.array(voxel)).tolist()
        around = cubes["probability"][abs(centres - place).max(1) < 64]
        assert heat.get_fdata()[voxel] == pytest.approx(around.mean(), abs=1e-4)
    assert Path("one-report/cubes.png").stat().st_size > 10_000

    ocnode("predict", "--run", "run", "data.path=patient", "data.reports=false", "--out", "all.csv")
    table = pd.read_csv("all.csv")
    assert table["file"].tolist() == ["0/ct", "1/ct", "2/ct"]
    assert table["probability"][0] < table["probability"][1] == pytest.approx(row["probability"])
    assert table["patient_probability"][:2].tolist() == [table["probability"][1]] * 2
    assert "truncated" in table["error"][2] and table["patient_id"][2] == "constructed"
    assert "lungs run past" in table["caution"][0]
    assert not Path("all-report").exists()


def test_a_run_passes_its_audit(ocnode, monkeypatch):
    monkeypatch.setattr("ocnode.cli.check.save_figures", lambda *_: None)
    ocnode("fit", *SCANS, "trainer.max_steps=2", "model.horizon=0.05", "run_dir=run")
    assert "PASSED" in ocnode("check", "--run", "run").out


def test_prepare_fills_the_cache_in_parallel_for_fit(ocnode, monkeypatch):
    keys = ("--preset", "nlst", "data.path=small/scans", *COARSE, "data.cache=mine")
    outcome = ocnode("prepare", *keys, "--jobs", 2, "--out", "series.csv")
    assert "4 train, 2 val, 2 test" in outcome.out
    assert pd.read_csv("series.csv")["verdict"].tolist() == ["chosen"] * 8
    assert Path("mine").stat().st_mode & 0o077 == 0
    shutil.copytree("small/scans", "broken")
    os.truncate("broken/3.nii", 500)
    ocnode("prepare", *keys, "data.path=broken", "--jobs", 1, "--out", "series.csv", status=1)
    assert "truncated" in pd.read_csv("series.csv")["verdict"][3]
    monkeypatch.delattr("ocnode.datamodules.ct.sources.Source.read")
    ocnode("fit", *SCANS, "data.cache=mine", "trainer.max_steps=1")


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ((*SCANS, "model.normalisation=batch"), "depends on the others"),
        ((*SCANS, "data.horizon=365"), "data.horizon is in years"),
        ((*IMAGES, "model.widths=[4,4,4]"), "too small to be pooled"),
        (("--preset", "nodules", "data.path=small/pictures"), "has no labels.csv"),
    ],
)
def test_settings_that_cannot_work_are_refused(ocnode, keys, fault):
    assert fault in ocnode("fit", *keys, status=1).err
