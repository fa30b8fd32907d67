import pandas as pd
import pytest

from ocnode.datamodules.times import read_times
from ocnode.errors import OcnodeError

TIMES = pd.date_range("2024-01-03", periods=60, freq="31h")


def seconds(cells):
    return read_times(pd.DataFrame({"t": cells}), "t", "t.csv", 1.0, None)[0].tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        "%d.%m.%y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d-%b-%y %H:%M",
        "%d.%m.%Y %H:%M:%S,000",
        "%Y/%m/%d %I:%M %p",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y%m%d%H%M",
        "%Y%m%d%H%M%S",
    ],
)
def test_dates_in_other_spellings_are_the_same_times(spelling):
    cells = TIMES.strftime(spelling)
    assert seconds(cells.astype(int) if cells[0].isdigit() else cells) == seconds(TIMES)


def test_midnight_needs_no_time():
    assert seconds(TIMES.strftime("%d/%m/%Y %H:%M").str.removesuffix(" 00:00")) == seconds(TIMES)


def test_a_short_year_is_not_guessed_where_it_may_come_first():
    with pytest.raises(OcnodeError, match=r"'24-01-13'.*data.date_format"):
        seconds(["24-01-13", "24-01-14"])
