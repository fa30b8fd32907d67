"""A polynomial term in the rates, for records whose columns determine them."""

from itertools import combinations_with_replacement
from math import comb

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError

MAX_DEGREE = 5
TERMS, MAX_TERMS = 64, 1024  # by default, and at most
ROWS_PER_TERM = 20
REACH = 1.5  # times the training range; beyond it the term is constant, so it cannot blow up


def affordable_degree(variables: int, rows: int) -> int:
    """The highest degree that so many rows can support, or 0 if that is not above 1."""
    most = min(TERMS, rows // ROWS_PER_TERM)
    return max((p for p in range(2, MAX_DEGREE + 1) if comb(variables + p, p) <= most), default=0)


class Polynomial(nn.Module):
    """C φ(x), with φ all monomials up to `degree`. The batch is on the last axis.

    Most laws of mechanics and kinetics are close to a polynomial. A network fits them as well along
    the recorded orbits, but far worse between them.
    """

    size: Tensor
    factors: Tensor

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
        self.coefficients = nn.Parameter(torch.zeros(outputs, len(monomials)))

    def monomials(self, x: Tensor) -> Tensor:
        x = torch.cat([torch.ones_like(x[:1]), (x / self.size).clamp(-REACH, REACH)])
        product = self.factors[0] @ x
        for at in range(1, len(self.factors)):
            product = product * (self.factors[at] @ x)
        return product

    @torch.no_grad()
    def fit(self, x: Tensor, rates: Tensor) -> None:
        """Start from ridge regression of the first outputs on x; a column of each is a sample."""
        self.size.copy_(x.abs().amax(1, keepdim=True).clamp(min=1))
        design = self.monomials(x.to(self.size)).double()
        gram = design @ design.T + 1e-6 * x.shape[1] * torch.eye(len(design))
        self.coefficients[: len(rates)] = torch.linalg.solve(gram, design @ rates.T).T
