"""Writes metrics and figures to the run folder."""

import csv
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from ocnode.errors import notify
from ocnode.files import replacing, write_file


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
                _draw(figure, draft)
        for logger in loggers:
            if isinstance(logger, WandbLogger):
                logger.log_image(f"figures/{name}", [str(path)], step)


def _draw(figure: Any, path: Path) -> None:
    with warnings.catch_warnings(record=True, action="always") as caught:
        figure.savefig(path)
    for warning in caught:
        if "missing from font" in str(warning.message):
            notify("The figures' font lacks some letters. Set font.family in a matplotlibrc file.")
        else:
            warnings.warn(warning.message, stacklevel=2)
