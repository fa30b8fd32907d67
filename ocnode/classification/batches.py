"""A batch's mean loss, for images and for several cubes of each scan."""

from collections.abc import Callable
from math import ceil

import torch
from torch import Tensor

from ocnode.classification.classifier import Classifier
from ocnode.classification.cubes import soft_maximum
from ocnode.numerics import Recompute, Solver
from ocnode.numerics.blocks import blockwise_mean
from ocnode.numerics.types import Args, Costs

PARTS = 4


def batch_mean(
    loss: Callable[[Tensor, Tensor], Tensor],
    model: Classifier,
    solver: Solver,
    images: Tensor,
    labels: Tensor,
) -> Tensor:
    """The mean of `loss(logits, labels)` over images (n, *shape) or cubes (n, count, *shape).

    Recomputation spares only the ODEs' stages. So it also takes the batch in parts, each
    differentiated at once, unless batch normalisation ties the samples together.
    """
    axes = 1 + len(model.shape)

    def terms(weights: Args, images: Tensor, labels: Tensor) -> Costs:
        logits = torch.func.functional_call(model, weights, (images.flatten(0, -axes), solver))
        if images.ndim > axes:
            logits = soft_maximum(logits.unflatten(0, images.shape[:2]))
        return {"loss": loss(logits, labels)}

    is_parted = isinstance(solver.gradient, Recompute) and model.normalisation != "batch"
    block = ceil(len(images) / PARTS) if is_parted else len(images)
    return blockwise_mean(terms, dict(model.named_parameters()), (images, labels), block)["loss"]
