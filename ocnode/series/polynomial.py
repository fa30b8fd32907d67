"""A polynomial term in the rates, for records whose columns determine them."""

from itertools import combinations_with_replacement
from math import comb, inf

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d

from ocnode.errors import OcnodeError

MAX_DEGREE = 7
TERMS, MAX_TERMS = 64, 1024  # by default, and at most
ROWS_PER_TERM = 20
EXACT = 1e-3  # a smaller miss is the error of the slopes themselves
# Mean squares of mixtures of monomials. One that nearly vanishes on the records, as along a closed
# orbit, is large beside them: it trains no faster than a WEAK one, and an UNSEEN one stays at 0.
WEAK, UNSEEN = 1e-4, 1e-8
PACE = 0.1  # the polynomial starts near its best, so it trains more gently than the rest
REACH = 1.5  # times the training range; beyond it the term is constant, so it cannot blow up


def affordable_degree(variables: int, rows: int) -> int:
    """The highest degree that so many rows can support, or 0 if that is not above 1."""
    most = min(TERMS, rows // ROWS_PER_TERM)
    return max((p for p in range(2, MAX_DEGREE + 1) if comb(variables + p, p) <= most), default=0)


class Polynomial(nn.Module):
    """(C₀ + Δ W) φ(x), with φ all monomials up to `degree`. The batch is on the last axis.

    C₀ comes from regression and Δ is trained. W whitens the monomials, which are nearly collinear.

    Most laws of mechanics and kinetics are close to a polynomial. A network fits them as well along
    the recorded orbits, but far worse between them.
    """

    size: Tensor
    factors: Tensor
    first: Tensor
    whitening: Tensor

    def __init__(self, variables: int, outputs: int, degree: int) -> None:
        super().__init__()
        if degree < 1 or comb(variables + degree, degree) > MAX_TERMS:
            raise OcnodeError(
                f"model.degree={degree} must be at least 0, and give at most {MAX_TERMS} terms in "
                f"{variables} variables."
            )
        monomials = torch.tensor([*combinations_with_replacement(range(variables + 1), degree)])
        self.register_buffer("factors", torch.eye(variables + 1)[monomials.T], persistent=False)
        self.register_buffer("size", torch.ones(variables, 1))
        self.register_buffer("first", torch.zeros(outputs, len(monomials)))
        self.register_buffer("whitening", torch.eye(len(monomials)))
        self.change = nn.Parameter(torch.zeros(outputs, len(monomials)))

    def coefficients(self) -> Tensor:
        return self.first + PACE * self.change @ self.whitening

    def monomials(self, x: Tensor) -> Tensor:
        x = torch.cat([torch.ones_like(x[:1]), (x / self.size).clamp(-REACH, REACH)])
        product = self.factors[0] @ x
        for at in range(1, len(self.factors)):
            product = product * (self.factors[at] @ x)
        return product

    @torch.no_grad()
    def fit(self, x: Tensor, rates: Tensor, block: int) -> None:
        """Regress the first outputs on x, with a column of each for every step between rows.

        Only the terms up to the degree with the least AIC take part, now and in training. Means
        over `block` neighbouring steps cancel most of the noise in their slopes.
        """
        self.size.copy_(x.abs().amax(1, keepdim=True).clamp(min=1))
        block = max(1, min(block, x.shape[1] // (4 * len(self.whitening))))
        design = avg_pool1d(self.monomials(x.to(self.size)).double(), block)
        rates, n = avg_pool1d(rates, block), design.shape[1]
        degrees, least = (1 - self.factors[..., 0]).sum(0), inf
        for degree in range(1, len(self.factors) + 1):
            terms = degrees <= degree
            used = design * terms[:, None]
            sizes, axes = torch.linalg.eigh(used @ used.T / n)
            axes, sizes = axes[:, sizes > UNSEEN], sizes[sizes > UNSEEN]
            first = rates @ used.T / n @ (axes / sizes) @ axes.T * terms
            misses = (first @ used - rates).square().mean(1).clamp(min=1e-12)
            score = (n * misses.log() + 2 * terms.sum()).sum().item()
            if score < least:
                least, self.first[: len(rates)] = score, first
                self.whitening.copy_(axes * (sizes + WEAK).rsqrt() @ axes.T * terms)
            if misses.max() < EXACT**2:
                break
