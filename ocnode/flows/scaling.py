"""The map from the user's units to those that the flow works in."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

Method = Literal["unskew", "whiten", "standardise", "none"]

KNEE_FLOATS = 2**20
WILD = 4.0  # a standard deviation of this many interquartile ranges is owed to outliers


def standard_normal_log_prob(z: Tensor) -> Tensor:
    """log ρ₁(z) (5.11), (n, d) → (n)."""
    return -(z.square().sum(1) + z.shape[1] * math.log(2 * math.pi)) / 2


def representative(rows: Tensor, floats: int) -> Tensor:
    """All rows, or evenly spaced ones of about that many floats and each column's extremes."""
    stride = len(rows) // max(floats // rows.shape[1], 32 * rows.shape[1]) + 1
    if stride == 1:
        return rows
    return torch.cat([rows[::stride], rows[torch.cat([rows.argmin(0), rows.argmax(0)]).unique()]])


class Scaling(nn.Module):
    """y = ((g(x) − mean − cB) / spread) W, the identity until it is fitted.

    B regresses on the features c of a context. With `whiten`, W is the inverse square root of the
    correlation matrix. `unskew` also draws in long tails by g(x) = asinh((x − origin) / knee),
    where that suits a Gaussian better: from the end of a column's short tail, or from its median
    if outliers set its spread. The map runs in float64, since float32 cannot resolve a column
    such as Unix seconds before it is centred.
    """

    origin: Tensor
    knee: Tensor  # 0 where g is the identity
    mean: Tensor
    slopes: Tensor
    spread: Tensor
    whitening: Tensor

    def __init__(self, dimension: int, method: Method, features: int = 0) -> None:
        super().__init__()
        self.method = method
        for name in ("origin", "knee", "mean"):
            self.register_buffer(name, torch.zeros(dimension, dtype=torch.float64))
        self.register_buffer("slopes", self.mean.new_zeros(features, dimension), bool(features))
        self.register_buffer("spread", torch.ones(dimension, dtype=torch.float64))
        self.register_buffer("whitening", torch.eye(dimension, dtype=torch.float64))

    def fit(self, x: Tensor, features: Tensor) -> bool:
        """Whether the columns were independent, to float64's precision."""
        self.knee.zero_()
        if self.method == "unskew":
            both = representative(torch.cat([x, features], 1), KNEE_FLOATS)
            self._fit_knees(*both.split([x.shape[1], features.shape[1]], 1))
        return self.method == "none" or self._fit_linear(x, features)

    def _fit_knees(self, x: Tensor, features: Tensor) -> None:
        """Bend the skewed columns, all columns or none: bending can break a linear relation."""
        spread = x.std(0)
        skew = ((x - x.mean(0)) / spread).pow(3).mean(0)
        ends = torch.where(skew > -0.5, x.amin(0), x.amax(0))
        low, median, high = x.sort(0).values[[len(x) // 4, len(x) // 2, 3 * len(x) // 4]]
        is_wild = (spread > WILD * (high - low)) & (high > low)

        def likelihood(choice: tuple[Tensor, Tensor]) -> float:
            self.origin.copy_(choice[0])
            self.knee.copy_(choice[1])
            if not self._fit_linear(x, features):
                return -math.inf
            return self.log_determinant(x).mean().item()  # the Gaussian's part is constant

        choices = [(ends, k) for k in (0 * spread, (skew.abs() > 0.5) * spread / 2, spread / 2)]
        if is_wild.any():
            choices += [
                (median.where(is_wild, ends), (high - low).where(is_wild, k)) for _, k in choices
            ]
        elif likelihood(choices[0]) == -math.inf:
            return  # bending would hide that the columns are dependent
        likelihood(max(choices, key=likelihood))

    def _fit_linear(self, x: Tensor, features: Tensor) -> bool:
        x = self._bent(x)
        before = x.std(0)
        if features.shape[1]:
            centred = features - features.mean(0)
            # The features of a category sum to one, so their Gram matrix is singular.
            inverse = torch.linalg.pinv(centred.T @ centred, hermitian=True, rtol=1e-10)
            self.slopes.copy_(inverse @ (centred.T @ (x - x.mean(0))))
            x = x - features @ self.slopes
        self.mean.copy_(x.mean(0))
        self.spread.copy_(x.std(0))
        if not (self.spread > 1e-7 * before).all():
            return False
        if self.method == "standardise":
            return True
        variances, axes = torch.linalg.eigh(torch.atleast_2d(x.T.corrcoef()))
        floor = 1e-15 * variances[-1]
        self.whitening.copy_(axes * variances.clamp(min=floor).rsqrt() @ axes.T)
        return bool(variances[0] > floor)

    def forward(self, x: Tensor, features: Tensor | None = None) -> Tensor:
        return (self._bent(x) - self._centre(features)) / self.spread @ self.whitening

    def inverse(self, y: Tensor, features: Tensor | None = None) -> Tensor:
        unwhitened = torch.linalg.solve(self.whitening, y.to(self.mean.dtype), left=False)
        bent, is_bent = unwhitened * self.spread + self._centre(features), self.knee > 0
        return torch.where(is_bent, self.origin + self.knee * (bent * is_bent).sinh(), bent)

    def _centre(self, features: Tensor | None) -> Tensor:
        return self.mean if features is None else torch.addmm(self.mean, features, self.slopes)

    def log_determinant(self, x: Tensor) -> Tensor:
        """log |det ∂y/∂x|, (n, d) → (n)."""
        stretch = torch.where(self.knee > 0, x - self.origin, 1).hypot(self.knee)
        return self.whitening.slogdet().logabsdet - (stretch * self.spread).log().sum(1)

    def _bent(self, x: Tensor) -> Tensor:
        is_bent = self.knee > 0
        return torch.where(is_bent, ((x - self.origin) / self.knee.where(is_bent, 1)).asinh(), x)
