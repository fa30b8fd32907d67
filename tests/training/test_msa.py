from copy import deepcopy

import pytest
import torch
from layered import field
from torch.testing import assert_close

from ocnode.nn import MLP
from ocnode.numerics import Euler, Midpoint, Multistep, Solver
from ocnode.numerics.hamiltonian import Hamiltonians
from ocnode.tabular import Predictor
from ocnode.training.msa import MSA, QuantisedMSA


@pytest.fixture
def model():
    return Predictor(dict.fromkeys("ab"), field=lambda d: MLP(d, 5, 1, 1.0), width=3).double()


def trained(model, optimizer, steps, size_weight=0.0):
    """The losses of regression on one batch."""
    x = torch.randn(32, 2, generator=torch.Generator().manual_seed(0)).double()
    held = {"gradient": optimizer.hamiltonians} if isinstance(optimizer, MSA) else {}
    for hamiltonians in held.values():
        hamiltonians.samples = len(x)

    def closure():
        optimizer.zero_grad()
        loss = (model(x, Solver(Euler(), 4, **held))[:, 0] - x.prod(1)).square().mean()
        loss = loss + size_weight * sum(p.square().sum() for p in model.parameters()) / 2
        loss.backward()
        return loss.item()

    return [optimizer.step(closure) for _ in range(steps)]


def test_one_gradient_step_is_gradient_descent(model):
    twin = deepcopy(model)
    trained(model, MSA(model.parameters(), 0.1, iterations=1, ascent="gradient"), 5)
    trained(twin, torch.optim.SGD(twin.parameters(), 0.1), 5)
    assert_close(model.state_dict(), twin.state_dict(), rtol=1e-14, atol=0)


@pytest.mark.parametrize("scheme", [Euler(), Midpoint(), Multistep()])
@pytest.mark.parametrize("penalty", [0.0, 3.0])
def test_the_hamiltonians_gradient_is_that_of_backpropagation(scheme, penalty):
    """(3.20), through two solves with a layer between them, and through all that they return."""
    inputs = [torch.randn(3, *x).double().requires_grad_() for x in ((4,), (4, 4), (4,))]
    solver = Solver(scheme, 5, held := Hamiltonians(penalty))

    def gradient():
        z, weights, between = inputs
        first = solver.solve(field, z.sin(), weights, solver.grid(z), {2})
        second = solver.solve(field, first.states[-1] * between, weights, solver.grid(z))
        parts = (first.states[0], first.rates[0], first.costs["cost"], second.states[-1] * between)
        return torch.autograd.grad(sum(x.cos().sum() for x in parts), inputs)

    held.release(record=True)
    exact = gradient()
    held.hold()
    assert_close(gradient(), exact, rtol=0, atol=1e-13)


def test_the_augmented_hamiltonian_of_a_linear_step_has_its_closed_form():
    """For x′ = (1 + hθ) x and J = a x′, the slope is a h x + ρ h Δθ (x² + a²)."""
    x, a, h, penalty, change = 1.5, 0.7, 0.25, 3.0, 0.4
    solver = Solver(Euler(), 1, held := Hamiltonians(penalty))

    def slope(theta):
        theta, z = torch.tensor(theta, requires_grad=True), torch.tensor(x)
        found = solver.solve(lambda t, z, theta: (theta * z, {}), z, theta, solver.grid(z, 0, h))
        (a * found.states[-1]).backward()
        return theta.grad.item()

    held.release(record=True)
    slope(1.0)
    held.hold()
    assert slope(1 + change) == pytest.approx(a * h * x + penalty * h * change * (x**2 + a**2))


def test_the_extended_form_converges_where_the_basic_one_diverges(model):
    def losses(penalty):
        own = deepcopy(model).requires_grad_(False)
        weights = own.block.requires_grad_().parameters()
        optimizer = MSA(weights, 0.15, iterations=30, penalty=penalty, ascent="gradient")
        return torch.tensor(trained(own, optimizer, 6, size_weight=0.01)), optimizer.residual

    (basic, _), (extended, residual) = losses(0.0), losses(3.0)
    assert basic.argmin() == 0 and basic[-1] > 5 * basic[0]
    assert (extended.diff() < 0).all() and 0 < residual < 0.1 * extended[-1]


@pytest.mark.parametrize("levels", [2, 3])
def test_quantised_weights_keep_their_levels_and_learn(levels):
    model = Predictor(dict.fromkeys("ab"), field=lambda d: MLP(d, 16, 1, 1.0), width=16).double()
    optimizer, losses = QuantisedMSA(model.parameters(), levels=levels, memory=10), []
    for rate in (0.01, 0.005, 0.002, 0.001):
        optimizer.param_groups[0]["lr"] = rate
        losses += trained(model, optimizer, 25)
    assert losses[-1] < 0.3 * losses[0]
    for weight in (p for p in model.parameters() if p.ndim == 2 and min(p.shape) > 1):
        assert (
            {-1, 1} <= {*(weight / weight.max()).flatten().tolist()} <= {*[-1, 0, 1][:: 4 - levels]}
        )
