"""Which run a `fit` command stands for, and whether it may take that run up again."""

from pathlib import Path
from typing import Any

from ocnode import checkpoint
from ocnode.cli.parser import Session
from ocnode.cli.presets import Config
from ocnode.cli.request import Request
from ocnode.errors import OcnodeError, notify
from ocnode.numerics import Backprop, Recompute
from ocnode.training.folder import RunFolder
from ocnode.training.identity import differences, digest, identity, limits


def default_folder(session: Session) -> str:
    """Named after the settings, so that the same command resumes and another does not clash."""
    config = session.settings()
    budget = limits(config)
    if "default_epochs" not in session.request.keys:  # the names of earlier runs leave it out
        del budget["default_epochs"]
    settings = [identity(config), config["data"], budget]
    if type(session.model.solver.gradient) not in (Backprop, Recompute):  # which are exact
        settings.append(config["model"]["init_args"]["gradient"])
    name = Path(session.request.preset or "run").stem
    return str(Path("runs", f"{name}-{digest(settings)}").resolve())


def starting_point(request: Request, folder: RunFolder) -> Path | None:
    """The checkpoint to resume from."""
    named = request.ckpt_path or request.run
    if named is None or named == "last" or Path(named).is_dir():
        return folder.latest
    path = checkpoint.locate(folder.best if named == "best" else named).resolve()
    # A checkpoint from elsewhere only seeds the folder: repeating the command must resume.
    return path if path.parent == folder.path else folder.latest or path


def check_same_run(saved: dict[str, Any], config: Config, fingerprint: str, place: Path) -> None:
    remedy = f"Choose another run_dir; init_from={place} would start from its weights."
    if changed := differences(identity(saved["config"]), identity(config)):
        raise OcnodeError(f"{place} holds a different run: {changed}. {remedy}")
    if saved["data"]["fingerprint"] != fingerprint:
        raise OcnodeError(
            f"The data has changed since {place} was trained on it, so that run cannot go on. "
            f"{remedy}"
        )


def has_new_budget(before: Config, config: Config, request: Request, place: Path) -> bool:
    """Whether the budget differs, which only a command that names the run may ask for."""
    if changed := differences(limits(before), limits(config)):
        if not (request.run or request.ckpt_path):
            raise OcnodeError(
                f"{place} holds a run with another budget: {changed}. Choose another run_dir, "
                "or extend that run with --run and the new limit."
            )
        notify("The budget has changed. The learning rate follows the new one from here on.")
    return bool(changed)
