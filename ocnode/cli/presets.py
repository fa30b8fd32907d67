"""Finds presets and the options of groups, and has Hydra compose them."""

import json
import warnings
from copy import deepcopy
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, cast

from ocnode import conf
from ocnode.errors import OcnodeError

ROOT = Path(conf.__file__).parent
Config = dict[str, Any]


def main(arguments: list[str]) -> None:
    print("Presets, for `ocnode fit --preset NAME`:")
    for name, path in options("preset").items():
        # A preset's second line is a comment that says what it is for.
        print(f"  {name:16} {path.read_text().splitlines()[1].lstrip('# ')}")
    print("\nGroups, chosen as in `scheme=midpoint`:")
    for group in groups():
        print(f"  {group:16} {', '.join(options(group))}")


def groups() -> list[str]:
    return sorted({path.parent.name for path in ROOT.glob("*/*.yaml")} - {"preset"})


def options(group: str) -> dict[str, Path]:
    """The files of a group by name. Those that begin with an underscore are parts of others."""
    paths = sorted((ROOT / group).rglob("[!_]*.yaml"))
    return {path.relative_to(ROOT / group).with_suffix("").as_posix(): path for path in paths}


def compose_preset(preset: str, typed: dict[str, str] | None = None) -> Config:
    """A preset's name or file as a config for LightningCLI. Interpolations see `typed` values."""
    if not preset.endswith((".yaml", ".yml")):
        return compose_option("preset", preset)
    if not (path := Path(preset).expanduser()).is_file():
        raise OcnodeError(f"The preset file {preset} was not found.")
    if path.suffix != ".yaml":
        raise OcnodeError(f"Hydra reads only files that end in .yaml. Rename {preset}.")
    return _compose(path.absolute().parent, path.name, typed or {})


def compose_option(group: str, name: str) -> Config:
    if name not in (names := options(group)):
        close = get_close_matches(name, names, n=1)
        guess = f"Did you mean {close[0]}? " if close else ""
        raise OcnodeError(f"There is no {group} {name!r}. {guess}Choose from {', '.join(names)}.")
    return deepcopy(_compose_packaged(f"{group}/{name}.yaml"))


def group_flags(group: str, name: str) -> list[str]:
    """An option of a group as flags, which can then apply to saved configs as to presets."""

    def flags(key: str, node: Any) -> list[str]:
        if not isinstance(node, dict):
            return [f"--{key}={node if isinstance(node, str) else json.dumps(node)}"]
        if "class_path" in node:  # another class must not inherit the arguments of the old one
            return [f"--{key}={json.dumps(node | {'prior_init_args': 'discard'})}"]
        return [flag for part in node for flag in flags(f"{key}.{part}".lstrip("."), node[part])]

    return flags("", compose_option(group, name))


@cache  # a sweep asks again for each of its jobs
def _compose_packaged(name: str) -> Config:
    return _compose(ROOT, name, {})


def _compose(folder: Path, name: str, typed: dict[str, str]) -> Config:
    from hydra import compose, initialize_config_dir
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError, safe_load

    try:
        with initialize_config_dir(str(folder), version_base="1.3"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*missing `_self_`")
            config = compose(name, ["hydra.searchpath=[pkg://ocnode.conf]"])
        OmegaConf.set_struct(config, False)
        text = OmegaConf.to_yaml(config)
        config.merge_with_dotlist([f"{k}={v}" for k, v in typed.items() if f"${{{k}}}" in text])
        composed = cast(Config, OmegaConf.to_container(config, resolve=True))
        _drop_inherited_arguments(composed, safe_load((folder / name).read_bytes()) or {})
        return _nested(composed)
    except (HydraException, OmegaConfBaseException, YAMLError, OSError) as error:
        cause = str(error).split("\n\n")[0]
        raise OcnodeError(f"{folder / name} could not be composed: {cause}") from error


def _drop_inherited_arguments(composed: Config, own: Config) -> None:
    """A part of the model whose class a file names takes only the arguments that it gives."""
    for key, part in (own.get("model") or {}).items():
        if isinstance(part, dict) and "class_path" in part:
            composed["model"][key] = {name: composed["model"][key][name] for name in part}


def _nested(node: Any) -> Any:
    """Move the siblings of each `class_path` under `init_args`, as LightningCLI wants them."""
    if isinstance(node, list):
        return [_nested(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _nested(value) for key, value in node.items()}
    if "class_path" not in node:
        return node
    own = {key: node.pop(key) for key in ("class_path", "dict_kwargs") if key in node}
    return own | {"init_args": node.pop("init_args", {}) | node}
