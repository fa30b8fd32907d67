"""A table, one of whose columns is to be predicted from the others."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from ocnode.classification.samples import prediction_columns
from ocnode.datamodules.columns import MAX_BLANK_SHARE, Selection, holds_numbers, select_numeric
from ocnode.datamodules.conditions import check_spellings, context_levels
from ocnode.datamodules.table import Table
from ocnode.errors import OcnodeError, notify
from ocnode.nn.context import Levels
from ocnode.tables import find_columns, numeric_share, numeric_values
from ocnode.tables.wording import listed

MAX_CATEGORIES = 50  # of a column of text that was not chosen by name
ROWS_PER_CATEGORY = 5
UNKNOWN = ("?", "na", "n/a", "#n/a", "nan", "null")
DATE = r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}"  # new rows would have other ones


class TargetTable(Table):
    """Rows of numbers, then categories' indices, then the target.

    Args:
        target: The column to predict.
        classify: Whether its values are classes. Unset, they are if they are text, truth values or
            two numbers.
        columns: The columns to predict from, as [a,b]. Unset, every usable one is taken.
        categorical: Columns whose numbers stand for categories.
    """

    def __init__(
        self,
        path: str | None = None,
        target: str | None = None,
        classify: bool | None = None,
        columns: list[str] | str | None = None,
        categorical: list[str] | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            path, columns, categorical=categorical, context=None, bounds=None, **kwargs
        )
        self.target, self.classify = target, classify

    def load(self) -> None:
        super().load()
        *_, self.description["target"] = self.description["context"]
        if len(self.splits["train"][:, -1].unique()) < 2:
            raise OcnodeError(f"{self.file}: '{self.target}' has one value in all training rows.")

    def fitted_rows(self) -> pd.DataFrame:
        frame = self.read()
        if (is_blank := frame[self._target(frame)].isna()).any():
            rows = listed(frame.index[is_blank])
            notify(f"{self.file}: left out {is_blank.sum()} rows without a target: {rows}.")
        return frame[~is_blank] if is_blank.any() else frame

    def _target(self, frame: pd.DataFrame) -> str:
        if self.target is None:
            names = listed(frame.columns)
            raise OcnodeError(f"Name the column to predict with data.target=NAME, among {names}.")
        return find_columns(frame, [self.target], self.file)[0]

    def levels(self, frame: pd.DataFrame, split: list[str]) -> dict[str, list[str] | None]:
        target = self._target(frame)
        named, chosen, excluded = (
            find_columns(frame, x, self.file)
            for x in (self.categorical, self.columns, self.exclude)
        )
        if target in chosen or target in split:
            raise OcnodeError(
                f"'{target}' is the target, so it can't be an input or the split too."
            )
        left_out = {target, *split, *excluded}
        texts = [x for x in chosen or frame.columns if x not in left_out]
        texts = [x for x in texts if _holds_categories(frame[x], bool(chosen), self.file)]
        inputs = [name for name in (*texts, *named) if name not in left_out]
        is_class = self._has_classes(frame, target, target in named)
        levels = context_levels(frame, [], inputs, self.file)
        if levels:
            notify(f"{self.file}: took {listed(list(levels))} as categories.")
        levels |= context_levels(frame, [], [target], self.file) if is_class else {target: None}
        for name, own in levels.items():
            if own and name not in named:
                check_spellings(name, own, self.file, UNKNOWN if name == target else ())
            if own and pd.notna(numbers := pd.to_numeric(own, errors="coerce")).all():
                levels[name] = [own[at] for at in numbers.argsort()]
        return levels

    def _has_classes(self, frame: pd.DataFrame, target: str, is_named: bool) -> bool:
        column = frame[target].dropna()
        if self.classify is False and (column.dtype.kind == "b" or numeric_share(column) <= 0.5):
            raise OcnodeError(f"{self.file}: '{target}' holds no numbers, so can't be regressed.")
        if self.classify is not None or is_named:
            return self.classify is not False
        # So many amounts are no labels, and one that can't be read is an error.
        is_measured = self.modelled is None and column.nunique() > MAX_CATEGORIES
        is_measured = is_measured and numeric_share(column) > 0.5
        if column.dtype.kind == "b" or not (is_measured or holds_numbers(column, self.file)):
            return True
        values = np.unique(numeric_values(column.to_frame(), [target], self.file))
        if 2 < len(values) <= MAX_CATEGORIES and not (values % 1).any():
            if len(column) >= ROWS_PER_CATEGORY * len(values):
                raise OcnodeError(
                    f"{self.file}: '{target}' holds {len(values)} whole numbers, which could be "
                    "classes or quantities. Give data.classify=true or data.classify=false."
                )
        elif len(values) == 2:
            notify(f"'{target}' has two values, so they are classes (data.classify).")
        return len(values) == 2

    def numbers(self, frame: pd.DataFrame, levels: Levels, split: list[str]) -> Selection:
        others, is_optional = [*self.exclude, *split, *levels], len(levels) > 1
        return select_numeric(frame, self.file, self.columns, others, False, is_optional)

    def known_levels(self, split: str) -> Levels:
        levels = super().known_levels(split)
        return dict(list(levels.items())[:-1]) if split == "predict" else levels

    def fetch(self, split: str, indices: Tensor, share: slice, seed: int) -> tuple[Tensor, Tensor]:
        return super().fetch(split, indices, share, seed), indices[share]

    def write_predictions(self, outputs: dict[str, Any], path: Path) -> str | None:
        classes = self.description["context"][self.description["target"]] or []
        columns = prediction_columns(classes, outputs) if classes else outputs
        super().write_predictions(columns, path)
        return f"The probability is that of '{classes[1]}'." if len(classes) == 2 else None


def _holds_categories(column: pd.Series, is_chosen: bool, path: Path) -> bool:
    filled = column.dropna()
    if filled.dtype.kind != "b" and holds_numbers(filled, path):
        return False
    is_filled = len(filled) >= (1 - MAX_BLANK_SHARE) * len(column)
    most = min(MAX_CATEGORIES, len(filled) // ROWS_PER_CATEGORY)
    if is_chosen or not (is_filled and 2 <= filled.nunique() <= most):
        return is_chosen
    return not filled.drop_duplicates().astype(str).str.match(DATE).all()
