"""LightningCLI, which checks every key and instantiates the task, the data and the trainer."""

import json
import re
import sys
from argparse import ArgumentError
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities import rank_zero_only

from ocnode.cli import COMMANDS, notices
from ocnode.cli.messages import explain, is_about_optional, unknown_key
from ocnode.cli.presets import Config, group_flags
from ocnode.cli.request import Request
from ocnode.cli.sources import base_config
from ocnode.errors import OcnodeError
from ocnode.training.data import DataModule
from ocnode.training.quiet import quiet_lightning
from ocnode.training.stopping import Stopped, interruptible
from ocnode.training.task import Task
from ocnode.training.tracking import Wandb
from ocnode.training.trainer import DEFAULTS, make_trainer

# Keys with which a trainer can be built on a machine that lacks the devices of the run.
ANY_MACHINE = ("trainer.accelerator=cpu", "trainer.devices=1", "trainer.num_nodes=1")

PLACES = ("path", "labels", "cache")  # the keys of `data` that name files or folders

DESCRIPTION = """\
Begin with --preset NAME, --preset FILE.yaml, --run DIR or --config FILE, and change keys with
key=value or --key=value. --print_config lists every key of a preset with its value.
--ckpt_path FILE picks a checkpoint. --allow MODULE lets a saved run name your own classes.
"""


class Session(LightningCLI):
    """The objects that a request describes, ready to run."""

    model: Task
    datamodule: DataModule

    def __init__(self, request: Request) -> None:
        self.request = request
        _, usage, purpose = COMMANDS[request.command]
        super().__init__(
            Task,
            DataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            trainer_defaults=DEFAULTS,
            save_config_callback=None,
            auto_configure_optimizers=False,
            run=False,
            parser_kwargs={
                "prog": f"ocnode {request.command}",
                "usage": f"%(prog)s {usage} [key=value ...]",
                "description": f"{purpose.capitalize()}. {DESCRIPTION}",
                "allow_abbrev": False,
                "exit_on_error": False,
            },
        )
        self.datamodule.seed = self.config.seed

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--run_dir", type=str | None, help="The run's folder. Unset, one is made in runs/.")
        add("--seed", "--seed_everything", type=int, default=0, help="Seeds weights and batches.")
        add("--init_from", type=str | None, help="A run or checkpoint whose weights to start from.")
        add("--default_steps", type=int | None, help="The budget, if the trainer sets no limit.")
        add("--default_epochs", type=int | None, help="Shortens that default for small data.")
        add("--checkpoint_every", type=str, default="2m", help="The longest time between saves.")
        parser.add_class_arguments(Wandb, "wandb")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        base = f"--config={json.dumps(base_config(self.request))}"
        groups = [flag for choice in self.request.choices.items() for flag in group_flags(*choice)]
        files = [f"--config={file}" for file in self.request.configs]
        flags = [base, *files]
        try:
            for flag in (*groups, *self.request.flags):
                flags.append(_with_null_kept(parser, flags, flag))
            self.config = parser.parse_args(flags)
        except ArgumentError as error:
            known = parser.get_defaults()
            with suppress(ArgumentError):
                known = parser.parse_args([base, *files])
            raise explain(error, _typed_keys(known)) from error
        # Below the top level, jsonargparse would take the beginning of a key for the key.
        keys = _typed_keys(self.config)
        for typed in self.request.keys.keys() - set(keys):
            if any(key.startswith(typed) and key[len(typed)] != "." for key in keys):
                raise unknown_key(typed, keys)
        if not 0 <= self.config.seed < 2**32:
            raise OcnodeError(f"seed must be from 0 to {2**32 - 1}, not {self.config.seed}.")
        # A run may be resumed from any working directory.
        for key in ("run_dir", "init_from", *(f"data.init_args.{name}" for name in PLACES)):
            if isinstance(value := self.config.get(key), str):
                self.config[key] = str(Path(value).expanduser().resolve())

    def _set_seed(self) -> None:
        seed_everything(self.config.seed, verbose=False)

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:
            raise explain(error) from None

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        return make_trainer(dict(self.config_init.trainer.items()) | kwargs, self.config.run_dir)

    def settings(self) -> Config:
        """Every key with its value, as plain data that `--config` accepts."""
        return deepcopy(self.config_dump)


def _with_null_kept(parser: LightningArgumentParser, earlier: list[str], flag: str) -> str:
    """A null within a class's argument, as a mapping: jsonargparse would pass it on as "None"."""
    if re.fullmatch(r"--(wandb|trainer|model|data|model\.schedule|data\.format)=null", flag):
        raise OcnodeError(f"{flag[2:-5]} is a group of keys, so it can't be null.")
    plain = flag.replace(".init_args.", ".")
    if not (found := re.fullmatch(r"(--(?:model|data)(?:\.\w+)+)\.(\w+)=null", plain)):
        return flag
    try:  # in a mapping, it would take a null for any type
        parser.parse_args([*(x for x in earlier if not x.startswith("--print_config")), flag])
    except ArgumentError as error:
        if not is_about_optional(error):
            raise
    return f"{found[1]}={json.dumps({found[2]: None})}"


@contextmanager
def opened(command: str, arguments: list[str]) -> Iterator[tuple[Session, list[str]]]:
    """A session, and the notices that are given for as long as it lasts."""
    with quiet_lightning(), interruptible(), notices.collected(_is_rank_zero) as messages:
        session = Session(Request.parse(command, arguments))
        try:
            yield session, messages
        except Stopped:
            if session.trainer.is_global_zero:
                raise
            # Rank 0 reports it, and a launcher would kill rank 0 if another rank failed first.
            sys.exit(0)


def _is_rank_zero() -> bool:
    return rank_zero_only.rank == 0  # type: ignore[attr-defined]


def _typed_keys(config: Namespace) -> list[str]:
    return [key.replace(".init_args", "") for key, _ in config.items()]
