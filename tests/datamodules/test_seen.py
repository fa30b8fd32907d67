import shutil

import numpy as np
import pandas as pd
from runs import SMALL, TABLE, result

from ocnode.datamodules.table import Table

FIT = ("fit", *TABLE, *SMALL, "trainer.max_steps=1", "model.components=0")


def test_rows_that_the_weights_learnt_from_are_never_held_out(ocnode):
    ocnode(*FIT, "run_dir=first")
    old = pd.read_csv("table.csv")
    pd.concat([old, old + 0.01]).to_csv("more.csv", index=False)
    said = ocnode(*FIT, "data.path=more.csv", "init_from=first", "run_dir=second").err
    assert "first learnt from, of the test part's 22" in said

    first, second = Table("table.csv"), Table("more.csv")
    first.load(), second.load()
    is_seen = np.isin(
        second.splits["test"][:, 0], [*first.splits["train"][:, 0], *first.splits["val"][:, 0]]
    )
    sizes = result("second")["data"]["samples"]
    assert is_seen.any() and sizes["test"] == (~is_seen).sum() and sum(sizes.values()) == 220
    assert f"on {sizes['test']} samples" in ocnode("test", "--run", "second").out

    # Only the first run's test rows, and the new ones, are unknown to its weights.
    assert (
        f"on {110 + first.size('test')} samples"
        in ocnode("test", "--run", "first", "data.path=more.csv").out
    )
    assert (
        "on 220 samples"
        in ocnode("test", "--run", "first", "data.path=more.csv", "data.same_rows=false").out
    )
    old.iloc[np.isin(old["a"], first.splits["train"][:, 0])].to_csv("seen.csv", index=False)
    assert (
        "Nothing is left" in ocnode("test", "--run", "second", "data.path=seen.csv", status=1).err
    )


def test_a_coarse_tables_rare_values_stay_in_new_data(ocnode):
    for seed, name in enumerate(("table.csv", "new.csv")):
        rows = np.random.default_rng(seed).poisson(3, (400, 2))
        pd.DataFrame(rows, columns=["a", "b"]).to_csv(name, index=False)
    ocnode(*FIT, "run_dir=run")
    assert "on 400 samples" in ocnode("test", "--run", "run", "data.path=new.csv").out
    again = ocnode(*FIT, "init_from=run", "data.split_seed=1", "run_dir=again")
    assert "does not tell what the weights learnt from" in again.err


def test_another_split_seed_holds_out_only_what_the_weights_never_saw(ocnode):
    ocnode(*FIT, "run_dir=first")
    ocnode(*FIT, "init_from=first", "data.split_seed=1", "run_dir=second")
    first, second = Table("table.csv"), Table("table.csv", split_seed=1)
    first.load(), second.load()
    unseen = np.isin(second.splits["test"][:, 0], first.splits["test"][:, 0]).sum()
    assert result("second")["data"]["samples"]["test"] == unseen < 11
    shutil.rmtree("second/records")
    assert "such rows may be scored" in ocnode("test", "--run", "second").err


def test_new_data_keeps_to_its_split_column_in_any_spelling(workplace):
    table = pd.read_csv("table.csv").assign(Part=["train"] * 100 + ["test"] * 10)
    table.to_csv("table.csv", index=False)
    data = Table("table.csv", split="part")
    data.description = {"columns": ["a"]}
    data.load_new("test")
    assert data.size("test") == 10
