import numpy as np
import pandas as pd
import pytest

from ocnode.datamodules.columns import select_numeric
from ocnode.errors import OcnodeError
from ocnode.tables import read_table

N = 500
A, B, C = np.random.default_rng(0).normal(10, 3, (3, N))


def select(columns=None, exclude=(), **table):
    return select_numeric(pd.DataFrame({"a": A, "b": B} | table), "t.csv", columns, exclude)


def blanked(values, rows):
    return np.where(np.isin(np.arange(N), rows), np.nan, values)


def significant(values, digits):
    return np.array([float(f"{value:.{digits}g}") for value in values])


def test_columns_are_chosen_and_ordered_by_name(caplog):
    selection = select(["C", "a"], c=C, note="text")
    assert selection.names == ["c", "a"]
    np.testing.assert_array_equal(selection.values, np.column_stack([C, A]))
    assert select(exclude=["B"], flag=C > 10).values[:, 1].tolist() == (C > 10).tolist()
    assert not caplog.text


UNUSABLE = {
    "text or dates": pd.date_range("2024-01-01", periods=N),
    "text": ["low", "high"] * (N // 2),
    "constant": blanked(np.ones(N), [3]),
    "empty": np.full(N, np.nan),
    "a linear function of 'a', 'b',": 2 * A - B + 1,
}
DOUBTFUL = {
    "a row counter": np.arange(N)[::-1] + 1,
    "codes such as 007": [f"{row % 50:03}" for row in range(N)],
    "over 20% blank": blanked(C, range(150)),
}


@pytest.mark.parametrize(
    ("reason", "column"), (UNUSABLE | DOUBTFUL).items(), ids=[*UNUSABLE, *DOUBTFUL]
)
def test_an_unfit_column_is_left_out_with_the_reason(caplog, reason, column):
    selection = select(c=column)
    assert selection.names == ["a", "b"] and selection.kept.all()
    assert f"left out 'c': {reason}" in caplog.text


@pytest.mark.parametrize("reason", UNUSABLE)
def test_an_unusable_column_is_refused_when_chosen(reason):
    with pytest.raises(OcnodeError, match=f"can't use 'c': {reason}"):
        select(["a", "b", "c"], c=UNUSABLE[reason])


@pytest.mark.parametrize("reason", DOUBTFUL)
def test_a_doubtful_column_is_kept_when_chosen(reason):
    assert select(["a", "c"], c=DOUBTFUL[reason]).names == ["a", "c"]


def test_the_saved_index_of_a_filtered_frame_is_left_out():
    assert select(**{"Unnamed: 0": 3 * np.arange(N)}).names == ["a", "b"]


@pytest.mark.parametrize(
    "record",
    [
        lambda x: x.round(2),
        lambda x: (100 * x).round(),
        lambda x: significant(x, 4),
        lambda x: x.astype(np.float32).astype(float),
        lambda x: x.astype(np.float32).astype(str).astype(float),
    ],
    ids=["decimals", "integers", "significant digits", "single", "single as text"],
)
def test_a_total_is_dependent_up_to_rounding(caplog, record):
    table = {"a": record(A), "c": record(C), "b": record(B), "total": record(A + B)}
    assert select(**table).names == ["a", "b", "c"]
    assert "'total': a linear function of 'a', 'b' up to rounding" in caplog.text
    assert select(list(table), **table).names == list(table)


def test_a_copy_of_a_rare_flag_is_dependent():
    rare = np.arange(20_000) == 1
    frame = pd.DataFrame({"a": np.resize(A, 20_000), "rare": rare, "copy": rare})
    assert select_numeric(frame, "t.csv").names == ["a", "rare"]


def test_the_last_of_a_set_of_indicators_is_dependent():
    indicators = {f"is{level}": np.arange(N) % 3 == level for level in range(3)}
    assert select(**indicators).names == ["a", "b", "is0", "is1"]


@pytest.mark.parametrize(
    "table",
    [
        {"a": A.round(3), "b": B.round(3), "c": (A + B + 1e-3 * C).round(3)},
        {"b": B > 10, "c": (B > 10) ^ (np.arange(N) == 0)},
        {"b": B > 10, "c": 20 * A + 5 * (B > 10) + 0.1 * C},
        {name: np.append(values[1:], 1e30) for name, values in zip("abc", (A, B, C), strict=True)},
        {"a": (1.7e9 + 1e6 * A).round(), "c": (1.7e9 + 1e6 * A + 10 * C).round()},
    ],
    ids=["small noise", "flags that differ once", "effect of a flag", "outlier", "timestamps"],
)
def test_merely_correlated_columns_stay(table):
    assert select(**table).names == ["a", "b", "c"]


def test_casp_keeps_all_nine_columns(shared):
    path = shared("data/tabular/CASP.csv")
    assert select_numeric(read_table(path), path).values.shape == (45730, 9)


def test_a_few_incomplete_rows_are_dropped_and_named(caplog):
    selection = select(c=blanked(C, [3, 7]))
    assert np.flatnonzero(~selection.kept).tolist() == [3, 7]
    np.testing.assert_array_equal(selection.values[:, 2], C[selection.kept])
    assert "2 of 500 rows have blanks in 'c' and were left out: 3, 7." in caplog.text


def test_losing_most_rows_is_an_error():
    with pytest.raises(OcnodeError, match=r"300 of 500 rows.*data.exclude=\[c\]"):
        select(["a", "c"], c=blanked(C, range(300)))


@pytest.mark.parametrize("spelling", ["{} kg", "${}", "{}%"])
def test_a_column_of_amounts_is_modelled(spelling):
    np.testing.assert_array_equal(select(c=list(map(spelling.format, C))).values[:, 2], C)


def test_a_stray_word_is_an_error_not_a_text_column():
    with pytest.raises(OcnodeError, match=r"column 'c', row 499: 'oops'.*data.exclude=\[c\]"):
        select(c=[*map(str, C[1:]), "oops"])


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((5, 2), "at least 20"), ((30, 40), "at least 80"), ((3, 2001), "limit is 2000")],
)
def test_limits_are_stated(shape, cause):
    frame = pd.DataFrame(np.random.default_rng(0).random(shape)).add_prefix("x")
    with pytest.raises(OcnodeError, match=cause):
        select_numeric(frame, "t.csv")


def test_a_table_without_usable_columns_is_an_error():
    with pytest.raises(OcnodeError, match="no usable column"):
        select(exclude=["a", "b"], c="text")
