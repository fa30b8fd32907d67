"""Initial states of a control problem."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocnode.control import Agents, Problem
from ocnode.control.checks import check_problem, signature
from ocnode.control.evaluation import clear_starts
from ocnode.datamodules.drawn import Drawn, check_counts
from ocnode.datamodules.scene_file import read_scene
from ocnode.errors import OcnodeError, notify
from ocnode.tables import (
    TableFormat,
    absent_columns,
    find_columns,
    numeric_share,
    numeric_values,
    read_table,
    write_table,
)
from ocnode.tables.wording import listed
from ocnode.tables.write import with_columns
from ocnode.training.batches import seeded
from ocnode.training.identity import digest

LEAST_CLEAR_SHARE = 0.1


class _Starts(Drawn):
    """Endless fresh starts around a problem's x₀, and tables of starts to test or predict for.

    Args:
        path: For `test` and `predict`, a table with a column for each state.
        batch_size: Starts in a training step, on all devices together.
        resample_every: Steps that share one batch.
        validation_starts: Their number.
        test_starts: Their number.
        format: How to read the table, where that cannot be inferred.
        num_workers: Processes that draw batches.
    """

    evaluation_batch_size = 1024
    free_in_evaluation = ("data.test_starts",)

    problem: Problem

    def __init__(
        self,
        path: str | None = None,
        batch_size: int = 128,
        resample_every: int = 1,
        validation_starts: int = 256,
        test_starts: int = 1000,
        format: TableFormat = TableFormat(),  # noqa: B008
        num_workers: int = 0,
    ) -> None:
        super().__init__(
            path, resample_every, format=format, batch_size=batch_size, num_workers=num_workers
        )
        if min(validation_starts, test_starts) < 1:
            raise OcnodeError("data.validation_starts and data.test_starts must be at least 1.")
        self.counts = {"val": validation_starts, "test": test_starts}
        check_counts(**self.counts)

    def _draw_splits(self, recipe: dict[str, Any]) -> None:
        self.description = {"problem": recipe, "states": self.problem.state_names}
        self.description["controls"] = self.problem.control_names
        # Without scatter there is one start, and its copies must not count as trials.
        counts = self.counts if self.problem.start_std.any() else dict.fromkeys(self.counts, 1)
        self.splits = {name: self.problem.sample(n, seeded(name)) for name, n in counts.items()}
        clear = len(clear_starts(self.problem, self.problem.sample(200, seeded())))
        if clear < 200 * LEAST_CLEAR_SHARE:
            raise OcnodeError(
                f"Only {clear} of 200 scattered starts are free of overlap. Lower start_std."
            )

    def drawn(self, split: str, n: int, seed: int) -> Tensor:
        return self.problem.sample(n, seeded(seed))

    def load_new(self, split: str) -> None:
        names = self.description["states"]
        if not self.path or self.file.suffix.lower() in (".yaml", ".yml"):
            raise OcnodeError(
                "A controller serves the scene that it was trained on. Here data.path must name a "
                f"table of starts, with the columns {listed(names)}."
            )
        frame = read_table(self.file, self.format)
        numeric = [name for name in frame.columns if numeric_share(frame[name]) > 0.5]
        # Without a header the columns are x0, x1, ..., and that x1 is not the first agent's.
        absent = absent_columns(frame, names) if frame.attrs["has_header"] else names
        if len(numeric) == len(names) and len(absent) > len(names) / 2:
            notify(f"{self.file}: took the columns {listed(numeric)} as {listed(names)}, in order.")
            names = numeric
        self.state_columns = find_columns(frame, names, self.file)
        values = numeric_values(frame, names, self.file)
        if len(blank := frame.index[np.isnan(values).any(axis=1)]):
            raise OcnodeError(f"{self.file}: the starts in rows {listed(blank)} have blanks.")
        self.frame, self.splits = frame, {split: torch.from_numpy(values)}

    def write_predictions(self, outputs: dict[str, Tensor], path: Path) -> None:
        """One row for each start and time, with the start's other columns."""
        starts, nodes = outputs["t"].shape
        rows = np.arange(starts).repeat(nodes)
        columns = {"start": rows + 1, "t": outputs["t"].flatten().numpy()}
        for kind in ("states", "controls"):
            columns |= dict(
                zip(self.description[kind], outputs[kind].flatten(0, 1).T.numpy(), strict=True)
            )
        columns |= {
            name: outputs[name].numpy()[rows] for name in outputs if outputs[name].ndim == 1
        }
        kept = self.frame.drop(columns=self.state_columns).iloc[rows]
        write_table(with_columns(kept, columns, self.file), path)


class Starts(_Starts):
    """The starts of a problem that is a Python class.

    Args:
        problem: A subclass of `ocnode.control.Problem`, and its arguments.
    """

    def __init__(self, problem: Problem, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.save_hyperparameters("problem", logger=False)
        self.problem = problem

    def fingerprint(self) -> str:
        if self.path:
            return super().fingerprint()
        check_problem(self.problem.frozen())
        return f"problem:{digest([f'{x:.6g}' for x in signature(self.problem).tolist()])}"

    def load(self) -> None:
        if self.path:
            raise OcnodeError(
                "This problem draws its own starts. Fit a scene with --preset agents."
            )
        self._draw_splits(self.hparams["problem"])


class Scene(_Starts):
    """The starts of the agents in the YAML file at `path`."""

    def load(self) -> None:
        keys = read_scene(self.file, self.format.encoding)
        try:
            self.problem = Agents(**keys)
        except OcnodeError as error:
            raise OcnodeError(f"{self.file}, {error}") from error
        problem = self.problem
        used = {
            "radius": problem.radii[0],
            "start_std": problem.start_std[0].item(),
            "horizon": problem.horizon,
            "control_period": problem.control_period,
        }
        if chosen := ", ".join(f"{key} {x:.4g}" for key, x in used.items() if key not in keys):
            notify(f"Chosen to suit the scene: {chosen}.")
        # With these in the checkpoint, no later rule for defaults can change a saved controller.
        self._draw_splits({"class_path": "ocnode.control.Agents", "init_args": used | keys})
