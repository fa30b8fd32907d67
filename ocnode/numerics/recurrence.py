"""The equations of all steps as one system (3.27), and the passes that iterations make over it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ocnode.numerics.chain import Chain


@dataclass
class Recurrence:
    """uᵢ₊₁ = Φ(nᵢ, nᵢ₊₁, uᵢ) + gᵢ, on this rank's stretch of a grid.

    Attributes:
        carry: Φ, for a batch of steps, each given by the numbers of its nodes on the finest grid.
        nodes: n, (k + 1).
        states: u, (k + 1, *), changed in place. The first is given, or comes from the rank before.
        forcing: g, (k, *).
        length: About k, and the same on all ranks, so that they decide alike.
    """

    carry: Callable[[Tensor, Tensor, Tensor], Tensor]
    nodes: Tensor
    states: Tensor
    forcing: Tensor
    chain: Chain
    length: int

    def every(self, stride: int, end: int | None = None) -> Tensor:
        """Places so far apart, from 0 up to and with the end."""
        end = len(self.forcing) if end is None else end
        return torch.arange(0, end + stride, stride, device=self.nodes.device).clamp(max=end)

    def coarsened(self, places: Tensor, factor: int) -> Recurrence:
        """The same on fewer nodes, with the forcing of each long step added up."""
        owners = torch.bucketize(self.every(1, int(places[-1]))[:-1], places[1:], right=True)
        forcing = self.forcing.new_zeros(len(places) - 1, *self.forcing.shape[1:])
        forcing.index_add_(0, owners, self.forcing[: len(owners)])
        nodes, states, length = self.nodes[places], self.states[places], -(-self.length // factor)
        return replace(self, nodes=nodes, states=states, forcing=forcing, length=length)

    def stepped(self, places: Tensor) -> Tensor:
        """Φ of the states at these places."""
        return self.carry(self.nodes[places], self.nodes[places + 1], self.states[places])

    def sweep(self, places: Tensor, arrives: bool = True) -> None:
        """Step from all places at once towards the next, and onto it if the sweep `arrives`."""
        at, ends = places[:-1], places[1:] - int(not arrives)
        while len(at := at[going := at < ends]):
            self.states[at + 1] = self.stepped(at) + self.forcing[at]
            at, ends = at + 1, ends[going]

    def solve(self) -> None:
        """One step after another, and one rank after another."""
        self.chain.receive(self.states[0])
        self.sweep(self.every(max(len(self.forcing), 1)))
        self.chain.send(self.states[-1])

    def relative(self, change: Tensor) -> float:
        """Its root mean square over that of the states, on all ranks together."""
        sizes = torch.stack([x.abs().square().mean() for x in (change, self.states)])
        miss, size = self.chain.total(sizes).tolist()
        return (miss / (size or 1)) ** 0.5 if size < torch.inf else torch.inf
