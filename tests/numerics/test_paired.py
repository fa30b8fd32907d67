from functools import partial

import pytest
import torch
from gradient_memory import peak
from torch.testing import assert_close

from ocnode import integrate
from ocnode.errors import SolveError
from ocnode.numerics import Backprop, Multistep, Recompute, Reversible, Solver, Verlet


def pendulum(t, z):
    return torch.stack([z[..., 1], -z[..., 0].sin()], -1)


def test_verlet_is_kick_drift_kick_and_keeps_areas():
    (q, p), h = (z := torch.tensor([1.0, 0.5]).double()), 0.7
    p = p - h / 2 * q.sin()
    q = q + h * p

    def step(z):
        return integrate(pendulum, z, [0, h], steps=1, scheme=Verlet())[-1]

    assert_close(step(z), torch.stack([q, p - h / 2 * q.sin()]))
    assert torch.autograd.functional.jacobian(step, z).det().item() == pytest.approx(1, abs=1e-12)


def test_verlet_halves_the_state_and_not_the_batch_of_a_march():
    z, drive = torch.randn(5, 2), (torch.zeros(1, 1, 5), torch.ones(1, 1, 5))
    path = Solver(Verlet()).march(
        lambda t, z, _: (pendulum(t, z.T).T, {}), z.T, (), drive, lambda z, *_: z
    )
    assert_close(path[-1].T, integrate(pendulum, z, [0, 1], steps=1, scheme=Verlet())[-1])


def test_the_multistep_method_is_its_recursion_and_trains_its_weights():
    scheme, z = Multistep(nodes=4), torch.randn(3, 2)
    scheme.weight.data.normal_()
    found, before = integrate(pendulum, z, [0, 3], steps=3, scheme=scheme)[-1], z
    for alpha in scheme.weight[:3].tanh():
        z, before = (1 - alpha) * z + alpha * before + pendulum(0, z), z
    assert_close(found, z)
    assert_close(*(torch.autograd.grad(x.sum(), scheme.weight) for x in (found, z)))


def test_the_reversible_scheme_is_of_second_order_at_least():
    z = torch.tensor([1.0, 0.5]).double()
    ends = [integrate(pendulum, z, [0, 1], steps=n, scheme=Reversible())[-1] for n in (16, 64)]
    coarse, fine = ((end - integrate(pendulum, z, [0, 1])[-1]).norm() for end in ends)
    assert coarse < 1e-3 and fine < coarse / 15


def test_undoing_a_thousand_steps_gives_the_gradient_of_backpropagation():
    def gradient(method):
        options = {"args": [A], "steps": 1000, "scheme": Reversible(), "gradient": method}
        states = integrate(lambda t, z, A: (z @ A + t).tanh(), z0, [0, 0.3, 1], **options)
        return torch.autograd.grad(states.square().sum(), [A, z0])

    A, z0 = (torch.randn(3, 3).double().requires_grad_() for _ in range(2))
    assert_close(gradient(Recompute()), gradient(Backprop()), rtol=1e-10, atol=0)


def test_undone_steps_are_not_stored():
    few, many = (peak(Recompute(), steps, 4096, Reversible()) for steps in (3, 13))
    assert many - few < 0.1


def test_a_way_back_that_is_lost_is_an_error():
    z0 = torch.randn(4, requires_grad=True)
    solve = partial(integrate, scheme=Reversible(coupling=0.5), gradient=Recompute())
    with pytest.raises(SolveError, match="did not lead back"):
        solve(lambda t, z: z.sin(), z0, [0, 1]).sum().backward()


def test_copies_that_part_on_a_damped_field_are_an_error():
    solve = partial(integrate, lambda t, z: -10 * (z - 1), torch.zeros(2), scheme=Reversible())
    assert solve([0, 0.3])[-1, 0] == pytest.approx(0.9502, abs=1e-3)
    with pytest.raises(SolveError, match="have parted"):
        solve([0, 2])
