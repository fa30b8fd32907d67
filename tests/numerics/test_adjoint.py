import pytest
import torch
from torch.testing import assert_close

from ocnode import integrate
from ocnode.errors import OcnodeError, SolveError
from ocnode.numerics import (
    RK4,
    Adjoint,
    Backprop,
    Dopri5,
    Euler,
    Midpoint,
    Recompute,
    Solver,
    Tsit5,
)
from ocnode.numerics.schemes import Substeps

TIGHT = Tsit5(1e-9, 1e-9)


def field(t, z, args):
    mixed = (z @ args["matrix"] + t).sin() * args["gain"]
    return mixed, {"energy": (mixed * z).sum(1).square(), "clock": t.squeeze().cos()}


def gradient(solver, own_times=False, scale=1.0):
    """Of a loss on everything that a solve returns, in everything that it takes."""
    generator = torch.Generator().manual_seed(0)
    z0, matrix, gain = (
        torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True)
        for shape in [(3, 2), (2, 2), (3, 1)]
    )
    ends = torch.tensor([[[0.0], [2.0], [1.0]], [[1.0], [1.5], [1.0]]], dtype=torch.float64)
    ends = (ends if own_times else ends[:, 0, 0].clone()).requires_grad_()
    times = torch.stack([ends[0].lerp(ends[1], share) for share in solver.grid(z0)])
    args = {"matrix": matrix, "gain": gain, "idle": z0.sum(), "label": "text"}
    states, costs, rates, step_costs = solver.solve(field, z0, args, times, [solver.steps // 2])
    parts = *states, *costs.values(), *rates, solver.steps * step_costs[0]["energy"]
    loss = scale * sum(part.sin().sum() for part in parts)
    return torch.cat([x.flatten() for x in torch.autograd.grad(loss, [z0, matrix, gain, ends])])


def error(scheme, steps, method=None, **options):
    exact, found = (
        gradient(Solver(scheme, steps, way), **options) for way in (Backprop(), method or Adjoint())
    )
    return ((found - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("own_times", [False, True])
@pytest.mark.parametrize(
    "scheme, steps, method, bound",
    [
        (RK4(), 32, Adjoint(), 1e-6),
        (RK4(), 32, Adjoint(TIGHT), 1e-6),
        (TIGHT, 4, Adjoint(), 1e-7),
        (Dopri5(1e-9, 1e-9), 4, Adjoint(), 1e-7),
        (Dopri5(), 4, Recompute(), 1e-13),
    ],
)
def test_every_output_and_input_is_differentiated(scheme, steps, method, bound, own_times):
    assert error(scheme, steps, method, own_times=own_times) < bound


@pytest.mark.parametrize("scheme", [Euler(), Midpoint(), RK4()])
def test_the_adjoint_nears_the_discrete_gradient_at_the_schemes_order(scheme):
    assert error(scheme, 16) / error(scheme, 32) > 0.8 * 2**scheme.order


def test_the_backward_tolerances_decide_the_error_whatever_the_scale_of_the_loss():
    loose, tight = (error(TIGHT, 2, Adjoint(rtol=x, atol=x)) for x in (1e-2, 1e-8))
    assert loose > 100 * tight
    assert error(TIGHT, 2, Adjoint(rtol=1e-8, atol=1e-8), scale=1e-12) == pytest.approx(tight, 0.01)


def test_the_gradient_is_under_error_control_where_the_state_is_still():
    a = torch.zeros((), dtype=torch.float64, requires_grad=True)
    options = {"args": [a], "scheme": Dopri5(), "gradient": Adjoint()}
    z = integrate(lambda t, z, a: a * (50 * t).cos(), a.detach(), [0, 1], **options)
    exact = torch.tensor(50.0).sin().item() / 50
    assert torch.autograd.grad(z[-1], a)[0].item() == pytest.approx(exact, abs=1e-6)


def test_the_graph_can_be_differentiated_again():
    z0 = torch.ones(2, requires_grad=True)
    z = integrate(lambda t, z: -z, z0, [0, 1], scheme=Tsit5(), gradient=Adjoint())
    for _ in range(2):
        assert_close(torch.autograd.grad(z[-1].sum(), z0, retain_graph=True)[0], z[-1])


@pytest.mark.parametrize("method, calls", [(Backprop(), 20), (Recompute(), 40), (Adjoint(), 40)])
def test_the_tally_counts_the_backward_pass_too(method, calls):
    solver, z0, seen = Solver(RK4(), 5, method), torch.ones(2, requires_grad=True), []
    solution = solver.solve(lambda t, z, _: (seen.append(t) or -z, {}), z0, (), solver.grid(z0))
    solution.states[-1].sum().backward()
    assert solver.tally.calls == len(seen) == calls


def test_a_backward_solve_that_blows_up_says_so():
    def field(t, z):
        return torch.stack([-z[0], -50 * z[1] - z[1] ** 3 + 1])

    z0 = torch.ones(2, requires_grad=True)
    z = integrate(field, z0, [0, 2], scheme=Dopri5(), gradient=Adjoint())
    with pytest.raises(SolveError, match=r"adjoint's backward solve.*Recompute") as caught:
        z[-1].sum().backward()
    assert caught.value.sample == 1 and 1 < caught.value.time < 2


def test_a_random_field_is_refused():
    with pytest.raises(OcnodeError, match="draws random numbers"):
        integrate(
            lambda t, z: torch.dropout(z, 0.5, True), [1.0], [0, 1], steps=100, gradient=Adjoint()
        )


@pytest.mark.parametrize(
    "scheme, method, reason",
    [
        (RK4(), Adjoint(rtol=1e-3), "RK4 takes fixed steps"),
        (Dopri5(), Adjoint(Euler()), "after an adaptive solve"),
        (RK4(), Adjoint(Substeps(RK4(), 2)), "not a Runge–Kutta table"),
        (Dopri5(), Adjoint(atol=-1), "positive atol"),
    ],
)
def test_an_impossible_pairing_is_refused_at_construction(scheme, method, reason):
    with pytest.raises(OcnodeError, match=reason):
        Solver(scheme, gradient=method)
