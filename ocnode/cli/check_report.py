"""An audit in words."""

import math

from ocnode.numerics.taylor import Taylor
from ocnode.training.audit import GRADIENT_TOLERANCE, REFINEMENT, Audit, Comparison, Move

OUTCOMES = {
    "smooth": "right",
    "rough": "right, but not smooth here",
    "flat": "constant here",
    "wrong": "WRONG",
}


def report(audit: Audit) -> str:
    sections = {
        f"{'Taylor test of backpropagation':32}{'E0':>8}{'E1':>8}   slopes 1 and 2 are right": [
            _taylor_line(name, test) for name, test in audit.taylor.items()
        ],
        "Kinks, which may bend a slope": [f"{name}: {why}" for name, why in audit.kinks.items()],
        "Cut-offs, lifted for this audit": audit.cut_offs,
        "Relative error of the loss's gradient, against backpropagation in float64": [
            _method_line(method) for method in audit.methods
        ],
        f"{f'With {REFINEMENT} times shorter steps':28}{'before':>12}{'after':>12}{'move':>10}": [
            _move_line(name, move) for name, move in audit.moves.items()
        ],
    }
    blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
    return "".join(f"\n{block}\n" for block in blocks)


def faults(audit: Audit) -> list[str]:
    """A sentence for each reason to fail."""
    found, own = [], audit.methods[0]
    if wrong := [name for name, test in audit.taylor.items() if test and test.outcome == "wrong"]:
        found.append(
            f"Backpropagation does not give the derivative of {', '.join(wrong)}. Look for a "
            "detached tensor, a wrong custom backward pass, or a cast to float32."
        )
    if own.refusal:
        found.append(f"{own.name} gave no gradient. {own.refusal}")
    elif not own.passes:
        found.append(
            f"{own.name}'s gradient has a relative error of {own.error:.2g}, above "
            f"{GRADIENT_TOLERANCE:g}. Take more model.steps, cycles or rounds, or tighter "
            "tolerances, or use gradient=recompute."
        )
    found += [
        f"Shorter steps move {name} by {move.change:.2g}, above {move.allowed:.2g}, so the "
        "results depend on the solver's grid. Take more steps or tighter tolerances."
        for name, move in audit.moves.items()
        if not move.passes
    ]
    return found


def verdict(audit: Audit) -> str:
    if found := faults(audit):
        return " ".join(["FAILED.", *found])
    judged = [name for name, move in audit.moves.items() if move.allowed is not None]
    moves = " and ".join(
        f"{name} by {audit.moves[name].change:.2g}" for name in judged or list(audit.moves)[:1]
    )
    caveat = ", apart from its cut-offs" if audit.cut_offs else ""
    return f"PASSED. The run's gradient is right{caveat}. Shorter steps move {moves}."


def _taylor_line(name: str, test: Taylor | None) -> str:
    slopes = test.slopes if test and test.outcome != "flat" else (math.nan, math.nan)
    shown = "".join(f"{slope:8.2f}" if math.isfinite(slope) else f"{'-':>8}" for slope in slopes)
    return f"{name:30}{shown}   {OUTCOMES[test.outcome] if test else 'has no gradient'}"


def _method_line(method: Comparison) -> str:
    name = method.name + " (the run's)" * method.is_own
    if method.refusal:
        return f"{name:30}{'-':>8}   {method.refusal}"
    failure = "TOO FAR" if method.is_own else "would be too far with these settings"
    return f"{name:30}{method.error:8.1e}   {'right' if method.passes else failure}"


def _move_line(name: str, move: Move) -> str:
    limit = ""
    if move.allowed is not None:
        limit = f"   {'within' if move.passes else 'ABOVE'} {move.allowed:.2g}"
    return f"{name:26}{move.coarse:12.6g}{move.fine:12.6g}{move.change:10.2g}{limit}"
