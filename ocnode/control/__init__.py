"""Feedback control through the value function of the Hamilton–Jacobi–Bellman equation."""

from ocnode.control.agents import Agents
from ocnode.control.controller import Controller, Trajectory
from ocnode.control.objective import GuidedLoss, HJBLoss
from ocnode.control.openloop import OpenLoop, Plan
from ocnode.control.problem import Problem
from ocnode.control.published import Corridor, Quadcopter, Swap2, Swap12, Swarm50
from ocnode.control.space import Solid, Space

__all__ = [
    "Agents",
    "Controller",
    "Corridor",
    "GuidedLoss",
    "HJBLoss",
    "OpenLoop",
    "Plan",
    "Problem",
    "Quadcopter",
    "Solid",
    "Space",
    "Swap2",
    "Swap12",
    "Swarm50",
    "Trajectory",
]
