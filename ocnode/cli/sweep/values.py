"""Reads the values that one key sweeps.

Hydra's grammar refuses `Time (s)` and `Messung_ä.csv`, so it is given only its own functions.
"""

import re
from dataclasses import dataclass
from typing import cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, IntervalSweep
from hydra.errors import HydraException

from ocnode.cli.presets import options
from ocnode.errors import OcnodeError

_FUNCTION = re.compile(r"(range|glob|interval|tag|int|float|sort)\(.*\)")
_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
# A quote opens only where a value begins: that of O'Brien does not.
_TOKEN = re.compile(rf"(?<![^\[{{(,:\s]){_QUOTED}|\\,|.", re.DOTALL)


@dataclass(frozen=True)
class Interval:
    """The numbers that a search may draw. They are whole if the ends are."""

    low: float
    high: float
    log: bool = False


def read_values(key: str, text: str) -> list[str] | Interval | str:
    """The values that `key=text` sweeps, or the one value that it fixes."""
    if _FUNCTION.fullmatch(text):
        values = _evaluate(key, text)
    elif choice := re.fullmatch(r"choice\((.*)\)", text):
        values = _split(choice[1])
    elif len(values := _split(text)) == 1:
        return values[0]
    if isinstance(values, Interval):
        return values
    if not values or "" in values:
        raise OcnodeError(f"{key}={text} lacks a value. Write key=a,b without spaces.")
    return list(dict.fromkeys(values))


def _split(text: str) -> list[str]:
    """Cut at the commas that are outside brackets and quotes."""
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "[{(") - (token in "]})" and depth > 0)
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += "," if token == "\\," else token
    return [item[1:-1] if re.fullmatch(_QUOTED, item) else item for item in map(str.strip, items)]


def _evaluate(key: str, text: str) -> list[str] | Interval:
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        sweep = override.value()
        if isinstance(sweep, Glob):
            return sweep.filter(list(options(key)))
        if not isinstance(sweep, IntervalSweep):
            return list(override.sweep_string_iterator())
    except (HydraException, ArithmeticError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise OcnodeError(f"Hydra could not read {key}={text}: {cause}") from error
    low, high = cast(tuple[float, float], (sweep.start, sweep.end))
    if re.search(r"interval\(\s*-?\d+\s*,\s*-?\d+\s*\)", text) and "float(" not in text:
        low, high = int(low), int(high)  # Hydra makes floats of them
    if not low < high or sweep.tags - {"log"} or (sweep.tags and low <= 0):
        raise OcnodeError(
            f"{key}={text}: write interval(low,high), or tag(log,interval(low,high)) above 0."
        )
    return Interval(low, high, log=bool(sweep.tags))
