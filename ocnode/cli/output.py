"""Checks on the file that `--out` names, made before the work that fills it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ocnode.checkpoint import read
from ocnode.errors import OcnodeError
from ocnode.tables import check_writable

# The tables of labels that are found in a folder of data without being named.
LABEL_TABLES = ("labels.*", "*prsn*.csv")


def check_output(out: str, checkpoint: Path, config: dict[str, Any] | None = None) -> None:
    """Refuse to replace the input of the command's `config`, or the data or logs of the run."""
    check_writable(out)
    if Path(out).expanduser().exists():
        logs = [checkpoint.with_name("metrics.csv"), *checkpoint.with_name("records").glob("*")]
        trained_on = inputs(read(checkpoint)["ocnode"]["config"])
        check_not_input(out, [*(inputs(config) if config else []), *trained_on, *logs])


def inputs(config: dict[str, Any]) -> list[Path]:
    """The tables that a config's data is read from."""
    keys = config["data"]["init_args"]
    named = [Path(keys[key]) for key in ("path", "labels") if isinstance(keys.get(key), str)]
    found = [file for path in named for pattern in LABEL_TABLES for file in path.glob(pattern)]
    return [*named, *found]


def check_not_input(out: str, paths: Iterable[Path]) -> None:
    target = Path(out).expanduser()
    for path in paths:
        if target.exists() and path.exists() and target.samefile(path):
            raise OcnodeError(f"--out would overwrite {path}. Name another file.")
