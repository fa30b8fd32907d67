import math

import pytest
import torch
from mine import Slider
from scipy.optimize import brentq
from torch.testing import assert_close

from ocnode.control import (
    Agents,
    Brachistochrone,
    Car,
    LinearFuelCar,
    Pontryagin,
    Problem,
    Swarm50,
    pontryagin,
)
from ocnode.errors import OcnodeError

pytestmark = pytest.mark.usefixtures("float64")


def line(methods=None, **keys):
    """x′ = u, unless `methods` says otherwise."""
    kind = type("Line", (Problem,), {"dynamics": lambda self, t, z, u: u} | (methods or {}))
    return kind(**{"start": [0.0], "controls": 1} | keys)


@pytest.fixture
def rough_plans(monkeypatch):
    """Plans take most of the time, and these problems need little of them."""
    monkeypatch.setattr(pontryagin, "ATTEMPTS", ((4, 1e-3, 15),))
    monkeypatch.setattr("ocnode.control.openloop.ROUNDS", 2)


def test_the_car_eases_off_in_its_last_second(rough_plans):
    found = Pontryagin().solve(Car(), [[0, 0], [1, -2]])
    left = (3 - found.times).expand(2, -1)
    assert_close(found.controls[..., 0], left.clamp(max=1), rtol=0, atol=1e-6)
    assert_close(found.costates, -torch.stack([left**0, left], -1))
    assert found.cost.tolist() == pytest.approx([-19 / 6, -19 / 6 + 5], abs=1e-5)
    assert found.converged.all() and (found.error <= 1e-5).all()


@pytest.mark.parametrize("steps", [7, 30])  # the switch lies within a step, or on a node
def test_the_car_with_linear_fuel_coasts_for_its_last_second(rough_plans, steps):
    found = Pontryagin(steps).solve(LinearFuelCar(), [[0, 0]])
    clear = (found.times - 2).abs() > 1e-9
    assert found.controls[0, clear, 0].equal((found.times[clear] < 2).double())
    assert [found.running.item(), found.terminal.item()] == pytest.approx([2, -4], abs=1e-9)


@pytest.mark.parametrize("distance, depth", [(math.pi, None), (5, 1)])
def test_the_quickest_ramp_is_a_cycloid(rough_plans, distance, depth):
    def overshoot(angle):
        return (angle - math.sin(angle)) / (1 - math.cos(angle)) - distance / depth

    last = brentq(overshoot, 0.1, 6) if depth else math.pi
    radius = distance / (last - math.sin(last))
    found = Pontryagin().solve(Brachistochrone(distance, depth), [[0, 0]])
    (x, speed), angle = found.states[0].T, last * found.times
    assert_close(x, radius * (angle - angle.sin()), rtol=0, atol=1e-6)
    assert_close(speed**2, radius * (1 - angle.cos()), rtol=0, atol=1e-6)
    assert (2 * found.cost).sqrt().item() == pytest.approx(last * math.sqrt(2 * radius))


def test_switches_move_until_a_fixed_end_is_met():
    class Parking(Problem):
        dynamics = Car.dynamics

        def running_cost(self, t, z, u):
            return u[:, 0].abs()

        def optimal_control(self, t, z, p):
            return -p[:, 1:].sign() * (p[:, 1:].abs() > 1)

    problem = Parking([0, 0], 1, horizon=3, bounds=(-1, 1), fixed_end=[1, 0], miss_weight=10)
    found = Pontryagin(guesses=1).solve(problem, [[0, 0]])
    assert found.cost.item() == pytest.approx(3 - math.sqrt(5), abs=1e-8)
    assert found.states[0, -1].tolist() == pytest.approx([1, 0], abs=1e-9)
    assert found.controls.unique_consecutive().tolist() == [1, 0, -1]


def test_two_switches_in_one_step_are_both_found(rough_plans):
    times = torch.tensor([0.503, 0.507])
    methods = {
        "running_cost": lambda self, t, z, u: (u * (t - times)).sum(1),
        "optimal_control": lambda self, t, z, p: (p + t < times).to(p),
    }
    found = Pontryagin(steps=3).solve(
        line(methods, start=[0, 0], controls=2, bounds=(0, 1)), [[0, 0]]
    )
    assert_close(found.states[0, -1], times, rtol=0, atol=1e-10)


def test_costates_that_grow_by_e_to_the_40_are_borne_from_a_later_start(rough_plans):
    problem = line({"state_cost": lambda self, t, z: 200 * z[:, 0] ** 2}, horizon=3)
    found = Pontryagin().solve(problem, [[1.0], [-1e3], [0.0]], start_time=1)
    assert found.cost.tolist() == pytest.approx([10, 1e7, 0], rel=1e-5)
    assert_close(found.states[0, :, 0], (20 * (1 - found.times)).exp(), rtol=0, atol=1e-5)


def test_a_saddle_is_avoided_and_would_be_noticed(rough_plans, monkeypatch):
    problem = line({"terminal_cost": lambda self, z: (z[:, 0] ** 2 - 1) ** 2})
    assert Pontryagin().solve(problem, [[0]]).cost.item() == pytest.approx(7 / 16)
    monkeypatch.setattr(pontryagin, "_nodes", lambda _, plan, count: torch.zeros(1, count, 2))
    assert Pontryagin().solve(problem, [[0]]).faults == [pontryagin.BEATEN]


def test_an_end_out_of_reach_spoils_only_its_own_start(rough_plans, caplog):
    found = Pontryagin().solve(line(bounds=(-1, 1), fixed_end=[0]), [[0.5], [2]])
    assert found.converged.tolist() == [True, False]
    assert found.cost[0].item() == pytest.approx(0.125)
    assert all(part[1].isnan().all() for part in found[1:-1])
    assert "1 of 2 starts" in caplog.text and "out of reach" in caplog.text


def test_a_singular_arc_gets_no_answer(rough_plans):
    methods = {
        "running_cost": lambda self, t, z, u: z[:, 0] ** 2,
        "optimal_control": lambda self, t, z, p: -p.sign(),
    }
    found = Pontryagin(10, iterations=5).solve(line(methods, horizon=2, bounds=(-1, 1)), [[1], [3]])
    assert found.faults == [pontryagin.NO_ROOT, ""]
    assert found.cost[1].item() == pytest.approx(26 / 3)


def test_a_path_through_an_obstacle_gets_no_answer(rough_plans):
    ball = {"ball": {"center": [2, 0], "radius": 0.5}}
    problem = Agents(starts=[0, 0], targets=[4, 0], radius=0.1, obstacles=[ball])
    found = Pontryagin(10, guesses=1).solve(problem, [[0, 0], [4, 3]])
    assert found.faults == [pontryagin.BLOCKED, ""]
    assert found.cost[1].item() == pytest.approx(4.5 / 1.001)


def test_a_solution_that_has_not_settled_gets_no_answer(rough_plans):
    problem = line({"state_cost": lambda self, t, z: (1000 * t[:, 0]).sin()})
    assert Pontryagin(steps=1).solve(problem, [[0]]).faults == [pontryagin.UNRESOLVED]


def test_others_pay_for_missing_a_fixed_end():
    problem, z = line(start=[0, 0], fixed_end=[None, 2], miss_weight=6), torch.tensor([[7.0, 5.0]])
    assert (problem.terminal_cost(z), problem.closing_cost(z), problem.distance(z)) == (0, 27, 3)


@pytest.mark.parametrize(
    "attempt, fault",
    [
        (lambda: Pontryagin().solve(Swarm50(), [[0]]), "up to 50 states, not 150"),
        (lambda: Pontryagin().solve(Car(), [0, 0]), r"\(n, 2\)"),
        (lambda: Pontryagin().solve(Slider(), [[math.nan]]), "finite"),
        (lambda: Pontryagin().solve(Slider(), [[0]], start_time=1), "before the horizon"),
        (lambda: Pontryagin().solve(line({"dynamics": lambda *x: x[3] ** 3}), [[0]]), "minimise"),
        (lambda: Pontryagin(steps=10**6), "2,000 steps"),
        (lambda: Pontryagin(tolerance=0), "tolerance"),
        (lambda: line(fixed_end=[1, 2]), "fixed_end"),
        (lambda: line(miss_weight=0), "miss_weight"),
        (lambda: Brachistochrone(depth=-1), "does not rise"),
    ],
)
def test_what_cannot_be_solved_is_refused(attempt, fault):
    with pytest.raises(OcnodeError, match=fault):
        attempt()
