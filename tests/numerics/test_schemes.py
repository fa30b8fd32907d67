import math

import pytest
import torch

from ocnode import integrate
from ocnode.numerics import (
    RK4,
    BackwardEuler,
    Euler,
    Heun,
    Midpoint,
    PolyNet,
    RungeKutta,
    ThreeEighths,
    Verlet,
)

SCHEMES = [Euler, Midpoint, Heun, RK4, ThreeEighths, PolyNet, BackwardEuler, Verlet]


def field(t, z):
    """Nonlinear and time-dependent: z = 1 / (2 − sin t), and the cost integrates to log z."""
    return z**2 * t.cos(), {"cost": z * t.cos()}


def exact(t):
    return 1 / (2 - math.sin(t))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("start, end", [(0.0, 1.25), (1.25, 0.0)])
def test_state_and_cost_converge_at_the_stated_order(scheme, start, end):
    def errors(steps):
        z0 = torch.tensor(exact(start), dtype=torch.float64)
        states, costs = integrate(
            field, z0, [start, end], steps=steps, scheme=scheme(), return_costs=True
        )
        cost = math.log(exact(end) / exact(start))
        return torch.stack([states[-1] - exact(end), costs["cost"] - cost]).abs()

    orders = (errors(128) / errors(256)).log2()
    assert orders.tolist() == pytest.approx([scheme.order] * 2, abs=0.15)


@pytest.mark.parametrize(
    "scheme, times",
    [
        (Euler, [1]),
        (Midpoint, [1, 4]),
        (Heun, [1, 7]),
        (RK4, [1, 4, 4, 7]),
        (ThreeEighths, [1, 3, 5, 7]),
    ],
)
def test_stages_fall_at_their_times(scheme, times):
    seen = []
    integrate(lambda t, z: seen.append(t.item()) or z, 1.0, [1, 7], steps=1, scheme=scheme())
    assert seen == pytest.approx(times)
    assert scheme.stages == len(times)


def test_a_new_scheme_is_a_table():
    class Kutta3(RungeKutta):
        order = 3
        a = ((1 / 2,), (-1.0, 2.0))
        b = (1 / 6, 2 / 3, 1 / 6)

    z = integrate(lambda t, z: z, 1.0, [0, 1], steps=1, scheme=Kutta3())
    assert z[-1].item() == pytest.approx(1 + 1 + 1 / 2 + 1 / 6)


@pytest.mark.parametrize(
    "a, b, fault", [(((1.0,),), (0.5, 0.4), "sum to 1"), (((0.5, 0.5),), (0.5, 0.5), "rows")]
)
def test_a_wrong_table_is_refused(a, b, fault):
    with pytest.raises(TypeError, match=fault):
        type("Wrong", (RungeKutta,), {"order": 2, "a": a, "b": b})
