"""Which settings make a run the run that it is."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

LIMITS = ("max_steps", "max_epochs", "max_time")  # of the trainer

_PLACES = ("data.path", "data.labels")  # the data's fingerprint stands for these
# Changing these alters where or how fast a run trains, but not what it learns.
_FREE = ("model.compile", "model.gradient", "data.num_workers", "data.cache", *_PLACES)
_FIXED_IN_TRAINER = (
    "accumulate_grad_batches",
    "gradient_clip_algorithm",
    "gradient_clip_val",
    "precision",
)


def flattened(node: Any) -> Any:
    """A config under the keys that users type: without the levels named `init_args`."""
    if isinstance(node, list):
        return [flattened(item) for item in node]
    if not isinstance(node, dict):
        return node
    own = {key: value for key, value in node.items() if key != "init_args"}
    return {key: flattened(value) for key, value in (own | node.get("init_args", {})).items()}


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that must not change when a run is resumed, by dotted key."""
    fixed = {key: config[key] for key in ("seed", "init_from", "model", "data")}
    fixed["trainer"] = {key: config["trainer"][key] for key in _FIXED_IN_TRAINER}
    settings = _dotted(flattened(fixed))
    return {k: v for k, v in settings.items() if ".".join(k.split(".")[:2]) not in _FREE}


def limits(config: Mapping[str, Any]) -> dict[str, Any]:
    """The budget that a config asks for, by dotted key."""
    found = {f"trainer.{key}": config["trainer"].get(key) for key in LIMITS}
    is_default = all(value in (None, -1) for value in found.values())
    if is_default:
        found["trainer.max_steps"] = config["default_steps"]
    if "default_epochs" in config:  # earlier releases had none
        found["default_epochs"] = config["default_epochs"] if is_default else None
    return found


def differences(saved: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Each saved key whose value differs, in words. Keys that a later release added are free."""
    now = {key: new.get(key, "not set") for key in saved}
    keys = [key for key in saved if saved[key] != now[key]]
    return "; ".join(f"{key} is {saved[key]} there and {now[key]} here" for key in keys)


def digest(settings: object, length: int = 8) -> str:
    """A short name for plain data, with which to tell folders apart."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:length]


def _dotted(node: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(node, dict):
        return {prefix[:-1]: node}
    return {k: v for key in node for k, v in _dotted(node[key], f"{prefix}{key}.").items()}
