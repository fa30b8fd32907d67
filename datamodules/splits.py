"""Split a table's rows for training, validation and testing without leaking copies."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator

from ocnode.errors import OcnodeError, notify
from ocnode.tables.wording import listed

PARTS = ("train", "validation", "test")
SPLITS = ("train", "val", "test")  # as a DataModule names the parts
TRAIN, VALIDATION, TEST, UNSEEN = range(4)  # the last is for samples that a run did not have
LABELS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


@dataclass(frozen=True)
class Split:
    """The positions of each part's rows, in ascending order."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    is_coarse: bool = False  # whether rows coincide by chance, so that values identify none


def split_rows(
    values: np.ndarray,
    labels: pd.Series | None = None,
    fractions: tuple[float, float] = (0.1, 0.1),
    seed: int = 0,
) -> Split:
    """Split the rows of `values` (n, d) at random, or by the user's `labels` (n).

    Copies of a row stay in one part. The `fractions` are the shares of validation and test rows;
    with `labels`, they apply to a part that has no label, which is taken from the training rows.
    """
    check_fractions(fractions)
    rng = np.random.default_rng(seed)
    parts = np.full(len(values), TRAIN, np.int8) if labels is None else labelled(labels)
    shares = {
        part: share
        for part, share in zip((VALIDATION, TEST), fractions, strict=True)
        if share and part not in parts
    }
    expected = {TRAIN, *shares, *np.flatnonzero(np.bincount(parts))}
    copies = _group_copies(values, rng)
    groups = np.arange(len(values)) if copies is None else copies
    if labels is not None:
        _drop_leaks(parts, groups, labels)
        for part, share in shares.items():
            notify(
                f"Column '{labels.name}' labels no {PARTS[part]} rows, "
                f"so {share:.0%} of the training rows were set aside for that."
            )
    _hold_out(parts, groups, shares, rng)
    split = [np.flatnonzero(parts == part) for part in range(3)]
    if empty := [PARTS[part] for part in sorted(expected) if not len(split[part])]:
        raise OcnodeError(
            f"Too few distinct rows: none is left for {listed(empty)}. "
            "Add rows, or change the split."
        )
    return Split(split[TRAIN], split[VALIDATION], split[TEST], copies is None)


def check_fractions(fractions: tuple[float, float]) -> None:
    if len(fractions) != 2 or min(fractions) < 0 or not sum(fractions) < 1:
        raise OcnodeError(
            "The validation and test fractions must be two shares that sum to less than 1, "
            f"such as [0.1,0.1], not {list(fractions)}."
        )


def labelled(labels: pd.Series, needs_training: bool = True) -> np.ndarray:
    """The part of each row, from the user's labels."""
    codes, spellings = pd.factorize(labels, use_na_sentinel=False)
    parts = np.array([LABELS.get(str(label).strip().lower(), -1) for label in spellings], np.int8)
    if len(unknown := np.flatnonzero(parts[codes] < 0)):
        label = labels.iloc[unknown[0]]
        raise OcnodeError(
            f"Column '{labels.name}' of data.split, row {labels.index[unknown[0]]}: "
            f"{'a blank' if pd.isna(label) else repr(str(label))} is not a part of the split. "
            "Label every row train, validation or test."
        )
    if needs_training and TRAIN not in parts:
        raise OcnodeError(f"Column '{labels.name}' of data.split labels no row train.")
    return parts[codes]


def _group_copies(values: np.ndarray, rng: Generator) -> np.ndarray | None:
    """Number the rows so that copies, and only copies, share a number. None if it is too coarse.

    Equal rows are not copies where coarse values coincide by chance, or where one value is a
    sizeable share of the table. Holding those out whole would test on values never trained on.
    """
    n = len(values)
    keys = hash_rows(values)
    ordered = np.sort(keys)
    if not (repeats := int((ordered[1:] == ordered[:-1]).sum())):
        return np.arange(n)
    if repeats > 0.1 * n and _repeat_by_chance(values, repeats, rng):
        notify(
            f"The {n} rows take only {n - repeats} distinct values, as coarse columns do by "
            "chance. Equal rows count as separate observations and may fall in different parts."
        )
        return None

    groups = np.unique(keys, return_inverse=True)[1]
    sizes = np.bincount(groups)
    is_common = sizes >= max(20, 0.01 * n)
    if is_common.any():
        notify(
            f"{sizes[is_common].sum()} rows share {is_common.sum()} very common values. "
            "They count as separate observations and may fall in different parts."
        )
        groups[is_common[groups]] = len(sizes) + np.arange(sizes[is_common].sum())
    if copies := (sizes[~is_common] - 1).sum():
        notify(f"{copies} rows repeat another row. The copies of a row stay in one part.")
    return groups


def hash_rows(values: np.ndarray, shuffle: Generator | None = None) -> np.ndarray:
    """64 bits per row. A collision only keeps two different rows together."""
    keys = np.zeros(len(values), np.uint64)
    for column in values.T:
        column = column.astype(np.float64) + 0.0  # turns -0.0 into 0.0
        if shuffle is not None:
            shuffle.shuffle(column)
        keys = pd.util.hash_array(keys ^ column.view(np.uint64))
    return keys


def _repeat_by_chance(values: np.ndarray, repeats: int, rng: Generator) -> bool:
    for column in values.T:
        gaps = np.diff(np.unique(column))
        # A coarse column has few values, or fills neighbouring points of a grid.
        if len(gaps) > 20 and np.median(gaps) > 2.5 * np.quantile(gaps, 0.1):
            return False
    # Shuffling each column on its own breaks up copies, but not coincidences.
    shuffled = np.sort(hash_rows(values, shuffle=rng))
    return bool((shuffled[1:] == shuffled[:-1]).sum() > repeats / 2)


def leaking(parts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Which samples have a copy in a later part. Dropping those leaves the test part whole."""
    last = np.full(groups.max() + 1, TRAIN, np.int8)
    for part in VALIDATION, TEST:
        last[groups[parts == part]] = part
    return parts < last[groups]


def _drop_leaks(parts: np.ndarray, groups: np.ndarray, labels: pd.Series) -> None:
    if (leaks := leaking(parts, groups)).any():
        notify(
            f"Column '{labels.name}' puts copies of a row in different parts. Left out "
            f"{leaks.sum()} rows that would leak into evaluation: {listed(labels.index[leaks])}."
        )
        parts[leaks] = -1


def _hold_out(
    parts: np.ndarray, groups: np.ndarray, shares: dict[int, float], rng: Generator
) -> None:
    """Move whole groups, drawn at random, from training to each part until it has its share."""
    is_free = parts == TRAIN
    sizes = np.bincount(groups[is_free], minlength=groups.max() + 1)
    order = rng.permutation(np.flatnonzero(sizes))
    assigned = np.full(len(sizes), TRAIN, np.int8)
    for part, share in shares.items():
        count = np.searchsorted(np.cumsum(sizes[order]), round(share * is_free.sum())) + 1
        assigned[order[:count]], order = part, order[count:]
    parts[is_free] = assigned[groups[is_free]]
