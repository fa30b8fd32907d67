"""Text that looks like numbers: labels stay labels, and a saved run keeps its reading."""

import numpy as np
import pandas as pd
import pytest
import torch
from runs import CASES, SMALL, TABLE, result

from ocnode.datamodules.columns import select_numeric
from ocnode.datamodules.table import Table
from ocnode.datamodules.targets import TargetTable
from ocnode.datamodules.times import read_times
from ocnode.errors import OcnodeError
from ocnode.tables import TableFormat, read_table

N = 120
A, B = np.random.default_rng(0).normal(10, 3, (2, N))
LABELS = [
    *("1A|14C|30L|7K", "1L|2L|3L", "007A|012A", "007 A|012 A", "12 A|14 B|3 L", "32B|34C|36DD"),
    *("12 Elm|7 Elm|221 Elm", "12 Main St|5 High St", "Flat 2|Flat 13", "3rd Ave|5th Ave"),
    *("SW1A 1AA|M1 1AE", "1012 AB|3511 CA|9711 LM", "114 55|413 01", "94105-1234|10001-0001"),
    *("612 345 678|699 123 456", "+34 612 345 678|+34 699 123 456", "(555) 123-4567|(555) 765"),
    *("555-1234|555-9876", "06 12 34 56 78|07 98 76 54 32", "1.2.3|1.10.0", "v1.2|v2.0"),
    *("1.0b|2.1b|3.0a", "3.x|4.x", "10.0.0.1|192.168.100.200", "1st|2nd|4th", "4th|5th", "1er|2e"),
    *("1Q|2Q|3Q", "1Q24|2Q24", "2024Q1|2024Q2", "Q1 2024|Q2 2024", "2024-W01|2024-W02", "1H|2H"),
    *(
        "18-24|25-34|65+",
        "65+|18+",
        "0-|5-|10-",
        "<18|>65",
        "18–24 years|25–34 years",
        "2023/24|2024/25",
    ),
    *("5 pm|12 pm", "9am|5pm", "9h30|14h15", "10:30|11:45", "5-May|6-May", "5 May|6 May"),
    *("12-month|24-month", "1.5-year|2.5-year", "1h 30m|2h 5m", "30 min|2 h", "1 day|2 weeks"),
    *("1/2|1/3|2/3", "16:9|4:3", "120/80|130/85", "2x|10x", "1x2|2x2", "3-1|2-2", "5'11\"|6'1\""),
    *("TP53|BRCA1", "16S|18S", "5-HT|5-FU", "17p|13q", "1p36|22q11", "2N2222|1N4148", "M8|M10"),
    *("3G|4G|5G", "2D|3D", "720p|1080p", "$5K|$12K", "256 GB|1 TB", "1 star|2 stars"),
    *("5 °C|0 °F", "63 kg|70 kg|unknown", "(1)|(2)|(3)", "1)|2)", "#1|#2", "1,2|2,3,4|1,3,4"),
]


def save(path, **columns):
    columns = {name: np.resize(cells, N) for name, cells in columns.items()}
    pd.DataFrame({"a": A, "b": B} | columns).to_csv(path, index=False)
    return str(path)


@pytest.mark.parametrize("cells", LABELS)
def test_labels_neither_become_numbers_nor_stop_a_fit(tmp_path, cells):
    path = save(tmp_path / "t.csv", c=cells.split("|"))
    assert select_numeric(read_table(path), path).names == ["a", "b"]
    (data := TargetTable(path, "a")).load()
    assert data.description["columns"] == ["b"]
    (data := TargetTable(path, "c")).load()
    assert data.description["context"]["c"] == sorted(cells.split("|"))


def test_amounts_in_doubt_are_named_and_refused_where_numbers_are_required(tmp_path, caplog):
    path = save(tmp_path / "t.csv", c=["1 TB", *(f"{size} GB" for size in range(1, N))])
    Table(path).load()
    assert "row 2: '1 TB' differs in its unit" in caplog.text
    for data in Table(path, ["a", "c"]), TargetTable(path, "c"):
        with pytest.raises(OcnodeError, match="'1 TB' differs in its unit"):
            data.load()


def test_a_saved_description_gives_the_same_rows(tmp_path):
    path = save(tmp_path / "t.csv", c=["", "", *(f"{2 * x} kg" for x in A[2:])])
    (first := Table(path)).load()
    (second := Table(path)).follow(first.description)
    second.load()
    assert first.description == second.description == {"columns": ["a", "b"]}
    torch.testing.assert_close(first.splits, second.splits)


def test_a_saved_run_keeps_the_decimal_point_that_it_assumed(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "a;b\n" + "".join(f"{x:.3f};{row},50 €\n" for row, x in enumerate(A)), "utf-8"
    )
    with pytest.raises(OcnodeError, match="may have a decimal mark"):
        Table(str(path)).load()
    (data := Table(str(path))).follow({"columns": ["a"]})
    data.load()
    assert data.description == {"columns": ["a"]} and data.splits["train"].max() < 30


def test_a_saved_run_keeps_the_thousands_of_its_comma_separated_file(tmp_path):
    path = save(tmp_path / "t.csv", c=[f"{x:.3f}" for x in abs(A * B) + 1])
    (data := Table(path, ["c"], format=TableFormat(decimal="comma"))).follow({"columns": ["c"]})
    data.load()
    assert data.splits["train"].min() > 1000


RUNS = {
    "density": (*TABLE, *SMALL),
    "table": (*CASES["table"], "data.target=term"),
    "series": [key for key in CASES["series"] if key != "data.states=a"],
}


@pytest.mark.parametrize("preset", RUNS)
def test_a_run_that_took_amounts_for_text_opens_whole(ocnode, monkeypatch, preset):
    mass = ["", *(f"{60 + x} kg" for x in range(12))]
    save("table.csv", mass=mass, term=["12 months", "24 months", "36 months"])
    with monkeypatch.context() as patch:
        patch.setattr("ocnode.datamodules.columns.numeric_share", lambda x: x.dtype.kind == "f")
        ocnode("fit", *RUNS[preset], "run_dir=run", "trainer.max_steps=2")
    before = result("run")["data"]
    assert "mass" not in before["description"].get("columns", before["description"].get("states"))
    ocnode("test", "--run", "run")
    ocnode("fit", "--run", "run", "trainer.max_steps=3")
    assert result("run")["data"] == before


def times(*cells):
    return read_times(pd.DataFrame({"t": cells}), "t", "t.csv", 1.0, None)[0]


def test_short_years_may_cross_2000_but_not_the_ends_of_their_range(caplog):
    assert (np.diff(times("1/15/98", "1/15/99", "1/15/00", "1/15/24")) > 0).all()
    assert "1998 to 2024" in caplog.text
    for years in range(66, 71), range(50, 90, 10):
        with pytest.raises(OcnodeError, match="century in doubt"):
            times(*(f"1/15/{year}" for year in years))


@pytest.mark.parametrize("days", [("31.01.2024", "01.02.2024"), ("2024-01-31", "2024-02-01")])
def test_midnight_is_not_assumed_beside_offsets(days):
    with pytest.raises(OcnodeError, match=f"row 1: '{days[1]}'"):
        times(f"{days[0]} 23:00+05:00", days[1], f"{days[1]} 01:00+05:00")
