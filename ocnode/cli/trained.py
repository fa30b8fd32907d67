"""A trained run in a later command: its model and data, and the folder for what is found."""

from pathlib import Path
from typing import Any

from ocnode import checkpoint
from ocnode.cli.parser import Session
from ocnode.cli.summary import shown
from ocnode.errors import OcnodeError, notify
from ocnode.training.data import DataModule
from ocnode.training.folder import RunFolder, environment
from ocnode.training.identity import differences, digest, identity


def locate(session: Session) -> Path:
    request, folder = session.request, session.config.run_dir
    named = request.ckpt_path or request.run or folder
    if named in ("best", "last") and request.ckpt_path and folder:
        named = Path(folder, f"{named}.ckpt")
    if named is None:
        raise OcnodeError("Name the trained model with --run DIR or --ckpt_path FILE.")
    return checkpoint.locate(named)


def restore(session: Session, split: str) -> dict[str, Any]:
    """Load the data and the model, and return what the results will have come from."""
    data, path = session.datamodule, locate(session)
    saved = checkpoint.read(path)
    record, folder = saved["ocnode"], RunFolder(path.parent)
    fingerprint = None if split == "predict" else data.fingerprint()  # which may need labels
    is_new = fingerprint != record["data"]["fingerprint"]
    if is_new:
        if split != "predict":
            # The data may have moved since this checkpoint was saved.
            later = [folder.read_config()] if folder.config.exists() else []
            _check_really_new(session, [record["config"], *later])
        data.description = record["data"]["description"]
        data.load_new(split)
        data.check_unseen(folder.records)
    else:
        _check_same_split(session, record["config"])
        data.follow(record["data"]["description"])
        data.load()
        inherit(data, record["data"]["description"], path)
        if record["config"]["init_from"]:
            data.recall_split(folder.records)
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


def inherit(data: DataModule, description: dict[str, Any], source: Path) -> None:
    """Have loaded data follow what saved weights were made for, or refuse it."""
    data.inherit(description)
    binding = {k: v for k, v in description.items() if k not in data.free_in_description}
    if changed := differences(binding, data.description):
        raise OcnodeError(f"{shown(source)} was trained on other data: {changed}.")


def save_evaluation(
    session: Session, source: dict[str, Any], notices: list[str], found: dict[str, Any]
) -> RunFolder:
    """Keep what a command found in a folder of its own, beside the checkpoint."""
    config = session.settings()
    name = digest([source, config["seed"], config["model"], config["data"]])
    run = Path(source["checkpoint"]).parent
    folder = RunFolder(run / "evaluations" / f"{session.request.command}-{name}")
    about = {"config": config, **environment(session.trainer), "notices": notices}
    folder.write_result(found | source | about)
    return folder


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
