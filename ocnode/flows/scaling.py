"""The affine map from the user's units to those that the flow works in."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError

Method = Literal["whiten", "standardise", "none"]


def standard_normal_log_prob(z: Tensor) -> Tensor:
    """log ρ₁(z) (5.11), (n, d) → (n)."""
    return -(z.square().sum(1) + z.shape[1] * math.log(2 * math.pi)) / 2


class Scaling(nn.Module):
    """y = ((x − mean) / spread) W, the identity until it is fitted.

    With `whiten`, W is the inverse square root of the correlation matrix. The map runs in float64,
    since float32 cannot resolve a column such as Unix seconds before it is centred.
    """

    mean: Tensor
    spread: Tensor
    whitening: Tensor

    def __init__(self, dimension: int, method: Method) -> None:
        super().__init__()
        self.method = method
        self.register_buffer("mean", torch.zeros(dimension, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(dimension, dtype=torch.float64))
        self.register_buffer("whitening", torch.eye(dimension, dtype=torch.float64))

    def fit(self, rows: Tensor) -> None:
        if self.method == "none":
            return
        self.mean.copy_(rows.mean(0))
        self.spread.copy_(rows.std(0))
        if self.method == "whiten":
            variances, axes = torch.linalg.eigh(torch.atleast_2d(rows.T.corrcoef()))
            if not variances[0] > 1e-15 * variances[-1]:
                raise OcnodeError(
                    "The training rows are linearly dependent, so they have no density. "
                    "Leave out a column that follows from the others, or add rows."
                )
            self.whitening.copy_(axes * variances.rsqrt() @ axes.T)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.spread @ self.whitening

    def inverse(self, y: Tensor) -> Tensor:
        unwhitened = torch.linalg.solve(self.whitening, y.to(self.mean.dtype), left=False)
        return unwhitened * self.spread + self.mean

    def log_determinant(self) -> Tensor:
        """log |det ∂y/∂x|."""
        return self.whitening.slogdet().logabsdet - self.spread.log().sum()
