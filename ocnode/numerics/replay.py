"""Adaptive steps, held still."""

from functools import partial

from torch import Tensor

from ocnode.numerics.adaptive import EmbeddedRungeKutta
from ocnode.numerics.schemes import Controlled, RungeKutta, chained
from ocnode.numerics.types import Args, Dynamics, Step, Stepper, Wrapper


class Replay(Controlled):
    """Lets `scheme` choose its steps once, and takes the same ones again after each `rewind`.

    An adaptive solve jumps whenever its steps change. With them held, it is the smooth function
    of which backpropagation gives the derivative.
    """

    adaptive = iterates = True

    def __init__(self, scheme: EmbeddedRungeKutta) -> None:
        self.scheme, self.position = scheme, 0
        self.order, self.stages = scheme.order, scheme.stages  # type: ignore[misc]
        self.record: list[list[float]] = []

    def rewind(self) -> None:
        self.position = 0

    def stepper(self, field: Dynamics, wrap: Wrapper) -> Stepper:
        control = self.scheme.stepper(field, wrap)
        fixed = partial(RungeKutta.step, self.scheme, field)

        def step(start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
            self.position += 1
            if self.position <= len(self.record):
                return chained(fixed, self.record[self.position - 1], start, end, z, args)
            taken = control(start, end, z, args)
            self.record.append(control.shares)
            return taken

        return step
