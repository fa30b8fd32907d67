"""The YAML file of a scene."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from ocnode.control.scene import checked_scene
from ocnode.errors import OcnodeError
from ocnode.tables.encoding import read_utf8

MAX_BYTES = 2**20

_PASTED = str.maketrans({"\xa0": " ", "−": "-"})  # as text from a web page or a paper has them


def read_scene(path: Path, encoding: str | None) -> dict[str, Any]:
    """The checked keys that the file gives."""
    if path.stat().st_size > MAX_BYTES:
        raise OcnodeError(f"{path} is over 1 MB, so it is not a scene.")
    text = read_utf8(path, encoding).decode().translate(_PASTED).expandtabs(4)
    try:
        keys = YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise OcnodeError(f"{path} is not valid YAML: {_fault(error)}") from error
    try:
        return checked_scene(keys).model_dump(exclude_none=True)
    except OcnodeError as error:
        raise OcnodeError(f"{path}, {error}") from error


def _fault(error: Any) -> str:
    mark = getattr(error, "problem_mark", None)
    return f"line {mark.line + 1}: {error.problem:.200}." if mark else str(error)
