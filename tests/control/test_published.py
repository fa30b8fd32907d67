import json

import numpy as np
import pytest
import torch
from published import PROBLEMS, published_controller
from torch.testing import assert_close

from ocnode.control import Controller, HJBLoss, OpenLoop, Swap12
from ocnode.control.evaluation import clear_starts
from ocnode.numerics import RK4, Euler, Solver

pytestmark = pytest.mark.usefixtures("float64")


@pytest.fixture
def golden(shared):
    def read(name, part="reference"):
        arrays = np.load(shared(f"golden/{name}_{part}.npz"))
        return {key: torch.tensor(arrays[key]).double() for key in arrays}

    def controller(name, steps=50):
        return published_controller(name, read(name, "weights"), steps).requires_grad_(False)

    read.controller = controller
    read.spec = lambda name: json.loads(shared(f"golden/{name}.json").read_text())
    return read


def agree(ours, reference, prefix=""):
    expected = {key: reference[prefix + key].squeeze() for key in ours}
    assert_close({k: v.squeeze() for k, v in ours.items()}, expected, rtol=1e-9, atol=1e-9)


def contact(problem, z, margins):
    """Q and W without their weights."""
    if not hasattr(problem, "interaction"):
        return {"Q": 0 * z[:, 0], "W": 0 * z[:, 0]}
    coordinates = problem.coordinates(z)
    Q = problem.state_cost(None, z) / 1e4
    if problem.obstacle_weight:
        Q = problem.intrusion(coordinates, margins).sum(0)
    return {"Q": Q, "W": problem.interaction(coordinates, margins)}


@pytest.mark.parametrize("name", PROBLEMS)
def test_costs_controls_and_hamiltonians_match_at_the_probes(golden, name):
    problem, reference = PROBLEMS[name](), golden(name)
    z, p, t = reference["probe_z"], reference["probe_p"], torch.zeros(16, 1)
    u = problem.optimal_control(t, z, p)
    ours = {"x0": problem.start, "target": problem.target}
    ours |= {"probe_control": u, "probe_velocity": problem.dynamics(t, z, u)}
    for mode, margins in {"train": True, "eval": False}.items():
        extra = problem.contact_cost(z, margins)
        L, H = problem.running_cost(t, z, u) + extra, problem.hamiltonian(t, z, p) - extra
        values = {"L": L, "H": H, **contact(problem, z, margins)}
        ours |= {f"probe_{mode}_{key}": value for key, value in values.items()}
    agree(ours, reference)
    assert problem.start_std.eq(golden.spec(name)["initial_std"]).all()


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("grid", [0, 1])
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_every_solve_matches(golden, monkeypatch, name, grid, mode):
    spec, reference = golden.spec(name), golden(name)
    steps, margins = spec["reference_steps"][grid], mode == "train"
    model, solver = golden.controller(name, steps), Solver(steps=steps)
    problem, weights = model.problem, model.phi.weights()
    z = torch.cat([problem.start[None], reference["x"]])
    both = {
        key.split("_")[-1]: torch.cat(
            [reference[key.replace("x_", "x0_")].view(1, *x.shape[1:]), x]
        )
        for key, x in reference.items()
        if key.startswith(f"x_{mode}_nt{steps}_")
    }
    if not margins:
        run = model.simulate(z)
        agree({"zT": run.states[:, -1], "running": run.running, "terminal": run.terminal}, both)
        charge = problem.contact_cost
        monkeypatch.setattr(problem, "contact_cost", lambda z, _: charge(z, False))

    def field(t, z, weights):
        return model.velocity(t, z, weights)[0], contact(problem, z, margins)

    (end,), integrals, *_ = solver.solve(field, z, weights, solver.grid(z))
    loss = HJBLoss(spec["beta_HJt"], spec["beta_HJfin"], spec["beta_HJgrad"])
    terms = loss.terms(model, solver, True, weights, z)
    names = {"hjb": "HJt", "hjb_final": "HJfin", "hjb_gradient": "HJgrad", "loss": "objective"}
    ours = {"zT": end, **integrals, **{names.get(key, key): x for key, x in terms.items()}}
    assert ours.keys() == both.keys()
    agree(ours, both)


def test_shocks_match(golden):
    reference, model = golden("corridor"), golden.controller("corridor")
    starts = model.problem.start.expand(2, -1)
    shocked = model.simulate(starts, shocks={0.1: reference["shock"]})
    assert shocked.times[5] == shocked.times[6] == 0.1
    after = model.simulate(shocked.states[:, 6], start=0.1)
    ours = {"state": shocked.states[:, 6], "running": after.running, "terminal": shocked.terminal}
    agree(ours, reference, "shock_")
    assert_close(shocked.running, model.simulate(starts, end=0.1).running + after.running)


@pytest.mark.parametrize("name", PROBLEMS)
def test_sampled_starts_cost_what_they_cost_the_authors(golden, name):
    samples, steps = golden(name, "samples"), golden.spec(name)["reference_steps"][1]
    samples = {key: x[: 16 if name == "swarm50" else 512] for key, x in samples.items() if x.ndim}
    model = golden.controller(name, steps)
    run = model.simulate(samples["x"])
    agree({"running": run.running, "terminal": run.terminal}, samples, f"nt{steps}_")
    if model.problem.space:
        assert (
            len(clear_starts(model.problem, samples["x"])) == (1 - samples["start_overlap"]).sum()
        )


def test_the_filter_removes_the_published_controllers_hits_at_no_cost(golden):
    model, starts = golden.controller("swap2"), golden("swap2", "samples")["x"]
    free, safe = (model.simulate(starts, filtered=filtered) for filtered in (False, True))
    hit = free.clearance < 0
    assert hit.double().mean().item() == pytest.approx(0.201, abs=0.01)
    assert safe.clearance.min() > 0
    assert safe.cost[~hit].mean() < 1.02 * free.cost[~hit].mean()


@pytest.mark.parametrize(
    "name, cost", [("corridor", "running_eval_left"), ("quadcopter", "running")]
)
def test_euler_rollouts_give_the_published_baselines(golden, name, cost):
    problem, baseline = PROBLEMS[name](), golden(name, "baseline")
    inputs = torch.linspace(0, 1, 51), problem.start[None], baseline["u"][:, None]
    path, costs = problem.rollout(Euler(), *inputs)
    agree({"z": path, cost: costs.sum(), "terminal": problem.terminal_cost(path[-1])}, baseline)
    if name == "quadcopter":
        assert_close(
            problem.rollout(RK4(), *inputs)[0][-1, 0], baseline["zT_exact"], rtol=0, atol=1e-5
        )


@pytest.mark.parametrize("name, optimum", [("corridor", 61.10), ("swap2", 402.66)])
def test_the_open_loop_solver_finds_the_optimum_of_ipopt(name, optimum):
    problem = PROBLEMS[name]()
    plan = OpenLoop(guesses=4, tolerance=1e-5).solve(problem, problem.start[None])
    assert plan.feasible and plan.cost.item() == pytest.approx(optimum, rel=0.003)


def test_the_interaction_has_the_gradient_of_its_value():
    problem = Swap12(2)
    z = (0.4 * torch.randn(3, 8)).requires_grad_()
    assert torch.autograd.gradcheck(lambda z: problem.contact_cost(z, True) / 1e5, z)


@pytest.mark.parametrize("name", ["corridor", "swap2", "swarm50", "quadcopter"])
def test_the_training_field_is_one_graph_for_the_compiler(name):
    model = Controller(PROBLEMS[name](), guided=False)
    inputs = torch.tensor(0.5), model.problem.sample(2).requires_grad_(), model.phi.weights()
    torch.compiler.reset()
    traced = torch.compile(model.hjb_field, backend="eager", fullgraph=True)
    assert_close(traced(*inputs), model.hjb_field(*inputs))
