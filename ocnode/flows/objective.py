"""The OT-Flow training objective."""

from functools import partial

import torch
from torch import Tensor

from ocnode.errors import OcnodeError
from ocnode.flows.density import Density
from ocnode.flows.scaling import standard_normal_log_prob
from ocnode.nn import Field
from ocnode.numerics import Solver
from ocnode.numerics.blocks import blockwise_mean
from ocnode.numerics.interpolation import hermite
from ocnode.numerics.types import Args, Costs


class OTFlowLoss:
    """The mean of α₁C + c_L + α₂c_HJt (5.27): likelihood, transport cost and HJB residual.

    The state never depends on the running costs. So by default the state is solved alone, and the
    costs, with the exact trace, are taken at random times on its cubic Hermite interpolant. That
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
    """

    def __init__(
        self,
        likelihood_weight: float = 1.0,
        transport_weight: float = 0.01,
        hjb_weight: float = 0.01,
        trace_samples: int = 1,
        defect_weight: float = 5.0,
    ) -> None:
        others = transport_weight, hjb_weight, defect_weight, trace_samples
        if likelihood_weight <= 0 or min(others) < 0:
            raise OcnodeError(
                "likelihood_weight must be positive, and transport_weight, hjb_weight, "
                "defect_weight and trace_samples cannot be negative."
            )
        self.weights = {
            "nll": likelihood_weight,
            "transport": transport_weight,
            "hjb": hjb_weight,
            "defect": defect_weight,
        }
        self.trace_samples = trace_samples

    def noise(self, n: int, dimension: int, generator: torch.Generator | None = None) -> Tensor:
        """All the randomness of a batch, (n, d + trace_samples): dequantisation, then times."""
        device = generator.device if generator else None
        return torch.rand(n, dimension + self.trace_samples, generator=generator, device=device)

    def __call__(self, model: Density, solver: Solver, rows: Tensor, noise: Tensor) -> Costs:
        """The batch means of `loss` and of its unweighted terms; `nll` is in the user's units."""
        jitter, offsets = noise.split([rows.shape[1], self.trace_samples], dim=1)
        z = model.scaled(rows := model.lattice.dequantise(rows, jitter))
        means = blockwise_mean(
            partial(self.terms, model.field, solver),
            model.field.weights(),
            (z, offsets.to(z.dtype)),
            model.field.block_rows(z, with_costs=not self.trace_samples),
        )
        return {**means, "nll": means["nll"] - model.scaling.log_determinant(rows).mean().to(z)}

    def terms(
        self, field: Field, solver: Solver, weights: Args, z: Tensor, offsets: Tensor
    ) -> Costs:
        """`loss` and its terms for each row of z(0), (n, d), with `offsets` (n, s) in [0, 1)."""
        grid = solver.grid(z)
        if self.trace_samples:
            states, _, rates, _ = solver.solve(
                field.velocity, z, weights, grid, range(solver.steps)
            )
            costs = solver.fused(_sampled_costs, z)(field, weights, states, rates, offsets)
        else:
            states, costs, *_ = solver.solve(field.with_costs, z, weights, grid)
        terms = {"nll": -standard_normal_log_prob(states[-1]) - costs.pop("divergence"), **costs}
        loss = torch.stack([self.weights.get(name, 1.0) * x for name, x in terms.items()]).sum(0)
        return {"loss": loss, **terms}


def _sampled_costs(
    field: Field, weights: Args, states: list[Tensor], rates: list[Tensor], offsets: Tensor
) -> Costs:
    """The mean of each cost at one time per row in each of s equal parts of [0, 1]."""
    strata = offsets.shape[1]
    last_rate, _ = field.velocity(offsets.new_ones(()), states[-1], weights)
    times = (offsets + torch.arange(strata, device=offsets.device)).T / strata
    points, slopes = hermite(torch.stack(states), torch.stack([*rates, last_rate]), times)
    velocity, costs = field.with_costs(times.reshape(-1, 1), points.flatten(0, 1), weights)
    costs["defect"] = (slopes.flatten(0, 1) - velocity).square().sum(1)
    return {name: cost.view(strata, -1).mean(0) for name, cost in costs.items()}
