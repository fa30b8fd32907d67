"""`ocnode prepare`: read and check a data set, and fill its cache, ahead of training."""

import os
from pathlib import Path

from ocnode.cli.output import check_not_input, inputs
from ocnode.cli.parser import ANY_MACHINE, opened
from ocnode.cli.request import Options
from ocnode.datamodules.ct.labelled import LabelledCT
from ocnode.errors import OcnodeError
from ocnode.tables import check_writable, write_table

DESCRIPTION = """\
Read a preset's data as `ocnode fit` would, and fill the cache of CT scans in parallel. It takes
the keys of `ocnode fit`. Repeating it prepares only what is new or has changed.
"""


def main(arguments: list[str]) -> None:
    parser = Options("prepare", DESCRIPTION)
    parser.add_argument("--jobs", type=int, metavar="N", help="processes; unset, one a core, to 8")
    parser.add_argument("--out", metavar="FILE", help="list the chosen and excluded series here")
    options, rest = parser.parse_known_args(arguments)
    if options.jobs is not None and options.jobs < 1:
        raise OcnodeError("--jobs must be at least 1.")
    allowed = [f"--allow={name}" for name in options.allow]
    with opened("prepare", [*rest, *allowed, *ANY_MACHINE]) as (session, _):
        data = session.datamodule
        if options.out:
            if not isinstance(data, LabelledCT):
                raise OcnodeError("Only CT has series to list with --out.")
            check_writable(options.out)
            check_not_input(options.out, inputs(session.settings()))
        data.jobs = options.jobs or min(os.cpu_count() or 1, 8)
        try:
            data.load()
        finally:  # the list is needed most when scans are refused
            if options.out and "series" in data.records:
                write_table(data.records["series"], Path(options.out))
                print(f"Wrote what became of each series to {options.out}.")
    print("Ready:", ", ".join(f"{data.size(split)} {split}" for split in data.splits), "samples.")
