"""What a user declares about a table's columns: which are context, and which have bounds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ocnode.datamodules.columns import holds_numbers
from ocnode.errors import OcnodeError, notify
from ocnode.flows.bounds import Limits, interval
from ocnode.nn.context import Levels, coded, level_key
from ocnode.tables import find_columns, numeric_values
from ocnode.tables.wording import listed

MAX_FEATURES = 500


def context_levels(
    frame: pd.DataFrame, names: Sequence[str], categorical: Sequence[str], path: Path
) -> dict[str, list[str] | None]:
    """The categories of each column of text, of truth values, or that is named `categorical`."""
    names, categorical = (find_columns(frame, x, path) for x in (names, categorical))
    levels: dict[str, list[str] | None] = {}
    for name in dict.fromkeys([*names, *categorical]):
        column = frame[name].dropna()
        if name in categorical or column.dtype.kind == "b" or not holds_numbers(column, path):
            levels[name] = sorted({level_key(value) for value in column.unique()})
            if name not in categorical:
                check_spellings(name, levels[name] or [], path)
        else:
            levels[name] = None
        if column.nunique() < 2:
            raise OcnodeError(f"{path}: the column '{name}' has under two values. Leave it out.")
    sizes = {name: len(own) if own else 1 for name, own in levels.items()}
    if sum(sizes.values()) > MAX_FEATURES:
        name = max(sizes, key=sizes.__getitem__)
        raise OcnodeError(
            f"{path}: the columns have {sum(sizes.values())} categories and numbers, {sizes[name]} "
            f"of them in '{name}', and the limit is {MAX_FEATURES}. Group or drop some."
        )
    return levels


def check_spellings(name: str, levels: list[str], path: Path, blanks: Sequence[str] = ()) -> None:
    """Refuse categories that differ only in case, or that are among the words for `blanks`."""
    folded = Counter(map(str.casefold, levels))
    if doubtful := [level for level in levels if folded[level.casefold()] > 1]:
        doubt = "may be spellings of one value. Write them alike"
    elif doubtful := [level for level in levels if level.casefold() in blanks]:
        doubt = "may stand for a missing target. Leave those cells empty"
    else:
        return
    raise OcnodeError(
        f"{path}: {listed(doubtful)} in '{name}' {doubt}, or take them as they are with "
        f"'data.categorical=[{name}]'."
    )


def context_codes(
    frame: pd.DataFrame, levels: Levels, path: Path, blanks_unknown: bool = False
) -> np.ndarray:
    """(n, columns) of numbers and indices of categories, with NaN for blanks."""
    codes = np.full((len(frame), len(levels)), np.nan)
    for at, (name, own) in enumerate(levels.items()):
        if own is None:
            codes[:, at] = numeric_values(frame, [name], path)[:, 0]
            continue
        column = frame[find_columns(frame, [name], path)[0]]
        known = set(map(level_key, own))
        unknown = [x for x in column.dropna().unique() if level_key(x) not in known]
        if unknown and blanks_unknown:
            notify(
                f"{path}: '{name}' holds {listed(list(map(str, unknown)))}, which the model was "
                f"not fitted to, so those count as blanks. Its categories are {listed(own)}."
            )
            column = column.mask(column.isin(unknown))
        places, values = pd.factorize(column)
        try:
            codes[:, at] = np.append(coded(name, np.array(values, object), own), np.nan)[places]
        except OcnodeError as error:
            raise OcnodeError(f"{path}: {error}") from None
    return codes


def keep_trained(
    levels: dict[str, list[str] | None], codes: np.ndarray, train: np.ndarray, path: Path
) -> np.ndarray:
    """Drop the categories that no training row has, in place, and say which rows still have one."""
    for at, (name, own) in enumerate(levels.items()):
        if own and not (is_trained := np.isin(range(len(own)), codes[train, at])).all():
            notify(
                f"{path}: no training row has {listed(np.array(own)[~is_trained].tolist())} in "
                f"'{name}', so the model can't know those categories. Their rows were left out."
            )
            levels[name] = np.array(own)[is_trained].tolist()
            renumbered = np.where(is_trained, is_trained.cumsum() - 1, np.nan)
            codes[:, at] = renumbered[codes[:, at].astype(int)]
    return ~np.isnan(codes).any(1)


def declared_bounds(
    frame: pd.DataFrame, bounds: Mapping[str, Sequence[float | None]], used: list[str], path: Path
) -> dict[str, list[float | None]]:
    """The limits under the table's own spelling of each column."""
    limits = {}
    for name, pair in zip(find_columns(frame, list(bounds), path), bounds.values(), strict=True):
        if name not in used:
            raise OcnodeError(f"data.bounds names '{name}', which is not among {listed(used)}.")
        limits[name] = [None if x is None or np.isinf(x) else float(x) for x in pair]
        low, high = interval(limits[name])
        if not low < high:
            raise OcnodeError(f"The bounds of '{name}' must rise, as in [0,1] or [0,null].")
    return limits


def check_bounds(
    values: np.ndarray, columns: list[str], limits: Limits, rows: pd.Index, path: Path
) -> None:
    for name, pair in limits.items():
        x, (low, high) = values[:, columns.index(name)], interval(pair)
        if (outside := (x < low) | (x > high)).any():
            raise OcnodeError(
                f"{path}, column '{name}': rows {listed(rows[outside])} lie outside its bounds "
                f"[{low}, {high}]; the first holds {x[outside][0]:.15g}. Correct them, leave them "
                "out with data.format.skip, or fit with other data.bounds."
            )
