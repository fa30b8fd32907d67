"""Pictures and an animation of a controller at work."""

from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from PIL import Image
from torch import Tensor

from ocnode.control.controller import Controller
from ocnode.control.problem import Problem
from ocnode.control.space import Solid

PATHS = 120
MAX_LINES = 12
FRAMES = 40


@torch.no_grad()
def draw(model: Controller, starts: Tensor) -> dict[str, Any]:
    """Paths from x₀, in bold, and from a few of `starts`."""
    problem = model.problem
    others = starts[: max(1, min(20, PATHS // len(problem.radii)))].to(problem.start)
    run = model.simulate(torch.cat([problem.start[None], others]))
    times, states, controls = (x.nan_to_num().numpy(force=True) for x in run[:3])
    figures = {
        "controls": _over_time(times, controls, problem.control_names, "Controls"),
        "states": _over_time(times, states, problem.state_names, "States"),
    }
    paths = positions(problem, times, states)
    return figures | {
        "trajectories": trajectories(problem, paths),
        "animation": _animation(problem, times, paths[:1]),
    }


def positions(problem: Problem, times: np.ndarray, states: np.ndarray) -> np.ndarray:
    """(n, k, d) → (n, k, agents, q). A single state is drawn against time."""
    if problem.dimension == 1:
        return np.stack(np.broadcast_arrays(times[:, None], states[..., :1]), axis=-1)
    shape = len(problem.radii), problem.dimension
    return states[..., : shape[0] * shape[1]].reshape(*states.shape[:2], *shape)


def trajectories(problem: Problem, paths: np.ndarray, title: str = "Trajectories") -> Figure:
    """The scene, with the first of `paths`, (n, k, agents, q), in bold."""
    figure, axes = _scene(problem, paths)
    for agent, colour in enumerate(_colours(paths)):
        for number, path in enumerate(paths[:, :, agent]):
            axes.plot(*path.T, color=colour, **({"lw": 0.5, "alpha": 0.5} if number else {"lw": 2}))
        axes.plot(*paths[0, :1, agent].T, "o", color=colour)
    axes.set_title(title)
    return figure


def _over_time(times: np.ndarray, values: np.ndarray, names: list[str], title: str) -> Figure:
    figure = Figure(figsize=(7, 4))
    axes = figure.subplots(gridspec_kw={"right": 0.78})
    shown = values[..., :MAX_LINES]
    lines = []
    for column in range(shown.shape[-1]):
        colour = colormaps["tab20"]((2 * column + column // 10) % 20)
        axes.plot(times, shown[1:6, :, column].T, color=colour, lw=0.5, alpha=0.4)
        lines += axes.plot(times, shown[0, :, column], color=colour, lw=2)
    for text in axes.legend(lines, names[: len(lines)], loc=(1.02, 0), fontsize=8).get_texts():
        text.set_parse_math(False)
    part = f", the first {MAX_LINES} of {len(names)}" if len(names) > MAX_LINES else ""
    axes.set(title=title + part, xlabel="t")
    return figure


def _animation(problem: Problem, times: np.ndarray, paths: np.ndarray) -> list[Image.Image]:
    figure, axes = _scene(problem, paths)
    figure.set_dpi(80)
    canvas, path, colours = FigureCanvasAgg(figure), paths[0], _colours(paths)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    trails = [axes.plot(*path[:1, 0].T, color=colour, lw=1)[0] for colour in colours]
    is_flat, clock = path.shape[-1] == 2, axes.set_title("")
    if has_bodies := is_flat and max(problem.radii) > 0:
        size, place = 2 * np.array(problem.radii), {"offset_transform": axes.transData}
        bodies = EllipseCollection(size, size, 0, units="xy", offsets=path[0], **place)
        axes.add_collection(bodies).set_facecolor(colours)

    frames = []
    for node in np.unique(np.linspace(0, len(times) - 1, FRAMES + 1).round().astype(int)):
        canvas.restore_region(background)
        clock.set_text(f"t = {times[node]:.3g}")
        for trail, way in zip(trails, path[: node + 1].transpose(1, 2, 0), strict=True):
            (trail.set_data if is_flat else trail.set_data_3d)(*way)
            trail.set(marker="" if has_bodies else "o", markevery=[-1])
        if has_bodies:
            bodies.set_offsets(path[node])
        for artist in [*trails, clock, *([bodies] if has_bodies else [])]:
            axes.draw_artist(artist)
        frames.append(Image.fromarray(np.array(canvas.buffer_rgba())))
    return frames


def _scene(problem: Problem, paths: np.ndarray) -> tuple[Figure, Any]:
    """Axes that hold the paths, with the obstacles and targets drawn."""
    figure, q = Figure(figsize=(6, 6)), paths.shape[-1]
    axes: Any = figure.add_subplot(projection="3d" if q == 3 else None)
    end = np.array([problem.horizon])
    targets = positions(problem, end, problem.target.numpy(force=True)[None, None])[0, 0]
    points = np.concatenate([paths.reshape(-1, q), targets[: len(targets) * problem.has_target]])
    low, high = points.min(0), points.max(0)
    if is_spatial := problem.space is not None or max(problem.radii) > 0:
        pad = np.maximum((high - low).max() * 0.6 - (high - low), 0) / 2
        low, high = low - pad, high + pad
    pad = np.where(high > low, 0.08 * (high - low), 1) + max(problem.radii)
    low, high = low - pad, high + pad

    for solid in problem.space.solids if problem.space else ():
        _draw_solid(axes, solid, low, high)
    for hill in getattr(problem, "hills", ()):
        for widths in (1, 2, 3):
            _draw_solid(axes, Solid.ball(hill.center, widths * hill.width), low, high, 0.15)
    if problem.has_target:
        axes.scatter(*targets.T, marker="x", c=_colours(paths))
    names = ["t", *problem.state_names] if problem.dimension == 1 else problem.state_names
    for axis, name, limits in zip("xyz", names, zip(low, high, strict=True), strict=False):
        getattr(axes, f"set_{axis}lim")(limits)
        getattr(axes, f"set_{axis}label")(axis if is_spatial else name, parse_math=False)
    if is_spatial:
        axes.set_aspect("equal")
    if q == 3:
        axes.view_init(elev=20, azim=-25)
    return figure, axes


def _draw_solid(
    axes: Any, solid: Solid, low: np.ndarray, high: np.ndarray, alpha: float = 0.4
) -> None:
    style = {"color": "grey", "alpha": alpha / (len(low) - 1), "linewidth": 0}
    lower, upper = np.clip(solid.lower, low, high), np.clip(solid.upper, low, high)
    if len(low) == 2:
        ball, box = Circle(solid.lower, solid.rounding), Rectangle(lower, *(upper - lower))  # type: ignore[arg-type]
        axes.add_patch(ball if solid.is_ball else box).set(**style)
    elif solid.is_ball:
        around, down = np.meshgrid(np.linspace(0, 2 * np.pi, 17), np.linspace(0, np.pi, 9))
        unit = np.cos(around) * np.sin(down), np.sin(around) * np.sin(down), np.cos(down)
        axes.plot_surface(
            *(c + solid.rounding * x for c, x in zip(solid.lower, unit, strict=True)), **style
        )
    else:
        axes.bar3d(*lower, *(upper - lower), **style)


def _colours(paths: np.ndarray) -> list[Any]:
    return [colormaps["tab10"](agent % 10) for agent in range(paths.shape[2])]
