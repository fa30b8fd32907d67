"""ODE solvers with running costs, and the ways to differentiate them."""

from ocnode.numerics.adaptive import Dopri5, EmbeddedRungeKutta, Tsit5
from ocnode.numerics.adjoint import Adjoint
from ocnode.numerics.chain import layers_across_ranks
from ocnode.numerics.gradients import Backprop, GradientMethod, Recompute
from ocnode.numerics.implicit import BackwardEuler
from ocnode.numerics.odeint import integrate
from ocnode.numerics.paired import Multistep, Reversible, Verlet
from ocnode.numerics.parallel import Multigrid, Split
from ocnode.numerics.schemes import (
    RK4,
    Euler,
    Heun,
    Midpoint,
    PolyNet,
    RungeKutta,
    Scheme,
    ThreeEighths,
)
from ocnode.numerics.solver import Solver
from ocnode.numerics.types import Solution

__all__ = [
    "RK4",
    "Adjoint",
    "Backprop",
    "BackwardEuler",
    "Dopri5",
    "EmbeddedRungeKutta",
    "Euler",
    "GradientMethod",
    "Heun",
    "Midpoint",
    "Multigrid",
    "Multistep",
    "PolyNet",
    "Recompute",
    "Reversible",
    "RungeKutta",
    "Scheme",
    "Solution",
    "Solver",
    "Split",
    "ThreeEighths",
    "Tsit5",
    "Verlet",
    "integrate",
    "layers_across_ranks",
]
