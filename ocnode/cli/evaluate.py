"""`ocnode validate`, `test` and `predict`: a saved model on its own data or on new data."""

from pathlib import Path
from typing import Any

import torch

from ocnode import checkpoint
from ocnode.cli.output import check_output
from ocnode.cli.parser import Session, opened
from ocnode.cli.summary import print_metrics, shown
from ocnode.errors import OcnodeError, notify
from ocnode.training.folder import RunFolder, environment
from ocnode.training.identity import differences, digest, identity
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
        check_output(out, _locate(session), session.settings())
        restore(session, "predict")
        ranks: list[Any] = [trainer.predict(session.model, datamodule=session.datamodule)]
        if trainer.world_size > 1:
            own, ranks = ranks[0], [None] * trainer.world_size
            torch.distributed.all_gather_object(ranks, own)
        if trainer.is_global_zero:
            shares = [share for batch in zip(*ranks, strict=True) for share in batch if share]
            outputs = {name: torch.cat([share[name] for share in shares]) for name in shares[0]}
            remark = session.datamodule.write_predictions(outputs, Path(out))
            print(f"Wrote {', '.join(outputs)} to {out}." + (f"\n{remark}" if remark else ""))


def _locate(session: Session) -> Path:
    request, folder = session.request, session.config.run_dir
    named = request.ckpt_path or request.run or folder
    if named in ("best", "last") and request.ckpt_path and folder:
        named = Path(folder, f"{named}.ckpt")
    if named is None:
        raise OcnodeError("Name the trained model with --run DIR or --ckpt_path FILE.")
    return checkpoint.locate(named)


def restore(session: Session, split: str) -> dict[str, Any]:
    """Load the data and the model, and return what the results will have come from."""
    data, path = session.datamodule, _locate(session)
    saved = checkpoint.read(path)
    record = saved["ocnode"]
    fingerprint = None if split == "predict" else data.fingerprint()  # which may need labels
    is_new = fingerprint != record["data"]["fingerprint"]
    if is_new:
        if split != "predict":
            # The data may have moved since this checkpoint was saved.
            folder = RunFolder(path.parent)
            later = [folder.read_config()] if folder.config.exists() else []
            _check_really_new(session, [record["config"], *later])
        data.description = record["data"]["description"]
        data.load_new(split)
        data.check_unseen(RunFolder(path.parent).records)
    else:
        _check_same_split(session, record["config"])
        data.load()
        data.inherit(record["data"]["description"])
        if record["config"]["init_from"]:
            data.recall_split(RunFolder(path.parent).records)
        if "data.path" in session.request.keys:
            notify(
                f"This is the data that the model was fitted to, so only its {split} part counts."
            )
    session.model.build(data, checkpoint.weights(saved))
    return {
        "checkpoint": str(path.resolve()),
        "step": saved["global_step"],
        "data": {"fingerprint": fingerprint, "new": is_new, "samples": data.size(split)},
    }


def _check_really_new(session: Session, trained: list[dict[str, Any]]) -> None:
    path = session.config.get("data.init_args.path")
    if path is None:
        raise OcnodeError("The source of the run's data has been edited since training. Fit anew.")
    known = [config["data"]["init_args"].get("path") for config in trained]
    if path in known and "data.path" not in session.request.keys:
        raise OcnodeError(
            "The data has changed since training, so its held-out part is no longer known. "
            f"To score it as new data, which it may not all be, give data.path={path}."
        )


def _check_same_split(session: Session, trained: dict[str, Any]) -> None:
    free = ("data.batch_size", *session.datamodule.free_in_evaluation)
    before, now = (
        {k: v for k, v in identity(config).items() if k.startswith("data.") and k not in free}
        for config in (trained, session.settings())
    )
    if changed := differences(before, now):
        raise OcnodeError(f"The run held out other samples than these keys would: {changed}.")


def _report(session: Session, source: dict[str, Any], notices: list[str]) -> None:
    """Print the scores, and keep them in a folder of their own beside the checkpoint."""
    if not session.trainer.is_global_zero:
        return
    task, command, config = session.model, session.request.command, session.settings()
    print(f"{shown(source['checkpoint'])} on {source['data']['samples']} samples:")
    print_metrics(task.scores)

    name = f"{command}-{digest([source, config['model'], config['data']])}"
    folder = RunFolder(Path(source["checkpoint"]).parent / "evaluations" / name)
    about = {"config": config, **environment(session.trainer), "notices": notices}
    try:
        folder.write_result({"metrics": task.scores, **source, **about})
    except OcnodeError as error:  # such as a colleague's read-only run
        return notify(f"The scores were not saved. {error}")
    if command == "test":
        folder.write_records(session.datamodule.records)
        save_figures(task.figures(session.datamodule), folder.figures, [], source["step"])
    print(f"Saved in {shown(folder.path)}")
