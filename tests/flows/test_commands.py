"""Conditional and bounded densities, the methods, and generators, as users run them."""

import math
import shutil
from copy import deepcopy
from pathlib import Path

import flow_studies
import numpy as np
import pandas as pd
import pytest
import torch
from jsonargparse._common import parsing_settings
from PIL import Image
from runs import SMALL, TABLE, result, saved

from ocnode import load
from ocnode.cli.presets import options
from ocnode.errors import OcnodeError

OWN = ("fit", "--preset", "density", "data.path=own.csv", "run_dir=run", "wandb.mode=disabled")
QUICK = (*OWN, "model.field.width=16", "trainer.max_steps=10")


def write(**columns):
    pd.DataFrame(columns).to_csv("own.csv", index=False)


def test_a_conditional_density_follows_numbers_and_categories(ocnode):
    rng = np.random.default_rng(0)
    c, site = rng.uniform(-3, 3, 3000), rng.choice(["north", "=south", "NA"], 3000)
    spread = np.where(site == "north", 1, 0.1)
    write(x=c + spread * rng.normal(size=3000), c=c, Site=site)
    ocnode(*QUICK, "trainer.max_steps=60", "data.context=[c,site]", in_full=True)
    model = load("run")
    for centre in (-2, 2):
        wide, narrow = (
            model.sample(2000, context={"c": centre, "Site": name}) for name in ("north", "NA")
        )
        assert wide.mean().item() == pytest.approx(centre, abs=0.2)
        assert wide.std() > 0.8 and narrow.std() < 0.25
    assert (
        result("run")["metrics"]["test/nll"] < result("run")["metrics"]["test/gaussian_nll"] - 0.7
    )
    with pytest.raises(OcnodeError, match=r"give \['c', 'Site'\]"):
        model.log_prob([[0.0]])
    with pytest.raises(OcnodeError, match=r"'west'.*not fitted"):
        model.sample(1, context=[[0, "west"]])

    Path("given.csv").write_text("id;SITE;c;x\nfirst;=south;-2,5;-2,5\nsecond;NA;2;9\n")
    sample = ("sample", "--run", "run", "--out", "out.csv")
    assert "--context FILE" in ocnode(*sample, status=1).err
    ocnode(*sample, "--context", "given.csv", "-n", 50, "--seed", 0)
    medians = pd.read_csv("out.csv").groupby("id")["x_new"].median()
    assert medians.tolist() == pytest.approx([-2.5, 2], abs=0.2)
    assert "overwrite" in ocnode(*sample, "--context", "out.csv", status=1).err

    Path("unclear.csv").write_text("site;c\nnorth;1,250\nwest;0\n")
    unclear = (*sample, "--context", "unclear.csv", "data.format.skip=[3]")
    assert "data.format.decimal" in ocnode(*unclear, status=1).err
    assert "'point' or 'comma'" in ocnode(*unclear, "data.format.decimal=dot", status=1).err
    ocnode(*unclear, "data.format.decimal=comma")
    assert pd.read_csv("out.csv")["c"].tolist() == [1.25]

    ocnode("predict", "--run", "run", "data.path=given.csv", "--out", "scored.csv")
    expected = model.log_prob([[-2.5], [9]], context={"c": [-2.5, 2], "Site": ["=south", "NA"]})
    assert pd.read_csv("scored.csv")["log_prob"].tolist() == pytest.approx(expected.tolist(), 1e-5)
    assert expected[0] > 0 > expected[1]


def test_a_context_may_have_any_name_and_accents_but_one_spelling(ocnode):
    x = np.random.default_rng(0).normal(size=90)
    write(x=x, class_path=["caf\u00e9", "Bar", "bar"] * 30)
    assert "spellings of one value" in ocnode(*QUICK, "data.context=class_path", status=1).err
    ocnode(*QUICK, "data.categorical=class_path")
    model = load("run")
    scores = [model.log_prob([[0.0]], context=name) for name in ("caf\u00e9", "cafe\u0301")]
    assert scores[0] == scores[1]


def test_a_spike_is_named_and_rows_are_read_by_name(ocnode):
    x, y = np.random.default_rng(0).normal(size=(2, 300))
    write(x=x, rebate=(50 * y).clip(0).round(2))
    assert "'rebate' is exactly 0 in" in ocnode(*QUICK).err
    model, row = load("run"), {"rebate": 3.0, "x": 0.5}
    assert model.log_prob(row) == model.log_prob(pd.Series(row)) == model.log_prob([[0.5, 3]])
    with pytest.raises(OcnodeError, match=r"must hold numbers.*5%"):
        model.log_prob(row | {"x": "5%"})


def test_blank_contexts_are_named_and_whole_numbers_may_be_categories(ocnode, caplog):
    zone = np.tile([10.0, 30.0, 20.0, np.nan], 50)
    write(x=np.random.default_rng(0).normal(size=200) + 9 * (zone == 20), zone=zone)
    ocnode(*QUICK, "data.categorical=zone")
    assert "50 of 200 rows have blanks in 'zone'" in caplog.text
    samples = load("run").sample(300, context=pd.Series([10, 20, 30] * 100))
    assert samples.view(100, 3).mean(0).tolist() == pytest.approx([0, 9, 0], abs=0.7)


def test_a_category_without_training_rows_is_unknown_and_the_context_keeps_its_order(ocnode):
    rng, part = np.random.default_rng(0), ["train"] * 80 + ["val", "test"] * 10
    site = ["b", "c"] * 49 + ["c", "a"]
    write(x=rng.normal(size=100) + 9 * np.equal(site, "c"), c=rng.random(100), site=site, part=part)
    fit = (*QUICK, "trainer.max_steps=1", "data.split=part")
    assert "no training row has 'a'" in ocnode(*fit, "data.context=[c,site]").err
    model = load("run")
    assert model.sample(200, context=[0.5, "c"]).median().item() == pytest.approx(9, abs=0.6)
    with pytest.raises(OcnodeError, match="not fitted"):
        model.sample(1, context=[0.5, "a"])
    swapped = ocnode(*fit, "data.context=[site,c]", "init_from=run", "run_dir=next", status=1)
    assert "have the context ['c', 'site']" in swapped.err


def test_a_flow_that_only_bends_flat_clusters_is_left_out_and_stays_so(ocnode):
    rng = np.random.default_rng(0)
    along, line = rng.normal(size=3000), rng.integers(3, size=3000)
    write(x=along, y=(line - 1) * along + 3 * line + 1e-3 * rng.normal(size=3000))
    assert "leaves the flow out" in ocnode(*QUICK, "trainer.max_steps=40").err
    model, rows = load("run"), pd.read_csv("own.csv")
    before = model.log_prob(rows)
    assert -3.1 < -before.mean() < -2  # the entropy is -2.97, and a Gaussian has 3.8
    torch.testing.assert_close(
        model.from_base(model.to_base(rows)).float(), model.rows(rows).float(), atol=1e-3, rtol=0
    )
    for weight in model.field.parameters():
        weight.data.normal_()
    assert model.log_prob(rows).equal(before) and result("run")["metrics"]["val/steps"] == 0


def test_a_bounded_column_stays_inside_and_integrates_to_one(ocnode):
    share = np.random.default_rng(0).beta(0.8, 2, 1000)
    write(share=np.append(share, [0, 1]))
    ocnode(*QUICK, "data.bounds.share=[0,1]")
    model = load("run")
    samples = model.sample(20_000)
    assert 0 <= samples.min() < 0.001 and 0.9 < samples.max() <= 1
    x = torch.linspace(-12, 12, 2000).double().sigmoid()
    assert torch.trapezoid(model.log_prob(x[:, None]).exp().double(), x) == pytest.approx(1, 0.01)

    Path("new.csv").write_text("share\n0.5\n1.5\n")
    scored = ocnode("predict", "--run", "run", "data.path=new.csv", "--out", "out.csv")
    assert "holds 1.5 in 'share'" in scored.err
    assert np.isfinite(pd.read_csv("out.csv")["log_prob"]).tolist() == [True, False]
    assert "rows 3 lie outside" in ocnode("test", "--run", "run", "data.path=new.csv", status=1).err
    refused = ocnode(*QUICK, "run_dir=other", "data.bounds.share=[null,0.999]", status=1)
    assert "rows 1003 lie outside" in refused.err


@pytest.mark.parametrize("kind", ["cauchy", "outlier"])
def test_heavy_tails_and_an_outlier_leave_the_bulk_well_fitted(ocnode, kind):
    rng = np.random.default_rng(0)
    x = rng.standard_cauchy((2000, 2)) if kind == "cauchy" else rng.normal(size=(2000, 2))
    x[0] *= 1e12 if kind == "outlier" else 1
    write(a=x[:, 0], b=x[:, 1], part=["train"] * 1200 + ["val", "test"] * 400)
    ocnode(*QUICK, "data.split=part")
    entropy = 2 * math.log(4 * math.pi) if kind == "cauchy" else math.log(2 * math.pi * math.e)
    assert result("run")["metrics"]["test/nll"] == pytest.approx(entropy, abs=0.25)


@pytest.mark.parametrize("name", options("method"))
def test_every_method_lowers_the_validation_loss(ocnode, name):
    keys = ("model.field.width=8", "model.scaling=none", "model.components=0", "optimizer=adam")
    keys += ("trainer.max_steps=6", "trainer.val_check_interval=3", "model.schedule.decay=0")
    write(x=np.random.default_rng(0).normal(2, 1, 200))
    ocnode(*OWN, f"method={name}", *keys, "model.optimizer.lr=0.02")
    early, late = pd.read_csv("run/metrics.csv")["val/nll"].dropna()
    assert late < early - 0.01


def test_matching_hands_over_to_the_likelihood(ocnode):
    keys = ("model.matching=0.5", "trainer.max_steps=8", "trainer.log_every_n_steps=3")
    ocnode("fit", *TABLE, *SMALL, *keys, "run_dir=run")
    logged = pd.read_csv("run/metrics.csv").set_index("step")
    assert logged["train/matching"].dropna().index.tolist() == [3]
    assert logged["train/nll"].dropna().index.tolist() == [6, 8]


def test_a_generator_draws_each_class_and_interpolates(ocnode):
    keys = ("data.path=small/idx", "model.codes=3", "model.autoencoder_steps=20", *SMALL)
    ocnode("fit", "--preset", "mnist_flow", *keys, "trainer.max_steps=2", "run_dir=run")
    ocnode("sample", "--run", "run", "-n", 3, "--out", "digits.png")
    model = load("run")
    _, height, width = model.shape
    assert Image.open("digits.png").size == (3 * width, 10 * height)
    assert "FILE.png" in ocnode("sample", "--run", "run", "--out", "digits.csv", status=1).err

    ends = model.generate(2, context=7)
    assert model.generate(5, context=7, temperature=0).std(0).max() < 1e-6 < ends.std(0).max()
    path = model.interpolate(ends[:1], ends[1:], 5, context=7)[0]
    torch.testing.assert_close(path[[0, -1]], model.decode(model.encode(ends)), rtol=0, atol=1e-3)


def test_the_studies_show_what_coarse_steps_and_single_probes_cost(ocnode):
    def study(*words):
        settings = deepcopy(parsing_settings)  # opening a run limits the classes for the process
        try:
            flow_studies.main([*words, "--out", "out"])
        finally:
            parsing_settings.update(settings)
        assert Path(f"out/{words[0]}.png").stat().st_size > 0
        return pd.read_csv(f"out/{words[0]}.csv")

    ocnode("fit", *TABLE, *SMALL, "trainer.max_steps=2", "run_dir=run")
    errors = study("rediscretise", "--run", "run").set_index("solver")["inverse error"]
    assert errors["RK4, h = 1"] > 10 * errors["RK4, h = 0.25"]
    compared = study("compare", "--run", "run").iloc[0]
    assert compared["nll"] == pytest.approx(result("run")["metrics"]["test/nll"])
    errors = study("traces", "--dimensions", "8").groupby("trace")["relative error"].max()
    assert errors["autograd"] < 1e-4 < errors["Gaussian, 16"] < errors["Gaussian, 1"] / 2


def test_a_density_of_the_first_release_scores_as_it_did_and_trains_on(ocnode):
    shutil.copytree(Path(__file__).with_name("released"), "run")
    scores = load("run").log_prob([[0.0, 0.0], [1.0, -2.0]])
    assert scores.tolist() == pytest.approx([-4.4908, -4.5826], abs=1e-4)
    ocnode("fit", "--run", "run", "trainer.max_steps=4")
    assert saved("run")["global_step"] == 4
    assert not math.isnan(result("run")["metrics"]["test/nll"])
