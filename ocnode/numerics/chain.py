"""Ranks that each hold one stretch of time, and hand states to their neighbours."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as ranks
from torch import Tensor

_shared = ContextVar("shared", default=False)


@contextmanager
def layers_across_ranks(enabled: bool = True) -> Iterator[None]:
    """Within this, layer-parallel solves are divided among the ranks of `torch.distributed`.

    All ranks must make the same solves of the same batch. Each gets the whole gradient.
    """
    token = _shared.set(enabled and ranks.is_initialized())
    try:
        yield
    finally:
        _shared.reset(token)


@dataclass(frozen=True)
class Chain:
    """This rank's place among `size`, and the `way`, ±1, in which states are handed on."""

    rank: int = 0
    size: int = 1
    way: int = 1

    @classmethod
    def current(cls) -> Chain:
        return cls(ranks.get_rank(), ranks.get_world_size()) if _shared.get() else cls()

    def has(self, offset: int) -> bool:
        """Whether there is a rank before (−1) or after (1) this one."""
        return 0 <= self.rank + offset * self.way < self.size

    def receive(self, state: Tensor) -> None:
        """Replace `state` by what the rank before sends, if there is one."""
        if self.has(-1):
            ranks.recv(state, self.rank - self.way)

    def send(self, state: Tensor) -> None:
        if self.has(1):
            ranks.send(state, self.rank + self.way)

    def exchange(self, states: Tensor) -> None:
        """Each rank's last state becomes the first of the next."""
        self.receive(states[0])
        self.send(states[-1])

    def total(self, x: Tensor) -> Tensor:
        """The sum over ranks, for a loss that they all compute alike."""
        return _Total.apply(x) if self.size > 1 else x

    def divided(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Inputs that all ranks have, and of whose gradient each will find a part."""
        if self.size == 1:
            return inputs
        tied = iter(_Divided.apply(*(x for x in inputs if x.requires_grad)))
        return tuple(next(tied) if x.requires_grad else x for x in inputs)


def _summed(x: Tensor) -> Tensor:
    ranks.all_reduce(x := x.clone(memory_format=torch.contiguous_format))
    return x


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return _summed(x)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Tensor:
        return cotangent


class _Divided(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Any:
        return tuple(x.view_as(x) for x in inputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        return tuple(map(_summed, cotangents))
