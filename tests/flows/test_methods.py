"""The fields, traces and objectives of Table 5.1, with and without a context."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

from ocnode.errors import OcnodeError
from ocnode.flows import Density, OTFlowLoss
from ocnode.flows.matching import matching_loss
from ocnode.flows.metrics import thesis_mmd
from ocnode.nn import MLP, ConcatSquash, Field, Potential
from ocnode.numerics import Adjoint, Dopri5, Solver

FIELDS = {
    "shallow": partial(MLP, width=5, depth=1, gain=1),
    "default": partial(MLP, width=5, gain=1, activation="silu", skip=True),
    "deep": partial(MLP, width=5, depth=3, gain=1),
    "potential": partial(Potential, width=5, depth=2),
    "concatsquash": partial(ConcatSquash, width=5),
}


def random(module):
    for weight in module.double().parameters():
        torch.nn.init.normal_(weight, std=0.4)
    return module


def gradient(model, loss, solver, rows, noise):
    value = loss(model, solver, rows, noise)["loss"]
    parts = torch.autograd.grad(value, list(model.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


@pytest.mark.parametrize("held", [0, 2])
@pytest.mark.parametrize("name", FIELDS)
def test_exact_traces_are_those_of_the_jacobian_in_the_moving_columns(name, held):
    field, t, z = random(FIELDS[name](5)), torch.rand(3, 1).double(), torch.randn(3, 5).double()
    field.held, weights = held, None
    jacobians = torch.autograd.functional.jacobian(lambda z: field(t, z).sum(0), z)
    jacobians = jacobians.transpose(0, 1)[:, held:, held:]
    velocity, costs = field.with_costs(t, z, weights := field.weights())
    assert_close(costs["divergence"], jacobians.diagonal(dim1=1, dim2=2).sum(1))
    assert_close(velocity[:, held:], field(t, z)[:, held:])
    assert not velocity[:, :held].any()
    frobenius = {"jacobian": jacobians.square().sum((1, 2))}
    assert_close(field.probed(t, z, (weights, field.axes(z))), (velocity, costs | frobenius))


@pytest.mark.parametrize("trace", ["rademacher", "gaussian"])
@pytest.mark.parametrize("samples", [0, 2])
def test_hutchinsons_estimates_are_noisy_and_unbiased(trace, samples):
    model, solver = random(Density(list("abc"), FIELDS["potential"])), Solver(steps=2)
    rows = torch.randn(1, 3).double()
    exact = OTFlowLoss(trace="autograd", trace_samples=samples)
    times = exact.noise(1, 3)
    expected = exact(model, solver, rows, times)
    for probes, is_close in ((1, False), (100_000, True)):
        loss = OTFlowLoss(trace=trace, trace_samples=samples, probes=probes)
        noise = torch.cat([times, loss.noise(1, 3)[:, 3 + samples :]], 1)
        found = loss(model, solver, rows, noise)
        misses = [abs(found[name] / expected[name] - 1) for name in ("nll", "jacobian")]
        assert (max(misses) < 0.02) == is_close


def test_concatsquash_has_the_published_sizes():
    def size(d, multiple, depth, links):
        field = partial(ConcatSquash, width=multiple * d, depth=depth)
        model = Density(list(map(str, range(d))), field, links=links)
        return sum(weight.numel() for weight in model.parameters())

    thousands = [size(*row) / 1000 for row in ((6, 10, 3, 5), (8, 20, 3, 5), (43, 20, 2, 1))]
    assert [round(count) for count in thousands] == [43, 279, 821]  # Table 5.2


@pytest.mark.parametrize("components", [0, 1])
def test_a_chained_conditional_bounded_flow_is_its_change_of_variables(components):
    context, bounds = {"c": None, "kind": ["p", "q"]}, {"a": [0, 1], "b": [None, 5]}
    model = Density(
        list("abd"), FIELDS["default"], None, "unskew", context, bounds, 2, components
    ).double()
    x, given = torch.rand(200, 3).double(), {"c": torch.randn(200), "kind": ["p", "q"] * 100}
    random(model).requires_grad_(False).fit_scaling(model.rows(x, given))
    x, given = x[:1], {"c": 0.3, "kind": "q"}
    nudges = 1e-6 * torch.eye(3).double()
    jacobian = (model.to_base(x + nudges, given) - model.to_base(x - nudges, given)) / 2e-6
    normal = torch.distributions.Normal(0, 1).log_prob(y := model.to_base(x, given)).sum()
    expected = normal + jacobian.slogdet().logabsdet
    assert_close(model.log_prob(x, given)[0], expected, rtol=0, atol=1e-5)
    assert_close(model.from_base(y, given), x, rtol=0, atol=1e-6)
    assert_close(model.trajectories(x, given)[0], x)

    loss, rows = OTFlowLoss(trace_samples=0), model.rows(x, given)
    terms = loss(model, Solver(steps=16), rows, loss.noise(1, 3, links=2))
    assert_close(terms["nll"], -expected, rtol=0, atol=1e-5)


def test_ffjords_adjoint_agrees_with_its_discretised_form():
    model = random(Density(list("ab"), FIELDS["concatsquash"], links=2))
    loss = OTFlowLoss(trace="rademacher", trace_samples=0, jacobian_weight=0.1)
    inputs = torch.randn(4, 2).double(), loss.noise(4, 2, links=2)
    adaptive = Solver(Dopri5(1e-8, 1e-8), 1, Adjoint())
    discrete = gradient(model, loss, Solver(steps=8), *inputs)
    assert_close(gradient(model, loss, adaptive, *inputs), discrete, rtol=1e-4, atol=1e-6)


def test_the_jacobian_penalty_needs_probes():
    with pytest.raises(OcnodeError, match="trace=rademacher"):
        OTFlowLoss(jacobian_weight=0.1)


class Stretch(Field):
    """The mean velocity of straight paths from N(0, 4) to N(0, 1), times a weight."""

    def __init__(self, dimension):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, t, z):
        return self.weight * z * (5 * t - 4) / (4 * (1 - t) ** 2 + t**2)


def test_matching_is_least_for_the_field_that_carries_the_data_to_the_base():
    model, rows = Density(["x"], Stretch), 2 * torch.randn(200_000, 1).double()
    assert_close(model.to_base(rows[:9]), rows[:9].float() / 2, rtol=1e-4, atol=0)

    def loss(share=slice(None)):
        return matching_loss(model, rows[share], len(rows), share, torch.Generator().manual_seed(0))

    assert_close(loss(slice(100_000)) + loss(slice(100_000, None)), 2 * loss())
    slopes = []
    for weight in (0.95, 1.05):
        model.field.weight.data.fill_(weight)
        slopes += torch.autograd.grad(loss(), model.field.weight)
    assert slopes[0] < 0 < slopes[1]


def test_the_thesiss_mmd_is_only_its_floor_in_many_dimensions():
    x, q = torch.randn(40, 43).double(), 3 + torch.randn(50, 43).double()
    assert thesis_mmd(x, q).item() == pytest.approx(1 / 40 + 1 / 50, rel=1e-3)
