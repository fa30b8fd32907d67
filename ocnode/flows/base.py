"""Choosing the density to which a flow carries the data."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ocnode.flows.allowance import Account, Allowance
from ocnode.flows.density import Density
from ocnode.flows.growth import Growth
from ocnode.flows.mixture import Components, conditional_log_prob

MAX_FLOATS = 2**26
# Once so many mixtures in a row trail an earlier one by these nats per column, growth ends.
PATIENCE, OVERFITTED = 2, 0.005


def fit_reference(model: Density, train: Tensor) -> None:
    """Fit the t distribution that training aims at to the scaled rows, if there is to be one."""
    if model.base and model.reference:
        starts = _States(model, train, is_carried=False)
        growth = Growth(lambda n: model.moving(starts(n)), len(starts.order), model.dimension)
        model.reference.assign(parts := growth.step())
        model.base.assign(parts)


@torch.no_grad()
def fit_base(
    model: Density,
    train: Tensor,
    held_out: Tensor,
    allowance: Allowance,
    may_bypass: bool,
    is_ended: Callable[[], bool] = bool,
) -> None:
    """Fit growing mixtures to where the flow ends, and keep the last that held-out rows prefer.

    Arguments:
        train, held_out: Rows as `Density.rows` returns them; the second already dequantised.
        may_bypass: Whether mixtures of the scaled rows compete too, at an equal cost. A flow bends
            the flat clusters that a mixture fits best, and carrying many rows is dear.
        is_ended: Says that the fit must stop at once.
    """
    assert model.base and not model.is_bypassed
    account = Account(allowance, is_ended)
    searches = [_Search(model, train, held_out, x) for x in (True, False)[: 1 + may_bypass]]
    best = _race(searches, account)
    if not best.states.is_carried:
        account.open_reserve()
        _race([best], account)
    best.polish(account)
    model.is_bypassed = not best.states.is_carried
    model.base.assign(best.kept)


def _race(searches: list[_Search], account: Account) -> _Search:
    """Step the search that will have cost the least, while any can be paid for; return the best."""
    first, last = searches[0], searches[-1]
    while growing := [search for search in searches if search.is_open]:
        growing.sort(key=lambda search: search.spent + search.operations)
        if not (search := next((x for x in growing if account.pays(x.operations)), None)):
            break
        search.step()
        level = [*zip(last.history, first.history, strict=False)]
        # Without the flow, more components gain more: a lead at equal size is not lost again.
        if level and _is_clear(torch.sub(*level[-1])):
            searches = [last]
    # A search that was stopped may still hold the best mixture, at a smaller size.
    return last if _is_clear(last.scores - first.scores) else first


class _Search:
    """Ever larger mixtures, and the best so far with its `scores` of the held-out states."""

    def __init__(self, model: Density, train: Tensor, held_out: Tensor, is_carried: bool) -> None:
        assert model.reference
        self.model, self.states = model, _States(model, train, is_carried)
        start = model.scaled(held_out)
        self.judges, self.divergence = (
            model.traced(start) if is_carried else (start, 0 * start[:, 0])
        )
        self.growth = Growth(self.states, len(self.states.order), start.shape[1], model.field.held)
        self.kept, self.spent = model.reference.components, 0
        self.scores, self.history = self._score(self.kept), list[Tensor]()

    @property
    def is_open(self) -> bool:
        growth, means = self.growth, [scores.mean().item() for scores in self.history]
        if means and max(means[-PATIENCE:]) < max(means) - OVERFITTED * self.model.dimension:
            return False
        return growth.size <= min(self.model.components, growth.rows // growth.dimension)

    @property
    def operations(self) -> int:
        """Of the next step."""
        return self.growth.operations + self.states.operations(self.growth.rows_needed)

    def step(self) -> None:
        self.spent += self.operations
        scores = self._score(parts := self.growth.step())
        if _is_clear(scores - self.scores):
            self.kept, self.scores = parts, scores
        self.history.append(scores)

    def polish(self, account: Account) -> None:
        """Spend what would not pay for a larger mixture on the latest, for as long as it gains."""
        if not self.is_open:
            return
        while self.kept is self.growth.parts:
            self.growth.size = len(self.kept.weight)
            if not account.pays(self.growth.operations):
                break
            self.step()

    def _score(self, parts: Components) -> Tensor:
        ends, d = self.judges, self.model.dimension
        return conditional_log_prob(parts.to(ends), ends, d) + self.divergence


class _States:
    """The training rows' first or last states, in random order, found when first asked for."""

    def __init__(self, model: Density, rows: Tensor, is_carried: bool) -> None:
        self.model, self.rows, self.generator = model, rows, torch.Generator().manual_seed(0)
        self.known = model.scaled(rows[:0].to(model.scaling.mean))
        self.order = torch.randperm(len(rows), generator=self.generator)
        self.order = self.order[: MAX_FLOATS // self.known.shape[1]]
        # The coarser of the two grids that agreed will do.
        self.is_carried, self.steps = is_carried, max(model.steps // 2, 1)

    def __call__(self, count: int) -> Tensor:
        if count > len(self.known):
            rows = self.rows[self.order[len(self.known) : count]]
            states = self.model.scaled(self.model.dequantised(rows, self.generator))
            states = self.model.carried(states, steps=self.steps) if self.is_carried else states
            self.known = torch.cat([self.known, states])
        return self.known[:count]

    def operations(self, count: int) -> int:
        return (
            self.is_carried * max(count - len(self.known), 0) * self.steps * self.model.operations
        )


def _is_clear(gain: Tensor) -> bool:
    """Whether a mean gain exceeds its standard error."""
    return bool(gain.mean() > gain.std() / math.sqrt(len(gain)))
