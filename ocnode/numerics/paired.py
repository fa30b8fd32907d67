"""Schemes that step a pair: two halves of the state, two copies, or two of its times."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError, SolveError
from ocnode.numerics.faults import locate
from ocnode.numerics.interpolation import interpolate
from ocnode.numerics.schemes import Midpoint, Scheme, quadrature
from ocnode.numerics.types import Args, Dynamics, Step


@dataclass(frozen=True)
class Verlet(Scheme):
    """Störmer–Verlet on a state (q, p): half a step of p, a step of q, and the other half of p.

    It is symplectic where q's rate depends on p alone and p's on q alone. The part that is not
    needed there is predicted, so the order is 2 for any field.

    Args:
        axis: The one whose first half is q and whose second is p.
    """

    order: ClassVar[int] = 2
    stages: ClassVar[int] = 3

    axis: int = 1

    def step(self, field: Dynamics, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
        h, first = end - start, field(start, z, args)[0]
        middle = field(start.lerp(end, 0.5), z + h / 2 * first, args)
        change, costs = quadrature([1.0], [middle], h, z.dtype)
        kicks = h / 2 * (first + field(end, z + change, args)[0])
        axis = min(self.axis, z.ndim - 1)
        size = z.shape[axis] if z.ndim else 1
        is_q = torch.arange(size, device=z.device) < size // 2
        is_q = is_q.view([-1 if at == axis else 1 for at in range(z.ndim)])
        return Step(z + change.where(is_q, kicks.to(z.dtype)), costs, first.to(z.dtype))

    def with_samples_last(self) -> Scheme:
        return replace(self, axis=0)


@dataclass(frozen=True)
class Reversible(Scheme):
    """Two coupled copies of the state, whose step has an inverse (McCallum and Foster, 2024).

        y′ = λy + (1 − λ)z + Ψ(t, t + h, z),    z′ = z − Ψ(t + h, t, y′)

    Ψ is the change in a step of the midpoint rule. `Recompute` undoes these steps on its way back,
    and so stores no state.

    Args:
        coupling: λ. Less damps the difference of the copies, and magnifies rounding in reverse.
        tolerance: The share of the state's size by which the copies may part, or None. Where the
            solution decays as e^(−rt), their difference grows as e^(rt).
    """

    order: ClassVar[int] = 2
    stages: ClassVar[int] = 4
    lifts: ClassVar[bool] = True

    coupling: float = 0.999
    tolerance: float | None = 0.01

    def __post_init__(self) -> None:
        if not 0 < self.coupling <= 1:
            raise OcnodeError(f"The coupling must be above 0 and at most 1, not {self.coupling}.")

    def lift(self, times: Tensor, z: Tensor, args: Args) -> tuple[Tensor, Args]:
        return torch.stack([z, z]), args

    def step(self, field: Dynamics, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
        y, z = z.unbind()
        ahead = Midpoint().step(field, start, end, z, args)
        y = ahead.state + self.coupling * (y - z)
        z = z + (y - Midpoint().step(field, end, start, y, args).state)
        return ahead._replace(state=torch.stack([y, z]))

    def verify(self, first: Tensor, last: Tensor, time: Tensor) -> None:
        gap = (last[0] - last[1]).detach().abs()
        if self.tolerance and gap.norm() > self.tolerance * (first[0].norm() + last[0].norm()):
            raise SolveError(
                "The reversible scheme's two copies of the state have parted",
                "The field damps too strongly for it. Take more steps or another scheme.",
                *locate(gap, time),
            )

    def undo(self, field: Dynamics, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Tensor:
        """The pair from which `step` came to this one."""
        y, z = z.unbind()
        z = z - (y - Midpoint().step(field, end, start, y, args).state)
        y = z + (y - Midpoint().step(field, start, end, z, args).state) / self.coupling
        return torch.stack([y, z])


class Multistep(Scheme, nn.Module):
    """zₖ₊₁ = (1 − αₖ) zₖ + αₖ zₖ₋₁ + h f(tₖ, zₖ) (3.42), with trainable α, from z₋₁ = z₀.

    α is the tanh of a weight that is linear between nodes in time, since |α| < 1 keeps the
    recursion stable. It starts as forward Euler. The state moves at f / (1 + α), so this is an
    architecture, and no way to solve a given equation.

    Args:
        nodes: Those of the weight.
    """

    order = 1
    stages = 1
    lifts = True
    is_consistent = False

    def __init__(self, nodes: int = 8) -> None:
        super().__init__()
        if nodes < 1:
            raise OcnodeError(f"The multistep scheme needs at least 1 node, not {nodes}.")
        self.weight = nn.Parameter(torch.zeros(nodes))

    def lift(self, times: Tensor, z: Tensor, args: Args) -> tuple[Tensor, Args]:
        return torch.stack([z, z]), (args, self.weight.to(z), times[0], times[-1])

    def step(self, field: Dynamics, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
        (z, before), (args, weight, first, last) = z.unbind(), args
        alpha = interpolate(weight, ((start - first) / (last - first)).mean()).tanh()
        stage = field(start, z, args)
        change, costs = quadrature([1.0], [stage], end - start, z.dtype)
        return Step(torch.stack([z.lerp(before, alpha) + change, z]), costs, stage[0].to(z.dtype))
