import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_optimizer import SOAP
from scipy.integrate import solve_ivp
from scipy.stats import beta
from torch.testing import assert_close

from ocnode.control import (
    Agents,
    Controller,
    Corridor,
    GuidedLoss,
    HJBLoss,
    OpenLoop,
    Problem,
    Quadcopter,
    Solid,
    Space,
    Swap2,
)
from ocnode.control.evaluation import Outcomes, optimality, upper_bound
from ocnode.control.export import export
from ocnode.errors import OcnodeError
from ocnode.nn import Potential
from ocnode.numerics import Midpoint, Recompute, Solver

SMALL = partial(Potential, width=16, gain=0.01)
PASSING = {"starts": [[-2, 0], [2, 0]], "targets": [[2, 0], [-2, 0]], "radius": 0.3}


class Slider(Problem):
    def __init__(self, **keys):
        super().__init__(**{"start": [1.0], "controls": 1, "target": [0.0], **keys})
        self.mass = torch.nn.Parameter(torch.tensor(1.0))

    def dynamics(self, t, z, u):
        return u / self.mass


class Cart(Problem):
    def __init__(self):
        super().__init__(start=[1.0, 0.0], controls=1, target=[0.0, 0.0], start_std=0.3)

    def dynamics(self, t, z, u):
        return torch.cat([z[:, 1:], u], 1)

    def state_cost(self, t, z):
        return z.square().sum(1) / 2


def planned(problem):
    model = Controller(problem, SMALL)
    model.phi.fit(problem)
    return model


def train(model, loss, solver, iterations, batch=128):
    weights = [p for p in model.parameters() if p.requires_grad]
    optimizer = SOAP(weights, betas=(0.9, 0.99), weight_decay=0, precondition_1d=True)
    for step in range(iterations):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / iterations)
        optimizer.zero_grad()
        loss(model, solver, model.problem.sample(batch), step / iterations)["loss"].backward()
        optimizer.step()
    return model.requires_grad_(False)


@pytest.fixture(scope="module")
def passing():
    torch.manual_seed(0)
    return planned(Agents(**PASSING, max_speed=6, horizon=1)).requires_grad_(False)


def test_the_simplest_problem_is_learnt_and_its_constants_are_not():
    model = Controller(Slider(), SMALL, guided=False)
    train(model, HJBLoss(0.01, 0.01, 0.01), Solver(steps=2), 150)
    run = model.simulate([[1.0]])
    assert_close(run.controls, torch.full_like(run.controls, -0.5), rtol=0, atol=0.02)
    assert [run.running.item(), run.terminal.item()] == pytest.approx([0.125, 0.125], abs=0.005)
    assert model.problem.mass == 1


def test_the_value_is_within_a_percent_of_riccati():
    A, B = np.array([[0, 1], [0, 0]]), np.array([[0], [1]])

    def riccati(_, P):
        P = P.reshape(2, 2)
        return (P @ B @ B.T @ P - A.T @ P - P @ A - np.eye(2)).ravel()

    exact = solve_ivp(riccati, (1, 0), np.eye(2).ravel(), dense_output=True, rtol=1e-10).sol
    model = train(planned(Cart()), GuidedLoss(value_weight=1), Solver(steps=5), 70)
    run = model.simulate(model.problem.sample(500))
    for t, z in zip(run.times[::25], run.states.unbind(1)[::25], strict=True):
        expected = (z @ torch.tensor(exact(t)).view(2, 2).float() * z).sum(1) / 2
        assert (model.value(t, z) - expected).abs().mean() < 0.01 * expected.mean()


def test_the_derived_control_is_the_thesis_closed_form_and_keeps_its_bounds():
    problem, (z, p) = Quadcopter(), torch.randn(2, 5, 12)
    inputs = torch.zeros(5, 1), z, p
    assert_close(Problem.optimal_control(problem, *inputs), problem.optimal_control(*inputs))
    bounded = Slider(bounds=(-0.2, math.inf), control_weight=4)
    costates = torch.tensor([[4.0], [-4.0]])
    assert bounded.optimal_control(costates, costates, costates).T.tolist() == [
        pytest.approx([-0.2, 1])
    ]
    plan = OpenLoop(steps=5).solve(Slider(bounds=(-0.2, 1)), [[1.0], [0.2]])
    assert_close(
        plan.controls[..., 0].T, torch.tensor([[-0.2, -0.1]] * 5).double(), rtol=0, atol=1e-3
    )


@pytest.mark.parametrize(
    "method, fault",
    [
        ({"dynamics": lambda self, t, z, u: u**3}, "does not minimise"),
        ({"running_cost": lambda self, t, z, u: u[:, 0] ** 4}, "does not minimise"),
        ({"state_cost": lambda self, t, z: z**2}, r"state_cost returned \(7, 1\)"),
        ({"terminal_cost": lambda self, z: (-z[:, 0]).log()}, "terminal_cost is not finite"),
    ],
)
def test_a_problem_that_breaks_the_assumptions_is_refused(method, fault):
    with pytest.raises(OcnodeError, match=fault):
        Controller(type("Mine", (Slider,), method)())


@pytest.mark.parametrize("problem", [partial(Agents, **PASSING), Cart])
def test_the_analytic_gradient_is_that_of_the_value(float64, problem):
    model = Controller(problem(), SMALL)
    for tensor in [*model.phi.parameters(), model.phi.slopes, model.phi.path, model.phi.length]:
        tensor.data.uniform_(0.5, 1)
    t, z = torch.rand(6, 1), model.problem.sample(6).requires_grad_()
    (expected,) = torch.autograd.grad(model.value(t, z).sum(), z)
    assert_close(model.phi.gradient(t, z, model.phi.weights()), expected)


@pytest.mark.parametrize("t", [0.3, torch.linspace(0, 1, 40)])
def test_many_states_are_taken_in_blocks(passing, t, monkeypatch):
    z, sizes = passing.problem.sample(40), []
    expected = passing.control(t, z), passing.value(t, z)
    monkeypatch.setattr("ocnode.control.controller.CACHED_FLOATS", 1)
    with passing.register_forward_hook(lambda _, inputs, u: sizes.append(len(u))):
        torch.testing.assert_close((passing.control(t, z), passing.value(t, z)), expected)
    assert sizes == [16, 16, 8]


@pytest.mark.parametrize(
    ("starts", "time", "cause"),
    [([[torch.nan]], 0, "finite"), ([[1, 2]], 0, "shape"), ([[1]], 50, "before the horizon")],
)
def test_the_open_loop_solver_refuses_impossible_starts(starts, time, cause):
    with pytest.raises(OcnodeError, match=cause):
        OpenLoop(steps=2).solve(Slider(), starts, time)


def test_the_open_loop_solver_keeps_the_order_of_starts_across_blocks(monkeypatch):
    solver, starts = OpenLoop(steps=3, guesses=2), [[1.0], [-2.0], [0.5]]
    whole = solver.solve(Slider(), starts)
    monkeypatch.setattr("ocnode.control.openloop.FLOATS_AT_ONCE", 3)
    torch.testing.assert_close(solver.solve(Slider(), starts), whole, atol=1e-3, rtol=0)


def test_a_frame_of_states_is_read_by_name(passing):
    z = passing.problem.sample(3)
    frame = pd.DataFrame(z.numpy(), columns=passing.problem.state_names)
    assert passing.control(0, frame.iloc[:, ::-1]).equal(passing.control(0, z))


def test_the_terminal_condition_holds_by_construction(passing):
    z = torch.randn(5, 4)
    assert_close(passing.value(1.0, z), passing.problem.terminal_cost(z), rtol=1e-4, atol=0)


def test_holding_each_control_reaches_the_target_safely_and_stays(passing):
    problem = passing.problem
    z = problem.sample(200)
    path = [z]
    for step in range(300):
        path.append(path[-1] + 0.01 * passing.control(0.003 + 0.01 * step, path[-1].numpy()))
    assert problem.space.least_clearance(torch.stack(path)).min() > 0
    assert problem.distance(path[-1]).max() < 1e-4
    run = passing.simulate(z)
    assert_close(run.states[:, 1], z + 0.01 * passing.control(0, z))
    assert run.controls.view(200, -1, 2).norm(dim=2).max() <= 6.0001


def test_past_the_horizon_a_quadcopter_hovers_at_its_target():
    model = Controller(Quadcopter(), SMALL).requires_grad_(False)
    run = model.simulate(model.problem.target + 0.05 * torch.randn(4, 12), start=1.01, end=6)
    assert model.problem.distance(run.states[:, -1]).max() < 0.005
    assert_close(run.controls[0, -1], torch.tensor([9.81, 0, 0, 0]), rtol=0, atol=0.02)


def test_a_target_out_of_reach_shows_as_distance():
    model = planned(Agents(starts=[0, 0], targets=[10, 0], max_speed=4, horizon=1, start_std=0))
    outcomes = Outcomes(model, filtered=True)
    outcomes.update(model, model.problem.sample(2))
    result = outcomes.compute()
    assert [result["distance"], result["running"]] == pytest.approx([6, 8], rel=1e-3)


def test_hits_between_steps_and_overlapping_starts_are_counted():
    wall = Space([0.0], 1, [Solid([0.7512], [0.7513])])
    model = Controller(Slider(space=wall), SMALL, guided=False, steps=2)
    model.phi.potential.b.data[0] = 0.5
    outcomes = Outcomes(model, filtered=False)
    outcomes.update(model, torch.tensor([[1.1], [0.6], [0.75125]]))
    result = outcomes.compute()
    assert (result["hit_rate"], result["overlapping_starts"]) == (0.5, 1)


@pytest.mark.parametrize("hits, trials", [(0, 10_000), (3, 50), (49, 50)])
def test_the_bound_on_the_hit_rate_is_clopper_and_pearson(hits, trials):
    assert upper_bound(hits, trials).item() == pytest.approx(
        beta.ppf(0.95, hits + 1, trials - hits)
    )


def test_the_plan_alone_is_near_optimal_at_the_nominal_start(passing):
    result = optimality(passing, passing.problem.start[None], OpenLoop(steps=20, guesses=2))
    assert 0 < result["gap"] < 0.01 and result["nominal_optimum"] > 16


def test_the_solver_finds_the_way_out_of_a_trap():
    walls = [([1, -2], [1.05, 2]), ([-1, 2], [1.05, 2.05]), ([-1, -2.05], [1.05, -2])]
    boxes = [{"box": {"lower": lower, "upper": upper}} for lower, upper in walls]
    problem = Agents(starts=[0, 0], targets=[3, 0], radius=0.01, obstacles=boxes)
    plan = OpenLoop(guesses=1, tolerance=1e-4).solve(problem, problem.start[None])
    taut = math.hypot(1, 2) + 0.05 + 2.05 + math.hypot(1.95, 2.05)
    assert plan.feasible and plan.cost.item() == pytest.approx(taut**2 / 2, rel=0.04)


def test_each_agent_is_routed_by_its_own_radius_and_given_the_time_for_it():
    walls = [{"box": {"lower": [1.4, low], "upper": [1.6, low + 9]}} for low in (-8.5, 1.5)]
    ends = {"starts": [[0, 0], [-9, 0]], "targets": [[3, 0], [-9, 0]]}
    problem = Agents(**ends, radius=[0.2, 1], obstacles=walls, max_speed=1)
    assert 2 * 3.3 < problem.horizon < 2 * 4
    plan = OpenLoop(guesses=1, tolerance=1e-4).solve(problem, problem.start[None])
    assert plan.feasible and problem.distance(plan.states[:, -1]) < 0.01


def test_a_stiff_problem_with_plain_tensors_and_no_target_is_planned():
    class Lagging(Problem):
        def __init__(self):
            super().__init__(start=[1.0], controls=1)
            self.A = torch.tensor([[-50.0]])

        def dynamics(self, t, z, u):
            return z @ self.A + 50 * (1 + u)

    plan = OpenLoop(steps=4, guesses=1).solve(Lagging(), [[2.0]])
    assert [plan.cost.item(), plan.states[0, -1].item()] == pytest.approx([0, 1], abs=1e-4)


def test_loading_follows_the_precision_and_notices_an_edited_problem(caplog):
    saved, model = Controller(Slider(), SMALL).double().state_dict(), Controller(Slider(), SMALL)
    model.load_state_dict(saved, assign=True)
    assert model.control(0, [[1]]).dtype == torch.float64 and not caplog.text
    Controller(Slider(target=[5.0]), SMALL).load_state_dict(saved)
    assert "Slider has been edited" in caplog.text


def test_a_scene_in_other_units_gives_the_same_loss_and_gradient():
    def terms(scale, time):
        torch.manual_seed(0)
        points = {key: (scale * np.array(PASSING[key])).tolist() for key in ("starts", "targets")}
        hill = {"hill": {"center": [0, scale], "width": scale / 2}}
        model = planned(Agents(**points, obstacles=[hill], horizon=time))
        loss = GuidedLoss()(model, Solver(Midpoint(), 8), model.problem.sample(16))["loss"]
        loss.backward()
        return loss, torch.nn.utils.get_total_norm([p.grad for p in model.parameters()])

    for scale, time in ((1e3, 1), (1e-3, 600)):
        assert_close(terms(scale, time), terms(1, 1), rtol=0.1, atol=0)


@pytest.mark.parametrize("loss", [GuidedLoss(), HJBLoss()])
def test_a_step_never_reads_from_the_device_and_recomputes_exactly(loss):
    model = Controller(Swap2(), SMALL, loss.guided).double()
    starts = model.problem.sample(4)

    def gradient(solver):
        value = loss(model, solver, starts, 1, torch.Generator())["loss"]
        return torch.autograd.grad(value, model.phi.potential.w)

    assert_close(gradient(Solver(steps=3, gradient=Recompute())), gradient(Solver(steps=3)))
    model, starts = model.to("meta"), starts.to("meta")
    assert gradient(Solver(steps=3))[0].is_meta


@pytest.mark.gpu
@pytest.mark.parametrize("problem", [Corridor, Swap2, Quadcopter])
def test_a_problem_moves_to_a_gpu_with_its_costs(problem):
    model = planned(problem()).requires_grad_(False)
    starts = model.problem.sample(8)
    expected = model.simulate(starts).cost
    assert_close(model.cuda().simulate(starts).cost.cpu(), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("problem", [Swap2, Cart])
def test_onnx_runtime_reproduces_the_law_for_any_batch(problem, tmp_path):
    from onnxruntime import InferenceSession

    model = planned(problem()).requires_grad_(False)
    model.phi.potential.w.normal_(std=0.1)
    assert export(model, tmp_path / "law.onnx") < 1e-4
    assert b"site-packages" not in (tmp_path / "law.onnx").read_bytes()
    session = InferenceSession(tmp_path / "law.onnx")
    for t, n in ((0.5, 1), (0.2, 3), (7.0, 2)):
        z = torch.randn(n, len(model.problem.start)) * (n != 3)
        (u,) = session.run(["u"], {"t": np.array(t, np.float32), "z": z.numpy()})
        assert_close(torch.from_numpy(u), model.control(t, z), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "t, z, fault",
    [
        (0, [1, 2, 3, 4], r"\(n, 4\)"),
        (0, [[math.nan] * 4], "finite"),
        (-1, [[0] * 4], "at least 0"),
    ],
)
def test_bad_states_are_named(passing, t, z, fault):
    with pytest.raises(OcnodeError, match=fault):
        passing.control(t, z)
