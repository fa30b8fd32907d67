"""Split time series by series or by time, never by random rows."""

from itertools import pairwise
from typing import Literal

import numpy as np

from ocnode.datamodules.series_table import SeriesTable, Span
from ocnode.datamodules.splits import PARTS, TEST, TRAIN, VALIDATION
from ocnode.errors import OcnodeError, notify
from ocnode.tables.wording import listed

By = Literal["auto", "series", "time"]

SHORT = 50  # observed rows; a shorter series has no stretch to spare
MANY = 10  # series


def split_series(
    table: SeriesTable,
    parts: np.ndarray,
    fractions: tuple[float, float],
    by: By,
    seed: int,
    history: int,
) -> np.ndarray:
    """The part of each sorted row. One that the user's `parts` lack is taken from training."""
    parts = parts.copy()
    _check_runs(table, parts)
    shares = dict(zip((VALIDATION, TEST), fractions, strict=True))
    shares = {part: share for part, share in shares.items() if share and part not in parts}
    if shares:
        _hold_out(table, parts, shares, by, seed, history)
    return parts


def part_spans(table: SeriesTable, parts: np.ndarray, part: int, history: int) -> list[Span]:
    """The runs of one part that have something to score.

    One that follows an earlier part's rows takes its history from them, so all its own are scored.
    """
    spans, dropped = [], []
    for first, end in runs_of(table, parts, part):
        before = table.observed((table.spans[table.owners[first]][0], first))[-history:]
        if len(before) == history and (parts[before[0] : first] < part).all():
            first = before[0]
        if len(seen := table.observed((first, end))) > history:
            spans.append((first, seen[-1] + 1))
        else:
            dropped.append(table.at(first))
    if dropped:
        notify(
            f"{table.path}: left out of the {PARTS[part]} part, for having no observation after "
            f"the first {history} (data.history): {len(dropped)} records, first {dropped[0]}."
        )
    return spans


def runs_of(table: SeriesTable, parts: np.ndarray, part: int) -> list[Span]:
    return [run for run in _runs(table, parts) if parts[run[0]] == part]


def _runs(table: SeriesTable, parts: np.ndarray) -> list[Span]:
    changes = np.flatnonzero((np.diff(table.owners) != 0) | (np.diff(parts) != 0)) + 1
    return list(pairwise([0, *changes.tolist(), len(parts)]))


def _check_runs(table: SeriesTable, parts: np.ndarray) -> None:
    firsts = np.array(_runs(table, parts))[:, 0]
    counts = np.bincount(table.owners[firsts])
    sizes = np.bincount(table.owners)
    for owner in np.flatnonzero(counts > np.maximum(3, sizes / SHORT))[:1]:
        change = firsts[table.owners[firsts] == owner][1]
        raise OcnodeError(
            f"{table.path}: data.split changes {counts[owner] - 1} times within one series, first "
            f"in {table.at(change)}. Neighbouring rows give each other away, so label whole series "
            "or long stretches."
        )


def _hold_out(
    table: SeriesTable, parts: np.ndarray, shares: dict[int, float], by: By, seed: int, history: int
) -> None:
    runs = [run for run in runs_of(table, parts, TRAIN) if len(table.observed(run)) > history]
    if not runs:
        return
    owners = np.unique([table.owners[first] for first, _ in runs])
    if by == "auto":
        is_short = np.median([len(table.observed(run)) for run in runs]) < SHORT
        by = "series" if len(owners) >= MANY or (is_short and len(owners) > len(shares)) else "time"
    advice = "Choose another data.split_by, or hold nothing out with data.fractions=[0,0]."

    if by == "series":
        counts = {part: max(1, round(share * len(owners))) for part, share in shares.items()}
        if sum(counts.values()) >= len(owners):
            raise OcnodeError(f"{len(owners)} series are too few to hold some out. {advice}")
        order = np.random.default_rng(seed).permutation(owners)
        for part, count in counts.items():
            chosen, order = np.sort(order[:count]), order[count:]
            parts[np.isin(table.owners, chosen) & (parts == TRAIN)] = part
            notify(
                f"Held out for {PARTS[part]}: series {listed([table.labels[i] for i in chosen])}."
            )
        return

    for run in runs:
        seen, end = table.observed(run), run[1]
        counts = {part: max(1, round(share * len(seen))) for part, share in shares.items()}
        if len(seen) - sum(counts.values()) > history + 1:
            for part in sorted(counts, reverse=True):
                seen = seen[: -counts[part]]
                parts[seen[-1] + 1 : end], end = part, seen[-1] + 1
    if any(part not in parts for part in shares):
        raise OcnodeError(f"{table.path} has too few observed rows to hold some out. {advice}")
    held = " and then ".join(f"{share:.0%} for {PARTS[part]}" for part, share in shares.items())
    notify(f"Held out the end of each training series: {held}.")
