import math
from functools import partial
from pathlib import Path

import pytest
import torch
from mine import Slider
from runs import CONTROL, result
from torch.testing import assert_close

from ocnode.control import (
    Bilinear,
    Car,
    Controller,
    DynamicProgramming,
    LinearFuelCar,
    Problem,
    Quadcopter,
    Solid,
    Space,
)
from ocnode.control.evaluation import grid_optimality
from ocnode.errors import OcnodeError
from ocnode.nn import Potential

SMALL = {"nodes": 33, "steps": 4}


class Free(Problem):
    def dynamics(self, t, z, u):
        return u


def column(*values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


@pytest.mark.parametrize("upper", [6, 6.5])  # the kink lies on a node, or between two
def test_the_value_with_a_kink_is_found(upper):
    value = DynamicProgramming([-6], [upper]).solve(Bilinear(), column(-1, 1))
    x = column(-1.5, -0.7, -0.3, 0.4, 1, 2).repeat(3, 1)
    t = column(1, 0, 0.33).repeat_interleave(6, 0)
    assert_close(value(t, x), (x * (x.sign() * (t - 1)).exp())[:, 0], rtol=0, atol=1e-3)
    assert value.control(t, x).equal(-x.sign())
    x = column(*torch.linspace(-0.1, 0.1, 41))
    found = value.estimate(0, x)
    assert ((found.value - (x / x.sign().exp())[:, 0]).abs() <= found.error + 1e-9).all()


@pytest.mark.parametrize(
    "problem, optimum, controls", [(Car, -19 / 6, [1, 0.5]), (LinearFuelCar, -2, [1, 0])]
)
def test_the_cars_values_are_within_their_stated_errors(problem, optimum, controls):
    z = torch.tensor([[0, 0], [0.3, -0.2], [1, 0.5]]).double()
    value = DynamicProgramming([-4, -3], [12, 6], nodes=17, steps=8).solve(problem(), z)
    found = value.estimate(0, z)
    assert found.trusted.all()
    # With linear fuel one coarser grid switches at the exact time, so the estimate has no margin.
    assert ((found.value - (optimum - z[:, 0] - 3 * z[:, 1])).abs() <= 1.01 * found.error).all()
    assert value.control([0, 2.5], z[:2])[:, 0].tolist() == pytest.approx(controls, abs=1e-3)


def test_three_coupled_and_unbounded_controls_give_riccatis_value():
    R = torch.tensor([[2, 0.5, 0], [0.5, 1, 0.3], [0, 0.3, 0.5]]).double()
    problem = Free([0] * 3, 3, target=[0, 1, 0], control_weight=R.tolist(), terminal_weight=20)
    z = torch.tensor([[1, 0, -1], [0.2, -0.7, 0.5]]).double()
    solver = DynamicProgramming([-3, -4, -5], [4, 4, 4], nodes=7, steps=3)
    value = solver.solve(problem, z)
    miss, P = z - problem.target, (R.inverse() + torch.eye(3) / 20).inverse()
    assert_close(value(0, z), (miss @ P * miss).sum(1) / 2, rtol=1e-3, atol=0)


def test_a_narrow_well_is_found_from_where_the_cost_is_flat():
    class Well(Free):
        def terminal_cost(self, z):
            return -2 * (-50 * z[:, 0] ** 2).exp()

    problem, x, ends = Well([0], 1), column(0.5, -1.5, 1.8, 2.4), torch.linspace(-3, 3, 60001)
    value = DynamicProgramming([-3], [3], steps=4).solve(problem, x)
    exact = ((x - ends) ** 2 / 2 + problem.terminal_cost(ends[:, None])).amin(1)
    assert_close(value(0, x), exact, rtol=0, atol=value.tolerance)


def test_a_path_that_leaves_the_box_has_no_value(caplog):
    value = DynamicProgramming([-2], [2], **SMALL).solve(Bilinear(), column(1))
    assert not caplog.text
    x = column(1, -1, 2.5)
    assert value(0, x).isnan().tolist() == value.control(0, x)[:, 0].isnan().tolist() == [0, 1, 1]
    assert "no value for 2 of 3 states" in caplog.text and "[-2] to [2]" in caplog.text


def test_a_path_through_a_wall_or_by_an_undefined_cost_has_no_value():
    class Root(Free):
        def state_cost(self, t, z):
            return 0 * (z[:, 0] + 1).sqrt()

    wall = Space([0.0], 1, [Solid([2.01], [2.02])])
    x = column(1, 3, -2)
    value = DynamicProgramming([-4], [4], **SMALL).solve(Root([1], 1, target=[0], space=wall), x)
    assert value(0, x).tolist() == pytest.approx([0.25, math.nan, math.nan], nan_ok=True)


def test_a_grid_that_is_too_coarse_has_no_value(caplog):
    solver = DynamicProgramming([-4, -3], [12, 6], nodes=17, steps=2, max_updates=5000)
    assert solver.solve(Car(), [[0, 0]])(0, [[0, 0]]).isnan()
    assert "33 nodes a side and 4 steps is too coarse" in caplog.text


def test_a_controller_is_scored_only_by_a_value_that_can_judge_it(monkeypatch, caplog):
    idle, x = Controller(Slider(), guided=False, steps=2), column(1, 2)
    for weights in idle.parameters():
        weights.data.zero_()
    solver = DynamicProgramming(**SMALL)
    scores = {name: float(x) for name, x in grid_optimality(idle, x, solver).items()}
    expected = {"optimum": 5 / 8, "gap": 1, "value_error": 1, "error": 0, "starts": 2}
    assert scores == pytest.approx({f"grid_{k}": x for k, x in expected.items()}, abs=1e-5)

    assert not grid_optimality(idle, x, DynamicProgramming([0.8], [3], **SMALL))
    assert "no grid_gap" in caplog.text
    run = idle.simulate(x)
    monkeypatch.setattr(idle, "simulate", lambda _: run._replace(terminal=0 * run.terminal))
    solver = DynamicProgramming([-1], [3], **SMALL)
    assert not grid_optimality(idle, x, solver) and "costs less than" in caplog.text


def test_a_control_that_only_switches_can_guide_a_controller(monkeypatch):
    monkeypatch.setattr("ocnode.control.value.PLAN_STEPS", 12)
    monkeypatch.setattr("ocnode.control.openloop.ROUNDS", 2)
    model = Controller(LinearFuelCar(), partial(Potential, gain=0.01), steps=30)
    model.phi.fit(model.problem)
    assert model.simulate([[0, 0]]).cost.item() == pytest.approx(-2, rel=0.01)


def test_ocnode_test_scores_the_car_against_the_grid(ocnode, monkeypatch):
    monkeypatch.setattr("ocnode.tasks.control.ControlTask.figures", lambda *_: {})
    monkeypatch.setattr("ocnode.control.value.PLAN_STEPS", 12)
    monkeypatch.setattr("ocnode.control.openloop.ROUNDS", 2)
    ocnode("fit", "--preset", "car", *CONTROL, "trainer.max_steps=2", "run_dir=run")
    keys = ("model.open_loop.steps=3", "model.open_loop.iterations=15", "model.gap_starts=1")
    grid = ("lower=[-4,-3]", "upper=[12,6]", "nodes=17", "steps=8")
    ocnode("test", "--run", "run", *keys, *(f"model.value_grid.{key}" for key in grid))
    (tested,) = Path("run/evaluations").iterdir()
    scores = result(tested)["metrics"]
    assert scores["test/nominal_cost"] == pytest.approx(-19 / 6, rel=0.01)
    assert abs(scores["test/grid_gap"]) + scores["test/grid_error"] < 0.01
    assert scores["test/grid_starts"] == 11


@pytest.mark.parametrize(
    "keys, problem, fault",
    [
        ({}, Quadcopter, "up to 3 states, not 12"),
        ({"nodes": 10**5}, Car, "raise max_updates"),
        ({"max_updates": 10**9}, Car, "20,000,000"),
        ({"nodes": 2}, Car, "at least 5 nodes"),
        ({"lower": [0, 0]}, Car, "both corners"),
        ({"lower": [0], "upper": [1]}, Car, "2 finite numbers"),
        ({"lower": [0, 1], "upper": [1, 1]}, Car, "lower below upper"),
    ],
)
def test_what_is_past_a_limit_is_refused(keys, problem, fault):
    with pytest.raises(OcnodeError, match=fault):
        DynamicProgramming(**keys).solve(problem())
