"""The likelihood of a flow, with the penalties of Table 5.1."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from ocnode.errors import OcnodeError
from ocnode.flows.density import Density
from ocnode.nn import Field
from ocnode.numerics import Solver
from ocnode.numerics.blocks import blockwise_mean
from ocnode.numerics.interpolation import hermite
from ocnode.numerics.schemes import added
from ocnode.numerics.types import Args, Costs, Dynamics

Trace = Literal["analytic", "autograd", "rademacher", "gaussian"]

# From uniform noise to probes of unit variance.
PROBES = {
    "rademacher": lambda uniform: (uniform < 0.5) * 2 - 1,
    "gaussian": lambda uniform: torch.special.ndtri(uniform.clamp(min=1e-8)),
}


class OTFlowLoss:
    """The mean of α₁C + c_L + α₂c_HJt (5.27): likelihood, transport cost and HJB residual.

    The state never depends on the running costs. So by default the state is solved alone, and the
    costs, with the trace, are taken at random times on its cubic Hermite interpolant. That
    estimates their integrals, and the gradient, without bias.

    Arguments:
        likelihood_weight: α₁, on the negative log-likelihood C.
        transport_weight: On c_L = ∫ ½‖v‖² dt.
        hjb_weight: α₂, on c_HJt = ∫ |∂ₜΦ − ½‖∇Φ‖²| dt. Only a potential has this term.
        trace_samples: Stratified random times per row. With 0, the costs are taken at every stage
            of the scheme: the exact quadrature.
        defect_weight: On ∫ ‖ż − v‖² dt along the interpolant, which is 0 for an exact solve. It
            keeps a flow from gaining likelihood by the errors of a coarse grid. Only the sampled
            trace has this term.
        trace: How ∇·v is taken in training. `analytic` is the field's own formula, if it has one,
            and `autograd` a pass for each column. The others are Hutchinson's estimate (5.15).
        probes: The vectors of that estimate, for each row. They stay fixed during a solve.
        jacobian_weight: On RNODE's ∫ ‖∇v‖²_F dt, which comes with any trace but the analytic.
    """

    def __init__(
        self,
        likelihood_weight: float = 1.0,
        transport_weight: float = 0.01,
        hjb_weight: float = 0.01,
        trace_samples: int = 1,
        defect_weight: float = 5.0,
        trace: Trace = "analytic",
        probes: int = 1,
        jacobian_weight: float = 0.0,
    ) -> None:
        others = transport_weight, hjb_weight, defect_weight, jacobian_weight, trace_samples
        if min(likelihood_weight, probes) <= 0 or min(others) < 0:
            raise OcnodeError(
                "likelihood_weight and probes must be positive, and transport_weight, hjb_weight, "
                "defect_weight, jacobian_weight and trace_samples cannot be negative."
            )
        if jacobian_weight and trace == "analytic":
            raise OcnodeError(
                "The analytic trace forms no Jacobian to penalise. With jacobian_weight, choose "
                "model.loss.trace=rademacher, gaussian or autograd."
            )
        self.weights = {
            "nll": likelihood_weight,
            "transport": transport_weight,
            "hjb": hjb_weight,
            "defect": defect_weight,
            "jacobian": jacobian_weight,
        }
        self.trace_samples, self.trace = trace_samples, trace
        self.probes = probes if trace in PROBES else 0

    def noise(
        self, n: int, dimension: int, generator: torch.Generator | None = None, links: int = 1
    ) -> Tensor:
        """A batch's randomness, (n, *): dequantisation, then each link's times and probes."""
        size = dimension + links * (self.trace_samples + self.probes * dimension)
        device = generator.device if generator else None
        return torch.rand(n, size, generator=generator, device=device)

    def __call__(self, model: Density, solver: Solver, rows: Tensor, noise: Tensor) -> Costs:
        """The batch means of `loss` and of its unweighted terms; `nll` is in the user's units."""
        d, is_exact = len(model.columns), not self.probes
        z = model.scaled(rows := model.lattice.dequantise(rows, noise[:, :d]))
        means = blockwise_mean(
            partial(self.terms, model, solver),
            [link.weights(self.trace == "analytic") for link in model.links],
            (z, noise[:, d:].to(z.dtype)),
            model.field.block_rows(z, with_costs=is_exact and not self.trace_samples),
        )
        return {**means, "nll": means["nll"] - model.log_determinant(rows).mean().to(z)}

    def terms(
        self, model: Density, solver: Solver, weights: list[Args], z: Tensor, noise: Tensor
    ) -> Costs:
        """`loss` and its terms for each state at t = 0, with the links' `noise`."""
        totals: Costs = {}
        shares = noise.tensor_split(len(weights), dim=1)
        for link, own, share in zip(model.links, weights, shares, strict=True):
            z, costs = self._carry(link, solver, own, z, share)
            totals = added(totals, costs)
        nll = -model.base_log_prob(z, training=True) - totals.pop("divergence")
        terms = {"nll": nll, **totals}
        weighted = [w * x for name, x in terms.items() if (w := self.weights.get(name, 1.0))]
        return {"loss": torch.stack(weighted).sum(0), **terms}

    def _carry(
        self, field: Field, solver: Solver, weights: Args, z: Tensor, noise: Tensor
    ) -> tuple[Tensor, Costs]:
        """The state after one link, and the integrals of its costs."""
        strata, grid = self.trace_samples, solver.grid(z)
        traced: Dynamics = field.with_costs
        args = weights
        if self.trace != "analytic":
            probes = self._probes(field, z, noise[:, strata:])
            traced, args = field.probed, (weights, probes.repeat(1, max(strata, 1), 1))
        if not strata:
            states, costs, *_ = solver.solve(traced, z, args, grid)
            return states[-1], costs
        states, _, rates, _ = solver.solve(field.drift, z, weights, grid, range(solver.steps))
        sample = solver.fused(_sampled_costs, z)
        return states[-1], sample(field, weights, traced, args, states, rates, noise[:, :strata])

    def _probes(self, field: Field, z: Tensor, uniform: Tensor) -> Tensor:
        if not self.probes:
            return field.axes(z)
        probes = PROBES[self.trace](uniform).to(z).view(len(z), self.probes, -1).transpose(0, 1)
        return torch.nn.functional.pad(probes, (field.held, 0))


def _sampled_costs(
    field: Field,
    weights: Args,
    traced: Dynamics,
    args: Args,
    states: list[Tensor],
    rates: list[Tensor],
    offsets: Tensor,
) -> Costs:
    """The mean of each cost at one time per row in each of s equal parts of [0, 1]."""
    strata = offsets.shape[1]
    last_rate, _ = field.drift(offsets.new_ones(()), states[-1], weights)
    times = (offsets + torch.arange(strata, device=offsets.device)).T / strata
    points, slopes = hermite(torch.stack(states), torch.stack([*rates, last_rate]), times)
    velocity, costs = traced(times.reshape(-1, 1), points.flatten(0, 1), args)
    costs["defect"] = (slopes.flatten(0, 1) - velocity).square().sum(1)
    return {name: cost.view(strata, -1).mean(0) for name, cost in costs.items()}
