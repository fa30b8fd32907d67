"""The config that a command begins from: a preset's, or a saved run's."""

from pathlib import Path

from jsonargparse import set_parsing_settings

from ocnode import checkpoint
from ocnode.cli import COMMANDS
from ocnode.cli.presets import Config, compose_preset
from ocnode.cli.request import Request, import_from_working_directory
from ocnode.errors import OcnodeError
from ocnode.training.folder import RunFolder
from ocnode.training.identity import LIMITS

# What a saved run may name without --allow.
TRUSTED = ("ocnode", "lightning.pytorch", "torch.optim", "pytorch_optimizer")


def base_config(request: Request) -> Config:
    """The preset or saved config. Config files, groups and flags override it, in that order."""
    keys = request.keys
    config: Config = {}
    is_saved = False
    if request.preset:
        config = compose_preset(request.preset, keys)
    elif source := request.run or (not request.configs and request.ckpt_path):
        config, is_saved = _saved_config(Path(source).expanduser(), request), True
    elif not (request.configs or keys.keys() & {"help", "h"}):
        raise OcnodeError(f"Usage: ocnode {request.command} {COMMANDS[request.command][1]}")
    if not is_saved:
        import_from_working_directory()

    if keys.keys() & {f"trainer.{limit}" for limit in LIMITS}:
        config["trainer"] = {k: v for k, v in config.get("trainer", {}).items() if k not in LIMITS}
    return config


def _saved_config(source: Path, request: Request) -> Config:
    folder = RunFolder(source if source.is_dir() else source.parent)
    if source.is_dir() and folder.config.is_file():
        config = folder.read_config()
    else:
        config = checkpoint.read(source)["ocnode"]["config"]
    config["run_dir"] = str(folder.path) if source.is_dir() or folder.read_result() else None
    if request.command != "fit":
        # Evaluation must work away from the cluster, and without the callbacks of training.
        # It never mixes precisions, and a CPU would warn of 16-mixed.
        precision = config["trainer"].get("precision")
        is_mixed = str(precision).endswith("-mixed")
        config["trainer"] = {"devices": 1, "precision": None if is_mixed else precision}

    allowed = [*TRUSTED, *request.allow]
    for name in checkpoint.class_paths(config):
        checkpoint.check_allowed(name, allowed)
    # The parser also imports classes and functions that are written as bare strings.
    set_parsing_settings(import_path_denylist=["*", "ocnode.cli"], import_path_allowlist=allowed)
    return config
