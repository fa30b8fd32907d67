"""Seeded random cases, for what must hold of any table and any equation."""

import csv

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from ocnode import integrate
from ocnode.datamodules.splits import split_rows
from ocnode.errors import OcnodeError
from ocnode.numerics import RK4, Backprop, Dopri5, Heun, Multigrid, Recompute, Tsit5, Verlet
from ocnode.tables import TableFormat, numeric_values, read_table, write_table

AWKWARD = ["=1+1", "a,b", "a;b", 'say "x"', "größe", "-x", "@a", "$x^2$", "a/b", "'q", "two words"]


@pytest.fixture(params=range(25))
def rng(request):
    return np.random.default_rng(request.param)


def random_table(rng):
    n = rng.integers(5, 40)
    makers = (
        lambda: rng.normal(size=n) * 10.0 ** rng.integers(-9, 9),
        lambda: rng.integers(-(10**12), 10**12, n),
        lambda: rng.choice(AWKWARD, n),
        lambda: np.where(np.arange(n) % 4 == 3, np.nan, rng.random(n)),
    )
    kinds = [0, *rng.integers(len(makers), size=rng.integers(1, 6))]
    names = rng.choice(AWKWARD, len(kinds), replace=False)
    return pd.DataFrame(
        {str(name): makers[kind]() for name, kind in zip(names, kinds, strict=True)}
    )


def assert_reads_as(path, table, format=None):
    found = read_table(path, format).reset_index(drop=True)
    pd.testing.assert_frame_equal(found, table, check_dtype=False, rtol=1e-14, atol=0)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_a_written_table_reads_back(rng, suffix, tmp_path):
    write_table(table := random_table(rng), path := tmp_path / f"table{suffix}")
    assert_reads_as(path, table)


def test_any_dialect_reads_as_the_clean_file(rng, tmp_path):
    table, separator = random_table(rng), str(rng.choice([",", ";", "\t"]))
    table.to_csv(
        path := tmp_path / "table.csv",
        sep=separator,
        index=False,
        decimal=str(rng.choice([".", ","])),
        encoding=str(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])),
        lineterminator=str(rng.choice(["\n", "\r\n", "\r"])),
        quoting=int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    assert_reads_as(path, table)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_a_damaged_file_is_read_or_refused_by_name(rng, suffix, tmp_path):
    write_table(random_table(rng), path := tmp_path / f"table{suffix}")
    content = np.frombuffer(path.read_bytes(), np.uint8).copy()
    content[rng.integers(len(content), size=3)] = rng.integers(256, size=3)
    path.write_bytes(content[: rng.choice([len(content), rng.integers(len(content))])])
    try:
        assert not read_table(path).empty
    except OcnodeError as error:
        assert path.name in str(error)


def test_amounts_in_any_spelling_are_the_numbers(rng, tmp_path):
    values = np.append(rng.normal(size=30) * 10.0 ** rng.integers(7), 0.25).round(2)
    marks = str.maketrans(",.", rng.choice([",.", ".,", " ,", "'."]))
    unit = rng.choice(["{}", "${}", "{} €", "CHF {}", "{}%", "{} km/h", "{}°C"])
    negative = rng.choice(["-{}", "−{}", "({})", "{}-"])
    cells = [unit.format(f"{abs(x):,.2f}".translate(marks)) for x in values]
    cells = [
        negative.format(cell) if x < 0 else cell for x, cell in zip(values, cells, strict=True)
    ]
    path = tmp_path / f"table{rng.choice(['.csv', '.xlsx', '.parquet'])}"
    write_table(pd.DataFrame({"row": range(len(cells)), "x": cells}), path)
    np.testing.assert_array_equal(numeric_values(read_table(path), ["x"], path)[:, 0], values)


def test_comments_and_blank_or_skipped_rows_change_no_other_row(rng, tmp_path):
    lines = (table := random_table(rng)).to_csv(index=False).splitlines()
    for line in rng.choice(["", "  ", "# a note", "," * (table.shape[1] - 1), "damaged"], 3):
        lines.insert(rng.integers(2, len(lines) + 1), line)
    (path := tmp_path / "table.csv").write_text("\n".join(lines), "utf-8")
    skip = [row for row, line in enumerate(lines, 1) if line == "damaged"]
    assert_reads_as(path, table, TableFormat(skip=skip))


def test_a_split_is_a_partition_that_keeps_copies_together(rng):
    distinct = rng.normal(size=(rng.integers(40, 300), rng.integers(1, 5)))
    owners = rng.integers(len(distinct), size=2 * len(distinct))
    split = split_rows(distinct[owners], seed=int(rng.integers(99)))
    parts = split.train, split.validation, split.test
    assert sorted(np.concatenate(parts)) == list(range(len(owners)))
    assert sum(len(set(owners[part])) for part in parts) == len(set(owners))


def test_a_linear_equation_and_its_gradient_are_those_of_the_exponential(rng):
    d, batch = rng.integers(1, 5), rng.integers(1, 4, rng.integers(3))
    A, z0 = (torch.tensor(rng.normal(size=x), requires_grad=True) for x in ((d, d), (*batch, d)))
    times = rng.normal() + rng.choice([-1, 1]) * np.sort(rng.random(rng.integers(2, 6))) / 2
    scheme = rng.choice([Heun(), Verlet(), RK4(), Dopri5(1e-7), Tsit5(1e-7)])
    gradient = rng.choice([Backprop(), Recompute(), Multigrid()])
    options = {"args": [A], "scheme": scheme, "gradient": gradient, "steps": 16}
    found = integrate(lambda t, z, A: z @ A, z0, times, **options)
    exact = torch.stack([z0 @ (A * (t - times[0])).matrix_exp() for t in times])
    tolerance = 10 * 16.0 ** -min(scheme.order, 4)
    assert_close(found, exact, rtol=tolerance / 10, atol=tolerance / 10)
    slopes = (torch.autograd.grad(z.sum(), [A, z0]) for z in (found, exact))
    assert_close(*slopes, rtol=tolerance, atol=tolerance)
