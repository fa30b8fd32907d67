"""The map from the user's units to those that the flow works in."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError

Method = Literal["unskew", "whiten", "standardise", "none"]

FITTED_ROWS = 100_000


def standard_normal_log_prob(z: Tensor) -> Tensor:
    """log ρ₁(z) (5.11), (n, d) → (n)."""
    return -(z.square().sum(1) + z.shape[1] * math.log(2 * math.pi)) / 2


class Scaling(nn.Module):
    """y = ((g(x) − mean) / spread) W, the identity until it is fitted.

    With `whiten`, W is the inverse square root of the correlation matrix. `unskew` also draws in
    each column's long tail by g(x) = asinh((x − origin) / knee), from the end of the short one,
    where that suits a Gaussian better. The map runs in float64, since float32 cannot resolve a
    column such as Unix seconds before it is centred.
    """

    origin: Tensor
    knee: Tensor  # 0 where g is the identity
    mean: Tensor
    spread: Tensor
    whitening: Tensor

    def __init__(self, dimension: int, method: Method) -> None:
        super().__init__()
        self.method = method
        for name in ("origin", "knee", "mean"):
            self.register_buffer(name, torch.zeros(dimension, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(dimension, dtype=torch.float64))
        self.register_buffer("whitening", torch.eye(dimension, dtype=torch.float64))

    def fit(self, rows: Tensor) -> None:
        self.knee.zero_()
        if self.method == "unskew":
            self._fit_knees(rows[:: len(rows) // FITTED_ROWS + 1])
        if self.method != "none":
            self._fit_linear(rows)

    def _fit_knees(self, rows: Tensor) -> None:
        """Bend the skewed columns, all columns or none: bending can break a linear relation."""
        spread = rows.std(0)
        skew = ((rows - rows.mean(0)) / spread).pow(3).mean(0)
        self.origin.copy_(torch.where(skew > -0.5, rows.amin(0), rows.amax(0)))

        def likelihood(knee: Tensor) -> float:
            self.knee.copy_(knee)
            self._fit_linear(rows)
            return self.log_determinant(rows).mean().item()  # the Gaussian's part is constant

        choices = [0 * spread, (skew.abs() > 0.5) * spread / 2, spread / 2]
        self.knee.copy_(max(choices, key=likelihood))

    def _fit_linear(self, rows: Tensor) -> None:
        rows = self._bent(rows)
        self.mean.copy_(rows.mean(0))
        self.spread.copy_(rows.std(0))
        if self.method != "standardise":
            variances, axes = torch.linalg.eigh(torch.atleast_2d(rows.T.corrcoef()))
            if not variances[0] > 1e-15 * variances[-1]:
                raise OcnodeError(
                    "The training rows are linearly dependent, so they have no density. "
                    "Leave out a column that follows from the others, or add rows."
                )
            self.whitening.copy_(axes * variances.rsqrt() @ axes.T)

    def forward(self, x: Tensor) -> Tensor:
        return (self._bent(x) - self.mean) / self.spread @ self.whitening

    def inverse(self, y: Tensor) -> Tensor:
        unwhitened = torch.linalg.solve(self.whitening, y.to(self.mean.dtype), left=False)
        bent, is_bent = unwhitened * self.spread + self.mean, self.knee > 0
        return torch.where(is_bent, self.origin + self.knee * (bent * is_bent).sinh(), bent)

    def log_determinant(self, x: Tensor) -> Tensor:
        """log |det ∂y/∂x|, (n, d) → (n)."""
        stretch = torch.where(self.knee > 0, x - self.origin, 1).hypot(self.knee)
        return self.whitening.slogdet().logabsdet - (stretch * self.spread).log().sum(1)

    def _bent(self, x: Tensor) -> Tensor:
        is_bent = self.knee > 0
        return torch.where(is_bent, ((x - self.origin) / self.knee.where(is_bent, 1)).asinh(), x)
