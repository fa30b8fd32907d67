"""The potential Φ, with its analytic gradient and exact Laplacian."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ocnode.errors import OcnodeError
from ocnode.nn.activation import sigma_and_tanh, tanh
from ocnode.nn.field import Field, check_network
from ocnode.numerics.precision import full_precision
from ocnode.numerics.types import Costs

MAX_LANE_WIDTH = 128


class Weights(NamedTuple):
    """The parameters, and the products of them that every evaluation would otherwise repeat.

    Each is a stack of equal matrices, one per lane. They multiply rows (z, t, 1) from the right.
    """

    opening: Tensor  # [K₀ b₀]ᵀ
    layers: list[tuple[Tensor, Tensor]]  # Kᵢᵀ, bᵢ
    w: Tensor
    last: Tensor  # h diag(w) K_M
    closing: Tensor  # K₀ᵀ
    quadratic: Tensor  # H, with ½ sᵀHs the polynomial part of Φ
    traces: list[Tensor]  # what only the Laplacian needs


class Potential(Field):
    """Φ(s) = wᵀN(s) + ½‖As‖² + bᵀs + c on space-time s = (z, t), and the field v = −∇Φ (5.28).

    N is the ResNet (5.29):  a₀ = σ(K₀s + b₀),  aᵢ = aᵢ₋₁ + hσ(Kᵢaᵢ₋₁ + bᵢ),  h = 1/M.

    Arguments:
        dimension: d, that of z.
        width: m, that of the hidden layers.
        depth: M, the number of residual layers.
        rank: The most rows that A has; it never has more than d + 1.
        gain: Scales the initial w and A. The thesis uses 1; near 0 the flow starts as the identity.
    """

    def __init__(
        self, dimension: int, width: int = 64, depth: int = 1, rank: int = 10, gain: float = 1.0
    ) -> None:
        super().__init__()
        check_network(dimension, width, depth)
        if rank < 1:
            raise OcnodeError("The potential's rank must be positive.")
        self.opening = nn.Linear(dimension + 1, width)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.w = nn.Parameter(torch.full((width,), float(gain)))
        self.A = nn.Parameter(torch.empty(min(rank, dimension + 1), dimension + 1))
        self.b = nn.Parameter(torch.zeros(dimension + 1))
        self.c = nn.Parameter(torch.zeros(1))
        nn.init.xavier_uniform_(self.A, gain)

    def weights(self, with_costs: bool = True) -> Weights:
        K0, A, b = self.opening.weight, self.A, self.b
        layers = [(cast(nn.Linear, layer).weight.T, layer.bias) for layer in self.layers]
        with full_precision(A):
            gram = A.T @ A
        traces = []
        if with_costs:
            E = K0[:, self.held : -1]
            # With this, K₁ times the first layer's Jacobian is one product for the whole batch.
            first_jacobian = (E[:, :, None] * layers[0][0].contiguous()[:, None]).flatten(1)
            traces = [first_jacobian, E.square().sum(1), gram.diagonal()[self.held : -1].sum()]
        weights = Weights(
            opening=torch.cat([K0.T, self.opening.bias[None]]),
            layers=layers,  # type: ignore[arg-type]
            w=self.w,
            last=self.w[:, None] * layers[-1][0].T / len(layers),
            closing=K0.T,
            quadratic=torch.cat(
                [torch.cat([gram, b[None]]), torch.cat([b, 2 * self.c])[:, None]], 1
            ),
            traces=traces,
        )
        lanes = lane_count(self.w)
        return pytree.tree_map(
            lambda x: torch.atleast_2d(x).expand(lanes, -1, -1).contiguous(), weights
        )

    def forward(self, t: Tensor | float, z: Tensor) -> Tensor:
        """v = −∇Φ, (n, d), at a scalar time or one per row."""
        return self.velocity(_as_time(t, z), z, self.weights(with_costs=False))[0]

    def value(self, t: Tensor | float, z: Tensor, weights: Weights | None = None) -> Tensor:
        """Φ, (n)."""
        s, weights = _in_lanes(_as_time(t, z), z, weights or self.weights(with_costs=False))
        features, _ = sigma_and_tanh(s.bmm(weights.opening))
        for K, bias in weights.layers:
            features = features + sigma_and_tanh(features.bmm(K) + bias)[0] / len(weights.layers)
        polynomial = (s.bmm(weights.quadratic) * s).sum(-1) / 2
        return ((features * weights.w).sum(-1) + polynomial).flatten()

    def derivatives(self, t: Tensor | float, z: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient in space-time, (n, d + 1) with time last, and the spatial ΔΦ, (n)."""
        return _derivatives(_as_time(t, z), z, self.weights(), self.held)

    def gradient(self, t: Tensor, z: Tensor, weights: Weights) -> Tensor:
        """The gradient in space-time, (n, d + 1) with time last."""
        return _gradient(*_in_lanes(t, z, weights))[0]

    def velocity(self, t: Tensor, z: Tensor, weights: Weights) -> tuple[Tensor, Costs]:
        return -self.gradient(t, z, weights)[:, :-1], {}

    def with_penalties(self, t: Tensor, z: Tensor, weights: Weights) -> tuple[Tensor, Costs]:
        return self._penalised(self.gradient(t, z, weights))

    def with_costs(self, t: Tensor, z: Tensor, weights: Weights) -> tuple[Tensor, Costs]:
        with full_precision(z):
            gradient, laplacian = _derivatives(t, z, weights, self.held)
        velocity, penalties = self._penalised(gradient)
        return velocity, {"divergence": -laplacian, **penalties}

    def _penalised(self, gradient: Tensor) -> tuple[Tensor, Costs]:
        """Adds `hjb`, the residual |∂ₜΦ − ½‖∇Φ‖²| (5.26)."""
        velocity = -self.hold(gradient[:, :-1])
        transport = velocity.square().sum(1) / 2
        return velocity, {"transport": transport, "hjb": (gradient[:, -1] - transport).abs()}


def lane_count(w: Tensor) -> int:
    """Into how many groups the rows are cut.

    The gradient of a narrow matrix is a long sum over rows. With a lane for each thread, every core
    sums the rows that its own cache holds.
    """
    return torch.get_num_threads() if w.is_cpu and len(w) <= MAX_LANE_WIDTH else 1


def _as_time(t: Tensor | float, z: Tensor) -> Tensor:
    return torch.as_tensor(t, dtype=z.dtype, device=z.device).reshape(-1, 1)


def _in_lanes(t: Tensor, z: Tensor, weights: Weights) -> tuple[Tensor, Weights]:
    """s = (z, t, 1) as (lanes, n / lanes, d + 2). The constant saves a pass for each bias."""
    n = z.shape[0]  # unlike len(z), it stays symbolic in an export
    if torch.compiler.is_exporting() or n % len(weights.w):
        weights = pytree.tree_map(lambda x: x[:1], weights)
    s = torch.cat([z, t.expand(n, 1), z.new_ones(n, 1)], dim=1)
    return s.view(len(weights.w), n // len(weights.w), s.shape[1]), weights


def _gradient(s: Tensor, weights: Weights) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """∇Φ (5.30), with each layer's slope σ′ and the co-state vᵢ₊₁ of its output (5.31)."""
    *inner, (K, bias) = weights.layers
    h = 1 / len(weights.layers)
    features, slope = sigma_and_tanh(s.bmm(weights.opening))
    slopes = [slope]
    for Ki, bi in inner:
        change, slope = sigma_and_tanh(features.bmm(Ki) + bi)
        features = features.add(change, alpha=h)
        slopes.append(slope)
    slopes.append(tanh(features.bmm(K) + bias))

    costates = [slopes[-1].bmm(weights.last) + weights.w, weights.w]
    for (Ki, _), slope in zip(inner[::-1], slopes[-2:0:-1], strict=True):
        costates.insert(0, costates[0].add((slope * costates[0]).bmm(Ki.mT), alpha=h))
    # Unlike bmm, mm lays out the backward pass of so narrow a product well.
    network = (slopes[0] * costates[0]).flatten(0, 1).mm(weights.closing[0].T)
    return network + s.bmm(weights.quadratic).flatten(0, 1)[:, :-1], slopes, costates


def _derivatives(t: Tensor, z: Tensor, weights: Weights, held: int) -> tuple[Tensor, Tensor]:
    """∇Φ, and ΔΦ = tr AᵀA + t₀ + h Σ tᵢ with tᵢ = (σ″ ⊙ vᵢ₊₁)ᵀ (KᵢJᵢ₋₁)² 1 (5.32)–(5.35)."""
    s, weights = _in_lanes(t, z, weights)
    gradient, slopes, costates = _gradient(s, weights)
    first_jacobian, row_norms, polynomial = weights.traces
    h, shape = 1 / len(weights.layers), (z.shape[1] - held, weights.w.shape[-1])
    curvatures = [(1 - slope * slope) * v for slope, v in zip(slopes, costates, strict=True)]

    # Jacobians are (lanes, rows, d, m). That of the first layer is only formed for deeper ones.
    stretched = slopes[0].bmm(first_jacobian).unflatten(-1, shape)
    per_unit = curvatures[0] * row_norms + h * curvatures[1] * (stretched * stretched).sum(-2)
    for i, (K, _) in enumerate(weights.layers[1:], start=1):
        if i == 1:
            jacobian = slopes[0][:, :, None] * weights.closing[:, None, held:-1]
        jacobian = jacobian + h * slopes[i][:, :, None] * stretched
        stretched = jacobian.flatten(1, 2).bmm(K).view_as(jacobian)
        per_unit = per_unit + h * curvatures[i + 1] * (stretched * stretched).sum(-2)
    return gradient, (per_unit.sum(-1) + polynomial[..., 0]).flatten()
