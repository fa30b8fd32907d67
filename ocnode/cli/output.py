"""Checks on the file that `--out` names, made before the work that fills it."""

from pathlib import Path

from ocnode.checkpoint import read
from ocnode.errors import OcnodeError
from ocnode.tables import check_writable


def check_output(out: str, checkpoint: Path, source: str | None = None) -> None:
    """Refuse to replace the command's input, or the training data or log of the run."""
    check_writable(out)
    if not (target := Path(out).expanduser()).exists():
        return
    trained_on = read(checkpoint)["ocnode"]["config"]["data"]["init_args"].get("path")
    for path in (source, trained_on, checkpoint.with_name("metrics.csv")):
        if path and Path(path).exists() and target.samefile(path):
            raise OcnodeError(f"--out would overwrite {path}. Name another file.")
