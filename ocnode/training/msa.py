"""Optimisers that maximise the Hamiltonian, by the method of successive approximations (3.3.1)."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch import Tensor

from ocnode.numerics.hamiltonian import Hamiltonians

MAX_ITERATIONS = 1000
ZERO_BAND = 0.7  # of the mean size; smaller initial weights start at 0


class Successive(torch.optim.Adam):
    """An optimiser that says how far a batch was from the maximum principle (3.5).

    Attributes:
        residual: By how much its last step raised the mean Hamiltonian, summed over the layers.
    """

    residual: Tensor

    def __init__(self, params: Iterable[Any], lr: float) -> None:
        super().__init__(params, lr, betas=(0.9, 0.99), fused=True)

    def _trained(self) -> list[Any]:
        return [p for group in self.param_groups for p in group["params"] if p.grad is not None]


class MSA(Successive):
    """Solves for the states and co-states once, and then raises each layer's Hamiltonian (3.16).

    The first iteration follows the gradient of backpropagation (3.20). Each of the others calls
    the closure again, whose solves must use `hamiltonians` as their gradient method.

    Args:
        lr: That of one iteration.
        iterations: Those of the maximisation, for each batch.
        penalty: ρ of the extended form, on changes to the states and co-states. 0 is basic MSA.
        ascent: The rule for an iteration. Adam keeps its moments from batch to batch.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 2e-3,
        iterations: int = 2,
        penalty: float = 0.01,
        ascent: Literal["adam", "gradient"] = "adam",
    ) -> None:
        if not 1 <= iterations <= MAX_ITERATIONS or not 0 <= penalty < torch.inf:
            raise ValueError(f"iterations must be 1 to {MAX_ITERATIONS}, and penalty at least 0.")
        super().__init__(params, lr)
        self.iterations, self.ascent = iterations, ascent
        self.hamiltonians = Hamiltonians(penalty)

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        evaluate = torch.enable_grad()(closure)
        self.hamiltonians.release(record=self.iterations > 1)
        try:
            loss, weights = evaluate(), self._trained()
            slope, self.residual = joined(p.grad for p in weights), weights[0].new_zeros(())
            for left in reversed(range(self.iterations)):
                before, earlier = joined(weights), slope
                self._ascend()
                if left:
                    self.hamiltonians.hold()
                    evaluate()
                    slope = joined(p.grad for p in weights)
                self.residual += (earlier + slope) @ (before - joined(weights)) / 2
        finally:
            self.hamiltonians.release()
        return loss

    @torch.no_grad()
    def _ascend(self) -> None:
        if self.ascent == "adam":
            return super().step()
        for group in self.param_groups:
            for weight in (p for p in group["params"] if p.grad is not None):
                weight.sub_(weight.grad, alpha=group["lr"])
        return None


class QuantisedMSA(Successive):
    """Keeps each matrix and kernel at s · {−1, 0, 1} or s · {−1, 1} (Li and Hao, 2018).

    The Hamiltonian of a linear layer is linear in its weights, with a slope M that is the mean of
    co-state times state, here also over recent batches. So each entry has its own maximum,

        q ← argmax  M q − λ q² − ρ (q − q_before)².

    ρ is a share of the largest |M| among the entries that would move. There are no real-valued
    copies of the weights. Each scale s follows the sign of its slope, and Adam trains the rest.

    Args:
        lr: That of the scales and of Adam. As the schedule lowers it, the memory grows, and the
            threshold rises towards 1.
        levels: 3 or 2.
        threshold: The share of that largest |M| which an entry needs to move to the next level.
        memory: The batches that M averages at the highest rate.
        sparsity: λ, as a share of ρ.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.01,
        levels: Literal[2, 3] = 3,
        threshold: float = 0.5,
        memory: float = 100.0,
        sparsity: float = 0.0,
    ) -> None:
        if not (0 < threshold < 1 and memory >= 1 and 0 <= sparsity < 1 and lr > 0):
            raise ValueError("threshold must be in (0, 1), sparsity in [0, 1), memory at least 1.")
        super().__init__(params, lr)
        self.levels, self.threshold, self.sparsity = levels, threshold, sparsity
        self.memory = memory

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure and torch.enable_grad()(closure)()
        self.residual = self._trained()[0].new_zeros(())
        with torch.no_grad():
            for weight in self._trained():
                # A matrix that starts at 0 has no scale.
                is_matrix = weight.ndim > 1 and min(weight.shape[:2]) > 1
                if not self.state[weight] and is_matrix and weight.any():
                    self._quantise(weight)
                if "slope" in self.state[weight]:
                    self._maximise(weight, self.param_groups[0]["lr"])
                    weight.grad = None  # Adam passes over it
        super().step()
        return loss

    def _quantise(self, weight: Any) -> None:
        is_kept = weight.abs() >= ZERO_BAND * weight.abs().mean() * (self.levels == 3)
        weight.copy_(is_kept * (1 - 2 * (weight < 0)) * weight[is_kept].abs().mean())
        self.state[weight].update(slope=torch.zeros_like(weight), step=torch.zeros(()))

    def _maximise(self, weight: Any, rate: float) -> None:
        heat = min(rate / self.defaults["lr"], 1)
        M = self.state[weight]["slope"].lerp_(-weight.grad, heat / self.memory)
        scale, q, way = weight.abs().max(), weight.sign(), M.sign()
        self.residual += scale * (M * (way - q)).sum()
        wish = M.abs() * (way != q)
        if self.sparsity:  # from one level to the next, λq² changes by ±λ
            wish /= 1 + self.sparsity * (1 - 2 * q.abs())
        moves = wish > (1 - heat * (1 - self.threshold)) * wish.max()
        M *= ~moves  # it was the slope at another level
        scale = scale * (-rate * (weight.grad * q).sum().sign()).exp()
        weight.copy_((q + (4 - self.levels) * way * moves) * scale)


def joined(tensors: Iterable[Any]) -> Tensor:
    """All entries as one vector, outside the graph."""
    return torch.cat([x.detach().flatten() for x in tensors])
