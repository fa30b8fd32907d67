"""A run in Weights & Biases."""

import io
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger

from ocnode.errors import OcnodeError, notify

STEP = "trainer/global_step"  # the axis in W&B, whose own step restarts in each sitting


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

    def start(self, folder: Path, run_id: str, config: dict[str, Any]) -> WandbRun | None:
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
        return WandbRun(experiment=run, save_dir=folder)


class WandbRun(WandbLogger):
    """Outlives W&B's own process, which a scheduler's SIGTERM ends before the run has saved."""

    is_lost = False

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._send(super().log_metrics, metrics, step)

    def summarise(self, metrics: Mapping[str, float]) -> None:
        """Set what W&B ranks the run by, which is otherwise the last value of each metric."""
        self._send(self.experiment.summary.update, metrics)

    def finish(self, has_failed: bool) -> None:
        import wandb

        self._send(self.experiment.finish, int(has_failed))
        if self.is_lost:
            with suppress(Exception):  # or else it fails at exit, with a traceback
                wandb.teardown()

    def _send(self, method: Callable[..., Any], *arguments: Any) -> None:
        try:
            if not self.is_lost:
                method(*arguments)
        except Exception as error:  # W&B raises many kinds, and exports few of them
            self.is_lost = True
            notify(f"W&B stopped recording ({error}). metrics.csv has every value.")
