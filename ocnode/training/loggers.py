"""Where metrics and figures go: the run folder, and Weights & Biases."""

import csv
import io
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from ocnode.errors import OcnodeError
from ocnode.files import replacing, write_file

STEP = "trainer/global_step"  # the axis in W&B, whose own step restarts in each sitting


class MetricsFile(Logger):
    """One CSV file for all sittings of a run. Lightning's CSVLogger starts anew in each."""

    def __init__(self, path: Path, resumed_step: int) -> None:
        self.path, self.rows = path, []
        self.columns: list[str] = []  # those of the file, once this sitting has written it
        if resumed_step and path.exists():
            whole_lines = path.read_text().rpartition("\n")[0].splitlines()
            rows = csv.DictReader(whole_lines)
            self.rows = [row for row in rows if int(row["step"]) <= resumed_step]

    @property
    def name(self) -> str:
        return "metrics"

    @property
    def version(self) -> str:
        return ""

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The folder's config.yaml holds them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row: dict[str, Any] = {"step": step or 0, **metrics}
        self.rows.append(row)
        if row.keys() <= set(self.columns):
            with self.path.open("a", newline="") as file:
                csv.DictWriter(file, self.columns).writerow(row)
            return
        self.columns = list(dict.fromkeys(name for row in self.rows for name in row))
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns)
        writer.writeheader()
        writer.writerows(self.rows)
        write_file(self.path, text.getvalue())


@dataclass
class Wandb:
    """Weights & Biases.

    Args:
        mode: Unset, it is WANDB_MODE, or else offline.
        project: Unset, it is WANDB_PROJECT, or else ocnode.
        entity: The user or team that owns the project.
        group: Shared by runs that belong together.
        name: Unset, it is the name of the run folder.
        tags: Labels to filter by.
    """

    mode: Literal["offline", "online", "disabled"] | None = None
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    tags: list[str] | None = None

    @property
    def chosen_project(self) -> str:
        return self.project or os.environ.get("WANDB_PROJECT", "ocnode")

    def start(self, folder: Path, run_id: str, config: dict[str, Any]) -> WandbLogger | None:
        """Begin the W&B run `run_id`, or continue it."""
        mode = self.mode or os.environ.get("WANDB_MODE") or "offline"
        if mode == "disabled":
            return None
        import wandb

        named: dict[str, Any] = asdict(self) | {
            "mode": mode,
            "project": self.chosen_project,
            "name": self.name or os.environ.get("WANDB_NAME", folder.name),
        }
        # Without a terminal to read from, W&B fails where it would prompt for a key.
        terminal, sys.stdin = sys.stdin, io.StringIO()
        try:
            run = wandb.init(
                dir=folder,
                id=run_id,
                config=config,
                resume="allow" if mode == "online" else None,
                settings=wandb.Settings(console="off", silent=mode != "online"),
                **named,
            )
        except wandb.Error as error:
            raise OcnodeError(
                f"W&B could not start: {error} Run `wandb login`, or give wandb.mode=offline."
            ) from error
        finally:
            sys.stdin = terminal
        run.define_metric(STEP)
        run.define_metric("*", step_metric=STEP)
        return WandbLogger(experiment=run, save_dir=folder)


def save_figures(
    figures: Mapping[str, Any], folder: Path, loggers: list[Logger], step: int
) -> None:
    for name, figure in figures.items():
        is_animation = isinstance(figure, list)
        path = folder / f"{name}.{'gif' if is_animation else 'png'}"
        with replacing(path) as draft:
            if is_animation:
                figure[0].save(draft, append_images=figure[1:], save_all=True, duration=80, loop=0)
            else:
                figure.savefig(draft)
        for logger in loggers:
            if isinstance(logger, WandbLogger):
                logger.log_image(f"figures/{name}", [str(path)], step)
