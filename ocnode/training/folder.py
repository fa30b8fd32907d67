"""A run's folder: who may write it, what it holds, and whether a command continues its run."""

import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import yaml
from filelock import FileLock, Timeout
from lightning.pytorch import Trainer

from ocnode import __version__
from ocnode.checkpoint import FORMAT, check_format
from ocnode.errors import OcnodeError
from ocnode.files import write_file
from ocnode.tables import write_table


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.result = self.path / "result.json"
        self.metrics = self.path / "metrics.csv"
        self.figures = self.path / "figures"
        self.records = self.path / "records"
        self.best = self.path / "best.ckpt"
        self.last = self.path / "last.ckpt"

    @property
    def latest(self) -> Path | None:
        """The checkpoint to resume from."""
        return next((path for path in (self.last, self.best) if path.exists()), None)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for writing. The system frees it however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise OcnodeError(
                f"Another process is writing {self.path}. Wait for it, or choose another run_dir."
            ) from None
        with lock:
            yield

    def check_ours(self) -> None:
        """Refuse a folder in which a run would replace files that no run wrote."""
        if not self.read_result() and self.latest is None:
            for path in (self.config, self.result, self.metrics, self.figures, self.records):
                if path.exists():
                    raise OcnodeError(f"{path} is not from an ocnode run. Choose another run_dir.")

    def read_config(self) -> dict[str, Any]:
        try:
            config = yaml.safe_load(self.config.read_bytes())
        except yaml.YAMLError as error:
            raise OcnodeError(f"{self.config} is damaged: {error}") from error
        if not isinstance(config, dict):
            raise OcnodeError(f"{self.config} is not the config of a run.")
        return config

    def read_result(self) -> dict[str, Any]:
        """The content of result.json; empty if no run has written one."""
        try:
            result = json.loads(self.result.read_bytes())
        except FileNotFoundError, ValueError:
            return {}
        if not isinstance(result, dict) or not {"format", "versions"} <= result.keys():
            return {}
        check_format(result, self.result)
        return result

    def write_result(self, result: Mapping[str, Any]) -> None:
        text = json.dumps({"format": FORMAT, "metrics": {}, **result})
        content = json.loads(text, parse_constant=lambda _: None)  # JSON has no NaN
        write_file(self.result, json.dumps(content, indent=2, ensure_ascii=False) + "\n")

    def write_records(self, tables: Mapping[str, Any]) -> None:
        for name, table in tables.items():
            write_table(table, self.records / (name if "." in name else f"{name}.csv"))


def environment(trainer: Trainer) -> dict[str, Any]:
    """The versions and hardware that a result came from."""
    device = trainer.strategy.root_device
    libraries = {name: version(name) for name in ("torch", "lightning", "numpy")}
    return {
        "versions": {"ocnode": __version__, "python": platform.python_version(), **libraries},
        "hardware": {
            "platform": platform.platform(),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "processes": trainer.world_size,
            "threads": torch.get_num_threads(),
        },
    }
