import math

import pytest
import torch

from ocnode import integrate
from ocnode.numerics import Dopri5
from ocnode.numerics.replay import Replay
from ocnode.numerics.taylor import taylor_test


@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
@pytest.mark.parametrize("slope", [1e-5, 1.0, -300.0])
def test_a_right_derivative_has_slopes_one_and_two(scale, slope):
    test = taylor_test(lambda h: scale * (math.cosh(h) + slope * h), scale * slope)
    assert test.outcome == "smooth"
    assert test.slopes == pytest.approx((1, 2), abs=0.1)


@pytest.mark.parametrize(
    "function, derivative, outcome",
    [
        (math.exp, 1.0001, "wrong"),
        (math.exp, 0, "wrong"),
        (math.exp, math.nan, "wrong"),
        (lambda h: 3, 1e-3, "wrong"),
        (lambda h: abs(h - 1e-5), -1.001, "wrong"),
        (lambda h: 1 + abs(h), 3, "wrong"),
        (lambda h: abs(h - 1e-5), -1, "rough"),
        (lambda h: 1 + max(h, 0), 0, "rough"),
        (lambda h: 1 + 2 * h, 2, "rough"),
        (math.cosh, 0, "rough"),
        (lambda h: math.exp(h) + (h > 1e-3), 1, "smooth"),
        (lambda h: math.exp(h) if h < 1e-2 else math.nan, 1, "smooth"),
        (lambda h: max(h - 0.01, 0), 0, "flat"),
    ],
)
def test_a_kink_is_told_from_a_wrong_derivative(function, derivative, outcome):
    assert taylor_test(function, derivative).outcome == outcome


def test_a_replay_takes_the_first_solves_steps_and_has_its_gradient():
    def solve(scheme, a):
        a, seen = torch.tensor(a, dtype=torch.float64, requires_grad=True), set()
        z = integrate(
            lambda t, z: seen.add(t.item()) or (a * z + t).cos(), a**0, [0, 1, 3], scheme=scheme
        )
        held.rewind()
        return z[-1].item(), torch.autograd.grad(z[-1], a)[0].item(), seen

    held = Replay(Dopri5(1e-2, 1e-2))
    *first, times = solve(held, 9.0)
    assert solve(held, 9.0)[:2] == pytest.approx(first, rel=1e-12)
    assert solve(held, 2.0)[2] <= times
    assert not solve(held.scheme, 2.0)[2] <= times
