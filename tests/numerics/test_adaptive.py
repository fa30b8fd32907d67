import math
import pickle

import numpy as np
import pytest
import torch
from scipy.integrate import RK45, solve_ivp
from torch.testing import assert_close

from ocnode import integrate
from ocnode.errors import OcnodeError, SolveError
from ocnode.numerics import Adjoint, Backprop, Dopri5, Recompute, Solver, Tsit5
from ocnode.numerics.refinement import settling_factor

each_pair = pytest.mark.parametrize("pair", [Dopri5, Tsit5])


def double(x):
    return torch.tensor(x, dtype=torch.float64)


def forced(t, z, library=torch):
    """Van der Pol's oscillator, driven."""
    return library.stack([z[1], 2 * (1 - z[0] ** 2) * z[1] - z[0] + library.sin(3 * t)])


@each_pair
def test_the_step_has_order_five_and_its_error_estimate_order_four(pair):
    def field(t, z, args):
        return z**2 * t.cos(), {"cost": z * t.cos()}

    def errors(h):
        start = torch.arange(0, 6, 0.1, dtype=torch.float64)
        end = start + h
        z, exact = 1 / (2 - start.sin()), 1 / (2 - end.sin())
        trial = pair().attempt(field, start, end, z, (), field(start, z, ()))
        actual = trial.state - exact, trial.costs["cost"] - (exact / z).log()
        return torch.stack([*actual, trial.error[0], trial.error[1]["cost"]]).norm(dim=1)

    local_orders = (errors(0.05) / errors(0.025)).log2()
    assert local_orders.tolist() == pytest.approx([6, 6, 5, 5], abs=0.2)


def test_one_step_of_dopri5_is_scipys():
    theirs = RK45(lambda t, z: forced(t, z, np), 0, [2.0, 0.0], 1, rtol=0.1, first_step=0.1)
    theirs.step()
    start, z = double(0), double([2, 0])
    trial = Dopri5().attempt(
        lambda t, z, _: (forced(t, z), {}), start, double(0.1), z, (), (forced(start, z), {})
    )
    assert trial.state.numpy() == pytest.approx(theirs.y, rel=1e-13)
    assert trial.error[0].numpy() == pytest.approx(-0.1 * theirs.E @ theirs.K, rel=1e-8)


@each_pair
@pytest.mark.parametrize("tolerance", [1e-4, 1e-8])
def test_accuracy_and_work_match_scipys(pair, tolerance):
    problem = (lambda t, z: forced(t, z, np)), (0, 6), [2.0, 0.0]
    exact = solve_ivp(*problem, "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    theirs, calls = solve_ivp(*problem, rtol=tolerance, atol=tolerance), []
    scheme = pair(tolerance, tolerance)
    z = integrate(
        lambda t, z: calls.append(t) or forced(t, z), double([2, 0]), [0, 6], scheme=scheme
    )
    assert abs(z[-1].numpy() - exact).max() < 10 * tolerance
    assert len(calls) < 1.25 * theirs.nfev


@each_pair
def test_states_and_adjoint_gradients_match_torchdiffeqs(pair):
    torchdiffeq = pytest.importorskip("torchdiffeq")

    class Field(torch.nn.Linear):
        def forward(self, t, z):
            return super().forward(z).sin() * t.cos()

    field, times = Field(3, 3).double(), double([0, 0.4, 2])
    z0 = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    ours = integrate(field, z0, times, scheme=pair(1e-9, 1e-9), gradient=Adjoint())
    theirs = torchdiffeq.odeint_adjoint(field, z0, times, rtol=1e-10, atol=1e-10)
    results = [
        (z, *torch.autograd.grad(z.square().sum(), [z0, *field.parameters()]))
        for z in (ours, theirs)
    ]
    assert_close(*results, rtol=1e-6, atol=1e-7)


@each_pair
def test_a_hard_sample_is_as_accurate_among_easy_ones_as_alone(pair):
    def error(speeds):
        z0 = torch.zeros_like(speeds)
        z = integrate(lambda t, z: speeds * (speeds * t).cos(), z0, [0, 1], scheme=pair())
        return (z[-1, 0] - math.sin(40)).abs().item()

    assert error(double([40] + [0.1] * 9999)) == pytest.approx(error(double([40])), rel=1e-3)


@each_pair
def test_running_costs_are_under_error_control(pair):
    def field(t, z):
        return 0 * z, {"wave": (50 * t).cos()}

    _, costs = integrate(field, double(1), [0, 1], scheme=pair(), return_costs=True)
    assert costs["wave"].item() == pytest.approx(math.sin(50) / 50, abs=1e-6)


@each_pair
@pytest.mark.parametrize("gradient", [Backprop(), Recompute(), Adjoint()])
def test_padded_samples_stand_still(pair, gradient):
    times = double([[0, 0, 1, 2, 2], [5, 5, 4.5, 4.5, 4.5], [0, 0, 0, 0, 0]]).T[..., None]
    a, z0 = double([[1], [2], [3]]).requires_grad_(), double([[1, 1]] * 3)
    solver = Solver(pair(1e-9, 1e-9), gradient=gradient)
    solution = solver.solve(lambda t, z, a: (-a * z, {"area": z[:, 0]}), z0, a, times, [2])
    decayed = (-a * (times[-1] - times[0])).exp()
    results = [
        (z, area, *torch.autograd.grad(z.sum() + area.sum(), a))
        for z, area in [
            (solution.states[-1][:, :1], solution.costs["area"]),
            (decayed, ((1 - decayed) / a)[:, 0]),
        ]
    ]
    assert_close(*results, rtol=1e-7, atol=1e-8)


@each_pair
def test_the_last_stage_and_the_step_size_carry_over_a_node(pair):
    calls, solver = [], Solver(pair(), 50)
    z0 = torch.ones(3)
    solver.solve(lambda t, z, _: (calls.append(t) or -z, {}), z0, (), solver.grid(z0))
    # Only the first interval, where no step size is known yet, takes two steps.
    assert len(calls) == solver.tally.calls == 1 + 6 * 51


@each_pair
def test_a_trial_step_outside_the_fields_domain_leaves_the_gradient_finite(pair):
    z0, seen = double(1).requires_grad_(), []
    z = integrate(lambda t, z: seen.append(z.item()) or -z.sqrt(), z0, [0, 1.98], scheme=pair(1e-3))
    assert min(seen) < 0
    assert torch.autograd.grad(z[-1], z0)[0].item() == pytest.approx(0.01, abs=2e-3)


@each_pair
@pytest.mark.parametrize(
    "rate, fault, time",
    [
        (lambda t, z: z**2, "step size vanished", 11),
        (lambda t, z: -1e4 * (z - t.cos()), "limit of 300 steps", 10.08),
        (lambda t, z: (10.5 - t).sqrt() + 0 * z, "non-finite", 10.5),
    ],
)
def test_a_failure_names_its_sample_and_that_samples_time(pair, rate, fault, time):
    def field(t, z):
        return torch.stack([-z[0], rate(t[1], z[1]), -z[2]])

    with pytest.raises(SolveError, match=fault) as caught:
        integrate(field, torch.ones(3, 2), [[0, 1], [10, 12], [3, 9]], scheme=pair(max_steps=300))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.sample, error.time) == (1, pytest.approx(time, abs=0.02))


def test_a_long_record_does_not_use_up_the_step_limit():
    z = integrate(lambda t, z: t.cos(), 0.0, torch.arange(60.0), scheme=Tsit5(max_steps=10))
    assert_close(z, torch.arange(60.0).sin(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"rtol": 0}, {"atol": -1}, {"rtol": math.nan}, {"max_steps": 0}]
)
def test_senseless_tolerances_are_refused(options):
    with pytest.raises(OcnodeError, match="needs an rtol between 0 and 1"):
        Dopri5(**options)


def test_doubling_stops_where_the_result_settles():
    def result(factor):
        return double([1 + 1 / factor**2, 1 - 1 / factor**2])  # the errors cancel in the mean

    assert settling_factor(result, atol=0.02) == settling_factor(result, rtol=0.02) == 8
    assert settling_factor(result, atol=0.02, doublings=3) is None
    assert settling_factor(lambda factor: double([1e308 * factor]), rtol=0.1) is None
