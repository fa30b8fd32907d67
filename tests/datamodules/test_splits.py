from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from ocnode.datamodules.splits import split_rows
from ocnode.errors import OcnodeError

VALUES = np.random.default_rng(0).normal(size=(1000, 2))


def positions(split):
    return split.train, split.validation, split.test


def straddling(values, split):
    parts = [set(map(tuple, values[rows])) for rows in positions(split)]
    return set().union(*(one & other for one, other in combinations(parts, 2)))


def labelled(**counts):
    return pd.Series(np.repeat(list(counts), list(counts.values())), name="part")


def test_the_parts_cover_the_rows_in_their_shares():
    parts = positions(split_rows(VALUES, None, (0.2, 0.1), seed=0))
    assert [len(rows) for rows in parts] == [700, 200, 100]
    assert sorted(np.concatenate(parts)) == list(range(1000))
    assert len(split_rows(VALUES, None, (0.1, 0)).test) == 0


def test_the_seed_decides_the_split():
    first, again, other = (split_rows(VALUES, seed=seed).test.tolist() for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("columns", [1, 2])
def test_copies_are_kept_and_never_straddle(caplog, columns):
    values = np.tile(VALUES[:, :columns], (3, 1))
    split = split_rows(values)
    assert not straddling(values, split)
    assert [len(rows) for rows in positions(split)] == [2400, 300, 300]
    assert "2000 rows repeat" in caplog.text


def test_negative_zero_equals_zero():
    values = np.column_stack([np.tile(VALUES[:, 0], 2), np.repeat([0.0, -0.0], 1000)])
    assert not straddling(values, split_rows(values))


@pytest.mark.parametrize("shape", [(2000, 1), (2000, 2)])
def test_coarse_columns_are_split_by_row(caplog, shape):
    values = np.random.default_rng(0).integers(12, size=shape).astype(float)
    split = split_rows(values)
    assert len(split.test) == 200
    assert set(map(tuple, values[split.test])) <= set(map(tuple, values[split.train]))
    assert "separate observations" in caplog.text


def test_a_prevailing_value_reaches_every_part_while_copies_stay_together():
    values = np.concatenate([VALUES, VALUES, np.zeros((800, 2))])
    assert straddling(values, split_rows(values)) == {(0, 0)}


def test_labels_are_followed_in_any_spelling(caplog):
    split = split_rows(VALUES, labelled(Train=700, val=50, VALID=50, **{" test ": 200}))
    assert split.validation.tolist() == list(range(700, 800))
    assert split.test.tolist() == list(range(800, 1000))
    assert not caplog.text


def test_a_missing_part_is_carved_from_training(caplog):
    split = split_rows(VALUES, labelled(train=800, test=200))
    assert [len(rows) for rows in positions(split)] == [720, 80, 200]
    assert split.validation.max() < 800
    assert "labels no validation rows" in caplog.text


def test_copies_across_labels_leave_training_and_spare_the_test_set(caplog):
    values = VALUES.copy()
    values[[5, 850]] = values[950]
    split = split_rows(values, labelled(train=800, val=100, test=100))
    assert [len(rows) for rows in positions(split)] == [799, 99, 100]
    assert not straddling(values, split)
    assert "leak into evaluation: 5, 850." in caplog.text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((VALUES, labelled(train=999, holdout=1)), "row 999: 'holdout'"),
        ((VALUES, labelled(train=1000).shift()), "row 0: a blank"),
        ((VALUES, labelled(test=1000)), "no row train"),
        ((VALUES, None, (0.5, 0.5)), "sum to less than 1"),
        ((VALUES[:2],), "Too few distinct rows"),
    ],
)
def test_an_impossible_split_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(OcnodeError, match=cause):
        split_rows(*arguments)
