"""The Taylor test of a derivative (3.7)."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from statistics import linear_regression
from typing import Literal

SIZES = tuple(4.0**-power for power in range(1, 25))  # the last few show the rounding error
FITTED_POINTS = 3
SLOPE_TOLERANCE = 0.1
MARGIN = 1e3  # above the rounding error, for a point to be fitted
AGREEMENT = 1e-7  # E₁/E₀ below which the derivative is as good as exact

Outcome = Literal["smooth", "rough", "flat", "wrong"]


@dataclass
class Taylor:
    """E₀ = |F(h) − F(0)| = O(h) and E₁ = |F(h) − F(0) − hF′| = O(h²), at each h in `SIZES`.

    Attributes:
        outcome: "smooth" if the slopes are 1 and 2. Otherwise "rough" if F′ still agrees with the
            difference quotients on both sides, as it does near a kink; "flat" if F is constant
            around 0 and F′ is 0; or else "wrong".
        slopes: Of E₀ and E₁ on log scales, at the smallest h that rounding leaves meaningful.
        changes: F(h) − F(0).
    """

    outcome: Outcome
    slopes: tuple[float, float]
    derivative: float
    changes: list[float]

    def errors(self, derivative: float = 0.0) -> list[float]:
        """E₀, or given a derivative its E₁."""
        return [abs(change - h * derivative) for h, change in zip(SIZES, self.changes, strict=True)]


def taylor_test(function: Callable[[float], float], derivative: float) -> Taylor:
    """Test that `derivative` is that of `function` at 0. The function must work in float64."""
    value = function(0.0)
    changes = [function(h) - value for h in SIZES]
    test = Taylor("wrong", (math.nan, math.nan), derivative, changes)
    first, second = test.errors(), test.errors(derivative)
    if not all(map(math.isfinite, second[-3:])):
        return test
    noise = max(sys.float_info.epsilon * abs(value), *second[-3:])
    floors = [max(MARGIN * noise, AGREEMENT * error) for error in first]
    test.slopes = _slope(first, [MARGIN * noise] * len(SIZES)), _slope(second, floors)

    if all(abs(slope - order) <= SLOPE_TOLERANCE for order, slope in enumerate(test.slopes, 1)):
        test.outcome = "smooth"
    elif all(
        max(pair) <= noise for pair in list(zip(first, second, strict=True))[len(SIZES) // 3 :]
    ):
        test.outcome = "flat"
    else:
        clear = [at for at in range(len(SIZES)) if max(first[at], second[at]) > MARGIN**2 * noise]
        h = SIZES[clear[-1] if clear else 0]
        ahead, behind = (function(h) - value) / h, (value - function(-h)) / h
        if abs(derivative - (ahead + behind) / 2) <= abs(ahead - behind) + 10 * noise / h:
            test.outcome = "rough"
    return test


def _slope(errors: list[float], floors: list[float]) -> float:
    points = [
        (math.log(h), math.log(error))
        for h, error, floor in zip(SIZES, errors, floors, strict=True)
        if floor < error < math.inf
    ][-FITTED_POINTS:]
    return linear_regression(*zip(*points, strict=True)).slope if len(points) > 1 else math.nan
