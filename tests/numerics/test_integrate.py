import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ocnode import integrate
from ocnode.errors import OcnodeError, SolveError
from ocnode.numerics import RK4, Adjoint, Backprop, Dopri5, Heun, Recompute, ThreeEighths, Tsit5

ADAPTIVE = [Dopri5(), Tsit5()]


@pytest.fixture(
    params=[RK4(), Dopri5(1e-9, 1e-10), Tsit5(1e-9, 1e-10)], ids=lambda x: type(x).__name__
)
def scheme(request):
    return request.param


@pytest.fixture(params=[Backprop(), Recompute(), Adjoint()], ids=lambda x: type(x).__name__)
def gradient(request):
    return request.param


@pytest.fixture
def solve(scheme, gradient):
    """`integrate` under each scheme and gradient method."""
    return partial(integrate, scheme=scheme, gradient=gradient)


def decay(t, z):
    return -z


@pytest.mark.parametrize("shape", [(), (3,), (4, 2), (2, 3, 4, 5), (0, 2)])
def test_states_of_any_shape_come_back_time_first_at_uneven_times(solve, shape):
    z0, times = torch.randn(shape, dtype=torch.float64), [0, 0.1, 0.35, 1.2]
    expected = torch.stack([z0 * math.exp(-t) for t in times])
    assert_close(solve(decay, z0, times), expected, rtol=2e-9, atol=0)


def test_each_sample_may_have_its_own_times(solve):
    def field(t, z):
        return torch.sin(t - z), {"cost": z.square().sum((1, 2))}

    z0 = torch.randn(2, 3, 4, dtype=torch.float64)
    times = torch.tensor([[0.0, 0.25, 1.0], [5.0, 3.5, 3.0]])
    states, costs = solve(field, z0, times, return_costs=True)
    for i in range(2):
        alone, cost = solve(field, z0[i : i + 1], times[i], return_costs=True)
        assert_close(states[:, i], alone[:, 0])
        assert_close(costs["cost"][i], cost["cost"][0])


def test_solving_back_returns_the_start(solve):
    def field(t, z):
        return torch.sin(3 * t + z.flip(0))

    z0 = torch.randn(5, dtype=torch.float64)
    there = solve(field, z0, [0, 1])[-1]
    assert (there - z0).abs().max() > 0.1
    assert_close(solve(field, there, [1, 0])[-1], z0, rtol=0, atol=1e-6)


@pytest.mark.parametrize("scheme", [Heun(), RK4(), ThreeEighths()])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("times", [[0, 1], [1, 0], [0, 0.3, 1]])
def test_the_field_is_never_called_outside_the_span(scheme, dtype, times):
    seen = []
    for steps in range(1, 30):
        z0 = torch.ones((), dtype=dtype)
        integrate(lambda t, z: seen.append(t.item()) or z, z0, times, steps=steps, scheme=scheme)
    assert (min(seen), max(seen)) == (0, 1)


@pytest.mark.parametrize("scheme", [RK4(), *ADAPTIVE])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("times", [[0.1, 0.7], [0.7, 0.3, 0.1]])
def test_nor_is_it_on_the_way_back(scheme, gradient, dtype, times):
    seen, z0 = [], torch.ones((), dtype=dtype, requires_grad=True)
    options = {"steps": 7, "scheme": scheme, "gradient": gradient}
    integrate(lambda t, z: seen.append(t) or (9 * t).sin() * z, z0, times, **options)[-1].backward()
    assert (min(seen), max(seen)) == (z0.new_tensor(0.1), z0.new_tensor(0.7))


@pytest.mark.parametrize("times", [[0, 1], torch.linspace(0, 1, 11), np.linspace(3, 2, 101)])
def test_a_fixed_scheme_takes_a_hundred_steps_by_default(times):
    calls = []
    integrate(lambda t, z: calls.append(t) or z, 1.0, times, scheme="rk4")
    assert len(calls) == 100 * RK4.stages


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_state_keeps_its_type_and_the_field_sees_no_other(solve, dtype):
    seen = set()

    def field(t, z):
        seen.update([t.dtype, z.dtype])
        return -z

    times = torch.tensor([0, 1], dtype=torch.float64)
    states = solve(field, torch.ones(2, dtype=dtype, requires_grad=True), times)
    states.sum().backward()
    assert seen == {states.dtype} == {dtype}


def test_one_time_gives_the_start(solve):
    assert solve(decay, [1, 2], [3]).tolist() == [[1, 2]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scheme", [RK4(), Dopri5(1e-4), Tsit5(1e-4)])
def test_a_blow_up_is_named_with_its_time_and_sample(solve, dtype):
    with pytest.raises(SolveError, match=r"(non-finite|vanished) at t = .*blows up") as error:
        solve(lambda t, z: z**2, torch.tensor([0.1, 1.0], dtype=dtype), [0, 2])
    assert 0.999 <= error.value.time < 1.1 and error.value.sample == 1


@pytest.mark.parametrize("scheme", [RK4(), Dopri5(max_steps=50), Tsit5(max_steps=50)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_stiff_equation_is_named(solve, dtype):
    with pytest.raises(SolveError, match=r"stiff.*unstable|limit of 50 steps.*stiff|too stiff"):
        solve(lambda t, z: -1e6 * (z - t.cos()), torch.zeros((), dtype=dtype), [0, 1])


def test_the_gradient_reaches_a_network_that_made_an_argument(solve):
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(network.weight, 0.5)
    a = network(torch.tensor([2.0]))
    a.retain_grad()
    z = solve(lambda t, z, a: -a * z, torch.ones(1), [0, 1], args=[a])
    z[-1].backward()
    assert a.grad.item() == pytest.approx(-0.367879, abs=1e-5)
    assert network.weight.grad.item() == pytest.approx(-2 * 0.367879, abs=1e-5)


@pytest.mark.parametrize(
    "times, options, fault",
    [
        ([0, 1, 1, 2], {}, "1 is followed by 1"),
        ([0, 2, 1], {}, "2 is followed by 1"),
        ([], {}, "at least one"),
        ([0, math.nan], {}, "finite"),
        ([[0, 1]] * 3, {}, r"not \(3, 2\)"),
        ([1.7e9, 1.7e9 + 1000], {}, "Subtract the first time"),
        ([0, 1], {"steps": 0}, "steps must be"),
        ([0, 1], {"steps": 10**9}, "1,000,000"),
        ([0, 1], {"event_fn": lambda t, z: z}, "event_fn.*does not stop at events"),
    ],
)
def test_bad_requests_are_named(times, options, fault):
    with pytest.raises(OcnodeError, match=fault):
        integrate(decay, torch.ones(2), times, **options)


def test_a_rate_that_would_broadcast_is_refused():
    with pytest.raises(OcnodeError, match=r"shape \(3, 1\) for a state of \(3,\)"):
        integrate(lambda t, z: z[:, None], torch.ones(3), [0, 1])


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-3), (torch.float64, 1e-7)])
@pytest.mark.parametrize("size", [1e-12, 1.0, 1e9])
def test_the_default_holds_over_long_spans_at_any_scale(dtype, error, size):
    z0 = torch.tensor([size, 0], dtype=dtype)
    assert integrate(lambda t, z: -z, z0, [0, 300])[-1].abs().max() < error * size
    end = integrate(lambda t, z: torch.stack([z[1], -z[0]]), z0, [0, 20])[-1] / size
    assert end.tolist() == pytest.approx([math.cos(20), -math.sin(20)], abs=error)


def test_the_default_asks_no_more_than_mixed_precision_can_give():
    calls, A = [], -torch.eye(4) + torch.randn(4, 4) / 4
    with torch.autocast("cpu"):
        end = integrate(lambda t, z: calls.append(t) or z @ A, torch.ones(2, 4), [0, 1])[-1]
    assert len(calls) < 100
    torch.testing.assert_close(end, torch.ones(2, 4) @ A.matrix_exp(), atol=0.03, rtol=0)


def test_habits_from_other_solvers_are_met_or_named():
    assert integrate(decay, 1.0, [0, 1], scheme="three_eighths", gradient="adjoint").shape == (2,)
    with pytest.raises(OcnodeError, match="dopri5, tsit5"):
        integrate(decay, 1.0, [0, 1], scheme="dopri8")
    with pytest.raises(OcnodeError, match="one tensor"):
        integrate(decay, (torch.ones(2), torch.ones(3)), [0, 1])


@pytest.mark.parametrize("gradient", ["backprop", "adjoint"])
def test_the_default_crosses_jumps_and_finds_a_pulse(gradient):
    solve, held = partial(integrate, gradient=gradient), torch.randn(21)
    z0, expected = torch.zeros(1, requires_grad=True), [0.0]
    for u in held[:-1].tolist():
        expected.append(u + (expected[-1] - u) / math.e)
    found = solve(lambda t, z: held[t.long()] - z, z0, torch.arange(21.0))[:, 0]
    assert found.tolist() == pytest.approx(expected, abs=2e-4)
    assert torch.autograd.grad(found[2], z0)[0].item() == pytest.approx(math.exp(-2), abs=1e-3)
    end = solve(lambda t, z: (t > 1).float() - z, z0, [0, 5])[-1]
    assert end.item() == pytest.approx(1 - math.exp(-4), abs=1e-4)
    area = solve(lambda t, z: (-((t - 53) ** 2)).exp() + 0 * z, z0, [0, 100])[-1]
    assert area.item() == pytest.approx(math.pi**0.5, abs=1e-4)


def test_steps_that_the_clock_cannot_resolve_are_no_jump():
    with pytest.raises(SolveError, match="vanished"):
        integrate(lambda t, z: torch.stack([z[1], -1e6 * z[0]]), [1.0, 0.0], [65536, 65537])
    with pytest.raises(OcnodeError, match="complex"):
        integrate(lambda t, z: 1j * z, [1.0], [0, 1])
