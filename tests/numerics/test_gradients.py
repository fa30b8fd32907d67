import pytest
import torch
from gradient_memory import THEORY, peak
from torch import nn
from torch.testing import assert_close

from ocnode import integrate
from ocnode.errors import OcnodeError
from ocnode.numerics import Adjoint, Backprop, Dopri5, Midpoint, Recompute, compilation
from ocnode.numerics.blocks import blockwise_mean
from ocnode.numerics.interpolation import hermite

METHODS = [Backprop(), Recompute()]


class Hutchinson(nn.Module):
    """A field that differentiates inside itself."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 3))

    def forward(self, t, z, probe):
        rate, pull_back = torch.func.vjp(lambda z: self.net(z + t), z)
        return rate, {"trace": (pull_back(probe)[0] * probe).sum(1)}


def gradients(field, **options):
    torch.manual_seed(1)
    z0, probe = torch.randn(2, 5, 3, dtype=field.net[0].weight.dtype)
    states, costs = integrate(
        field, z0.requires_grad_(), [0, 0.5, 1], args=[probe], steps=4, return_costs=True, **options
    )
    loss = states.square().sum() + costs["trace"].square().sum()
    return loss, *torch.autograd.grad(loss, [z0, *field.parameters()])


@pytest.mark.parametrize("gradient", METHODS)
def test_gradients_in_state_arguments_and_times_match_finite_differences(gradient):
    def solve(z0, a, times):
        def field(t, z, a):
            return torch.sin(a * z + t), {"cost": (a * z).square().sum()}

        states, costs = integrate(
            field, z0, times, args=[a], steps=2, gradient=gradient, return_costs=True
        )
        return states, costs["cost"]

    inputs = torch.randn(2), torch.randn(2), torch.tensor([0.1, 0.4, 1.0])
    assert torch.autograd.gradcheck(solve, [x.double().requires_grad_() for x in inputs])


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_recomputation_gives_the_gradient_of_backpropagation(dropout):
    field = Hutchinson(dropout).double()
    assert_close(gradients(field, gradient=Recompute()), gradients(field), rtol=1e-12, atol=1e-12)


def test_the_adjoint_differentiates_a_field_that_differentiates():
    field = Hutchinson().double()
    assert_close(gradients(field, gradient=Adjoint()), gradients(field), rtol=1e-4, atol=1e-4)


def test_recomputation_replays_mixed_precision():
    field = Hutchinson()

    def bias_gradient(gradient):
        with torch.autocast("cpu", cache_enabled=False):
            z = integrate(
                field, torch.ones(5, 3), [0, 1], args=[torch.ones(5, 3)], steps=2, gradient=gradient
            )
        return torch.autograd.grad(z.square().sum(), field.net[0].bias)

    assert_close(bias_gradient(Recompute()), bias_gradient(Backprop()))


def test_a_hutchinson_trace_works_with_recomputation_and_compilation_together():
    field, options = Hutchinson(), {"scheme": Midpoint()}
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    with torch._dynamo.error_on_graph_break(True):
        fused = gradients(field, gradient=Recompute(), compile=True, **options)
    assert_close(fused, gradients(field, **options), rtol=1e-4, atol=1e-5)
    # One graph for the forward sweep and one for the recomputed step, whatever the time.
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 2


@pytest.mark.parametrize(
    "method, scheme, states_per_step",
    [
        *((method, None, states) for method, states in THEORY.items()),
        (Recompute, Dopri5(), 2),  # the state and its first stage
        (Adjoint, Dopri5(), 0),
    ],
)
def test_memory_grows_with_the_steps_as_theory_says(method, scheme, states_per_step):
    few, many = (peak(method(), steps, 256, scheme) for steps in (3, 9))
    assert (many - few) / 6 == pytest.approx(states_per_step, abs=0.3)


@pytest.mark.parametrize("gradient", [Recompute(), Adjoint()])
def test_a_captured_tensor_is_refused_even_late_in_the_solve(gradient):
    a = torch.ones((), requires_grad=True)

    def field(t, z):
        return -a * z if t > 0.9 else -z

    with pytest.raises(OcnodeError, match="Pass the tensor in `args`"):
        integrate(field, torch.ones(2), [0, 1], gradient=gradient)
    assert integrate(field, torch.ones(2), [0, 1]).requires_grad


def test_without_a_compiler_the_step_runs_eagerly_after_one_notice(caplog):
    from torch._inductor import config

    caches = compilation.compiled, compilation._has_compiler
    try:
        for cache in caches:
            cache.cache_clear()
        with config.patch({"cpp.cxx": ("no-such-compiler",)}):
            results = [integrate(lambda t, z: -z, 1.0, [0, 1], compile=True) for _ in range(2)]
    finally:
        for cache in caches:
            cache.cache_clear()
    assert results[1][-1].item() == pytest.approx(0.367879, abs=1e-5)
    assert caplog.text.count("No C++ compiler") == 1


@pytest.mark.parametrize(
    "seconds, steps, expected",
    [
        (10, None, False),
        (None, 100, False),
        (3600, 100, False),
        (3600, None, True),
        (None, 10**5, True),
    ],
)
def test_only_long_runs_compile(seconds, steps, expected):
    assert compilation.pays_off(seconds, steps) is expected


@pytest.mark.parametrize("block", [1, 3, 4, 11, 50])
def test_blocks_of_one_shape_give_the_mean_and_gradient_of_the_whole_batch(block):
    w, rows = torch.randn(3, requires_grad=True), torch.randn(11, 3)
    shapes = set()

    def terms(weights, x):
        shapes.add(len(x))
        return {"loss": (x @ weights["w"]).sin(), "size": x.norm(dim=1)}

    means = blockwise_mean(terms, {"w": 2 * w, "unused": 3 * w}, (rows,), block)
    assert len(shapes) == 1 and max(shapes) <= block
    whole = {name: term.mean() for name, term in terms({"w": 2 * w}, rows).items()}
    assert_close(means, whole)
    assert_close(*(torch.autograd.grad(5 * result["loss"], w) for result in (means, whole)))


def test_hermite_interpolation_is_exact_for_cubics():
    coefficients = torch.randn(4, 6, 2, dtype=torch.float64)
    nodes = torch.linspace(0, 1, 4, dtype=torch.float64)[:, None, None]
    times = torch.cat([torch.rand(3, 6), torch.zeros(1, 6), torch.ones(1, 6)]).double()

    def cubic(t):
        return sum(c * t**power for power, c in enumerate(coefficients))

    states, rates = torch.func.jvp(cubic, (nodes,), (torch.ones_like(nodes),))
    expected = torch.func.jvp(cubic, (times[..., None],), (torch.ones_like(times[..., None]),))
    assert_close(hermite(states, rates, times), expected)
