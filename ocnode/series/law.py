"""The right-hand side: a linear part, a polynomial, a network and the user's equations."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError
from ocnode.nn import Field
from ocnode.numerics.types import Args
from ocnode.series.equations import Equations
from ocnode.series.polynomial import Polynomial
from ocnode.series.scales import Scales

KNEE = 3.0  # a constant changes by factors until it is about e^−KNEE of its guess


class Weights(NamedTuple):
    linear: Tensor
    polynomial: Tensor | None
    network: Args
    constants: Tensor
    mean: Tensor  # of the states, inputs and covariates, as a column
    spread: Tensor
    unit: Tensor


class Law(nn.Module):
    """dz/ds = A x + P(x) + N(x) + f(t, x; θ), with x = (z, u, c), in the units of `scales`.

    The equations f work in the user's units. The learnt terms, A, P and N, act on the states that
    have no equation, or with `correct` on all. Everything here has the batch on its last axis.

    Arguments:
        states: The observed states, then the hidden ones.
        known: The inputs, then the covariates.
        field: Builds N from the size of x. Only its first outputs are used.
        linear: Whether there is an A.
        degree: That of P, or 0 for none.
        constants: A first guess at each of θ.
    """

    def __init__(
        self,
        states: Sequence[str],
        known: Sequence[str],
        scales: Scales,
        field: Callable[[int], Field] | None,
        linear: bool,
        degree: int,
        equations: Equations | None,
        constants: Mapping[str, float],
        correct: bool,
    ) -> None:
        super().__init__()
        self.states, self.names = list(states), [*states, *known]
        self.equations, self.guesses = equations, dict(constants)
        self.logged = scales.observed if scales.log else 0
        governed, self.started = self._try_equations()
        self.learnt = [correct or name not in governed for name in states]
        self.has_linear = linear and any(self.learnt)
        self.field = field(len(self.names)) if field and any(self.learnt) else None
        has_polynomial = degree and any(self.learnt)
        self.polynomial = (
            Polynomial(len(self.names), len(states), degree) if has_polynomial else None
        )
        if any(self.learnt) and not (self.field or linear or degree):
            raise OcnodeError(f"Nothing gives the rate of '{states[self.learnt.index(True)]}'.")

        A = torch.zeros(len(states), len(self.names))
        for at, name in enumerate(states[scales.observed :], scales.observed):
            if name not in governed:  # it starts as a fading memory of the others
                A[at] = 0.3 * torch.randn(len(self.names))
                A[at, at], A[: scales.observed, at] = -1, 0.1 * torch.randn(scales.observed)
        self.linear = nn.Parameter(A, self.has_linear)
        self.constants = nn.Parameter(torch.zeros(len(constants)), bool(constants))

    def constant_values(self) -> Tensor:
        """θ = guess · sinh(KNEE + p) / sinh(KNEE): moves by factors, yet can change its sign."""
        guess, free = self.constants.new_tensor([*self.guesses.values()]), self.constants
        return torch.where(guess == 0, free.sinh(), guess * (KNEE + free).sinh() / math.sinh(KNEE))

    def weights(self, scales: Scales) -> Weights:
        parts = scales.states, scales.inputs, scales.context
        return Weights(
            self.linear,
            self.polynomial.coefficients() if self.polynomial else None,
            self.field.weights(with_costs=False) if self.field else (),
            self.constant_values(),
            torch.cat([part.mean for part in parts])[:, None].to(self.linear),
            torch.cat([part.spread for part in parts])[:, None].to(self.linear),
            scales.unit.to(self.linear),
        )

    def rate(self, t: Tensor, z: Tensor, known: Tensor, weights: Weights) -> Tensor:
        """dz/ds, (D, n), from the user's time (1, n), z and the inputs and covariates (m, n)."""
        x = torch.cat([z, known])
        terms = [weights.linear @ x] if self.has_linear else []
        if self.polynomial and weights.polynomial is not None:
            terms.append(weights.polynomial @ self.polynomial.monomials(x))
        if self.field:
            terms.append(self.field.velocity(x.new_zeros(()), x.T, weights.network)[0].T[: len(z)])
        learnt = sum(terms[1:], terms[0]) if terms else torch.zeros_like(z)
        if self.equations is None:
            return learnt

        values = self._values(t[0], x * weights.spread + weights.mean, weights.constants)
        given, rows = self.equations.rates(values), []
        for at, name in enumerate(self.states):
            row = learnt[at] if self.learnt[at] else torch.zeros_like(z[at])
            if name in given:
                rate = given[name] / values[name] if at < self.logged else given[name]
                row = row + (rate * (weights.unit / weights.spread[at])).to(z.dtype)
            rows.append(row)
        return torch.stack(rows)

    def start(self, t: Tensor, known: Tensor) -> Tensor:
        """The states that the equations start, (D, n), with 0 for others; in the user's units."""
        assert self.equations is not None
        values = dict(zip(self.names[len(self.states) :], known, strict=True))
        values |= {"t": t, **dict(zip(self.guesses, self.constant_values(), strict=True))}
        given = self.equations.start(values)
        return torch.stack([torch.zeros_like(t) + given.get(name, 0.0) for name in self.states])

    def _values(self, t: Tensor, x: Tensor, constants: Tensor) -> dict[str, Tensor]:
        values = {"t": t}
        for at, name in enumerate(self.names):
            values[name] = x[at].exp() if at < self.logged else x[at]
        return values | {name: constants[at] for at, name in enumerate(self.guesses)}

    def _try_equations(self) -> tuple[list[str], list[str]]:
        """The states that have an equation, and those that have a start."""
        for name in self.guesses.keys() & {*self.names, "t"}:
            raise OcnodeError(f"model.constants names '{name}', which is a column, a state or t.")
        if self.equations is None:
            return [], []
        ones = torch.ones(len(self.names) + len(self.guesses) + 1, 2)
        values = dict(zip(["t", *self.names, *self.guesses], ones, strict=True))
        unstarted = {name: value for name, value in values.items() if name not in self.states}
        try:
            governed, started = self.equations.rates(values), self.equations.start(unstarted)
        except KeyError as error:
            raise OcnodeError(
                f"The equations use {error}. The names are {', '.join(values)}."
            ) from error
        for name in {*governed, *started} - set(self.states):
            raise OcnodeError(f"The equations give '{name}', which is not among {self.states}.")
        return list(governed), list(started)
