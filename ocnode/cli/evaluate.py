"""`ocnode validate`, `test` and `predict`: a saved model on its own data or on new data."""

from pathlib import Path
from typing import Any

import torch

from ocnode.cli.output import check_output
from ocnode.cli.parser import Session, opened
from ocnode.cli.summary import print_metrics, shown
from ocnode.cli.trained import locate, restore, save_evaluation
from ocnode.errors import OcnodeError, notify
from ocnode.training.loggers import save_figures


def validate(arguments: list[str]) -> None:
    with opened("validate", arguments) as (session, notices):
        source = restore(session, "val")
        session.trainer.validate(session.model, datamodule=session.datamodule, verbose=False)
        _report(session, source, notices)


def test(arguments: list[str]) -> None:
    with opened("test", arguments) as (session, notices):
        source = restore(session, "test")
        session.model.in_full = True
        session.trainer.test(session.model, datamodule=session.datamodule, verbose=False)
        _report(session, source, notices)


def predict(arguments: list[str]) -> None:
    with opened("predict", arguments) as (session, _):
        trainer, out = session.trainer, session.request.out
        if out is None:
            raise OcnodeError("Name the file to write with --out FILE.csv.")
        check_output(out, locate(session), session.settings())
        restore(session, "predict")
        ranks: list[Any] = [trainer.predict(session.model, datamodule=session.datamodule)]
        if trainer.world_size > 1:
            own, ranks = ranks[0], [None] * trainer.world_size
            torch.distributed.gather_object(own, ranks if trainer.is_global_zero else None, dst=0)
        if trainer.is_global_zero:
            shares = [share for batch in zip(*ranks, strict=True) for share in batch if share]
            outputs = {name: torch.cat([share[name] for share in shares]) for name in shares[0]}
            remark = session.datamodule.write_predictions(outputs, Path(out))
            print(f"Wrote {', '.join(outputs)} to {out}." + (f"\n{remark}" if remark else ""))


def _report(session: Session, source: dict[str, Any], notices: list[str]) -> None:
    """Print the scores, and keep them."""
    if not session.trainer.is_global_zero:
        return
    task = session.model
    print(f"{shown(source['checkpoint'])} on {source['data']['samples']} samples:")
    print_metrics(task.scores)
    try:
        folder = save_evaluation(session, source, notices, {"metrics": task.scores})
    except OcnodeError as error:  # such as a colleague's read-only run
        return notify(f"The scores were not saved. {error}")
    if session.request.command == "test":
        folder.write_records(session.datamodule.records)
        save_figures(task.figures(session.datamodule), folder.figures, [], source["step"])
    print(f"Saved in {shown(folder.path)}")
