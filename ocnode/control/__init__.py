"""Feedback control through the value function of the Hamilton–Jacobi–Bellman equation."""

from ocnode.control.agents import Agents
from ocnode.control.controller import Controller, Trajectory
from ocnode.control.dynamic_programming import DynamicProgramming
from ocnode.control.grid_value import GridValue
from ocnode.control.objective import GuidedLoss, HJBLoss
from ocnode.control.openloop import OpenLoop, Plan
from ocnode.control.pontryagin import Extremal, Pontryagin
from ocnode.control.problem import Problem
from ocnode.control.published import Corridor, Quadcopter, Swap2, Swap12, Swarm50
from ocnode.control.space import Solid, Space
from ocnode.control.textbook import Bilinear, Brachistochrone, Car, LinearFuelCar

__all__ = [
    "Agents",
    "Bilinear",
    "Brachistochrone",
    "Car",
    "Controller",
    "Corridor",
    "DynamicProgramming",
    "Extremal",
    "GridValue",
    "GuidedLoss",
    "HJBLoss",
    "LinearFuelCar",
    "OpenLoop",
    "Plan",
    "Pontryagin",
    "Problem",
    "Quadcopter",
    "Solid",
    "Space",
    "Swap2",
    "Swap12",
    "Swarm50",
    "Trajectory",
]
