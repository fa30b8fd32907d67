"""Adaptive steps that pass over the output times."""

import pytest
import torch
from torch.testing import assert_close

from ocnode import integrate
from ocnode.numerics import Backprop, Dopri5, Recompute, Tsit5


@pytest.mark.parametrize("gradient", [Backprop(), Recompute()])
@pytest.mark.parametrize("pair", [Dopri5, Tsit5])
@pytest.mark.parametrize("direction", [1, -1])
def test_many_outputs_cost_few_steps_and_keep_the_accuracy(pair, gradient, direction):
    calls = []

    def field(t, z, a):
        calls.append(t)
        return a * t.cos() * z

    times = direction * torch.linspace(0, 3, 500, dtype=torch.float64)
    a = torch.tensor(1.5, dtype=torch.float64, requires_grad=True)
    scheme = pair(rtol=1e-8, atol=1e-10)
    found = integrate(field, a.new_ones(()), times, args=[a], scheme=scheme, gradient=gradient)
    assert len(calls) < len(times)
    exact = (a * times.sin()).exp()
    assert_close(found, exact, rtol=4e-7, atol=0)
    assert_close(*(torch.autograd.grad(z.sum(), a) for z in (found, exact)), rtol=1e-6, atol=0)


def test_a_pulse_that_the_outputs_show_is_not_stepped_over():
    def pulse(t, z):
        return ((t > 3) & (t < 3.5)) + 0 * z

    found = integrate(pulse, torch.zeros(1), torch.linspace(0, 10, 201), scheme=Dopri5())
    assert found[-1].item() == pytest.approx(0.5, abs=1e-3)
