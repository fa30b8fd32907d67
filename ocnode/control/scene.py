"""The keys of a scene, and what each may hold."""

import reprlib
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    NonNegativeFloat,
    PositiveFloat,
    ValidationError,
    model_validator,
)

from ocnode.control.space import Solid
from ocnode.errors import OcnodeError

MAX_AGENTS = 300
MAX_OBSTACLES = 200


def _short(value: Any) -> Any:
    """YAML's aliases let a small file repeat a long list very many times."""
    if isinstance(value, list) and len(value) > MAX_AGENTS:
        raise ValueError(
            f"there are {len(value)} entries; the limits are 1 to {MAX_AGENTS} agents, "
            f"{MAX_OBSTACLES} obstacles and 3 coordinates"
        )
    return value


Point = Annotated[list[float], BeforeValidator(_short)]


def _listed(value: Any) -> Any:
    return [] if value is None else value


def _points(value: Any) -> Any:
    """One agent's point may stand for the list of it."""
    is_point = isinstance(value, list) and value and not isinstance(value[0], list | tuple)
    return [value] if is_point else value


class _Keys(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _spelt(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(f"expected the keys {', '.join(cls.model_fields)}")
        values: dict[str, Any] = {}
        for typed, value in given.items():
            key = "_".join(str(typed).lower().replace("-", " ").split()).replace("centre", "center")
            if key not in cls.model_fields:
                close = get_close_matches(key, cls.model_fields, n=1)
                guess = f"Did you mean {close[0]}? " if close else ""
                keys = ", ".join(cls.model_fields)
                raise ValueError(f"there is no key {typed!r}. {guess}The keys are {keys}")
            if key in values or isinstance(value, bool):
                raise ValueError(f"{key} is given twice, or is not a number")
            values[key] = _short(value)
        return values


class Ball(_Keys):
    center: Point
    radius: PositiveFloat


class Box(_Keys):
    lower: Point
    upper: Point

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if len(self.lower) != len(self.upper) or any(
            map(float.__ge__, self.lower, self.upper, strict=True)
        ):
            raise ValueError(f"lower {self.lower} must be below upper {self.upper} on every axis")
        return self


class Hill(_Keys):
    """Costs height × exp(−‖x − center‖² / 2 width²) per unit time, for each agent."""

    center: Point
    width: PositiveFloat
    height: PositiveFloat | None = None


class Obstacle(_Keys):
    ball: Ball | None = None
    box: Box | None = None
    hill: Hill | None = None

    @model_validator(mode="after")
    def _single(self) -> Self:
        if [self.ball, self.box, self.hill].count(None) != 2:
            raise ValueError("give exactly one of ball, box and hill")
        return self

    @property
    def solid(self) -> Solid | None:
        if self.ball:
            return Solid.ball(self.ball.center, self.ball.radius)
        return Solid(self.box.lower, self.box.upper) if self.box else None


class Scene(_Keys):
    """docs/control.md says what each key means, and what stands for one that is left out."""

    starts: Annotated[list[Point], BeforeValidator(_points)]
    targets: Annotated[list[Point], BeforeValidator(_points)]
    radius: PositiveFloat | list[PositiveFloat] | None = None
    start_std: NonNegativeFloat | None = None
    horizon: PositiveFloat | None = None
    max_speed: PositiveFloat | None = None
    control_period: PositiveFloat | None = None
    terminal_weight: PositiveFloat | None = None
    obstacles: Annotated[list[Obstacle], BeforeValidator(_listed)] = []

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        agents = len(self.starts)
        if not 1 <= agents <= MAX_AGENTS or len(self.obstacles) > MAX_OBSTACLES:
            raise ValueError(
                f"there are {agents} starts and {len(self.obstacles)} obstacles; the limits are "
                f"1 to {MAX_AGENTS} agents and {MAX_OBSTACLES} obstacles"
            )
        for key, values in (("targets", self.targets), ("radius", self.radius)):
            if isinstance(values, list) and len(values) != agents:
                raise ValueError(f"starts has {agents} entries, but {key} has {len(values)}")
        points: dict[str, Any] = {
            "start": self.starts,
            "target": self.targets,
            "obstacle": [
                o.hill.center if o.hill else o.solid and o.solid.lower for o in self.obstacles
            ],
        }
        dimension = len(self.starts[0])
        for kind, group in points.items():
            for number, point in enumerate(group, 1):
                if len(point) != dimension or dimension not in (2, 3):
                    raise ValueError(
                        f"{kind} {number} has {len(point)} coordinates, but all points need 2, or "
                        "all 3. Write decimals with a point"
                    )
        return self


def checked_scene(keys: Any) -> Scene:
    try:
        return Scene.model_validate(keys)
    except ValidationError as error:
        fault = error.errors()[0]
        steps = [s + 1 if isinstance(s, int) else s for s in fault["loc"] if "float" not in str(s)]
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] not in ("value_error", "missing"):
            cause += f", not {reprlib.repr(fault['input']):.60}"
            if isinstance(fault["input"], str) and "," in fault["input"]:
                cause += ". Write decimals with a point, and lists in brackets"
        raise OcnodeError(f"{' '.join(map(str, steps)) or 'scene'}: {cause}.") from None
