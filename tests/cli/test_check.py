import json
from pathlib import Path

import pandas as pd
import pytest
from runs import CONTROL, TABLE, TINY

from ocnode.tasks.density import DensityTask

BRIEF = ("trainer.max_steps=1", "trainer.logger=false")


@pytest.fixture
def check(ocnode, monkeypatch):
    """Audit the run without drawing. Returns what was printed, and what was saved."""

    def run(*keys, status=0):
        with monkeypatch.context() as patch:
            patch.setattr("ocnode.cli.check.draw", lambda audit: None)
            patch.setattr("ocnode.cli.check.save_figures", lambda *_: None)
            outcome = ocnode("check", "--run", "run", *keys, status=status)
        newest = max(Path("run/evaluations").glob("*/result.json"), key=lambda x: x.stat().st_mtime)
        return outcome.out + outcome.err, json.loads(newest.read_text())

    return run


@pytest.fixture
def flow(ocnode):
    ocnode("fit", *TABLE, "field=potential", "model.components=0", *TINY, *BRIEF, "run_dir=run")


def assert_slopes(found, *terms):
    for term in terms:
        assert found["taylor"][term]["slopes"] == pytest.approx([1, 2], abs=0.1)
    errors = {method["name"]: method["error"] for method in found["methods"]}
    assert errors["Recompute"] < 1e-12


def test_a_sound_run_passes_and_is_left_as_it_was(flow, ocnode):
    before = {path: path.read_bytes() for path in Path("run").iterdir() if path.is_file()}
    out = ocnode("check", "--run", "run").out
    assert out.splitlines()[-1].startswith("PASSED") and "hjb: the absolute value" in out
    assert all(path.read_bytes() == content for path, content in before.items())
    (folder,) = Path("run/evaluations").iterdir()
    assert (folder / "figures/taylor.png").read_bytes().startswith(b"\x89PNG")
    assert "PASSED" in (folder / "report.txt").read_text()
    found = json.loads((folder / "result.json").read_text())
    assert_slopes(found, "loss", "nll", "transport", "defect")
    assert 0 < found["moves"]["log_prob"]["change"] < found["moves"]["log_prob"]["allowed"]


def test_only_the_runs_own_adjoint_decides_and_a_loose_one_fails(flow, check):
    keys = "scheme=tsit5", "gradient=adjoint"
    _, tight = check(*keys)
    assert_slopes(tight, "loss")
    text, loose = check("gradient=adjoint", "model.gradient.scheme=ocnode.numerics.Euler", status=3)
    assert "FAILED. Adjoint's gradient has a relative error" in text and not loose["passed"]
    assert tight["methods"][0]["error"] < 1e-4 and loose["methods"][0]["error"] > 1e-2


def test_a_slightly_wrong_backward_pass_fails_even_behind_a_kink(flow, check, monkeypatch):
    def objective(task, batch, right=DensityTask.objective):
        terms = right(task, batch)
        return terms | {"hjb": 1.001 * terms["hjb"] - 0.001 * terms["hjb"].detach()}

    monkeypatch.setattr(DensityTask, "objective", objective)
    text, found = check(status=3)
    assert "does not give the derivative of hjb." in text
    assert found["taylor"]["hjb"]["slopes"][1] == pytest.approx(1, abs=0.1)


def test_results_that_depend_on_the_grid_fail(flow, check):
    text, found = check("scheme=euler", status=3)
    assert (
        "FAILED. Shorter steps move log_prob by" in text
        and found["moves"]["log_prob"]["change"] > 0.01
    )


def test_noise_that_cannot_be_frozen_is_named(flow, ocnode, monkeypatch):
    monkeypatch.setattr(DensityTask, "reseed", lambda *_: None)
    assert "two values for one batch" in ocnode("check", "--run", "run", status=1).err


@pytest.mark.parametrize(
    "keys, named",
    [
        (("agents", "data.path=scene.yaml"), "Training clips the agents' co-states"),
        (("thesis/corridor",), "the cost of contact jumps"),
    ],
)
def test_controllers_pass_with_their_cut_offs_named(ocnode, check, keys, named):
    ocnode("fit", "--preset", *keys, *CONTROL, *BRIEF, "run_dir=run")
    text, found = check()
    assert named in text
    assert_slopes(found, "loss", "running", "terminal")
    assert found["moves"]["running"]["change"] > 0


def test_training_logs_the_real_calls_and_names_a_failed_solve(ocnode):
    keys = (*TABLE, *TINY, "scheme=dopri5", "gradient=adjoint", "trainer.max_steps=2")
    ocnode("fit", *keys, "run_dir=run")
    calls = pd.read_csv("run/metrics.csv")["train/evaluations"].max()
    assert calls > 2 * 2 * 6  # both ways, over two intervals, in steps of six

    keys = (*keys, "model.optimizer.lr=1e4", "model.scheme.max_steps=30", "run_dir=wild")
    error = ocnode("fit", *keys, status=1).err
    assert (
        "Training diverged at step 2; no such weights were saved." in error and "at t = " in error
    )
