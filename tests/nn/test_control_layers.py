from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

from ocnode.checkpoint import build
from ocnode.errors import OcnodeError
from ocnode.nn import ControlLayers, DoubleSymmetric, Field
from ocnode.nn.convolution import convolve
from ocnode.nn.mlp import MLP
from ocnode.numerics import RK4, Adjoint, Backprop, Euler, Recompute, Solver

assert_exact = partial(torch.testing.assert_close, rtol=1e-10, atol=1e-12)


class Drift(Field):
    def __init__(self, dimension):
        super().__init__()
        self.rate = nn.Parameter(torch.randn(dimension))

    def forward(self, t, z):
        return self.rate.expand_as(z)


def solve(block, z, solver):
    times = solver.grid(z, 0, block.horizon)
    return solver.solve(block.velocity, z, block.weights(), times).states[-1]


def randomised(module):
    for weight in module.parameters():
        weight.data += torch.randn_like(weight) / 10
    return module.double()


def plain_layer(layer, z):
    """(4.11) from PyTorch's own operators."""
    axes = z.ndim - 2
    forward, adjoint = (getattr(functional, f"{x}{axes}d") for x in ("conv", "conv_transpose"))
    scale, shift = layer.normalisation.parameters()
    features = forward(z, layer.kernel, padding=1)
    features = functional.instance_norm(features, weight=scale, bias=shift, eps=1e-4)
    return -adjoint(features.relu(), layer.kernel, padding=1)


@pytest.mark.parametrize("size", [(5, 6), (5, 4, 3)])
def test_euler_steps_on_equal_grids_are_a_resnet(size):
    layer = partial(DoubleSymmetric, axes=len(size), normalisation="instance")
    block = randomised(ControlLayers(3, layer, layers=5, horizon=2.0))
    z = expected = torch.randn(2, 3, *size, dtype=torch.float64)
    for residual in block.layers[:-1]:
        expected = expected + 0.5 * plain_layer(residual, expected)
    assert_exact(solve(block, z, Solver(Euler(), 4)), expected)


def test_weights_are_interpolated_at_every_stage_and_held_outside():
    block = ControlLayers(2, Drift, layers=3, horizon=4.0).double()
    first, middle, last = block.weights()["rate"]
    z = torch.zeros(5, 2, dtype=torch.float64)
    times = z.new_tensor([[-1.0], [0.5], [2.0], [3.0], [9.0]])
    expected = [first, 0.75 * first + 0.25 * middle, middle, (middle + last) / 2, last]
    assert_exact(block(times, z), torch.stack(expected))
    # Simpson's rule integrates a line exactly, but only from the right stage times.
    assert_exact(solve(block, z, Solver(RK4(), 2))[0], first + 2 * middle + last)


def test_a_dense_field_takes_control_layers_with_a_time_for_each_row():
    block = ControlLayers(2, partial(MLP, width=4, gain=1), layers=3).double()
    z, times = torch.randn(3, 2).double(), torch.tensor([[0.0], [0.5], [1.0]]).double()
    velocity, costs = block.with_costs(times, z, block.weights())
    for row, layer in enumerate(block.layers):
        own, own_costs = layer.with_costs(times, z, layer.weights())
        assert_exact(velocity[row], own[row])
        assert_exact(costs["divergence"][row], own_costs["divergence"][row])


def test_a_recipe_may_name_the_field_inside():
    inner = {"class_path": "ocnode.nn.mlp.MLP", "init_args": {"width": 5}}
    arguments = {"dimension": 2, "layers": 3, "field": inner}
    block = build({"class_path": "ocnode.nn.ControlLayers", "init_args": arguments})
    assert block.weights()["layers.0.weight"].shape == (3, 5, 2)


def test_the_regularisers_are_integrals_over_time():
    block = ControlLayers(1, Drift, layers=3, horizon=4.0)
    nodes = torch.tensor([[1.0], [3.0], [2.0]])
    assert block.size(nodes) == 2 * (1 / 2 + 9 + 4 / 2) / 2
    assert block.change(nodes) == 2 * (1**2 + 0.5**2) / 2
    assert (block.size(nodes[:1]), block.change(nodes[:1])) == (2, 0)


@pytest.mark.parametrize(("before", "after"), [(1, 3), (2, 4), (3, 5)])
def test_refining_keeps_the_weights_at_all_times(before, after):
    block = ControlLayers(2, Drift, before).double()
    times, z = torch.rand(20, 1).double(), torch.zeros(20, 2).double()
    rates, change = block(times, z), block.change(block.weights()["rate"])
    block.refine(after)
    assert len(list(block.parameters())) == after
    assert_exact(block(times, z), rates)
    assert_exact(block.change(block.weights()["rate"]), change)
    with pytest.raises(OcnodeError, match="can't be refined"):
        block.refine(before)


def test_a_refinement_that_moves_the_nodes_says_so(caplog):
    ControlLayers(2, Drift, 3).refine(4)
    assert "With 5 it would not" in caplog.text


def test_every_gradient_method_reaches_every_control_layer():
    block = randomised(ControlLayers(2, partial(DoubleSymmetric, axes=2), 3, horizon=0.1))
    z = torch.randn(2, 2, 4, 4, dtype=torch.float64)

    def gradient(method):
        loss = solve(block, z, Solver(RK4(), 16, method)).square().sum()
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*block.parameters()])])

    exact = gradient(Backprop())
    assert exact.all()
    assert_exact(gradient(Recompute()), exact)
    assert (gradient(Adjoint()) - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize("size", [(4, 3), (3, 2, 2)])
def test_without_normalisation_the_jacobian_is_negative_semidefinite(size):
    layer = randomised(DoubleSymmetric(2, len(size), "none", biases=True))
    z = torch.randn(1, 2, *size, dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian(partial(layer, None), z).reshape(24, 24)
    assert_exact(jacobian, jacobian.T)
    assert torch.linalg.eigvalsh(jacobian).max() < 1e-12 < jacobian.norm()


@pytest.mark.parametrize("depth", [1, 4, 7, 16])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-13), (torch.float32, 5e-6)])
def test_winograds_convolution_and_its_gradients_are_pytorchs(depth, dtype, error):
    shapes = [(2, 3, depth, 5, 4), (3, 3, 3, 3, 3), (3,)]
    inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    weights = torch.randn(shapes[0], dtype=dtype)
    ours, theirs = (
        (y := f(*inputs), *torch.autograd.grad(y, inputs, weights))
        for f in (convolve, partial(torch.conv3d, padding=1))
    )
    for a, b in zip(ours, theirs, strict=True):
        assert (a - b).norm() < error * b.norm()
