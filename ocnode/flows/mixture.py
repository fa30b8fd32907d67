"""A mixture of Student's t distributions, to which a flow may carry the data."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ocnode.numerics.precision import full_precision

BLOCK_FLOATS = 2**19
DRAW_FLOATS = 2**23


class Components(NamedTuple):
    """Weights (K), means (K, D), upper triangular whitenings U (K, D, D) and freedoms ν (K)."""

    weight: Tensor
    mean: Tensor
    whitening: Tensor
    freedom: Tensor

    def to(self, *place: Any) -> Components:
        return Components(*(part.to(*place) for part in self))

    def leading(self, count: int) -> Components:
        """The marginal of the first coordinates, which U's triangle makes its leading block."""
        return self._replace(mean=self.mean[:, :count], whitening=self.whitening[:, :count, :count])

    def residuals(self, x: Tensor) -> Tensor:
        """eₖ = (x − μₖ) Uₖ, (n, D) → (n, K, D)."""
        offsets = (self.mean[:, None] @ self.whitening).flatten()
        side_by_side = self.whitening.transpose(0, 1).flatten(1)
        return torch.addmm(-offsets, x, side_by_side).view(len(x), *self.mean.shape)

    def squares(self, x: Tensor) -> Tensor:
        """‖eₖ‖², (n, D) → (n, K)."""
        return torch.cat([self.residuals(y).norm(dim=2).square() for y in self.blocks(x)])

    def log_terms(self, squares: Tensor) -> Tensor:
        """log πₖ tₖ(x), from ‖eₖ‖², both (n, K)."""
        volume = self.whitening.diagonal(dim1=1, dim2=2).log().sum(1)
        return self.weight.log() + volume + log_student(squares, self.freedom, self.mean.shape[1])

    def log_prob(self, x: Tensor) -> Tensor:
        """log Σₖ πₖ tₖ(x), (n, D) → (n)."""
        terms = (self.log_terms(self.squares(block)) for block in self.blocks(x, per_component=1))
        return torch.cat([term.logsumexp(1) for term in terms])

    def blocks(self, x: Tensor, per_component: int | None = None) -> tuple[Tensor, ...]:
        """Rows of x, so few that D floats for each component stay in a CPU's cache."""
        floats = BLOCK_FLOATS if x.is_cpu else 2**8 * BLOCK_FLOATS
        row = len(self.weight) * (per_component or x.shape[1] or 1)
        return x.split(max(floats // row, 128))

    @classmethod
    def single(cls, dimension: int) -> Components:
        """One component, close to the standard normal."""
        one, eye = torch.ones(1, dtype=torch.float64), torch.eye(dimension, dtype=torch.float64)
        return cls(one, one.new_zeros(1, dimension), eye[None], 30 * one)


class Mixture(nn.Module):
    """ρ₁(z | c) = p(c, z) / p(c), where p = Σₖ πₖ t(· ; μₖ, (UₖUₖᵀ)⁻¹, νₖ).

    A state is (c, z), with z its last d entries. Components of d dimensions ignore the context c.
    """

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension
        for name, part in Components.single(dimension)._asdict().items():
            self.register_buffer(name, part)
        self.register_load_state_dict_pre_hook(_take_saved_shapes)

    @property
    def components(self) -> Components:
        return Components(*map(self.get_buffer, Components._fields))

    def assign(self, components: Components) -> None:
        for name, part in components._asdict().items():
            setattr(self, name, part.to(self.get_buffer(name), copy=True))

    def log_prob(self, state: Tensor) -> Tensor:
        """log ρ₁(z | c), (n, k + d) → (n)."""
        with full_precision(state):
            return conditional_log_prob(self.components.to(state), state, self.dimension)

    def sample(self, context: Tensor, generator: torch.Generator | None) -> Tensor:
        """z for each row of c, (n, k) → (n, d). The draws are the same on every device."""
        device = generator.device if generator else None
        rng = np.random.default_rng(
            int(torch.randint(2**62, (), generator=generator, device=device))
        )
        parts = self.components.to("cpu", torch.float64)
        given = trailing(context, parts.mean.shape[1] - self.dimension).to(parts.mean)
        blocks = given.split(DRAW_FLOATS // (len(parts.weight) if given.shape[1] else 16))
        return torch.cat([_draw(parts, block, rng) for block in blocks]).to(context)


def log_student(squares: Tensor, freedom: Tensor, dimension: int) -> Tensor:
    """The log-density of the standard t distribution, at points of these squared lengths."""
    nu, half = freedom.double(), dimension / 2
    height = (nu / 2 + half).lgamma() - (nu / 2).lgamma() - half * (math.pi * nu).log()
    return height.to(squares) - (freedom / 2 + half) * (squares / freedom).log1p()


def conditional_log_prob(parts: Components, state: Tensor, dimension: int) -> Tensor:
    """The log-density of the last `dimension` entries of each state, given the others."""
    x = trailing(state, parts.mean.shape[1])
    if not (given := x.shape[1] - dimension):
        return parts.log_prob(x)
    return parts.log_prob(x) - parts.leading(given).log_prob(x[:, :given])


def trailing(x: Tensor, count: int) -> Tensor:
    return x[:, x.shape[1] - count :]


def _draw(parts: Components, given: Tensor, rng: np.random.Generator) -> Tensor:
    """Given k entries, the others of e are t with ν + k freedoms, stretched by ν + ‖e_given‖²."""
    (n, k), marginal = given.shape, parts.leading(given.shape[1])
    squares = marginal.squares(given if k else given[:1])
    ends = marginal.log_terms(squares).softmax(1).cumsum(1)[:, :-1].contiguous()
    draws = torch.from_numpy(rng.random((n, 1)))
    owners = torch.searchsorted(ends if k or not n else ends[0], draws)
    nu, square = parts.freedom[owners], squares.expand(n, -1).gather(1, owners)
    stretch = ((nu + square) / torch.from_numpy(rng.chisquare(nu.numpy() + k))).sqrt()
    z = stretch * torch.from_numpy(rng.standard_normal((n, parts.mean.shape[1] - k)))
    for (mean, U), rows in zip(zip(*parts[1:3], strict=True), by_owner(owners[:, 0]), strict=False):
        shifted = z[rows] - (given[rows] - mean[:k]) @ U[:k, k:]
        z[rows] = mean[k:] + torch.linalg.solve_triangular(
            U[k:, k:], shifted, upper=True, left=False
        )
    return z


def by_owner(owners: Tensor, count: int = 0) -> tuple[Tensor, ...]:
    """For each component, the places at which `owners` names it."""
    return owners.argsort(stable=True).split(owners.bincount(minlength=count).tolist())


def _take_saved_shapes(module: Mixture, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if prefix + "weight" in state:
        module.assign(Components(*(state[prefix + name] for name in Components._fields)))
