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
    assert "which" in said and "learnt from" in said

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
