from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from ranks import on_two_ranks
from runs import callbacks, result, saved
from torch.testing import assert_close

from ocnode import load
from ocnode.errors import OcnodeError

QUICK = ("model.width=16", "model.field.width=16", "model.steps=2", "wandb.mode=disabled")
TABLE = ("fit", "--preset", "table", "data.path=plants.csv", *QUICK, "run_dir=run")
RINGS = ("fit", "--preset", "rings", "data.points=400", "wandb.mode=disabled", "optimizer=adam")


@pytest.fixture
def plants(workplace):
    rng = np.random.default_rng(0)
    light, soil = rng.normal(size=500), rng.choice(["clay", "sand", "loam"], 500)
    height = 100 + 10 * light**2 + 20 * (soil == "loam")
    frame = pd.DataFrame({"id": range(500), "name": [f"p{i}" for i in range(500)], "soil": soil})
    frame = frame.assign(light=light, twice=2 * light, height=height)
    frame.to_csv("plants.csv", index=False)
    return frame


def test_a_number_is_regressed_on_numbers_and_categories(ocnode, plants):
    said = ocnode(*TABLE, "data.target=Height", "trainer.max_steps=150", in_full=True).err
    assert "'id'" in said and "'name'" in said and Path("run/figures/agreement.png").exists()
    assert result("run")["metrics"]["test/r2"] > 0.97

    new = plants[["name", "twice", "soil", "light"]][:5].assign(light=[0, 1, np.nan, 1, 0])
    new.assign(twice=2 * new["light"]).to_csv("new.csv", index=False)
    ocnode("predict", "--run", "run", "data.path=new.csv", "--out", "out.csv")
    out, model = pd.read_csv("out.csv"), load("run")
    assert out["name"].tolist() == new["name"].tolist() and np.isnan(out["prediction"][2])
    out = out.dropna()
    expected = 100 + 10 * out["light"] + 20 * (out["soil"] == "loam")
    assert out["prediction"].tolist() == pytest.approx(expected.tolist(), abs=4)
    for x in (out, out[model.columns].to_numpy(), out[model.columns].to_numpy().tolist()):
        assert model.predict(x).tolist() == pytest.approx(out["prediction"].tolist())
    with pytest.raises(OcnodeError, match="peat"):
        model.predict({"light": 0, "twice": 0, "soil": "peat"})


def test_text_is_classified_and_may_be_all_that_there_is(ocnode, plants):
    plants[["soil"]].assign(rich=plants["soil"] == "loam").to_csv("plants.csv", index=False)
    ocnode(*TABLE, "data.target=rich", "trainer.max_steps=30")
    ocnode("predict", "--run", "run", "data.path=plants.csv", "--out", "out.csv")
    out = pd.read_csv("out.csv")
    assert (out["prediction"] == out["rich"]).all()
    assert ((out["probability"] > 0.5) == out["rich"]).all()


def test_dates_unlabelled_rows_and_changing_categories_do_no_harm(ocnode, plants):
    dose = pd.Series(np.where(plants["soil"] == "sand", 10, 5)).where(plants["id"] < 200)
    day = [f"2020-01-{1 + at % 9:02}" for at in range(500)]
    (frame := plants[["soil", "light"]].assign(day=day, dose=dose)).to_csv("plants.csv")
    said = ocnode(*TABLE, "data.target=dose", "trainer.max_steps=30").err
    assert "300 rows without a target" in said
    assert (load("run").columns, load("run").classes) == (["light", "soil"], ["5", "10"])

    frame.assign(soil=["peat", *frame["soil"][1:]]).to_csv("new.csv")
    told = ocnode("predict", "--run", "run", "data.path=new.csv", "--out", "out.csv")
    assert "'peat'" in told.err and "that of '10'" in told.out
    assert pd.read_csv("out.csv")["prediction"].isna().tolist() == [True] + [False] * 499

    frame[frame["soil"] != "clay"].to_csv("plants.csv")
    keys = ("data.target=dose", "trainer.max_steps=1", "model.optimizer.lr=1e-9", "init_from=run")
    ocnode(*TABLE, *keys, "run_dir=more")
    assert result("more")["metrics"]["test/accuracy"] == 1


@pytest.mark.parametrize(
    "keys, fault",
    [
        ((), "data.target=NAME"),
        (("data.target=grade",), "classes or quantities"),
        (("data.target=said",), "spellings of one value"),
        (("data.target=known", "data.exclude=said"), "missing target"),
        (("data.target=soil", "data.classify=false"), "no numbers"),
        (("data.target=height", "data.columns=[light,height]"), "is the target"),
    ],
)
def test_an_unclear_target_is_refused(ocnode, plants, keys, fault):
    doubtful = {"said": ["Yes", "yes", "no", "no"] * 125, "known": ["a", "b", "a", "NA"] * 125}
    plants.assign(grade=plants["id"] % 4, **doubtful).to_csv("plants.csv", index=False)
    assert fault in ocnode(*TABLE, *keys, status=1).err


def test_rings_are_parted_only_in_an_augmented_state(ocnode):
    for extra in (0, 2):
        keys = (
            f"model.augment={extra}",
            "model.steps=8",
            "model.horizon=1",
            "trainer.max_steps=60",
        )
        ocnode(*RINGS, *keys, "model.optimizer.lr=0.03", f"run_dir={extra}")
    assert result("2")["metrics"]["val/loss"] < result("0")["metrics"]["val/loss"] / 3


def test_layers_on_two_ranks_train_as_one_serial_process(ocnode):
    fit = (
        *RINGS,
        "model.steps=12",
        "trainer.max_steps=4",
        "trainer.precision=64-true",
        callbacks(),
    )
    ocnode(*fit, "run_dir=serial")
    on_two_ranks(*fit, "run_dir=layers", "trainer.accelerator=cpu", trainer="layers")
    assert_close(*(saved(run)["state_dict"] for run in ("serial", "layers")), rtol=0, atol=1e-8)
    assert result("layers")["metrics"] == pytest.approx(result("serial")["metrics"])


def test_msa_agrees_across_ranks_and_logs_its_residual(ocnode):
    fit = (*RINGS, "optimizer=extended_msa", "trainer.max_steps=3", "model.steps=3", callbacks())
    ocnode(*fit, "run_dir=one", "trainer.precision=64-true")
    on_two_ranks(*fit, "run_dir=two", "trainer.precision=64-true")
    assert_close(*(saved(run)["state_dict"] for run in ("one", "two")), rtol=0, atol=1e-10)
    one, two = (pd.read_csv(f"{run}/metrics.csv")["train/residual"].max() for run in ("one", "two"))
    assert 0 < one == pytest.approx(two)


def test_the_multistep_weights_are_trained_and_saved(ocnode):
    ocnode(*RINGS, "scheme=multistep", "trainer.max_steps=3", "run_dir=run")
    assert load("run").scheme.weight.abs().max() > torch.tensor(1e-3)


def test_one_row_of_a_frame_is_read_by_name_and_odd_letters_print_no_warning(ocnode, recwarn):
    frame = pd.read_csv("table.csv").rename(columns={"b": "价格"})
    frame.to_csv("own.csv", index=False)
    keys = ("data.path=own.csv", "data.target=价格", "trainer.max_steps=2", "run_dir=run")
    outcome = ocnode("fit", "--preset", "table", *keys, "wandb.mode=disabled", in_full=True)
    assert "font lacks" in outcome.err and not [w for w in recwarn if "Glyph" in str(w.message)]
    model = load("run")
    assert model.predict(frame.iloc[3, ::-1]) == model.predict(frame.iloc[3:4])
