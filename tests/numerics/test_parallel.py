from functools import partial

import pytest
import torch
from layered import field, solve_on_a_rank, solved
from ranks import forked
from torch.testing import assert_close

from ocnode import integrate
from ocnode.errors import OcnodeError
from ocnode.numerics import (
    Adjoint,
    Backprop,
    BackwardEuler,
    Dopri5,
    Euler,
    Midpoint,
    Multigrid,
    Multistep,
    PolyNet,
    Recompute,
    Reversible,
    Split,
    Verlet,
)
from ocnode.numerics.recurrence import Recurrence


def miss(method, steps):
    pairs = zip(solved(method, steps)[-2:], solved(Backprop(), steps)[-2:], strict=True)
    return max((found - exact).norm() / exact.norm() for found, exact in pairs)


@pytest.mark.parametrize("steps", [3, 5, 37, 128])
def test_converged_multigrid_is_the_serial_solve_without_taking_it(steps, monkeypatch):
    serial, lengths = Recurrence.solve, []
    monkeypatch.setattr(Recurrence, "solve", lambda x: lengths.append(x.length) or serial(x))
    assert_close(solved(Multigrid(), steps), solved(Backprop(), steps), rtol=0, atol=1e-9)
    assert max(lengths) <= 4


@pytest.mark.parametrize("steps", [64, 1024])
def test_each_cycle_gains_as_much_at_any_depth(steps):
    assert miss(Multigrid(cycles=2), steps) > 1e-6 and miss(Multigrid(cycles=8), steps) < 1e-7


def test_the_split_is_near_after_one_round_and_exact_after_two():
    assert 1e-4 < miss(Split(coarsening=2), 63) < 0.1 and miss(Split(rounds=2), 63) < 1e-13


def test_two_ranks_have_the_serial_states_and_the_whole_gradient(tmp_path):
    cases = [(Multigrid(), 67), (Multigrid(), 5), (Split(rounds=2), 9), (Split(), 16)]
    assert forked(solve_on_a_rank, tmp_path / "meeting", cases) == [0, 0]
    expected = [solved(Backprop(), steps) for _, steps in cases[:-1]] + [solved(*cases[-1])]
    for rank in (0, 1):
        assert_close(torch.load(tmp_path / f"meeting{rank}"), expected, rtol=0, atol=1e-9)


def test_unstable_coarse_steps_leave_the_result_right():
    def stiff(t, z, weights):
        rate, costs = field(t, z, weights)
        return rate - 25 * z - z**3, costs

    assert_close(*(solved(method, 64, None, stiff) for method in (Multigrid(), Backprop())))


@pytest.mark.parametrize(
    "scheme",
    [Midpoint(), PolyNet(), Verlet(), Reversible(), Multistep(), BackwardEuler(), Dopri5()],
)
def test_every_scheme_has_one_gradient_by_every_exact_method(scheme):
    exact, tolerance = solved(Backprop(), 6, scheme), 1e-3 if scheme.adaptive else 1e-8
    for method in (Recompute(), Multigrid(coarsening=3), Split(rounds=2)):
        assert_close(solved(method, 6, scheme), exact, rtol=0, atol=tolerance)


@pytest.mark.parametrize("scheme", [Verlet(), Reversible(), BackwardEuler()])
def test_the_adjoint_of_a_scheme_that_is_no_table_approaches_its_gradient(scheme):
    found, exact = (solved(method, 40, scheme)[-1] for method in (Adjoint(), Backprop()))
    assert (found - exact).norm() < 5 * 40**-scheme.order * exact.norm()


def test_what_cannot_be_differentiated_is_refused():
    z, captured = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    with pytest.raises(OcnodeError, match="not among its arguments"):
        integrate(lambda t, z: captured * z, z, [0, 1], gradient=Multigrid())
    with pytest.raises(OcnodeError, match="random numbers"):
        integrate(lambda t, z: torch.dropout(z, 0.5, True), z, [0, 1], gradient=Multigrid())
    with pytest.raises(OcnodeError, match="solves no equation"):
        integrate(lambda t, z: z, z, [0, 1], scheme=Multistep(), gradient=Adjoint())


@pytest.mark.parametrize("scheme", [Euler(), Dopri5(max_steps=8)])
def test_a_coarse_grid_that_blows_up_or_fails_is_not_taken_for_converged(scheme):
    z0, field = torch.ones(2).double().requires_grad_(), lambda t, z: -200 * (z - t.cos())
    solve = partial(integrate, field, z0, [0, 1], steps=256, scheme=scheme)
    assert_close(solve(gradient=Multigrid()), solve(), rtol=1e-5, atol=0)
