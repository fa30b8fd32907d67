import json
from functools import partial

import numpy as np
import pytest
import torch
from published import published_flow
from torch._inductor import config as inductor
from torch.testing import assert_close

from ocnode.errors import OcnodeError
from ocnode.flows import Density, OTFlowLoss
from ocnode.flows.scaling import standard_normal_log_prob
from ocnode.nn import Potential
from ocnode.numerics import Backprop, Midpoint, Recompute, Solver
from ocnode.numerics.interpolation import hermite


def small_flow(dtype=torch.float64):
    model = Density(["a", "b", "c"], partial(Potential, width=8, gain=0.5))
    model.field.to(dtype)
    return model


def value_and_gradient(model, loss, solver, rows, noise):
    terms = loss(model, solver, rows, noise)
    gradients = torch.autograd.grad(terms["loss"], model.parameters())
    return {**terms, "gradient": torch.cat([g.flatten() for g in gradients])}


@pytest.mark.parametrize("name", ["swissroll", "miniboone"])
@pytest.mark.parametrize("grid", [0, 1])
def test_every_flow_value_matches_the_published_models(shared, name, grid):
    spec = json.loads(shared(f"golden/{name}.json").read_text())
    reference = np.load(shared(f"golden/{name}_reference.npz"))
    model = published_flow(np.load(shared(f"golden/{name}_weights.npz")), torch.float64)
    model.requires_grad_(False)
    model.steps = steps = spec["reference_steps"][grid]
    x, solver = torch.tensor(reference["x"]), Solver(steps=steps)
    loss = OTFlowLoss(spec["alpha_C"], 1.0, spec["alpha_HJB"], trace_samples=0)

    _, costs, *_ = solver.solve(model.field.with_costs, x, model.field.weights(), solver.grid(x))
    ours = {
        "zT": model.to_base(x),
        "logdet": costs["divergence"],
        "transport": costs["transport"],
        "hjb": costs["hjb"],
        "C": -model.log_prob(x),
        "objective": loss(model, solver, x, loss.noise(*x.shape))["loss"],
        "roundtrip": model.from_base(model.to_base(x)),
    }
    assert {f"nt{steps}_{key}" for key in ours} == {k for k in reference if f"nt{steps}_" in k}
    expected = {key: torch.tensor(reference[f"nt{steps}_{key}"]).squeeze() for key in ours}
    assert_close(ours, expected, rtol=1e-9, atol=1e-9)


def test_the_published_miniboone_model_scores_its_figure(shared):
    model = published_flow(np.load(shared("golden/miniboone_weights.npz")), torch.float32)
    model.requires_grad_(False).steps = 18
    rows = torch.tensor(np.load(shared("data/miniboone/test.npy")))

    # Twelve Gauss nodes along the path take a sixth of the traces that `log_prob` does.
    field, solver, z = model.field, Solver(steps=model.steps), model.scaled(rows)
    weights = field.weights()
    states, _, rates, _ = solver.solve(field.velocity, z, weights, solver.grid(z), range(18))
    rates.append(field(1.0, states[-1]))
    nodes, widths = torch.tensor(np.array(np.polynomial.legendre.leggauss(12))).float()
    times = (nodes + 1) / 2
    points, _ = hermite(torch.stack(states), torch.stack(rates), times[:, None].expand(-1, len(z)))
    log_prob = standard_normal_log_prob(states[-1])
    for t, width, path in zip(times, widths, points, strict=True):
        traces = [field.with_costs(t, x, weights)[1]["divergence"] for x in path.split(192)]
        log_prob += width / 2 * torch.cat(traces)

    difference = model.log_prob(rows[:64]) - log_prob[:64]
    assert difference.abs().max() < 0.005 and difference.mean().abs() < 2e-4
    nll = -log_prob.mean()
    assert nll.item() == pytest.approx(10.523, abs=5e-4)


@pytest.mark.parametrize("samples", [1, 2])
def test_the_sampled_costs_and_their_gradient_are_unbiased(samples):
    model, rows, solver = small_flow(), torch.randn(4, 3).double(), Solver(steps=32)
    exact, sampled = OTFlowLoss(1, 1, 0, trace_samples=0), OTFlowLoss(1, 1, 0, samples)
    expected = value_and_gradient(model, exact, solver, rows, exact.noise(4, 3))

    one_draw = value_and_gradient(model, sampled, solver, rows, sampled.noise(4, 3))
    assert (one_draw["gradient"] - expected["gradient"]).abs().max() > 1e-3

    # The expectation over the uniform noise, by the midpoint rule.
    uniform = (torch.arange(500).double() + 0.5) / 500
    noise = uniform.repeat_interleave(4)[:, None].expand(-1, 3 + samples)
    mean = value_and_gradient(model, sampled, solver, rows.repeat(500, 1), noise)
    assert mean.pop("defect") < 1e-8
    assert_close(mean, expected, rtol=1e-5, atol=1e-5)


def test_the_noise_is_uniform_and_repeatable():
    first, second = (OTFlowLoss().noise(20000, 2, torch.Generator().manual_seed(1)) for _ in "12")
    assert first.equal(second)
    assert_close(
        first.sort(0).values, torch.linspace(0, 1, 20000)[:, None].expand(-1, 3), rtol=0, atol=0.015
    )


@pytest.mark.parametrize("samples", [0, 1])
@pytest.mark.parametrize("gradient, block", [(Recompute(), 100), (Backprop(), 3), (Recompute(), 3)])
def test_recomputing_and_blocks_change_nothing(samples, gradient, block):
    model, loss, rows = small_flow(), OTFlowLoss(trace_samples=samples), torch.randn(10, 3).double()
    noise = loss.noise(10, 3)
    expected = value_and_gradient(model, loss, Solver(steps=3), rows, noise)
    model.field.block_rows = lambda *_, **__: block
    ours = value_and_gradient(model, loss, Solver(steps=3, gradient=gradient), rows, noise)
    assert_close(ours, expected, rtol=1e-11, atol=1e-11)


def test_the_compiled_objective_equals_the_eager_one_from_two_whole_graphs(monkeypatch):
    monkeypatch.setattr("ocnode.nn.potential.lane_count", lambda _: 2)
    model, loss, rows = small_flow(torch.float32), OTFlowLoss(), torch.randn(10, 3).double()
    noise = loss.noise(10, 3)
    expected = value_and_gradient(model, loss, Solver(Midpoint(), 3), rows, noise)
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    # The same kernels, built in one file for each graph instead of one file each.
    with torch._dynamo.error_on_graph_break(True), inductor.patch(cpp_wrapper=True):
        ours = value_and_gradient(model, loss, Solver(Midpoint(), 3, compile=True), rows, noise)
    assert_close(ours, expected, rtol=1e-4, atol=1e-5)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 2


def test_the_reported_likelihood_is_in_the_units_of_the_data():
    model, loss = small_flow(), OTFlowLoss(trace_samples=0)
    rows = 50 * torch.randn(20, 3, dtype=torch.float64)
    model.fit_scaling(rows)
    terms = loss(model, Solver(steps=model.steps), rows, loss.noise(20, 3))
    assert_close(terms["nll"], -model.log_prob(rows).mean())


@pytest.mark.parametrize("samples", [0, 1])
@pytest.mark.parametrize("gradient", [Backprop(), Recompute()])
def test_a_step_never_reads_from_the_device_or_builds_on_the_host(samples, gradient):
    """Meta tensors have no values to read, and the mode below sees every tensor that is made."""
    devices = set()

    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **(kwargs or {}))
            made = torch.utils._pytree.tree_leaves(result)
            devices.update(x.device.type for x in made if isinstance(x, torch.Tensor))
            return result

    model, loss = small_flow(torch.float32).to("meta"), OTFlowLoss(trace_samples=samples)
    rows, noise = torch.empty(10, 3, device="meta"), loss.noise(10, 3).to("meta")
    with Watch():
        loss(model, Solver(steps=2, gradient=gradient), rows, noise)["loss"].backward()
    assert devices == {"meta"}


@pytest.mark.parametrize("samples", [0, 1])
def test_mixed_precision_leaves_the_trace_and_costs_in_float32(samples):
    model, loss = small_flow(torch.float32), OTFlowLoss(trace_samples=samples)
    rows, noise, solver = torch.randn(10, 3).double(), loss.noise(10, 3), Solver(steps=3)
    t, z = torch.tensor(0.5), rows.float()
    with torch.autocast("cpu", torch.bfloat16):
        costs = model.field.with_costs(t, z, model.field.weights())[1]
        terms = loss(model, solver, rows, noise)
    assert_close(costs, model.field.with_costs(t, z, model.field.weights())[1], rtol=0, atol=0)
    assert_close(terms, loss(model, solver, rows, noise), rtol=0.02, atol=0.02)
    terms["loss"].backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.gpu
@pytest.mark.parametrize("samples", [0, 1])
@pytest.mark.parametrize("gradient", [Backprop(), Recompute()])
def test_cuda_graphs_give_the_values_of_the_cpu_without_synchronising(samples, gradient):
    model, loss = small_flow(torch.float32), OTFlowLoss(trace_samples=samples)
    rows, noise = torch.randn(64, 3).double(), loss.noise(64, 3)
    expected = value_and_gradient(model, loss, Solver(steps=3), rows, noise)
    inputs = model.cuda(), loss, Solver(steps=3, gradient=gradient, compile=True)
    rows, noise = rows.cuda(), noise.cuda()
    for _ in range(3):  # warm up, record, replay
        value_and_gradient(*inputs, rows, noise)
    torch.cuda.set_sync_debug_mode("error")
    try:
        ours = value_and_gradient(*inputs, rows, noise)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(ours, expected, rtol=1e-4, atol=1e-4, check_device=False)


def test_negative_weights_are_refused():
    with pytest.raises(OcnodeError, match="hjb_weight"):
        OTFlowLoss(hjb_weight=-1)
