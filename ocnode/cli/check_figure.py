"""The Taylor test, drawn as in the thesis's Figure 3.3."""

import math

from matplotlib.figure import Figure

from ocnode.numerics.taylor import SIZES
from ocnode.training.audit import Audit

COLUMNS = 3


def draw(audit: Audit) -> Figure:
    """E₀ and E₁ for each term that varies. The loss also shows E₁ of the run's own gradient."""
    tests = {
        name: test
        for name, test in audit.taylor.items()
        if test and (test.outcome != "flat" or name == "loss")
    }
    columns, rows = min(COLUMNS, len(tests)), math.ceil(len(tests) / COLUMNS)
    figure, own = Figure(figsize=(4 * columns, 3.2 * rows), layout="tight"), audit.methods[0]
    for place, (name, test) in enumerate(tests.items(), 1):
        curves = {
            f"E₀, slope {test.slopes[0]:.2f}": (0.0, "o-", "tab:blue"),
            f"E₁, slope {test.slopes[1]:.2f}": (test.derivative, "o-", "tab:red"),
        }
        if name == "loss" and own.name != "Backprop" and not own.refusal:
            curves[f"E₁ with {own.name}"] = (own.derivative, "x--", "black")
        axes = figure.add_subplot(rows, columns, place)
        for label, (derivative, style, color) in curves.items():
            errors = [math.log10(x) if x > 0 else math.nan for x in test.errors(derivative)]
            axes.plot(list(map(math.log10, SIZES)), errors, style, color=color, ms=3, label=label)
        axes.set(title=name, xlabel="log₁₀ h", ylabel="log₁₀ E")
        axes.legend(loc="upper left")
    return figure
