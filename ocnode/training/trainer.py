"""Lightning's Trainer, set up so that this package's budgets, batches and checkpoints hold."""

import os
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.callbacks.progress import ProgressBar
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from ocnode.errors import OcnodeError
from ocnode.training.checkpoints import SafeCheckpointIO
from ocnode.training.identity import LIMITS

# These keys of the Trainer go to the Budget instead.
BUDGET_KEYS = (*LIMITS, "val_check_interval", "check_val_every_n_epoch")

DEFAULTS = {
    "check_val_every_n_epoch": None,
    "enable_model_summary": False,
    "inference_mode": False,  # models may differentiate inside their forward pass
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}


def make_trainer(settings: dict[str, Any], run_dir: str | None) -> Trainer:
    """A Trainer with the user's settings, loggers and callbacks, and none of Lightning's own."""
    for key in ("overfit_batches", "use_distributed_sampler"):
        if settings[key]:
            raise OcnodeError(f"trainer.{key} is not supported: ocnode cuts the batches itself.")
    if str(settings["precision"]).endswith("16-true"):
        raise OcnodeError(
            "trainer.precision: 16 bits can't hold a model's scaling and times. Use bf16-mixed."
        )
    if settings["accelerator"] == "auto":  # Lightning would prefer Apple's GPU, which lacks float64
        settings = settings | {"accelerator": "cuda" if torch.cuda.is_available() else "cpu"}
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") == "1":
        # No srun has started other ranks. Lightning would do without them, or wait for them.
        os.environ.pop("SLURM_NTASKS", None)
    callbacks = _listed(settings["callbacks"])
    settings = {key: value for key, value in settings.items() if key not in BUDGET_KEYS} | {
        "callbacks": callbacks,
        "logger": _listed(settings["logger"]),
        "plugins": [*_listed(settings["plugins"]), SafeCheckpointIO()],
        "enable_checkpointing": any(isinstance(c, Checkpoint) for c in callbacks),
        "enable_progress_bar": any(isinstance(c, ProgressBar) for c in callbacks),
        # Under SLURM, Lightning loads any hpc_ckpt_N.ckpt that it finds there.
        "default_root_dir": settings["default_root_dir"] or run_dir or "runs",
        "check_val_every_n_epoch": None,
        "max_epochs": -1,
    }
    try:
        trainer = Trainer(**settings)
        strategy = trainer.strategy
        if isinstance(strategy, DDPStrategy) and strategy.cluster_environment:
            strategy.cluster_environment.validate_settings(trainer.num_devices, trainer.num_nodes)
    except (MisconfigurationException, RuntimeError, ValueError) as error:
        raise OcnodeError(f"trainer: {error}") from error
    spawns = getattr(strategy, "_start_method", "popen") != "popen"
    if spawns or not isinstance(strategy, SingleDeviceStrategy | DDPStrategy):
        raise OcnodeError("This trainer.strategy is not supported. Use trainer=ddp.")
    # Lightning's handlers exit with status 0 without saving, and can deadlock the ranks.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def start_ranks(trainer: Trainer) -> None:
    """Launch and connect the other processes now, rather than within `fit`."""
    if (launcher := trainer.strategy.launcher) is not None:
        launcher.launch(trainer.strategy.setup_environment, trainer=trainer)


def _listed(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
