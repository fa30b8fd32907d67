"""The `ocnode` command. A command's module is imported only when it runs, so help is instant."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from ocnode import __version__
from ocnode.errors import OcnodeError
from ocnode.memory import keep_freed_memory

# name: (function that takes the remaining arguments, usage, purpose)
COMMANDS = {
    "presets": ("presets.main", "", "list the presets"),
    "prepare": ("prepare.main", "--preset NAME data.path=DIR", "check the data, and cache CT"),
    "fit": ("fit.main", "--preset NAME|FILE.yaml | --run DIR", "train, resume or extend a run"),
    "validate": ("evaluate.validate", "--run DIR [data.path=NEW]", "score the validation data"),
    "test": ("evaluate.test", "--run DIR [data.path=NEW]", "evaluate in full, and draw figures"),
    "predict": ("evaluate.predict", "--run DIR data.path=NEW --out FILE", "predict for each row"),
    "check": ("check.main", "--run DIR", "audit the gradients and the step size"),
    "sample": ("sample.main", "--run DIR -n 1000 --out FILE", "draw from a fitted density"),
    "export": ("export.main", "--run DIR --out FILE.onnx", "write a controller as ONNX"),
    "sweep": ("sweep.main", "--preset NAME key=a,b,c", "fit each combination, and rank them"),
    "crossvalidate": ("crossvalidate.main", "--preset NAME", "fit each fold, and pool them"),
    "dashboard": ("dashboard.main", "--preset NAME", "create a W&B workspace"),
}

HELP = """\
Neural ODEs built on optimal control.

usage: ocnode COMMAND [key=value ...]

{commands}

examples:
  ocnode fit --preset moons
  ocnode fit --preset density data.path=table.csv run_dir=runs/table trainer.max_time=2m
  ocnode sample --run runs/table -n 1000 --out samples.csv

`ocnode COMMAND --help` says more, and `ocnode fit --preset NAME --print_config` lists every key.\
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        lines = (f"  {n:13} {use:38} {purpose}" for n, (_, use, purpose) in COMMANDS.items())
        print(HELP.format(commands="\n".join(lines)))
        return 0
    if name == "--version":
        print(f"ocnode {__version__}")
        return 0
    try:
        if name not in COMMANDS:
            raise OcnodeError(f"There is no command {name}. Choose from {', '.join(COMMANDS)}.")
        keep_freed_memory()
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        atexit.register(_end_quietly if arguments is None else gc.unfreeze)
        _import_command(COMMANDS[name][0])(rest)
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return 130
    except (OcnodeError, OSError) as error:
        if os.environ.get("OCNODE_TRACEBACK"):
            raise
        print(f"ocnode: {error}", file=sys.stderr)
        return getattr(error, "status", 1)
    return 0


def _import_command(path: str) -> Callable[[list[str]], None]:
    module, function = path.rsplit(".", 1)
    # Imports make millions of lasting objects. Searching them for garbage costs seconds.
    gc.disable()
    try:
        return getattr(import_module(f"ocnode.cli.{module}"), function)
    finally:
        gc.freeze()
        gc.enable()


def _end_quietly() -> None:
    """Leave the frozen objects to the system, unheard: Triton would report its own as leaked.

    Freeing them takes a second. This is registered before the imports, so it runs after theirs.
    """
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
