"""The potential Φ, with analytic derivatives."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from ocnode.errors import OcnodeError
from ocnode.nn.field import Field
from ocnode.numerics.types import Args, Costs


def activation(y):
    return y.abs() + torch.log1p(torch.exp(-2 * y.abs()))


class Potential(Field):
    def __init__(self, dimension: int, width: int = 64, depth: int = 1, rank: int = 10) -> None:
        super().__init__()
        self.opening = nn.Linear(dimension + 1, width)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.w = nn.Parameter(torch.ones(width))
        self.A = nn.Parameter(nn.init.xavier_uniform_(torch.empty(min(rank, dimension + 1), dimension + 1)))
        self.b = nn.Parameter(torch.zeros(dimension + 1))

    def _der(self, t, z, W, trace):
        s = torch.cat([z, t.expand(len(z), 1)], 1)
        K0, K1, w = W["opening.weight"], W["layers.0.weight"], W["w"]
        y = linear(s, K0, W["opening.bias"])
        t0, t1 = y.tanh(), linear(activation(y), K1, W["layers.0.bias"]).tanh()
        v = w + (t1 * w) @ K1
        g = (t0 * v) @ K0 + s @ (W["A"].T @ W["A"]) + W["b"]
        if not trace:
            return g
        E = K0[:, :-1].T
        P = (t0 * E[:, None]) @ K1.T
        return g, ((1 - t0 * t0) * v * E.square().sum(0) + (1 - t1 * t1) * w * P.square().sum(0)).sum(1) + W["A"][:, :-1].square().sum()

    def velocity(self, t, z, weights):
        return -self._der(t, z, weights, False)[:, :-1], {}

    def with_costs(self, t, z, weights):
        g, trace = self._der(t, z, weights, True)
        e = g[:, :-1].square().sum(1) / 2
        return -g[:, :-1], {"divergence": -trace, "transport": e, "hjb": (g[:, -1] - e).abs()}
