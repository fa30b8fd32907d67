"""The loop of native steps, through `integrate`."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ocnode import integrate
from ocnode.numerics import Euler
from ocnode.numerics.kernels import DECOMPOSITIONS, aten


class Field(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.net, self.speed = nn.Sequential(nn.Linear(2, 12), middle, nn.Linear(12, 2)), 1.0

    def forward(self, t, z):
        return self.speed * t * self.net(z)


def solved(field, tensors, **options):
    torch.manual_seed(1)
    z = torch.randn(3, 2, requires_grad=True)
    states = integrate(field, z, [0.0, 0.3, 1.0], steps=5, scheme=Euler(), **options)
    return states, torch.autograd.grad(states.square().sum(), [z, *tensors])


def test_compiled_steps_equal_eager_ones():
    field = Field(nn.Tanh())
    weights = list(field.parameters())
    assert_close(solved(field, weights, compile=True), solved(field, weights))


def test_captured_tensors_get_gradients_and_changed_attributes_count(uncompiled_kernels):
    field, source = Field(nn.Tanh()), torch.tensor(2.0, requires_grad=True)
    for field.speed in (1.0, -3.0):
        found = []
        for compile in (True, False):
            scale = source.exp()
            scaled = lambda t, z, scale=scale: scale * field(t, z)  # noqa: E731
            found.append(solved(scaled, [source], compile=compile))
        assert_close(*found)
    assert len(uncompiled_kernels) == 4


@pytest.mark.parametrize("middle", [nn.Dropout(0.5), nn.BatchNorm1d(12)])
def test_a_step_that_cannot_be_recomputed_takes_the_ordinary_loop(
    middle, uncompiled_kernels, monkeypatch, caplog
):
    monkeypatch.setattr("ocnode.numerics.solver.compiled", lambda function, *_: function)
    monkeypatch.setattr("ocnode.numerics.loop._traces", Counter())
    solved(Field(middle), [], compile=True)
    assert not uncompiled_kernels
    assert "slower for small states" in caplog.text


def test_the_fused_forms_equal_the_operators():
    x = torch.linspace(-12, 12, 100_001)
    assert_close(DECOMPOSITIONS[aten.tanh.default](x), x.tanh(), rtol=1e-6, atol=0)
    for n, k, m in (20, 3, 20), (2, 20, 20), (20, 20, 2), (1000, 20, 2):
        left, right = torch.randn(n, k), torch.randn(k, m)
        assert_close(DECOMPOSITIONS[aten.mm.default](left, right), left @ right)
