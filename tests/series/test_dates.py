"""Dates as loggers write them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from ocnode.cli.trained import inherit
from ocnode.datamodules.recordings import Recordings
from ocnode.errors import OcnodeError

GERMAN = "%d.%m.%Y %H:%M"


@pytest.fixture
def log(tmp_path):
    def log(start, spelling=GERMAN, time="t", freq="h", tz=None):
        times = pd.date_range(start, periods=80, freq=freq, tz=tz)
        spelt = {"t": spelling, "day": "%d.%m.%Y", "hour": "%H:%M"}
        frame = pd.DataFrame({name: times.strftime(own) for name, own in spelt.items()})
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        frame.assign(y=np.sin(np.arange(80) / 5)).to_csv(path, index=False)
        return Recordings(path=str(path), time=time)

    return log


def loaded(data):
    data.load()
    return data


def first_time(data, description):
    data.description = description
    data.load_new("predict")
    return pd.Timestamp(data.table.times[0], unit="s")


@pytest.mark.parametrize("spelling", ["%d.%m.%Y", "%m/%d/%Y"])
def test_new_dates_in_doubt_are_read_as_those_of_the_fit(log, caplog, spelling):
    saved = loaded(log("2024-03-20", f"{spelling} %H:%M")).description
    new = log("2024-04-03", f"{spelling} %H:%M:%S")
    assert first_time(new, saved) == pd.Timestamp("2024-04-03")
    assert "read as in the fit" in caplog.text


def test_a_run_whose_dates_showed_no_order_settles_nothing(log):
    saved = loaded(log("2024-05-05", freq="min")).description
    for description in saved, {k: v for k, v in saved.items() if k != "day_format"}:
        with pytest.raises(OcnodeError, match="day or the month first"):
            first_time(log("2024-04-03"), description)


def test_weights_carry_over_to_dates_in_another_spelling(log):
    saved = loaded(log("2024-03-20")).description
    inherit(data := loaded(log("2024-03-20", "%m/%d/%Y %H:%M")), saved, Path("run"))
    assert data.description["day_format"] == "%m/%d/%Y"


def test_a_date_and_a_time_of_day_are_joined(log):
    joined, whole = (loaded(log("2024-03-28", time=time)) for time in (["day", "hour"], "t"))
    assert torch.equal(joined.splits["train"].times, whole.splits["train"].times)
    with pytest.raises(OcnodeError, match=r"data.time=\[day,COLUMN\]"):
        log("2024-03-28", time="day").load()
    with pytest.raises(OcnodeError, match="is no time of day"):
        log("2024-03-28", time=["hour", "day"]).load()


def test_the_end_of_summer_time_is_named_and_offsets_mend_it(log):
    with pytest.raises(OcnodeError, match=r"summer time.*offset"):
        log("2024-10-25", tz="Europe/Berlin").load()
    data = loaded(log("2024-10-25", f"{GERMAN}%z", tz="Europe/Berlin"))
    assert (data.splits["train"].times.diff() == 3600).all()
