"""Naming the sample and the time at which a solve failed."""

import torch
from torch import Tensor

from ocnode.errors import SolveError
from ocnode.numerics.schemes import Scheme
from ocnode.numerics.types import Args, Dynamics


def locate(badness: Tensor, t: Tensor) -> tuple[float, int | None]:
    """The time and the sample of the worst entry of a state. NaN is worst of all."""
    worst = int(badness.nan_to_num(torch.inf, torch.inf).argmax())
    if t.numel() > 1:
        samples = torch.arange(t.numel(), device=t.device).view(t.shape)
        sample = int(samples.expand_as(badness).flatten()[worst])
        return t.flatten()[sample].item(), sample
    return t.item(), worst // badness[0].numel() if badness.ndim else None


@torch.no_grad()
def blow_up(scheme: Scheme, field: Dynamics, nodes: Tensor, z: Tensor, args: Args) -> SolveError:
    """Walk a grid again, to find where its state was lost."""
    node, (z, args) = 0, scheme.lift(nodes, z, args)
    while node + 1 < len(nodes) and z.isfinite().all():
        z = scheme.step(field, nodes[node], nodes[node + 1], z, args).state
        node += 1
    return SolveError(
        "The state is non-finite",
        f"Either the solution blows up there, or the equation is stiff and {len(nodes) - 1} steps "
        "are unstable: try more steps, or BackwardEuler.",
        *locate((~scheme.lower(z).isfinite()).float(), nodes[node]),
    )
