"""Choose the columns and rows of a table that a model of its numbers can use."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ocnode.errors import OcnodeError, notify
from ocnode.tables import find_columns, numeric_share, numeric_values
from ocnode.tables.amounts import Marks
from ocnode.tables.cells import MISSING, NUMBER
from ocnode.tables.lookup import text_cells
from ocnode.tables.wording import listed

MAX_COLUMNS = 2000
MIN_ROWS = 20
MAX_BLANK_SHARE = 0.2  # of a column that was not chosen by name
MAX_DROPPED_SHARE = 0.5  # of the rows
SAMPLE_ROWS = 4000

_INDEX_NAME = re.compile(r"(?i)unnamed: \d+|__index_level_\d+__|index|row|(.*[ _])?id")
# Those of counts and flags too, as in rooms_nr and smoker_no. NO is a gas.
_NUMBER_NAME = re.compile(r"(?i:#|(.*[-_ .])?(nr\.?|no\.|n°))|.*([a-z]ID|Id|Nr|No|[-_ ]no)")
_TELEPHONE = r"(?:\+\d{1,3}|\d{3})(?: \d{3}){2,}"  # if all are equally long


@dataclass(frozen=True)
class Selection:
    """The `values` (n, d) of the columns `names`, in the table's rows where `kept` is true."""

    names: list[str]
    values: np.ndarray
    kept: np.ndarray


def select_numeric(
    frame: pd.DataFrame,
    path: str | Path,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    needs_density: bool = True,
    may_be_none: bool = False,
) -> Selection:
    """Take the complete rows of the chosen columns, or else of all usable ones.

    An unusable column is an error if it was chosen by name. Otherwise it is left out, and named.
    Only a density needs columns that are independent, and more rows than those.
    """
    excluded = set(find_columns(frame, exclude, path))
    wanted = find_columns(frame, columns, path) if columns else frame.columns
    names = [name for name in dict.fromkeys(wanted) if name not in excluded]
    if len(names) > MAX_COLUMNS:
        raise OcnodeError(
            f"{path} has {len(names)} columns, and the limit is {MAX_COLUMNS}. "
            "Choose some with data.columns=[a,b], or save the table with one row per observation."
        )
    _check_rows(len(frame), 1, path)

    def leave_out(faults: dict[str, str]) -> list[str]:
        for fault in dict.fromkeys(faults.values()):
            culprits = listed([name for name in faults if faults[name] == fault], limit=30)
            if columns:
                raise OcnodeError(f"{path}: can't use {culprits}: {fault}. Change data.columns.")
            notify(f"{path}: left out {culprits}: {fault}.")
        if not (usable := [name for name in names if name not in faults]) and not may_be_none:
            raise OcnodeError(
                f"{path} has no usable column of numbers among {listed(frame.columns)}. "
                "Check data.exclude and data.format, or choose columns with data.columns=[a,b]."
            )
        return usable

    faults = {name: _fault(frame, name, bool(columns), path) for name in names}
    names = leave_out({name: fault for name, fault in faults.items() if fault})
    values = numeric_values(frame, names, path)
    kept = complete_rows(values, names, frame.index, path)
    values = values if kept.all() else values[kept]
    _check_rows(len(values), len(names) * needs_density, path)

    candidates = names
    is_constant = np.ptp(values, axis=0) == 0
    names = leave_out(
        {names[at]: "constant in the complete rows" for at in np.flatnonzero(is_constant)}
    )
    dependent = {}
    relations = _dependencies(values, np.flatnonzero(~is_constant)) if needs_density else ()
    for at, sources, is_exact in relations:
        fault = f"a linear function of {listed([candidates[source] for source in sources])}"
        if is_exact:
            dependent[candidates[at]] = f"{fault}, so that together they have no density"
        elif columns:
            notify(f"{path}: kept '{candidates[at]}', which is {fault} up to rounding.")
        else:
            dependent[candidates[at]] = f"{fault} up to rounding (data.columns can choose it)"
    names = leave_out(dependent)
    # A saved run lists only the amounts that it models, so the others must not decide its rows.
    unused = [x for x in candidates if x not in names and not _has_bare_numbers(frame[x])]
    if unused and np.isnan(numeric_values(frame, unused, path)).any():
        notify(f"{path}: took back the rows that have blanks only in {listed(unused)}.")
        return select_numeric(frame, path, columns, [*exclude, *unused], needs_density, may_be_none)
    if names != candidates:
        values = values[:, np.isin(candidates, names)]
    return Selection(names, np.ascontiguousarray(values), kept)


def _check_rows(rows: int, columns: int, path: str | Path) -> None:
    if rows < (needed := max(MIN_ROWS, 2 * columns)):
        raise OcnodeError(
            f"{path} has {rows} usable rows, but at least {needed} are needed"
            + (
                f" for {columns} columns. Add rows, or choose fewer with data.columns=[a,b]."
                if needed > MIN_ROWS
                else "."
            )
        )


def holds_numbers(column: pd.Series, path: str | Path) -> bool:
    """Whether to take a column for numbers unasked.

    A word among bare numbers is a slip, and an error later on. Amounts that can't all be read may
    well be labels, and stay text. So do those that a saved run took for text.
    """
    if _has_bare_numbers(column):
        return True
    if (saved := column.attrs.get("modelled")) is not None:
        return column.name in saved
    if numeric_share(column) <= 0.5:
        return False
    cells = _sample(column)
    if cells.str.fullmatch(_TELEPHONE).all() and cells.str.len().nunique() == 1:
        return False
    try:
        numeric_values(column.to_frame(), [column.name], path)
    except OcnodeError as error:
        notify(f"{error} Until then, the column counts as text.")
        return False
    return True


def _has_bare_numbers(column: pd.Series) -> bool:
    if column.dtype.kind in "biuf":
        return True
    cells, mark = _sample(column), Marks(*column.attrs.get("marks", ())).decimal or "point"
    return cells.empty or cells.str.match(f"(?:{NUMBER['point']}|{NUMBER[mark]})").mean() > 0.5


def _sample(column: pd.Series) -> pd.Series:
    """About a thousand filled cells, as text."""
    column = column.dropna()
    cells = text_cells(column.iloc[:: len(column) // 1000 + 1]).to_pandas().str.strip()
    return cells[~cells.isin(MISSING)]


def _fault(frame: pd.DataFrame, name: str, is_chosen: bool, path: str | Path) -> str | None:
    """Why the column, taken alone, should not be modelled."""
    share = numeric_share(frame[name])
    if not (share > 0.5 if is_chosen else holds_numbers(frame[name], path)):
        return "text or dates, not numbers"
    is_coded = share == 1 and frame[name].dtype.kind not in "biuf" and _has_codes(frame[name])
    if is_coded and not is_chosen:
        return "codes such as 007, not quantities (data.columns can choose them)"
    try:
        values = numeric_values(frame, [name], path)[:, 0]
    except OcnodeError as error:
        remedy = f" If the column holds categories, type 'data.categorical=[{name}]'."
        remedy += "" if is_chosen else f" To leave it out, type 'data.exclude=[{name}]'."
        raise OcnodeError(f"{error}{remedy}") from None
    values = values[~np.isnan(values)]
    if not len(values):
        return "empty"
    if values.min() == values.max():
        return "constant"
    if is_chosen:
        return None
    if len(values) < (1 - MAX_BLANK_SHARE) * len(frame):
        return (
            f"over {MAX_BLANK_SHARE:.0%} blank (choose with data.columns to drop the rows instead)"
        )
    if is_counter(frame[name], values):
        return "a row counter or identifier (data.columns can choose it)"
    return None


def _has_codes(column: pd.Series) -> bool:
    return bool(column.astype("string").str.fullmatch(r"\+?0\d+|\+\d{7,}|\d{19,}").any())


def is_counter(column: pd.Series, values: np.ndarray, may_grow: bool = False) -> bool:
    """Whether a column's numbers only tell rows apart, unless a saved run modelled them.

    With `may_grow`, as for a meter's readings over time, only steps of 1 give a counter away.
    """
    name, values = str(column.name), values[~np.isnan(values)]
    if name in column.attrs.get("modelled", ()) or len(values) < 2 or (values % 1).any():
        return False
    gaps = np.diff(np.sort(values))
    gaps, n = gaps[gaps > 0], len(values)
    if _INDEX_NAME.fullmatch(name) or (_NUMBER_NAME.fullmatch(name) and len(gaps) > min(50, n / 2)):
        return True
    gap = np.median(gaps) if len(gaps) else np.inf
    if may_grow and (gap > 1 or n < MIN_ROWS):
        return False
    # Measurements that lay so close together would repeat about n / (3 gap) times.
    is_too_distinct = n - 1 - len(gaps) <= max(n, MIN_ROWS) / (10 * gap) - 2
    # A sorted measurement thins out in its tails, and a counter does not.
    is_steady = abs(np.sign(np.diff(values)).sum()) == n - 1 and gaps.mean() < 2 * gap
    return bool(is_too_distinct or is_steady)


def complete_rows(
    values: np.ndarray, names: list[str], rows: pd.Index, path: str | Path
) -> np.ndarray:
    """Which rows have no blank. The others are named."""
    is_blank = np.isnan(values)
    kept = ~is_blank.any(axis=1)
    if kept.all():
        return kept
    blanks = is_blank.sum(axis=0)
    worst = [names[at] for at in np.argsort(-blanks, kind="stable") if blanks[at]]
    facts = f"{(~kept).sum()} of {len(kept)} rows have blanks in {listed(worst)}"
    remedy = f"To keep more rows, leave columns out, as in 'data.exclude=[{worst[0]}]'."
    if (~kept).mean() > MAX_DROPPED_SHARE:
        raise OcnodeError(f"{path}: {facts}, too many to drop. {remedy}")
    notify(f"{path}: {facts} and were left out: {listed(rows[~kept])}. {remedy}")
    return kept


def _dependencies(values: np.ndarray, order: np.ndarray) -> Iterator[tuple[int, np.ndarray, bool]]:
    """Each column that earlier ones determine, with those columns and whether it does so exactly.

    A column is regressed on the independent ones before it, by growing the inverse Cholesky factor
    of their correlations. It is dependent if rounding explains the residual.
    """
    n, d = values.shape
    mean, size = values.mean(axis=0), np.ptp(values, axis=0)
    size[size == 0] = 1
    covariance = np.zeros((d, d))
    for block in np.array_split(values, values.size // 2**22 + 1):
        block = (block - mean) / size
        covariance += block.T @ block / n

    sample = values[:: n // SAMPLE_ROWS + 1]
    centred = (sample - np.median(sample, axis=0)) / size
    rounding = np.stack([_rounding_steps(column) for column in sample.T], axis=1) / size
    spread = np.array([_spread(column) or 1.0 for column in centred.T])
    noise = np.mean(rounding**2, axis=0) / 12
    # Counts and flags move in steps as large as their spread: those are exact, not rounded.
    is_rounded = noise < 0.01 * np.diag(covariance)
    noise, rounding = noise * is_rounded, rounding * is_rounded

    whitening, rank = np.zeros((d, d)), 0
    for at in order:
        basis = whitening[:rank, :at]
        relation = np.append(-(basis @ covariance[:at, at]) @ basis, 1.0)
        variance = relation @ covariance[: at + 1, at]
        negligible = 1e-13 * covariance[at, at]
        explained = 2 * relation**2 @ noise[: at + 1] + 10 * negligible
        if variance * n / (n - rank - 1) <= explained:
            # One huge outlier also makes columns look collinear, so the rows have the last word.
            residual = centred[:, : at + 1] @ relation
            residual = np.abs(residual - np.median(residual)) / spread[at]
            reach = rounding[:, : at + 1] @ np.abs(relation) / spread[at]
            if np.mean(residual <= 0.75 * reach + 1e-6) > 0.95:
                weights = np.abs(relation[:at]) * np.sqrt(np.diag(covariance)[:at])
                floor = min(weights.max(), 3 * np.sqrt(max(variance, negligible)))
                yield int(at), np.flatnonzero(weights >= floor), bool(residual.max() < 1e-9)
                continue
        if variance > negligible:
            whitening[rank, : at + 1] = relation / np.sqrt(variance)
            rank += 1


def _spread(column: np.ndarray) -> float:
    """A width that neither outliers nor a prevailing value can distort."""
    low, high = np.quantile(np.unique(column), [0.25, 0.75])
    return float(high - low)


def _rounding_steps(column: np.ndarray) -> np.ndarray:
    """The step of each value's last recorded digit, for fixed decimals or significant digits."""
    nonzero = np.abs(column[np.abs(column) > 1e-300])
    if not len(nonzero):
        return np.zeros_like(column)
    exponent = np.floor(np.log10(nonzero))
    mantissa = nonzero / 10**exponent
    digits = np.full(len(nonzero), 16)
    for count in range(13, -1, -1):
        digits[np.abs(mantissa.round(count) - mantissa) < 4e-15] = count
    by_decimals = 10 ** min(0, (exponent - digits).min())
    by_digits = 10 ** (np.floor(np.log10(np.maximum(np.abs(column), 1e-300))) - digits.max())
    # Single precision is coarser than the digits that it is printed or widened to.
    is_single = digits.max() in (7, 8) or not (np.frexp(nonzero)[0] * 2**24 % 1).any()
    return np.maximum(np.maximum(by_decimals, by_digits), is_single * 2**-22 * np.abs(column))
