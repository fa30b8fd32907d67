import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from runs import TABLE, TINY, result, saved

from ocnode import load
from ocnode.cli import COMMANDS
from ocnode.training.identity import flattened

FIT = ("fit", *TABLE, *TINY, "trainer.max_steps=2", "run_dir=run")


def config_of(ocnode, *arguments):
    return yaml.safe_load(ocnode("fit", *arguments, "--print_config").out)


@pytest.mark.parametrize("command", ["--help", "presets"])
def test_help_and_presets_import_nothing_slow(process, command):
    outcome = process(command, program=[sys.executable, "-X", "importtime", "-m", "ocnode"])
    imported = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
    assert "ocnode.errors" in imported
    assert not {"torch", "numpy", "pandas", "hydra", "lightning"} & imported
    assert "density" in outcome.out


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(ocnode, command):
    assert "ocnode" in ocnode(command, "--help").out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fly"], "no command fly"),
        (["fit"], "--preset"),
        (["fit", "--preset", "mons"], "Did you mean moons?"),
        (["fit", "--preset", "absent.yaml"], "absent.yaml was not found"),
        (["fit", "--preset", "density"], "data.path=FILE"),
        (["fit", "--run", "absent"], "absent"),
        (["test", "--run", "."], "no checkpoint"),
        (["sample", "--run", "absent", "--out", "out.csv"], "absent"),
        (["sample", "--run", "absent"], "--out"),
        ([*FIT, "data.path=absent.csv"], "absent.csv was not found"),
        ([*FIT, "data.path=empty.csv"], "empty.csv"),
        ([*FIT, "data.columns=[a,Time (s)]"], "no column 'Time (s)'"),
        ([*FIT, "data.batch_size=0"], "data.batch_size"),
        (
            [*FIT, "model.field.widht=8"],
            "no key model.field.widht. Did you mean model.field.width?",
        ),
        ([*FIT, "model.field.wid=8"], "no key model.field.wid."),
        ([*FIT, "trainer.max_step=8"], "no key trainer.max_step."),
        ([*FIT, "lr=1"], "Did you mean model.optimizer.lr?"),
        ([*FIT, "model.steps=many"], "model.steps: expected a whole number, but got many"),
        ([*FIT, "model.steps=0"], "steps must be"),
        ([*FIT, "model.scaling=no"], "model.scaling: expected one of 'unskew'"),
        ([*FIT, "model.field=absent.Field"], "No module named 'absent'"),
        ([*FIT, "scheme=rk5"], "no scheme 'rk5'"),
        ([*FIT, "trainer.max_time=120"], "trainer.max_time=120 is not a duration"),
        ([*FIT, "trainer=ddp_cpu", "trainer.strategy=ddp_spawn"], "trainer.strategy"),
        ([*FIT, "table.csv"], "'table.csv'"),
    ],
)
def test_a_mistake_ends_in_one_line_that_names_it(ocnode, arguments, cause):
    Path("empty.csv").write_text("a,b\n")
    (line,) = ocnode(*arguments, status=1).err.splitlines()
    assert cause in line
    assert not Path("run").exists()


def test_a_preset_file_extends_a_preset_and_typed_keys_win(ocnode):
    Path("own.yaml").write_text(
        "defaults: [preset/moons, {override /scheme: heun}, _self_]\n"
        "run_dir: runs/seed-${seed}\nseed: 1\n"
        "trainer: {max_epochs: 3}\nmodel: {steps: 7, field: {width: 5}}\n"
    )
    typed = ("model.steps=9", "gradient=recompute", "--trainer.max_time", "2m", "seed=4")
    config = config_of(ocnode, "--preset", "./own.yaml", *typed)
    model = config["model"]["init_args"]
    assert (config["data"]["init_args"]["name"], config["run_dir"]) == ("moons", "runs/seed-4")
    assert (model["steps"], model["field"]["init_args"]["width"]) == (9, 5)
    assert model["scheme"]["class_path"].endswith("Heun")
    assert model["gradient"]["class_path"].endswith("Recompute")
    assert (config["trainer"]["max_epochs"], config["trainer"]["max_time"]) == (None, "2m")


def test_null_unsets_a_key_at_any_depth(ocnode):
    keys = ("model.schedule.stalls=null", "model.field.width=null", "data.format.sheet=null")
    config = flattened(config_of(ocnode, "--preset", "table", "data.format.decimal=comma", *keys))
    schedule, field, form = (
        *map(config["model"].get, ("schedule", "field")),
        config["data"]["format"],
    )
    assert (schedule["stalls"], field["width"], form["sheet"]) == (None, None, None)
    assert (schedule["patience"], field["depth"], form["decimal"]) == (3, 1, "comma")
    assert "expected a whole number" in ocnode(*FIT, "model.field.depth=null", status=1).err
    assert "group of keys" in ocnode(*FIT, "model.schedule=null", status=1).err


def test_weights_of_sixteen_bits_are_refused(ocnode):
    assert "bf16-mixed" in ocnode(*FIT, "trainer.precision=bf16-true", status=1).err


def test_a_trial_run_saves_nothing(ocnode):
    assert "Nothing was saved" in ocnode(*FIT, "--trainer.fast_dev_run=true").err
    assert not Path("run").exists()


def test_names_reach_the_data_as_typed(ocnode):
    names = ["Time (s)", "1.10", "no", "T [°C]"]
    table = pd.read_csv("table.csv").assign(d=lambda t: t.b**2, e=lambda t: t.c**2)
    table.set_axis([*names, "other"], axis=1).to_csv("Messung_ä.csv", index=False)
    ocnode(*FIT, "data.path=Messung_ä.csv", f"data.columns=[{','.join(names)}]")
    assert load("run").columns == names


def test_flags_override_the_checkpoint(ocnode):
    ocnode(*FIT)
    assert "do not fit" in ocnode("test", "--run", "run", "--model.field.width=9", status=1).err
    same, other = (
        ocnode("test", "--config", "run/config.yaml", "--ckpt_path", "run/best.ckpt", *flag).out
        for flag in ([], ["--model.scheme=ocnode.numerics.Euler"])
    )
    nll = f"{result('run')['metrics']['test/nll']:.6g}"
    assert nll in same
    assert nll not in other


def test_a_run_resumes_from_another_working_directory(ocnode, monkeypatch):
    ocnode(*FIT)
    monkeypatch.chdir("run")
    ocnode("fit", "--run", ".", "trainer.max_steps=3")
    assert saved(".")["global_step"] == 3


def test_new_data_is_scored_whole_and_leaves_earlier_results(ocnode):
    ocnode(*FIT)
    before = Path("run/result.json").read_bytes()
    new = pd.read_csv("table.csv")[["c", "a", "b"]][:30] * 1.01
    new.to_csv("new.csv", index=False)
    shutil.copy("table.csv", "copy.csv")
    assert "on 11 samples" in ocnode("test", "--run", "run", "data.path=copy.csv").out
    outcome = ocnode("test", "--run", "run", "data.path=new.csv")
    scores = result(outcome.out.split()[-1])["metrics"]
    assert scores["test/nll"] == pytest.approx(-load("run").log_prob(new).mean().item())
    assert len(list(Path("run/evaluations").iterdir())) == 2
    assert Path("run/result.json").read_bytes() == before


def test_another_split_of_the_training_data_is_not_called_a_test(ocnode):
    ocnode(*FIT)
    assert "data.split_seed" in ocnode("test", "--run", "run", "data.split_seed=1", status=1).err


def test_a_split_column_decides_the_parts(ocnode):
    table = pd.read_csv("table.csv").assign(part=["train"] * 80 + ["val"] * 25 + ["test"] * 5)
    table.to_csv("table.csv", index=False)
    ocnode(*FIT, "data.split=part", "data.validation_rows=20")
    assert result("run")["data"]["samples"] == {"train": 80, "val": 20, "test": 5}
    assert "20 of its 25" in result("run")["notices"][0]
    nll = -load("run").log_prob(table[105:]).mean().item()
    assert result("run")["metrics"]["test/nll"] == pytest.approx(nll)
    table[50:].to_csv("new.csv", index=False)
    assert "on 5 samples" in ocnode("test", "--run", "run", "data.path=new.csv").out


def test_predict_keeps_rows_and_columns_and_leaves_blanks(ocnode):
    ocnode(*FIT)
    Path("new.csv").write_text("id,c,b,a\n007,0,1,90\n003,0,,95\n005,0.01,2,110\n")
    outcome = ocnode("predict", "--run", "run", "data.path=new.csv", "--out", "out.csv")
    out = pd.read_csv("out.csv", dtype={"id": str})
    assert list(out) == ["id", "c", "b", "a", "log_prob"]
    assert out["id"].tolist() == ["007", "003", "005"]
    assert out["log_prob"].isna().tolist() == [False, True, False]
    assert out["log_prob"].dropna().values == pytest.approx(
        load("run").log_prob(out.dropna()).numpy()
    )
    assert "blanks" in outcome.err

    ocnode("predict", "--run", "run", "data.path=out.csv", "--out", "again.csv")
    assert list(pd.read_csv("again.csv"))[-2:] == ["log_prob", "log_prob_new"]


def test_out_never_replaces_an_input_or_the_runs_own_tables(ocnode):
    ocnode(*FIT)
    shutil.copy("table.csv", "new.csv")
    Path("link.csv").symlink_to("new.csv")
    for out in ("new.csv", "link.csv", "table.csv", "run/metrics.csv"):
        refusal = ocnode("predict", "--run", "run", "data.path=new.csv", "--out", out, status=1)
        assert "overwrite" in refusal.err
    assert "overwrite" in ocnode("sample", "--run", "run", "--out", "table.csv", status=1).err


def test_samples_are_new_unless_a_seed_is_given(ocnode):
    ocnode(*FIT)
    draws = []
    for seed in (["--seed=1"], ["--seed=1"], [], []):
        ocnode("sample", "--run", "run", "-n", 7, "--out", "out.csv", *seed)
        draws.append(Path("out.csv").read_text())
    assert pd.read_csv("out.csv").shape == (7, 3)
    assert draws[0] == draws[1] != draws[2] != draws[3]


def test_too_many_samples_are_refused_before_they_are_drawn(ocnode):
    ocnode(*FIT, "data.context=c")
    Path("given.csv").write_text("c\n0\n0.01\n")
    sample = ("sample", "--run", "run", "--out", "out.csv")
    # Each row of the context is repeated, and its columns count.
    said = ocnode(*sample, "--context", "given.csv", "-n", 2**28 // 6 + 1, status=1).err
    assert "89,478,486 rows of 3 columns are over the limit" in said
    ocnode(*FIT, "run_dir=plain")
    assert "limit" in ocnode(*sample, "--run", "plain", "-n", 2**28 // 3 + 1, status=1).err
    assert not Path("out.csv").exists()


def test_samples_are_drawn_in_blocks_that_keep_their_context(ocnode, monkeypatch):
    ocnode(*FIT, "data.context=c")
    sizes = []

    def echo(model, codes, generator):
        sizes.append(len(codes))
        return codes.expand(-1, 2)

    monkeypatch.setattr("ocnode.cli.sample.BLOCK_ROWS", 4)
    monkeypatch.setattr("ocnode.flows.Density.sampled", echo)
    Path("given.csv").write_text("c\n0.5\n1.5\n2.5\n")
    ocnode("sample", "--run", "run", "--context", "given.csv", "-n", 3, "--out", "out.csv")
    out = pd.read_csv("out.csv")
    assert out["a"].tolist() == out["c"].tolist() == [0.5] * 3 + [1.5] * 3 + [2.5] * 3
    assert sizes == [4, 4, 1]


def test_a_toy_scores_a_table_of_points(ocnode):
    ocnode("fit", "--preset", "moons", *TINY, "data.rows=50", "trainer.max_steps=1", "run_dir=run")
    Path("points.csv").write_text("x,y\n0,0\n1,1\n")
    ocnode("predict", "--run", "run", "data.path=points.csv", "--out", "out.csv")
    expected = load("run").log_prob([[0, 0], [1, 1]]).numpy()
    assert pd.read_csv("out.csv")["log_prob"].values == pytest.approx(expected)


@pytest.mark.parametrize(
    "keys",
    [
        "moons model.field.width=1000000",
        "moons field=potential model.field.depth=100000",
        "moons data.rows=10000000000",
        "moons data.batch_size=10000000000",
        "corridor data.test_starts=10000000000",
        "images data.path=small/pictures model.widths=[1000000]",
    ],
)
def test_a_size_past_its_limit_is_refused_before_it_is_allocated(ocnode, keys):
    said = ocnode("fit", "--preset", *keys.split(), status=1).err
    assert "limit" in said or "above 2048" in said
