"""Reads checkpoints and rebuilds their models from plain data, running nothing that they hold.

A checkpoint is Lightning's, with one more entry, "ocnode". docs/training.md describes it.
"""

import pickle
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any, get_origin

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError

FORMAT = 1

Allowed = str | Iterable[str]

# Constructing anything in these packages could start work or write files.
_NOT_MODELS = ("ocnode.__main__", "ocnode.cli", "ocnode.datamodules", "ocnode.training")


def load(path: str | Path, allow: Allowed = ()) -> nn.Module:
    """The trained model of a run folder or checkpoint, on the CPU and in evaluation mode.

    Args:
        path: A checkpoint, or a run folder, which stands for its best checkpoint.
        allow: The modules or classes of your own that the checkpoint may name.
    """
    checkpoint = read(path)
    with torch.random.fork_rng(devices=[]):
        model = build(checkpoint["ocnode"]["model"], allow)
    # Assigning keeps the precision that the model was trained in.
    model.load_state_dict(weights(checkpoint), assign=True)
    return model.requires_grad_(False).eval()


def locate(path: str | Path) -> Path:
    """The checkpoint that `path` is, or the best one of the run folder that it is."""
    path = Path(path).expanduser()
    for candidate in (path, path / "best.ckpt", path / "last.ckpt"):
        if candidate.is_file():
            return candidate
    if path.is_dir():
        raise OcnodeError(f"{path} holds no checkpoint. Is it the run_dir of a trained run?")
    raise OcnodeError(f"There is no run folder or checkpoint at {path}.")


def read(path: str | Path) -> dict[str, Any]:
    file = locate(path)
    with file.open("rb") as stream:
        try:
            checkpoint = torch.load(stream, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise OcnodeError(
                f"{file} is refused: it holds something other than tensors and plain data."
            ) from error
        except Exception as error:  # torch raises many kinds for a broken archive
            raise OcnodeError(f"{file} is damaged, or is not a checkpoint.") from error
    if not isinstance(checkpoint, dict) or "ocnode" not in checkpoint:
        raise OcnodeError(f"{file} was not written by ocnode.")
    check_format(checkpoint["ocnode"], file)
    return checkpoint


def check_format(record: Mapping[str, Any], file: Path) -> None:
    if record["format"] > FORMAT:
        raise OcnodeError(
            f"{file} has format {record['format']}, and this release reads up to {FORMAT}. "
            "Upgrade ocnode."
        )


def weights(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """The state of the plain model, without that of the task around it."""
    state = checkpoint["state_dict"]
    return {key.removeprefix("model."): state[key] for key in state if key.startswith("model.")}


def build(recipe: Any, allow: Allowed = ()) -> Any:
    """Construct what a recipe describes.

    A recipe is plain data in which `{"class_path": ..., "init_args": ...}` stands for an
    instance, or, with `"partial": True`, for a class that awaits its first arguments. So does
    an argument that is annotated as a Callable.
    """
    allow = [allow] if isinstance(allow, str) else list(allow)
    if isinstance(recipe, list | tuple):
        return type(recipe)(build(item, allow) for item in recipe)
    if not isinstance(recipe, dict):
        return recipe
    if not _names_class(recipe):
        return {key: build(value, allow) for key, value in recipe.items()}
    arguments = {**recipe.get("init_args", {}), **recipe.get("dict_kwargs", {})}
    kind = _import_class(recipe["class_path"], allow)
    for name, parameter in signature(kind).parameters.items():
        if get_origin(parameter.annotation) is Callable and isinstance(arguments.get(name), dict):
            arguments[name] = {**arguments[name], "partial": True}
    construct = partial(kind, **build(arguments, allow))
    return construct if recipe.get("partial") else construct()


def class_paths(recipe: Any) -> list[str]:
    """Every class that a recipe or a config names."""
    if isinstance(recipe, dict):
        own = [recipe["class_path"]] if _names_class(recipe) else []
        return own + class_paths(list(recipe.values()))
    if isinstance(recipe, list | tuple):
        return [name for item in recipe for name in class_paths(item)]
    return []


def check_allowed(name: str, allow: Iterable[str]) -> None:
    if not _within(name, allow):
        module = name.rpartition(".")[0]
        raise OcnodeError(
            f"The run names the class {name}, which has not been allowed. If you trust it, "
            f'pass --allow {module}, or allow="{module}" to ocnode.load.'
        )


def _names_class(recipe: dict[str, Any]) -> bool:
    return isinstance(recipe.get("class_path"), str)  # a user's column may have that name too


def _within(name: str, prefixes: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def _import_class(name: str, allow: list[str]) -> type:
    def check(path: str) -> None:
        check_allowed(path, allow if _within(path, _NOT_MODELS) else ["ocnode", *allow])

    check(name)
    module, _, attribute = name.rpartition(".")
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise OcnodeError(f"The class {name} could not be imported: {error}.") from error
    if not isinstance(found, type):
        raise OcnodeError(f"The run names {name}, which is not a class.")
    if not _within(name, allow):
        # Our modules also expose the classes that they import.
        check(f"{found.__module__}.{found.__name__}")
    return found
