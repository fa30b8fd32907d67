"""The potentials released with the thesis, from their weights as named arrays."""

from collections.abc import Mapping
from typing import Any

import torch

from ocnode.control import Controller, Corridor, Quadcopter, Swap2, Swap12, Swarm50
from ocnode.flows import Density
from ocnode.nn import Potential

PROBLEMS = {
    "corridor": Corridor,
    "swap2": Swap2,
    "swap12": Swap12,
    "quadcopter": Quadcopter,
    "swarm50": Swarm50,
}
NAMES = {
    "K0": "opening.weight",
    "b0": "opening.bias",
    "K1": "layers.0.weight",
    "b1": "layers.0.bias",
}


def published_potential(weights: Mapping[str, Any], dtype: torch.dtype) -> Potential:
    width, inputs = weights["K0"].shape
    potential = Potential(inputs - 1, width, rank=len(weights["A"])).to(dtype)
    potential.load_state_dict(
        {NAMES.get(key, key): torch.atleast_1d(torch.as_tensor(weights[key])) for key in weights}
    )
    return potential


def published_flow(weights: Mapping[str, Any], dtype: torch.dtype) -> Density:
    potential = published_potential(weights, dtype)
    columns = [f"x{index}" for index in range(weights["K0"].shape[1] - 1)]
    return Density(columns, lambda _: potential, scaling="none")


def published_controller(name: str, weights: Mapping[str, Any], steps: int = 50) -> Controller:
    """In torch's default precision, in which the problem's constants are made too."""
    potential = published_potential(weights, torch.get_default_dtype())
    return Controller(PROBLEMS[name](), lambda _: potential, guided=False, safe=False, steps=steps)
