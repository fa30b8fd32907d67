"""ODE solvers with running costs, and the ways to differentiate them."""

from ocnode.numerics.adaptive import Dopri5, EmbeddedRungeKutta, Tsit5
from ocnode.numerics.adjoint import Adjoint
from ocnode.numerics.gradients import Backprop, GradientMethod, Recompute
from ocnode.numerics.odeint import integrate
from ocnode.numerics.schemes import RK4, Euler, Heun, Midpoint, RungeKutta, Scheme, ThreeEighths
from ocnode.numerics.solver import Solver
from ocnode.numerics.types import Solution

__all__ = [
    "RK4",
    "Adjoint",
    "Backprop",
    "Dopri5",
    "EmbeddedRungeKutta",
    "Euler",
    "GradientMethod",
    "Heun",
    "Midpoint",
    "Recompute",
    "RungeKutta",
    "Scheme",
    "Solution",
    "Solver",
    "ThreeEighths",
    "Tsit5",
    "integrate",
]
