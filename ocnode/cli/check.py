"""`ocnode check`: audit a saved run's gradient and grid."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ocnode.cli.check_figure import draw
from ocnode.cli.check_report import faults, report, verdict
from ocnode.cli.parser import Session, opened
from ocnode.cli.summary import shown
from ocnode.cli.trained import restore, save_evaluation
from ocnode.errors import OcnodeError, notify
from ocnode.files import write_file
from ocnode.numerics.taylor import SIZES
from ocnode.training.audit import Audit, audit
from ocnode.training.loggers import save_figures


class CheckFailed(OcnodeError):
    """The audit ran to its end, and found a fault."""

    status = 3


def main(arguments: list[str]) -> None:
    with opened("check", arguments) as (session, notices):
        source, task = restore(session, "train"), session.model
        task.trainer = session.trainer
        # A saved `compile: true` is not worth the wait, unless it is asked for again.
        found = audit(task, task.solver.compile and "model.compile" in session.request.keys)
        text = f"{shown(source['checkpoint'])} on a batch of {found.samples}\n{report(found)}"
        print(text)
        try:
            print(f"Saved in {shown(_save(session, source, notices, found, text))}\n", flush=True)
        except OcnodeError as error:  # such as a colleague's read-only run
            notify(f"The report was not saved. {error}")
        if faults(found):
            raise CheckFailed(verdict(found))
        print(verdict(found))


def _save(
    session: Session, source: dict[str, Any], notices: list[str], found: Audit, text: str
) -> Path:
    outcome = {"passed": not faults(found), "verdict": verdict(found), "sizes": SIZES}
    folder = save_evaluation(session, source, notices, outcome | asdict(found))
    write_file(folder.path / "report.txt", f"{text}\n{verdict(found)}\n")
    save_figures({"taylor": draw(found)}, folder.figures, [], source["step"])
    return folder.path
