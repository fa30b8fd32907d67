"""Lightning's Trainer, set up so that this package's budgets, batches and checkpoints hold."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.callbacks.progress import ProgressBar
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from ocnode.errors import OcnodeError
from ocnode.training.checkpoints import SafeCheckpointIO

# These keys of the Trainer go to the Budget instead.
LIMITS = ("max_steps", "max_epochs", "max_time")
BUDGET_KEYS = (*LIMITS, "val_check_interval", "check_val_every_n_epoch")

DEFAULTS = {
    "check_val_every_n_epoch": None,
    "enable_model_summary": False,
    "inference_mode": False,  # models may differentiate inside their forward pass
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}


def make_trainer(settings: dict[str, Any]) -> Trainer:
    """A Trainer with the user's settings, loggers and callbacks, and none of Lightning's own."""
    for key in ("overfit_batches", "use_distributed_sampler"):
        if settings[key]:
            raise OcnodeError(f"trainer.{key} is not supported: ocnode cuts the batches itself.")
    callbacks = _listed(settings["callbacks"])
    settings = {key: value for key, value in settings.items() if key not in BUDGET_KEYS} | {
        "callbacks": callbacks,
        "logger": _listed(settings["logger"]),
        "plugins": [*_listed(settings["plugins"]), SafeCheckpointIO()],
        "enable_checkpointing": any(isinstance(c, Checkpoint) for c in callbacks),
        "enable_progress_bar": any(isinstance(c, ProgressBar) for c in callbacks),
        "check_val_every_n_epoch": None,
        "max_epochs": -1,
    }
    try:
        trainer = Trainer(**settings)
    except (MisconfigurationException, ValueError) as error:
        raise OcnodeError(f"trainer: {error}") from error
    strategy = trainer.strategy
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
