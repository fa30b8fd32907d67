import math

import pytest
import torch
from scipy.integrate import solve_ivp
from torch.testing import assert_close

from ocnode import integrate
from ocnode.errors import SolveError
from ocnode.numerics import BackwardEuler, PolyNet, Recompute


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_stiff_equation_is_solved_in_long_steps(dtype):
    z0, field = torch.zeros((), dtype=dtype), lambda t, y: -1e6 * (y - t.cos())
    states = integrate(field, z0, [0, 0.5, 1], steps=10, scheme=BackwardEuler())
    assert states[1:].tolist() == pytest.approx([math.cos(0.5), math.cos(1)], abs=2e-6)


def test_robertsons_reactions_agree_with_scipy():
    def rates(t, y):
        made, back, spent = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [back - made, made - back - spent, spent]

    z0 = torch.tensor([[1.0, 0.5], [0, 0], [0, 0.5]]).double()
    field, scheme = lambda t, y: torch.stack(rates(t, y)), BackwardEuler()
    ends = integrate(field, z0, [0, 4], steps=40, scheme=scheme)[-1]
    for start, end in zip(z0.T, ends.T, strict=True):
        truth = solve_ivp(rates, (0, 4), start, "Radau", rtol=1e-8, atol=1e-12).y[:, -1]
        assert_close(end, torch.tensor(truth), rtol=0.01, atol=0)


@pytest.mark.parametrize("gradient", [None, Recompute()])
@pytest.mark.parametrize("size", [0.3, 100])
def test_a_linear_step_and_its_gradient_are_those_of_the_inverse(size, gradient):
    root = torch.randn(6, 6).double()
    A = (size * (root - root.T - root @ root.T / 6)).requires_grad_()
    z0, weights = torch.randn(4, 6).double().requires_grad_(), torch.randn(4, 6)
    options = {"args": [A], "steps": 2, "scheme": BackwardEuler(), "gradient": gradient}
    found = integrate(lambda t, z, A: z @ A, z0, [0, 1], **options)[-1]
    exact = z0 @ (torch.eye(6) - A / 2).matrix_power(-2)
    assert_close(found, exact, rtol=1e-8, atol=1e-14)
    slopes = (torch.autograd.grad((weights * z).sum(), [A, z0]) for z in (found, exact))
    assert_close(*slopes, rtol=1e-6, atol=1e-12)


def test_an_equation_without_a_root_is_named_with_its_time():
    with pytest.raises(SolveError, match="could not be solved") as caught:
        integrate(lambda t, y: y**2, torch.ones(2), [0, 2], steps=20, scheme=BackwardEuler())
    assert 0.5 < caught.value.time < 1


def test_polynet_is_the_inverse_cut_off_after_its_square():
    A, z = torch.randn(3, 3), torch.randn(2, 3)
    found = integrate(lambda t, z: z @ A, z, [0, 0.5], steps=1, scheme=PolyNet())[-1]
    assert_close(found, z + z @ A / 2 + z @ A @ A / 4)


@pytest.mark.parametrize("dtype, large", [(torch.float32, 1e3), (torch.float64, 1e9)])
def test_a_small_entry_beside_a_large_one_has_its_own_root(dtype, large):
    z0, rates = torch.tensor([large, 1.0], dtype=dtype), torch.tensor([0.0, 100.0])
    end = integrate(lambda t, z: -rates * z**2, z0, [0, 1], steps=1, scheme=BackwardEuler())[-1]
    assert end.tolist() == pytest.approx([large, (401**0.5 - 1) / 200], rel=1e-4)
