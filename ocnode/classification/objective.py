"""The α-weighted focal loss, and the regularisers of the weights (4.5)."""

import torch
from torch import Tensor

from ocnode.classification.batches import batch_mean
from ocnode.classification.classifier import Classifier
from ocnode.errors import OcnodeError
from ocnode.numerics import Solver
from ocnode.numerics.types import Costs


class FocalLoss:
    """G + λ₁ ½∫‖θ‖² dt + λ₂ ½∫‖dθ/dt‖² dt, where G = −α_y (1 − f_y)^γ log f_y (4.3).

    Args:
        gamma: γ. At 0, and unbalanced, G is the cross-entropy.
        balanced: Whether α_y is the number of training samples over that in class y (4.4), or 1.
        size_weight: λ₁. Weights outside the ODEs add ½‖θ‖²; normalisations add nothing.
        change_weight: λ₂.
    """

    def __init__(
        self,
        gamma: float = 2.0,
        balanced: bool = True,
        size_weight: float = 1e-5,
        change_weight: float = 1e-5,
    ) -> None:
        if not all(0 <= value < torch.inf for value in (gamma, size_weight, change_weight)):
            raise OcnodeError("model.loss.gamma and the loss's weights must be at least 0.")
        self.gamma, self.balanced = gamma, balanced
        self.size_weight, self.change_weight = size_weight, change_weight

    def __call__(
        self, model: Classifier, solver: Solver, images: Tensor, labels: Tensor, counts: Tensor
    ) -> Costs:
        """The batch means of `loss` and of its unweighted terms, given each class's count."""
        focal = batch_mean(lambda x, y: self.focal(x, y, counts), model, solver, images, labels)
        size, change = regularisers(model)
        loss = focal + self.size_weight * size + self.change_weight * change
        return {"loss": loss, "focal": focal, "size": size, "change": change}

    def focal(self, logits: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
        """G, (n), of logits (n, classes)."""
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        log_f = logits.log_softmax(1).gather(1, labels[:, None])[:, 0]
        # For γ < 1, the power has no derivative at 0.
        miss = (-log_f.expm1()).clamp(min=torch.finfo(log_f.dtype).tiny)
        counts = counts.to(log_f)
        alpha = counts.sum() / counts[labels] if self.balanced else 1
        return -log_f * alpha * miss**self.gamma


def regularisers(model: Classifier) -> tuple[Tensor, Tensor]:
    """The size of the model's weights, and their change in time."""
    size = change = model.mean.new_zeros(())
    for name, weight in model.named_parameters():
        if not name.startswith("blocks.") and "normalisation" not in name:
            size = size + weight.square().sum() / 2
    for block in model.odes:
        for name, nodes in block.weights().items():
            change = change + block.change(nodes)
            if "normalisation" not in name:
                size = size + block.size(nodes)
    return size, change
