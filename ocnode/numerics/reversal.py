"""States that are found again by undoing steps, and so need not be stored."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ocnode.errors import SolveError
from ocnode.numerics.faults import locate
from ocnode.numerics.precision import current_precision
from ocnode.numerics.types import Args, Step, Stepper

STATE = 2  # its place among the tensors that a recomputed step saves, after the two times


class Tape:
    """Takes recomputed steps, and answers for the state that each of them would have saved."""

    def __init__(self, step: Stepper, undo: Callable[..., Tensor]) -> None:
        self.step, self.way_back = step, _WayBack(undo)

    def __call__(self, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
        taken = self.step(start, end, z, args)
        place = self.way_back.extend(start, end, z, taken.state, args)
        if saved := getattr(taken.state.grad_fn, "_raw_saved_tensors", None):
            saved[STATE].register_hooks(partial(_stand_in, place), self.way_back.state)
        return taken


def _stand_in(place: int, state: Tensor) -> int:
    return place


class _WayBack:
    def __init__(self, undo: Callable[..., Tensor]) -> None:
        self.undo, self.intervals = undo, list[tuple[Tensor, Tensor]]()

    def extend(self, start: Tensor, end: Tensor, z: Tensor, after: Tensor, args: Args) -> int:
        if not self.intervals:
            self.first, self.args, self.precision = z.detach(), args, current_precision(z)
        self.intervals.append((start, end))
        self.last = self.current = after.detach()
        self.place = len(self.intervals)
        return self.place - 1

    @torch.no_grad()
    def state(self, place: int) -> Tensor:
        if place > self.place:  # a second backward pass
            self.current, self.place = self.last, len(self.intervals)
        while self.place > place:
            self.place -= 1
            with self.precision:
                self.current = self.undo(*self.intervals[self.place], self.current, self.args)
        if not place:
            self._check()
        return self.current

    def _check(self) -> None:
        miss, size = (self.current - self.first).abs(), self.first.norm() + self.last.norm()
        if not miss.norm() <= torch.finfo(miss.dtype).eps ** 0.4 * size:
            raise SolveError(
                "Undoing the steps did not lead back to the first state",
                "The field is stiff or random, or the precision too low. Use Backprop, or a "
                "scheme whose states Recompute stores.",
                *locate(miss[0], self.intervals[0][0]),
            )
