import csv
import gzip
import io
import random
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ocnode.errors import OcnodeError
from ocnode.tables import (
    TableFormat,
    absent_columns,
    find_columns,
    numeric_share,
    numeric_values,
    read_table,
    with_numbers,
    write_table,
)

CLEAN = "id,µ,n\n007,1.5,10\n008,-2.25,20\n010,1234.5,30\n"
EXPECTED = {"id": ["007", "008", "010"], "µ": [1.5, -2.25, 1234.5], "n": [10, 20, 30]}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, TableFormat(**options))

    return save_and_read


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "   ").replace("\n", "\n  "),
    "space after commas": CLEAN.replace(",", ", ").replace("1.5", '"1.5"'),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\xa0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "title": "Results, final\n\n" + CLEAN,
    "padded title": "Results,,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "comments": "# one, two, three\n" + CLEAN.replace("008", "# a pause\n008"),
    "commented header": "# " + CLEAN,
    "units": CLEAN.replace("007", "text,m,count\n007"),
    "one unit": CLEAN.replace("007", ",m,-\n007"),
    "no units": CLEAN.replace("007", "-,-,-\n007"),
    "totals": CLEAN + "Total,1233.75,60\n",
    "blank rows": CLEAN.replace("008", "\n  \n,,\n008") + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "one trailing separator": CLEAN.replace("20\n", "20,\n"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_people_save_them_equal_the_clean_file(read, spelling):
    assert read(SPELLINGS[spelling]).to_dict("list") == EXPECTED


def test_random_tables_survive_any_dialect(read):
    rng = random.Random(0)
    words = ["Zoë", "°C", "a b", "x, y", "O'Neil", "p;q", 'say "hi"', "€"]
    for _ in range(60):
        separator = rng.choice(",;\t|")
        mark = "." if separator == "," else rng.choice(".,")
        numbers = [round(rng.gauss(0, 50), 2) for _ in range(30)]
        table = {"x": numbers, "n": rng.choices(range(99), k=30), "µ": rng.choices(words, k=30)}
        spelt = table | {"x": [str(number).replace(".", mark) for number in numbers]}
        rows = [list(spelt), *zip(*spelt.values(), strict=True)]
        csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        assert read(text.getvalue().encode(encoding)).to_dict("list") == table


def test_the_index_numbers_rows_as_the_file_does_and_omissions_are_named(read, caplog):
    frame = read("Title\n\na,b\n1,2\n\n# note\n3,4,\n5,6\n")
    assert frame.index.tolist() == [4, 7, 8]
    assert frame["a"].tolist() == [1, 3, 5]
    for notice in "above the header in row 3: 1.", "blank rows 5.", "comments in rows 6.":
        assert notice in caplog.text


def test_a_file_without_a_header_keeps_its_first_row(read, caplog):
    assert read("1,5;2\n3;4\n").to_dict("list") == {"x0": [1.5, 3], "x1": [2, 4]}
    assert "data.format.header=true" in caplog.text
    assert read("400,410\n1,2\n", header=True).to_dict("list") == {"400": [1], "410": [2]}
    assert read("cat,a\ndog,b\n", header=False)["x0"].tolist() == ["cat", "dog"]


def test_a_frame_saved_by_pandas_keeps_its_numbered_header(read):
    frame = read(pd.DataFrame([[0.5, 1.5], [2.5, 3.5]]).to_csv())
    assert frame.to_dict("list") == {"Unnamed: 0": [0, 1], "0": [0.5, 2.5], "1": [1.5, 3.5]}


def test_names_of_groups_above_the_header_are_left_out(read):
    assert read("Details,,Values\nfile,patient,label\na,P1,0\nb,P2,1\n").columns[0] == "file"


def test_identifiers_that_begin_with_a_hash_are_not_comments(read):
    assert read("id,x\n#1,2\n#ff0000,3\nb,4\n")["id"].tolist() == ["#1", "#ff0000", "b"]


def test_missing_spellings_are_blanks_only_among_numbers(read):
    frame = read("x,country,flag\n1,NA,TRUE\n?,FR,false\nn/a,,NA\n2,DE,True\n")
    values = numeric_values(frame, ["x", "flag"], "t.csv")
    np.testing.assert_array_equal(values.T, [[1, np.nan, np.nan, 2], [1, 0, np.nan, 1]])
    assert frame["country"].fillna("blank").tolist() == ["NA", "FR", "blank", "DE"]


def test_an_ambiguous_comma_is_settled_by_other_cells_or_by_the_user(read):
    text = "a;b\n1,234;1\n5,678;2\n"
    with pytest.raises(OcnodeError, match=r"column 'a', row 2: '1,234'.*data.format.decimal"):
        read(text)
    assert read(text, decimal="comma")["a"].tolist() == [1.234, 5.678]
    assert read(text, decimal="point")["a"].tolist() == [1234, 5678]
    assert read(text + "1,000;0,5\n")["a"].tolist() == [1.234, 5.678, 1]
    with pytest.raises(OcnodeError, match=r"'1\.200'"):
        read("a;b\n1.200;0,5\n3;2\n")


def test_options_settle_what_cannot_be_inferred(read):
    assert read("a\n1,5\n2,5\n", separator="semicolon")["a"].tolist() == [1.5, 2.5]
    assert read("имя,x\nда,1\n".encode("cp1251"), encoding="cp1251")["имя"].tolist() == ["да"]
    assert read("a,b\n1,2\n3\n4,5\n", skip=[2, 3]).to_dict("list") == {"a": [4], "b": [5]}
    with pytest.raises(OcnodeError, match="point, comma"):
        TableFormat(decimal=",")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "a,b\n", "no rows of data"),
        ("t.csv", "a,a\n1,2\n", "more than one column named 'a'"),
        ("t.csv", "a,b,c\n1,2,3\n4,5\n6,7,8\n", r"row 3: expected 3 cells.*skip=\[3\]"),
        ("t.csv", "a,b\n1,2\n3,4\n5,6,7\n8,9,1\n2,3,4\n", "names only 2"),
        ("t.csv", "a,b\n" + "1,2\n" * 5000 + "3,4,5\n", "row 5002: expected 2 cells"),
        ("t.csv", "a\n1,5\n2,5\n", "row 1 names only 1"),
        ("t.csv", 'a,b\n1,"x\n2,y\n3,z\n', "row 2: a quote"),
        ("t.csv", "1," * 20_000, "limit is 16384"),
        ("t.csv", bytes(range(256)) * 9, "could not be read as text"),
        ("t.csv", bytes(1000), "binary data"),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:-9], "could not be read"),
        ("t.xlsx", CLEAN, "could not be read"),
        ("t.parquet", CLEAN, "could not be read"),
        ("t.npy", CLEAN, "could not be read"),
        ("t.json", "{}", "Save it as CSV"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_faulty_file_is_refused_with_its_cause(read, name, content, cause):
    with pytest.raises(OcnodeError, match=f"{name}.*{cause}"):
        read(content, name)


def test_paths_are_taken_literally(read, tmp_path):
    assert read(gzip.compress(CLEAN.encode()), "[a]*.CSV.gz").to_dict("list") == EXPECTED
    with pytest.raises(OcnodeError, match="not found"):
        read_table(tmp_path / "*.gz")
    with pytest.raises(OcnodeError, match="is a folder"):
        read_table(tmp_path)


def test_an_archive_is_refused_by_its_unpacked_size(read, monkeypatch):
    monkeypatch.setattr("ocnode.tables.format.MAX_BYTES", 1000)
    with pytest.raises(OcnodeError, match="the limit"):
        read(gzip.compress(b"1,2\n" * 1000), "t.csv.gz")


def test_arrays_are_named_by_position_and_never_unpickled(tmp_path):
    path = tmp_path / "t.npy"
    np.save(path, np.arange(4, dtype=">i2").reshape(2, 2))
    assert read_table(path).to_dict("list") == {"x0": [0, 2], "x1": [1, 3]}
    for array, cause in (np.array([{}]), "objects"), (np.ones((2, 2, 2)), "shape"):
        np.save(path, array)
        with pytest.raises(OcnodeError, match=cause):
            read_table(path)


def test_a_sheet_follows_the_rules_of_text(read):
    rows = [["Title"], [], [None, "id", "x", "day"], [None, "007", 0.1, date(2024, 1, 31)]]
    frame = read(workbook(notes=[["Read me"]], data=rows), "t.xlsx")
    assert frame.to_dict("index") == {4: {"id": "007", "x": 0.1, "day": "2024-01-31"}}


def test_the_user_chooses_among_sheets(read):
    content = workbook(one=[["a"], [1]], two=[["a"], [1.234]])
    assert read(content, "t.xlsx", sheet="two", decimal="comma")["a"].tolist() == [1.234]
    with pytest.raises(OcnodeError, match=r"data\.format\.sheet=one"):
        read(content, "t.xlsx")
    with pytest.raises(OcnodeError, match="no sheet 'three'"):
        read(content, "t.xlsx", sheet="three")


def test_a_sheet_with_a_far_stray_cell_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["ZZ100000"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(OcnodeError, match="ZZ100000"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("name", "shape", "numeric"),
    [
        ("tabular/CASP.csv", (45730, 9), 9),
        ("power_raw/household_power_consumption.txt", (40963, 9), 7),
        ("timeseries/hudson-bay-lynx-hare.csv", (21, 3), 3),
        ("timeseries/cascaded_tanks/dataBenchmark.csv", (1024, 5), 5),
        ("timeseries/silverbox/SNLS80mV.csv", (131072, 2), 2),
        ("timeseries/pendulum/single_pendulum_100hz.csv", (5502, 5), 4),
        ("timeseries/Theoph.csv", (132, 5), 5),
        ("lidc_nodules/labels.csv", (794, 5), 3),
        ("luna16_tables/seriesuids.csv", (888, 1), 0),
        ("nlst_tables/nlst_780_prsn_idc_20210527_sample.csv", (200, 39), 38),
        ("miniboone/test.npy", (3648, 43), 43),
    ],
)
def test_real_tables_load_as_they_are(shared, name, shape, numeric):
    frame = read_table(shared(f"data/{name}"))
    assert frame.shape == shape
    assert frame.select_dtypes("number").shape[1] == numeric


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".xlsx"])
def test_identifiers_dates_text_and_floats_survive_writing(read, tmp_path, suffix):
    frame = read(
        "code,long,longer,day,=name,flag\n"
        "007,9007199254740993,123456789012345678901234,01/02/2024,=1+1,true\n"
        '010,,5,2024-02-01 10:00,"a,\t""b""\nc",false\n'
        "011,3,6,,''@x,\n"
    ).assign(x=[0.1 + 0.2, -1e-300, np.nan])
    assert frame["long"].iloc[0] == 9007199254740993
    assert frame["longer"].iloc[0] == "123456789012345678901234"
    path = tmp_path / "new" / f"out{suffix}"
    write_table(frame, path)
    again = read_table(path).set_axis(frame.index)
    pd.testing.assert_frame_equal(again, frame, check_exact=True)
    assert list(path.parent.iterdir()) == [path]


def test_typed_parquet_columns_are_read_and_written_as_text(tmp_path):
    typed = {"when": [datetime(2024, 1, 31, 10)], "price": [Decimal("1.50")], "kind": ["a"]}
    pd.DataFrame(typed).astype({"kind": "category"}).to_parquet(tmp_path / "t.parquet")
    frame = read_table(tmp_path / "t.parquet")
    assert numeric_values(frame, ["price"], "t").tolist() == [[1.5]]
    write_table(frame, tmp_path / "t.csv")
    assert read_table(tmp_path / "t.csv").iloc[0].tolist() == ["2024-01-31 10:00:00", 1.5, "a"]


def test_spreadsheets_are_given_no_formulas(tmp_path):
    frame = pd.DataFrame({"=a": ["=1+1", "@b", "-3"]})
    write_table(frame, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open() as file:
        assert [row[0] for row in csv.reader(file)] == ["'=a", "'=1+1", "'@b", "-3"]
    write_table(frame, tmp_path / "t.xlsx")
    assert {cell.data_type for cell in openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]} == {
        "s"
    }


def test_a_formula_behind_white_space_is_guarded_too(tmp_path):
    write_table(pd.DataFrame({"a": ["\t=1+1"]}), tmp_path / "t.csv")
    assert "'\t=1+1" in (tmp_path / "t.csv").read_text()


def test_a_workbook_keeps_text_that_looks_like_its_escapes(tmp_path):
    frame = pd.DataFrame({"_x0041_": ["tile_x0128_y0256", "a\rb"]})
    write_table(frame, tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").to_dict("list") == frame.to_dict("list")


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "t.npy"
    write_table(pd.DataFrame({"a": [1, 2], "b": [0.5, np.nan]}), path)
    with pytest.raises(OcnodeError, match="text in 'id'"):
        write_table(pd.DataFrame({"id": ["a"]}), path)
    np.testing.assert_array_equal(np.load(path), [[1, 0.5], [2, np.nan]])
    with pytest.raises(OcnodeError, match=r"\.parquet"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "t.doc")


def test_columns_are_found_whatever_their_case_unless_that_is_ambiguous():
    frame = pd.DataFrame(columns=["Time (s)", "ab", "AB"])
    assert find_columns(frame, [" time (S)", "AB"], "t.csv") == ["Time (s)", "AB"]
    with pytest.raises(OcnodeError, match="Did you mean 'ab', 'AB'"):
        find_columns(frame, ["Ab"], "t.csv")
    with pytest.raises(OcnodeError, match=r"no column 'tme \(s\)'. Did you mean 'Time \(s\)'"):
        find_columns(frame, ["tme (s)"], "t.csv")


@pytest.mark.parametrize("cell", ["oops", "inf", "1e999", "1,2,3"])
def test_a_cell_that_is_no_finite_number_is_named(read, cell):
    frame = read(f"a;b\n1,5;1\n2,5;2\n{cell};3\n4;4\n")
    with pytest.raises(OcnodeError, match=r"t.csv, column 'a', row 4: '(oops|inf|1,2,3)'"):
        numeric_values(frame, ["b", "a"], "t.csv")


def numbers(read, cells, **options):
    rows = "".join(f"{cell};{row}\n" for row, cell in enumerate(cells.split("|")))
    return numeric_values(read("a;b\n" + rows, **options), ["a"], "t.csv")[:, 0]


@pytest.mark.parametrize(
    "cells",
    [
        "(1.5)|1234|NA|0",
        "1.5-|1234|NA|0",
        "(1,5)|1.234,0|?|0",
        "-1.5 kg|1,234 kg||0",
        "-1,5kg|1 234kg|-|0kg",
        "-1.5%|1234%|n/a|0%",
        "-1.5 m/s²|1234 m/s²||0 m/s²",
        "-1.5 days|1234 day||0 days",
        "-$1.50|$1,234.00||$0",
        "($1.50)|$1,234.00||$0",
        "$ (1.50)|$ 1'234||0",
        "1,50- €|1.234,00 €||0,00 €",
        "EUR -1.5|EUR 1234||EUR 0",
        "-0.15D+01|0.1234D+04||0",
        "－１．５|1234||0",
        "-1,50 €|1.234,- €||0,-- €",
        "CHF -1.50|CHF 1234.–||CHF 0.-",
        "-1.5 mg/dL|1234 mg/dL||0",
    ],
)
def test_amounts_equal_the_bare_numbers(read, cells):
    np.testing.assert_array_equal(numbers(read, cells), [-1.5, 1234, np.nan, 0])


def test_an_amount_keeps_its_spelling_and_takes_the_decimal_mark_of_its_table(read, caplog):
    frame = read("a;b\n1,250 kg;0,5\n2 kg;1\n")
    assert frame["a"].tolist() == ["1,250 kg", "2 kg"]
    assert numeric_values(frame[frame["b"] < 1], ["a"], "t.csv").item() == 1.25
    assert "'a' as numbers in kg" in caplog.text
    assert numbers(read, "$1,250|$2", decimal="point").tolist() == [1250, 2]


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        ("1 kg|2 kg|300 g", "row 4: '300 g' differs in its unit.*are in kg"),
        ("$1|€2|$3", "row 3: '€2' differs in its unit"),
        ("0.1|0.2|30%", "row 4: '30%' differs in its unit.*have none"),
        ("1 ppm|" * 10 + "1 ppb", "row 12: '1 ppb' differs in its unit"),
        ("$5|$1,250", "row 3: '.1,250' may have a decimal mark.*data.format.decimal"),
        ("1.5 m|2,5 m", "row 3: '2,5 m' has another decimal mark"),
        ("(1.5)|(2)", "row 2: '.1.5.' may be negative"),
        ("0.5-|1.0-|1.5-", "row 2: '0.5-' may be negative"),
        ("5 °C|0 °F|7 °C", "row 3: '0 °F' differs in its unit"),
        ("5|0 kg|7", "row 3: '0 kg' differs in its unit"),
        ("5|0 missing|7", "row 3: '0 missing' is not a finite number"),
        ("1|2-|3", "row 3: '2-' is not a finite number"),
        ("1.500 €|950 €", "row 2: '1.500 €' may have a decimal mark"),
        ("1|2|(-3)", "row 4: '.-3.' is not a finite number"),
        ("1|2|10²", "row 4: '10²' is not a finite number"),
    ],
)
def test_a_doubtful_amount_is_named(read, cells, fault):
    with pytest.raises(OcnodeError, match=f"column 'a', {fault}"):
        numbers(read, cells)


@pytest.mark.parametrize(
    "cells", ["12A 14C", "1st 2nd 3rd", "P1 P2", "2024-01-31", "31.01.2024", "10:30", "1-2", "5_x"]
)
def test_codes_and_dates_are_not_amounts(cells):
    assert numeric_share(pd.Series(cells.split())) == 0


def test_the_named_mark_yields_only_where_no_cell_fits_it(read):
    assert numbers(read, "0.5|2|1.25", decimal="comma").tolist() == [0.5, 2, 1.25]
    with pytest.raises(OcnodeError, match=r"row 2: '0.5' has another decimal mark"):
        numbers(read, "0.5|1.250", decimal="comma")


@pytest.mark.parametrize("blank", [".", "n.a."])
def test_a_blank_with_a_point_leaves_whole_numbers_whole(read, blank):
    frame = read(f"code,long\n007,9007199254740993\n{blank},{blank}\n008,1\n").dropna()
    assert frame.to_dict("list") == {"code": ["007", "008"], "long": [9007199254740993, 1]}
    assert read(f"n,code,x\na,007,1\nb,008,2\nTotal,{blank},3\n")["code"].tolist() == ["007", "008"]


@pytest.mark.parametrize(
    "rows",
    [
        "1.250 kg;1,5\n2.500 kg;2,5\n",
        "1.250;1,50 €\n950;2,50 €\n",
        "1.250;5,- €\n950;12,- €\n",
        "1.250;<LOD\n" * 11 + "2.500;2,5\n" * 500,
    ],
    ids=["an amount", "beside amounts", "beside whole amounts", "beside commas far down"],
)
def test_a_point_among_inferred_commas_is_never_guessed(read, rows):
    with pytest.raises(OcnodeError, match=r"'a', row 2: '1\.250.*data.format.decimal"):
        numeric_values(read("a;b\n" + rows, separator="semicolon"), ["a"], "t.csv")
    frame = read("a;b\n" + rows, separator="semicolon", decimal="comma")
    assert numeric_values(frame, ["a"], "t.csv")[0] == 1250


@pytest.mark.parametrize("unit", ["", " kg"])
def test_the_named_mark_holds_for_all_columns_if_one_depends_on_it(read, caplog, unit):
    frame = read(f"a,b\n0.5,1.250{unit}\n2.25,2.500{unit}\n", decimal="comma")
    assert "mark in 'a' is not the comma" in caplog.text
    with pytest.raises(OcnodeError, match=r"'0\.5' has another decimal mark"):
        numeric_values(frame, ["a", "b"], "t.csv")


@pytest.mark.parametrize("unit", ["", " kg"])
def test_a_named_comma_makes_no_thousands_where_commas_only_part_cells(read, unit):
    text = f"a,b\n2.125{unit},1\n1.250{unit},2\n"
    with pytest.raises(OcnodeError, match=r"row 2: '2\.125.*data.format.decimal=point"):
        numeric_values(read(text, decimal="comma"), ["a"], "t.csv")
    for other in text + f'3{unit},"0,5"\n', text.replace(",", ";"), f"a\n2.125{unit}\n":
        assert numeric_values(read(other, decimal="comma"), ["a"], "t.csv")[0] == 2125


def test_points_under_a_named_comma_are_written_back_as_numbers(read, tmp_path):
    text = "a,b\n-1.79,0.5\n0.02,1.125\n"
    write_table(read(text, decimal="comma"), path := tmp_path / "out.csv")
    assert path.read_text() == text


@pytest.mark.parametrize("price", ["18.164,53 €", "18.164,53", "EUR 18.164,-"])
@pytest.mark.parametrize("a", ["0,19", "1"])
def test_a_cell_with_both_marks_settles_thousands(read, a, price):
    frame = read(f"a;km;price\n{a};119.300;{price}\n2;96.952;{price}\n")
    assert frame["km"].tolist() == [119300, 96952]


def test_a_column_of_words_is_not_mended_by_skipping_rows(read):
    with pytest.raises(OcnodeError, match="holds text: write it as numbers"):
        numbers(read, "aus|an|an")


def test_with_numbers_reads_amounts_and_leaves_labels(read):
    frame = read("share,zip,term,mass,town\n5.3%,01067,1 day,1 kg,Ulm\n,10115,2 days,2 g,Hof\n")
    expected = frame.assign(share=[5.3, np.nan])
    pd.testing.assert_frame_equal(with_numbers(frame, keep=["term"]), expected)
    assert frame["share"].iloc[0] == "5.3%"


def test_totals_are_found_among_amounts_and_leave_their_column_numeric(read):
    frame = read("n,price\n1,$2.50\n2,$4\nTotal,$6.50\n")
    assert frame.to_dict("list") == {"n": [1, 2], "price": ["$2.50", "$4"]}


def test_what_lies_far_below_the_first_rows_counts_too(read):
    top = "x,code,flag\n" + "0.5,17,true\n" * 30_000
    assert read(top + "1.5,007,false\n").iloc[-1].tolist() == [1.5, "007", False]
    assert read(top + "oops,0x1F,maybe\n").iloc[-1].tolist() == ["oops", "0x1F", "maybe"]
    assert read((top + "1,2,é\n").encode("cp1252"))["flag"].iloc[-1] == "é"


def test_a_row_of_missing_values_is_not_a_blank_row(read):
    assert read("a,b\n0.5,1.5\nNA,NA\n\n2.5,3.5\n").index.tolist() == [2, 3, 5]


def test_text_is_read_as_it_is_on_request(tmp_path):
    frame = pd.DataFrame({"a": ["true", "false"], "b": ["1.10", "none"], "c": ["=1", "-x"]})
    write_table(frame, tmp_path / "t.csv")
    assert read_table(tmp_path / "t.csv", text=True).to_dict("list") == frame.to_dict("list")


def test_a_frame_says_whether_its_names_are_the_files_own(read):
    assert read("x0,x1\n1,2\n").attrs["has_header"]
    assert not read("1,2\n3,4\n").attrs["has_header"]
    assert read("$1,$2\n$3,$4\n").shape == (2, 2)


def test_an_accent_stored_in_two_ways_is_one_spelling(read):
    assert read("a,b\nbé,1\nbe\u0301,2\nc\u0327,3\n")["a"].tolist() == ["bé", "bé", "c\u0327"]


def test_names_match_whatever_stands_between_their_words():
    frame = pd.DataFrame(columns=["PatientID", "x_1_2", "a b", "a_b"])
    assert find_columns(frame, ["patient_id", "A_B"], "t.csv") == ["PatientID", "a_b"]
    assert absent_columns(frame, ["Patient-Id", "x12"]) == ["x12"]


def test_a_packed_table_is_refused_by_its_cells(tmp_path, monkeypatch):
    monkeypatch.setattr("ocnode.tables.format.MAX_CELLS", 99)
    for name in "t.parquet", "t.npy":
        write_table(pd.DataFrame(np.zeros((50, 2))), tmp_path / name)
        with pytest.raises(OcnodeError, match="100 cells, and the limit is 99"):
            read_table(tmp_path / name)
