"""Fields that carry scaled rows to a base density."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError
from ocnode.flows.mixture import Mixture, trailing
from ocnode.flows.scaling import standard_normal_log_prob
from ocnode.nn import Field
from ocnode.numerics import RK4, Scheme, Solver

MAX_LINKS = 64


class Transport(nn.Module):
    """A chain of fields dz/dt = v(t, c, z), each for unit time, which ends at the density ρ₁.

    A *state* is the features of the context c, which stay at rest, followed by z.

    Arguments:
        dimension: d, that of z.
        held: The number of features.
        field: Builds a field from the size of a state.
        scheme: `RK4()` by default.
        links: How many fields carry z in turn: χ of (5.18).
        components: The most that ρ₁ may have as a mixture. With 0, it is the standard normal.

    Attributes:
        steps: The steps of every solve. Training sets it from the validation rows.
        reference: The single t distribution that stands for the mixture in training.
        is_bypassed: Whether ρ₁ was fitted to the scaled rows themselves, and no field acts.
    """

    def __init__(
        self,
        dimension: int,
        held: int,
        field: Callable[[int], Field],
        scheme: Scheme | None,
        links: int,
        components: int,
    ) -> None:
        super().__init__()
        if not 1 <= links <= MAX_LINKS or components < 0:
            raise OcnodeError(f"model.links must be 1 to {MAX_LINKS}, model.components at least 0.")
        self.dimension, self.field = dimension, field(held + dimension)
        self.chain = nn.ModuleList(field(held + dimension) for _ in range(links - 1))
        for link in self.links:
            link.held = held
        self.scheme, self.steps, self.components = scheme or RK4(), 16, components
        self.reference, self.base = (Mixture(dimension) if components else None for _ in range(2))
        self.is_bypassed = False

    def get_extra_state(self) -> Tensor:
        """The steps, negated if the fields are bypassed."""
        return torch.tensor(-self.steps if self.is_bypassed else self.steps)

    def set_extra_state(self, state: Tensor) -> None:
        self.steps, self.is_bypassed = abs(int(state)), bool(state < 0)

    def reset_base(self) -> None:
        """Go back to the density that training sees."""
        assert self.base and self.reference
        self.base.assign(self.reference.components)
        self.is_bypassed = False

    def carried(self, state: Tensor, backwards: bool = False, steps: int | None = None) -> Tensor:
        """The state after all links, or before them."""
        solver, way = Solver(self.scheme, steps or self.steps), -1 if backwards else 1
        times = solver.grid(state, *(0.0, 1.0)[::way])
        for link in self.acting[::way]:
            weights, blocks = link.weights(with_costs=False), state.split(link.block_rows(state))
            state = torch.cat(
                [solver.solve(link.drift, z, weights, times).states[-1] for z in blocks]
            )
        return state

    def traced(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The state after all links, and ∫ ∇·v dt, (n), with the exact divergence."""
        solver, total = Solver(self.scheme, self.steps), state.new_zeros(len(state))
        for link in self.acting:
            weights, times = link.weights(), solver.grid(state)
            blocks = state.split(link.block_rows(state, with_costs=True))
            solved = [solver.solve(link.with_costs, z, weights, times) for z in blocks]
            state = torch.cat([states[-1] for states, *_ in solved])
            total = total + torch.cat([costs["divergence"] for _, costs, *_ in solved])
        return state, total

    def path(self, state: Tensor) -> list[Tensor]:
        """The state at each of the links · steps + 1 nodes."""
        solver, path = Solver(self.scheme, self.steps), [state]
        for link in self.acting:
            times, weights = solver.grid(state), link.weights(with_costs=False)
            path += solver.solve(link.drift, path[-1], weights, times, range(1, self.steps)).states
        return path + [state] * self.is_bypassed * len(self.links) * self.steps

    def base_log_prob(self, state: Tensor, training: bool = False) -> Tensor:
        """log ρ₁, or that of the density that the fields are trained to reach."""
        base = self.reference if training else self.base
        return base.log_prob(state) if base else standard_normal_log_prob(self.moving(state))

    def draw(
        self, base: Mixture | None, features: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        """z, (n, d), from a mixture or else the standard normal."""
        if base is None:
            return self.noise(torch.randn, len(features), generator)
        return base.sample(features, generator)

    def noise(
        self, law: Callable[..., Tensor], n: int, generator: torch.Generator | None
    ) -> Tensor:
        """(n, d) of float64, the same on every device for one generator."""
        place = generator.device if generator else self.device
        draws = law(n, self.dimension, generator=generator, dtype=torch.float64, device=place)
        return draws.to(self.device)

    def moving(self, state: Tensor) -> Tensor:
        """z, without the features."""
        return trailing(state, self.dimension)

    @property
    def links(self) -> list[Field]:
        return [self.field, *cast(list[Field], self.chain)]

    @property
    def acting(self) -> list[Field]:
        return [] if self.is_bypassed else self.links

    @property
    def operations(self) -> int:
        """Roughly those of one step of each field on one row."""
        weights = sum(weight.numel() for link in self.links for weight in link.parameters())
        return 2 * weights * self.scheme.stages

    @property
    def dtype(self) -> torch.dtype:
        """The type in which the flow is solved."""
        return next(self.field.parameters()).dtype

    @property
    def device(self) -> torch.device:
        return next(self.field.parameters()).device
