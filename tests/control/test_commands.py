from pathlib import Path

import control_studies
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from runs import CONTROL, SCENE, result

from ocnode import load
from ocnode.control import Agents
from ocnode.datamodules.starts import Scene, Starts
from ocnode.errors import OcnodeError
from ocnode.training.batches import Batches
from ocnode.training.schedule import Schedule

FIT = ("fit", "--preset", "agents", "data.path=scene.yaml", *CONTROL, "trainer.max_steps=2")
TWO = "starts: [[0, 0], [4, 0]]\ntargets: [[4, 0], [0, 0]]\nradius: 0.5\n"


def read(content):
    Path("typed.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    data = Scene(path="typed.yaml")
    data.load()
    return data.description


def test_a_scene_is_trained_tested_and_predicted(ocnode):
    ocnode(*FIT, "run_dir=run", in_full=True)
    assert Image.open("run/figures/animation.gif").n_frames > 10
    ocnode(
        "test",
        "--run",
        "run",
        "data.test_starts=40",
        "model.gap_starts=1",
        "model.open_loop.guesses=2",
    )
    (tested,) = Path("run/evaluations").iterdir()
    scores = result(tested)["metrics"]
    assert scores["test/filtered_hit_rate"] == 0 < scores["test/filtered_clearance"]
    assert scores["test/filtered_hit_bound"] == pytest.approx(1 - 0.05 ** (1 / 40))
    assert 0 < scores["test/gap"] < 0.2 and scores["test/worst_distance"] < 0.05

    Path("starts.csv").write_text("Y1;X1;name;X2;Y2\n0,1;0;=one;4;0\n0;-0,5;007;4;1\n")
    ocnode("predict", "--run", "run", "data.path=starts.csv", "--out", "paths.parquet")
    paths, model = pd.read_parquet("paths.parquet"), load("run")
    run = model.simulate([[0, 0.1, 4, 0], [-0.5, 0, 4, 1]])
    assert paths.groupby("start")["name"].first().tolist() == ["=one", "007"]
    np.testing.assert_allclose(paths[["x1", "y1", "x2", "y2"]], run.states.flatten(0, 1))
    np.testing.assert_allclose(paths[["vx1", "vy1", "vx2", "vy2"]], run.controls.flatten(0, 1))

    assert "table of starts" in ocnode("predict", "--run", "run", "--out", "x.csv", status=1).err
    assert "no column 'x1'" in ocnode("test", "--run", "run", "data.path=table.csv", status=1).err
    assert "not a density" in ocnode("sample", "--run", "run", "--out", "x.csv", status=1).err
    assert ".onnx" in ocnode("export", "--run", "run", "--out", "scene.yaml", status=1).err


def test_a_fast_closed_loop_trains_on_more_steps_and_an_edit_stops_the_run(ocnode, monkeypatch):
    fit = ("fit", "--preset", "control", "data.problem=mine.Regulator", *CONTROL, "run_dir=run")
    ocnode(*fit, "trainer.max_steps=2")
    assert pd.read_csv("run/metrics.csv")["train/evaluations"].max() > 4 * 6
    assert result("run")["metrics"]["test/nominal_cost"] == pytest.approx(20 / 2, rel=0.02)
    monkeypatch.setattr("mine.Regulator.price", 100)
    assert "has changed" in ocnode(*fit, "trainer.max_steps=2", status=1).err


def test_a_users_class_is_trained_and_exported_only_if_allowed(ocnode):
    problem = ("data.problem=mine.Slider", "data.problem.mass=2")
    ocnode("fit", "--preset", "control", *problem, *CONTROL, "trainer.max_steps=2", "run_dir=run")
    export = ("export", "--run", "run", "--out", "law.onnx")
    assert "--allow mine" in ocnode(*export, status=1).err
    assert "u (n, 1)" in ocnode(*export, "--allow", "mine").out
    assert load("run", "mine").simulate([[1.0]]).cost.item() == pytest.approx(0.4, rel=0.01)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("# Straße, in µm\n" + text).encode("cp1252"),
        lambda text: text.replace("starts", "Starts").replace("center", "centre"),
        lambda text: text.replace("0.5", "5e-1").replace("  -", "\t-"),
    ],
)
def test_a_scene_as_people_save_it_reads_as_the_clean_one(workplace, change):
    assert read(change(SCENE)) == read(SCENE)


@pytest.mark.parametrize(
    "text, fault",
    [
        (
            TWO + "obstacles: [{ball: {center: [4, 0.2], radius: 1}}]",
            "starts: agent 2 and obstacle 1",
        ),
        (
            TWO.replace("[[4, 0], [0, 0]]", "[[8, 8], [0, 0]]")
            + "obstacles: [hill: {center: [0, 0], width: 1}, box: {lower: [7, 7], upper: [9, 9]}]",
            "targets: agent 1 and obstacle 2",
        ),
        (TWO.replace("[0, 0]]\nr", "[4, 0.9]]\nr"), "targets: agents 1 and 2 overlap by 0.1"),
        (TWO.replace(", [0, 0]]\nr", "]\nr"), "starts has 2 entries, but targets has 1"),
        (TWO + "max_sped: 2", "no key 'max_sped'. Did you mean max_speed"),
        (TWO + "obstacles: [{ball: {center: [2, 2], raduis: 1}}]", "obstacles 1 ball.*'raduis'"),
        (TWO + "obstacles: [{box: {lower: [2, 2], upper: [1, 3]}}]", "must be below upper"),
        (TWO + "radius: 1", "line 4.*duplicate"),
        (TWO.replace("0.5", "0,5"), "radius.*'0,5'"),
        (TWO.replace("0.5", "-1"), "radius.*greater than 0"),
        (TWO.replace("[4, 0]]\nt", "[4, 0, 5]]\nt"), "start 2 has 3 coordinates"),
        (TWO.replace("[4, 0]]\nt", "[.nan, 0]]\nt"), "starts 2 1.*finite"),
        (TWO + "obstacles: [ball: {center: [0, -1e6], radius: 999990}]", "Move the origin"),
        (TWO + "control_period: 2", "control_period"),
        (TWO.replace("4", "4e6"), "Move the origin"),
        (f"starts: {[[0, 0]] * 301}\ntargets: []", "1 to 300 agents"),
        ("starts: [[0, 0]", "not valid YAML"),
        ("starts: [[0, 0]]", "targets.*required"),
        ("", "expected the keys"),
    ],
)
def test_a_faulty_scene_is_refused_by_name(workplace, text, fault):
    with pytest.raises(OcnodeError, match=f"typed.yaml.*{fault}"):
        read(text)


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("examples/*.yaml")))
def test_the_examples_are_scenes(workplace, path):
    assert Agents(**read(path.read_text())["problem"]["init_args"]).space


@pytest.mark.filterwarnings("ignore:Attribute 'problem'")  # only when built outside the CLI
def test_the_published_recipes_keep_a_batch_and_lower_the_rate_in_stairs():
    data = Starts(Agents(starts=[0, 0], targets=[1, 1]), batch_size=4, resample_every=3)
    batches = Batches(lambda *a: data.fetch("train", *a), 400, 4, seed=0, steps_per_draw=3)
    same = [torch.equal(batches[n].data, batches[n + 1].data) for n in range(4)]
    assert same == [True, True, False, True]
    schedule = Schedule(0, 0, stairs=3, factor=0.1)
    rates = [schedule(step / 1800) for step in (0, 599, 600, 1200, 1800)]
    assert rates == pytest.approx([1, 1, 0.1, 0.01, 0.01])


def test_the_studies_write_their_tables(ocnode, monkeypatch):
    def fit(preset, run, *keys):
        ocnode("fit", "--preset", preset, f"run_dir={run}", *CONTROL, *keys, "trainer.max_steps=1")
        return run

    def study(name, *arguments):
        control_studies.main([name, *arguments])
        assert Path(f"runs/studies/{name}.png").exists()
        return pd.read_csv(f"runs/studies/{name}.csv")

    monkeypatch.setattr(control_studies, "fit", fit)
    monkeypatch.setattr(control_studies, "SOLVER", control_studies.OpenLoop(20, 1, tolerance=1e-3))
    monkeypatch.setattr(control_studies, "PENALISERS", {"none": ((), 0)})
    assert study("penalisers", "--seeds=1")["val/cost"].item() > 61
    run = "--run=runs/studies/penalisers/0-0"
    shocks = study("shocks", run)
    assert shocks["size"].tolist() == pytest.approx([0, 0.943, 6.15], abs=0.01)
    assert (shocks["controller"] > shocks["open loop"]).all()
    spheres = study("suboptimality", run, "--starts=5", "--sizes=1").iloc[0]
    assert (
        0 < spheres["suboptimality low"] < spheres["suboptimality"] < spheres["suboptimality high"]
    )
    sizes = study("dimension", "--pairs=2", "--widths=4").iloc[0]
    assert sizes["parameters"] == 4 * 9 + 16 + 12 + 10 * 9 + 1 and not sizes["reached"]
