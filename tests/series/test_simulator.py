"""The simulator against closed forms."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ocnode import integrate
from ocnode.errors import OcnodeError
from ocnode.numerics import Adjoint, Backprop, Dopri5, Recompute, Solver
from ocnode.series import Equations, ShootingLoss, Simulator
from ocnode.series.records import Records

NAN = math.nan


def exact(equations, columns=("y",), **arguments):
    return Simulator(columns, equations=equations, **{"steps": 32, **arguments}).double()


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def record(times, states, inputs=None):
    times, states = tensor(times), tensor(states).view(len(times), -1)
    inputs = times.new_zeros(len(times), 0) if inputs is None else tensor(inputs)[:, None]
    offsets, fresh = torch.tensor([0, len(times)]), torch.tensor([True])
    return Records(times, states, inputs, times.new_zeros(1, 0), offsets, fresh, ["series 'a'"])


def whole(records):
    return next(records.whole(torch.arange(len(records))))[1]


@pytest.mark.parametrize("scheme", [None, Dopri5(rtol=1e-9, atol=1e-9)])
def test_each_series_has_its_own_uneven_times(scheme):
    model = exact({"y": "-y"}, scheme=scheme, steps=1 if scheme else 32)
    times, initial = tensor([[0, 0.1, 0.35, 1.2], [5, 8, 8.5, 8.6]]), tensor([[1], [3]])
    found = model.simulate(times, initial)
    assert_close(found[..., 0], initial * (times[:, :1] - times).exp(), rtol=1e-7, atol=0)
    assert_close(found[1:], model.simulate(times[1].numpy(), [[3]]), rtol=1e-9, atol=0)


def test_inputs_are_joined_linearly_or_held_and_differ_by_series():
    times, ramp = [0, 0.5, 2], [[[0], [0.5], [2]], [[-2], [-2], [-2]]]
    for interpolation, ends in ("linear", [2, -4]), ("hold", [0.75, -4]):
        model = exact({"y": "u"}, inputs=["u"], interpolation=interpolation, steps=1)
        assert model.simulate(times, [[0], [0]], ramp)[:, -1, 0].tolist() == pytest.approx(ends)
    with pytest.raises(OcnodeError, match=r"fitted with \['u'\], so it needs inputs"):
        model.simulate(times, [[0]])


def test_equations_see_the_users_units_whatever_the_scaling():
    model = exact(
        {"y": "k*u*cos(t - 1700000000) - y/10"},
        inputs=["u"],
        constants={"k": 3},
        log=True,
        steps=64,
    )
    times = 1.7e9 + np.arange(5.0)
    arguments = times, [[50.0]], np.full((1, 5, 1), 2.0)
    model.fit_scales(record(times.tolist(), [10, 30, 90, 20, 70], [0, 5, 1, 9, 2]))
    t = torch.arange(5.0).double()
    solution = 6 / 1.01 * (t.cos() / 10 + t.sin()) + (50 - 0.6 / 1.01) * (-t / 10).exp()
    assert_close(model.simulate(*arguments)[0, :, 0], solution, rtol=1e-6, atol=0)


def test_a_hidden_compartment_starts_from_a_covariate():
    model = exact(
        {"gut": "-ka*gut", "y": "ka*gut - lambda*y"},
        covariates=["Dose (mg)"],
        start={"gut": "`Dose (mg)`"},
        constants={"ka": 2, "lambda": 0.5},
    )
    t = tensor([0, 1, 4])
    found = model.simulate(t, [[0]], context=[[3]])[0, :, 0]
    assert_close(found, 4 * ((-t / 2).exp() - (-2 * t).exp()), rtol=1e-6, atol=0)
    assert_close(
        model.simulate(t[1:], found[None, 1:2], context=[[3]], history=([0], [[[0]]]))[0, :, 0],
        found[1:],
    )
    assert model.constants == pytest.approx({"ka": 2, "lambda": 0.5})


class Spring(Equations):
    hidden = ("v",)

    def rates(self, x):
        return {"y": x["v"], "v": -x["y"]}


def test_a_history_reveals_the_hidden_state():
    model, h = exact(Spring(), history=3), 0.5
    with torch.no_grad():  # with this gain the observer is exact after two rows
        model.observer.gain[1] = 1 / math.tan(h)
    t = h * torch.arange(8.0).double()
    y = (t + 1).sin()[None, :, None]
    found = model.simulate(t[2:], y[:, 2], history=(t[:2], y[:, :2]))
    assert_close(found, y[:, 2:], rtol=0, atol=1e-7)


def test_the_loss_averages_observed_cells_only():
    model = exact({"y": "k*y", "x": "0"}, ("y", "x"), constants={"k": 0})
    windows = whole(record([0, 1, 2, 3], [[1, 1], [NAN, 2], [NAN, NAN], [1.5, NAN]]))
    terms = ShootingLoss()(model, model.solver(), windows, count=1)
    assert terms["loss"].item() == pytest.approx((1 + 0.25) / 2)
    (slope,) = torch.autograd.grad(terms["loss"], model.law.constants)
    assert slope.item() == pytest.approx(-0.5 * 3)


def network_and_windows():
    model = Simulator(["y"], ["u"], hidden=2, history=3).double()
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    times = torch.rand(12).add(0.5).cumsum(0).tolist()
    records = record(times, np.sin(times).tolist(), np.cos(times).tolist())
    return model, records.window(torch.tensor([0, 3, 8]), 7)


def gradient(model, windows, solver):
    loss = ShootingLoss()(model, solver, windows, count=1)["loss"]
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights)])


@pytest.mark.parametrize(("method", "tolerance"), [(Recompute(), 1e-12), (Adjoint(), 1e-3)])
def test_every_gradient_method_agrees(method, tolerance):
    model, windows = network_and_windows()
    found, wanted = (
        gradient(model, windows, Solver(steps=4, gradient=m)) for m in (method, Backprop())
    )
    assert (found - wanted).norm() <= tolerance * wanted.norm()


def test_the_native_loop_gives_the_gradient_of_backpropagation(uncompiled_kernels):
    model, windows = network_and_windows()
    found, wanted = (gradient(model, windows, Solver(steps=2, compile=c)) for c in (True, False))
    assert len(uncompiled_kernels) == 2
    assert_close(found, wanted, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("scheme", [None, Dopri5()])
def test_a_blow_up_names_the_series_and_the_time(scheme):
    model = exact({"y": "y^2"}, scheme=scheme, steps=1 if scheme else 8)
    with pytest.raises(OcnodeError, match="in series 1 at t = ") as raised:
        model.simulate(100 + np.arange(21) / 10, [[0.1], [1]])
    assert raised.value.time == pytest.approx(101, abs=0.11)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1, 1], [[1]]), "in series 0 1 is followed by 1"),
        (([0, 1], [1]), r"initial must have the shape \(n, 1\)"),
        (([0, 1], [[NAN]]), "initial holds nan for 'y'"),
        (([[0, 1]] * 3, [[1]]), "times must have the shape"),
        (([0, 1e12], [[1]]), "Are they in the same unit"),
        (([0, 1], [[1]], [[[1], [1]]]), "inputs must have the shape"),
        ((["2024-01-01"], [[1]]), "fitted to numbers"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(OcnodeError, match=message):
        exact({"y": "-y"}).simulate(*arguments)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("-K*y", "uses 'K'. Did you mean 'k'"),
        ("k y", "is not a formula"),
        ("k*y.real", "is not a formula"),
        ("k*open(y)", "is not a formula"),
        ("k*[y][0]", "is not a formula"),
        ("k*9^9^9", "is not a formula"),
        ("k*max(y)", "is not a formula"),
        ("-y", "names 'k', which no equation uses"),
    ],
)
def test_formulas_are_arithmetic_on_known_names(formula, message):
    with pytest.raises(OcnodeError, match=message):
        exact({"y": formula}, constants={"k": 1})


def test_equations_find_columns_whatever_their_case_but_not_misspelt():
    assert exact({"X": "-Y", "Y": "X"}, ("x", "y")).hidden == []
    with pytest.raises(OcnodeError, match="Did you mean 'level'"):
        exact({"levl": "-level"}, ["level"])
    with pytest.raises(OcnodeError, match="none for a column"):
        exact({"a": "-b", "b": "a"})


def test_the_linear_baseline_recovers_a_linear_system():
    u, y = np.random.default_rng(0).normal(size=200), np.zeros(200)
    for k in range(2, 200):
        y[k] = 1.5 * y[k - 1] - 0.7 * y[k - 2] + u[k - 1] + 0.3
    records, model = record(list(range(200)), y.tolist(), u.tolist()), Simulator(["y"], ["u"])
    model.baselines.fit(records, records, interval=1, history=4)
    assert_close(model.baselines.linear(whole(records), 1, 4)[0, 4:], records.states[4:])


def test_the_polynomial_starts_at_the_law_and_its_degree():
    def pendulum(t, z):
        return torch.stack([z[1], -z[0] - z[0] ** 3 - z[1] / 5])

    times = torch.linspace(0, 20, 1000, dtype=torch.float64)
    states = integrate(pendulum, tensor([1.5, 0]), times) + 1e-3 * torch.randn(1000, 2)
    records = record(times.tolist(), states.tolist())
    model = Simulator(["x", "v"], field=None, degree=5)
    model.fit_scales(records)
    model.fit_polynomial(records)
    assert model.law.polynomial.first.any(0).sum() == 10  # the monomials up to cubes
    other = integrate(pendulum, tensor([0, -1]), times[:200])
    assert_close(model.simulate(times[:200], other[:1])[0], other, rtol=0, atol=0.01)


def test_a_closed_orbit_leaves_the_polynomial_tame_beside_it():
    times = torch.linspace(0, 30, 1000, dtype=torch.float64)
    states = integrate(lambda t, z: torch.stack([z[1], -z[0].sin()]), tensor([2.5, 0]), times)
    records, model = record(times.tolist(), states.tolist()), Simulator(["x", "v"], degree=7)
    model.fit_scales(records)
    model.fit_polynomial(records)
    model.law.polynomial.change.data.normal_(std=0.01)  # one step of the optimiser
    assert model.law.polynomial.coefficients().abs().max() < 10


def test_a_blow_up_names_its_series_among_many():
    initial = torch.zeros(600, 1).index_fill(0, torch.tensor(550), 5)
    with pytest.raises(OcnodeError, match="in series 550") as caught:
        exact({"y": "y**2"}, steps=4).simulate([0, 1, 2], initial)
    assert caught.value.sample == 550


def test_many_short_calls_move_to_the_native_loop_and_share_few_kernels(
    uncompiled_kernels, monkeypatch
):
    monkeypatch.setattr("ocnode.series.simulator.COMPILED_STEPS", 10)
    model, times = exact({"y": "-y"}, steps=2).requires_grad_(False), tensor([0, 0.1, 0.2])
    kernels = []
    for n in (3, 3, 3, 600, 1100, 70):
        initial = torch.rand(n, 1).double()
        found = model.simulate(times, initial)
        assert_close(found[..., 0], initial * (-times).exp(), rtol=1e-7, atol=0)
        kernels.append(len(uncompiled_kernels))
    assert kernels == [0, 0, 1, 3, 3, 3]

    initial = (
        torch.ones(20, 1).double().requires_grad_()
    )  # the native loop has no second derivative
    end = model.simulate(times, initial).square().sum()
    (slope,) = torch.autograd.grad(end, initial, create_graph=True)
    assert_close(torch.autograd.grad(slope.sum(), initial)[0], slope.detach())
