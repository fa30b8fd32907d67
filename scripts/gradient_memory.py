"""Peak memory of one gradient by each method, at 10 and 100 steps, against theory.

python scripts/gradient_memory.py
"""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ocnode import integrate
from ocnode.numerics import RK4, Adjoint, Backprop, GradientMethod, Recompute, Reversible, Scheme

WIDTH, STEPS = 64, (10, 100)
SAVED = 2  # by one call of the field, in states: its input and its hidden layer
THEORY = {Backprop: SAVED * RK4.stages, Recompute: 1, Adjoint: 0}  # states stored for each step


class Allocations(TorchDispatchMode):
    """Follows the bytes in all tensors that are made while it is active."""

    def __init__(self) -> None:
        super().__init__()
        self.live: dict[int, int] = {}
        self.total = self.peak = 0

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        for storage in (x.untyped_storage() for x in tree_leaves(result) if isinstance(x, Tensor)):
            if id(storage) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                self.total += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage))
        self.peak = max(self.peak, self.total)
        return result

    def _release(self, key: int) -> None:
        self.total -= self.live.pop(key)


def field(t: Tensor, z: Tensor, inner: Tensor, outer: Tensor) -> Tensor:
    return (z @ inner).tanh() @ outer


def peak(
    method: GradientMethod, steps: int, rows: int = 4096, scheme: Scheme | None = None
) -> float:
    """The most memory that a solve and its gradient hold at once, in states."""
    z0 = torch.randn(rows, WIDTH)
    weights = [(torch.randn(WIDTH, WIDTH) / WIDTH).requires_grad_() for _ in range(2)]
    with Allocations() as allocations:
        states = integrate(
            field, z0, [0, 1], args=weights, steps=steps, scheme=scheme, gradient=method
        )
        states[-1].sum().backward()
    return allocations.peak / z0.nbytes


def main() -> None:
    few, many = STEPS
    print(f"| Method | {few} steps, MiB | {many} steps, MiB | For each step | In theory |")
    print("|---|--:|--:|--:|--:|")
    for method, expected in THEORY.items():
        low, high = (peak(method(), steps) for steps in STEPS)  # a state takes 1 MiB
        growth = (high - low) / (many - few)
        print(f"| `{method.__name__}` | {low:.1f} | {high:.1f} | {growth:.2f} | {expected} |")
    low, high = (peak(Recompute(), steps, scheme=Reversible()) for steps in (few, 1000))
    print(f"\n`Reversible` with `Recompute`: {low:.1f} MiB at {few} steps, {high:.1f} at 1000.")


if __name__ == "__main__":
    main()
