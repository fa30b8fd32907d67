import numpy as np
import pytest
import torch
from published import published_potential
from torch.testing import assert_close

from ocnode.errors import OcnodeError
from ocnode.nn import Field, Potential
from ocnode.nn.activation import sigma_and_tanh, tanh

PUBLISHED = ["swissroll", "miniboone", "corridor", "swap2", "swap12", "swarm50", "quadcopter"]


def random_potential(depth, dimension=3):
    potential = Potential(dimension, width=7, depth=depth).double()
    for parameter in potential.parameters():
        torch.nn.init.normal_(parameter, std=0.6)
    return potential


def by_the_equations(potential, s):
    """(5.28) and (5.29) for one point."""
    a = torch.logaddexp(y := potential.opening(s), -y)
    for layer in potential.layers:
        a = a + torch.logaddexp(y := layer(a), -y) / len(potential.layers)
    polynomial = (potential.A @ s).square().sum() / 2 + potential.b @ s + potential.c[0]
    return potential.w @ a + polynomial


@pytest.fixture(params=[1, 2])
def lanes(request, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: request.param)


@pytest.mark.parametrize("name", PUBLISHED)
def test_value_gradient_and_trace_match_the_published_models(shared, lanes, name):
    potential = published_potential(np.load(shared(f"golden/{name}_weights.npz")), torch.float64)
    reference = np.load(shared(f"golden/{name}_reference.npz"))
    s = torch.tensor(reference["s"])
    gradient, trace = potential.derivatives(s[:, -1], s[:, :-1])
    ours = {"phi": potential.value(s[:, -1], s[:, :-1]), "grad": gradient, "trace": trace}
    assert_close(ours, {key: torch.tensor(reference[key]) for key in ours}, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("rows, dimension", [(4, 3), (5, 1)])
def test_derivatives_and_their_weight_gradients_equal_autograd(lanes, depth, rows, dimension):
    potential = random_potential(depth, dimension)
    s = torch.randn(rows, dimension + 1, dtype=torch.float64)

    def phi(s):
        return by_the_equations(potential, s)

    hessians = torch.vmap(torch.func.jacrev(torch.func.grad(phi)))(s)
    laplacians = hessians.diagonal(dim1=1, dim2=2)[:, :-1].sum(1)
    expected = torch.vmap(phi)(s), torch.vmap(torch.func.grad(phi))(s), laplacians
    ours = potential.value(s[:, -1], s[:, :-1]), *potential.derivatives(s[:, -1], s[:, :-1])
    assert_close(ours, expected, rtol=1e-11, atol=1e-11)
    assert_close(potential(s[:, -1], s[:, :-1]), -expected[1][:, :-1])

    def weight_gradients(values):
        return torch.autograd.grad(sum(x.sin().sum() for x in values), potential.parameters())

    assert_close(weight_gradients(ours), weight_gradients(expected), rtol=1e-9, atol=1e-9)


def test_the_generic_divergence_agrees_with_the_analytic_one():
    potential, z = random_potential(2), torch.randn(4, 3, dtype=torch.float64)
    t, weights = torch.tensor(0.3, dtype=torch.float64), potential.weights()
    velocity, costs = potential.with_costs(t, z, weights)
    assert_close(Field.with_costs(potential, t, z, weights), (velocity, costs))


def test_parameter_counts_match_the_thesis():
    for dimension, width, count in [(2, 32, 1229), (43, 256, 78053)]:
        assert sum(p.numel() for p in Potential(dimension, width).parameters()) == count


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_activation_is_accurate_at_zero_and_far_out(dtype):
    y = torch.tensor([-1e30, -500, -3, -1e-6, 0, 1e-6, 0.7, 60, 1e30], dtype=dtype)
    y.requires_grad_()
    sigma, slope = sigma_and_tanh(y)
    assert_close((sigma, slope, tanh(y)), (torch.logaddexp(y, -y), y.tanh(), y.tanh()))
    (first,) = torch.autograd.grad(sigma.sum(), y, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), y)
    assert_close((first, second), (y.tanh(), 1 - y.tanh() ** 2))


def test_the_activation_is_as_accurate_when_compiled(monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    y = torch.linspace(-12, 12, 10001)
    expected = torch.logaddexp(y.double(), -y.double())
    assert_close(sigma_and_tanh(y)[0].double(), expected, rtol=2.5e-7, atol=0)


def test_an_empty_network_is_refused():
    with pytest.raises(OcnodeError, match="width"):
        Potential(2, width=0)
