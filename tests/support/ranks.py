"""Two ranks forked from a process that has done the imports, which take longer than a small run.

They start as under torchrun. A test of how ranks are launched uses the `process` fixture instead.
"""

import os
import socket
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path

from runs import Outcome

PRELOADED = ["ocnode.cli.fit", "ocnode.cli.evaluate", "hydra", "pytorch_optimizer"]


def on_two_ranks(*arguments, status=0, trainer="ddp_cpu"):
    """Run a command with this trainer, and check its status. Returns both ranks' output."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    command = [*map(str, arguments), f"trainer={trainer}"]
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, name) for name in ("out", "err")]
        statuses = forked(_run, command, {**os.environ, **meeting}, logs)
        outcome = Outcome(statuses[0], *(log.read_text() for log in logs))
    assert statuses == [status, 0], outcome.err
    return outcome


def forked(function, *arguments):
    """Call `function(rank, *arguments)` in two processes, and return their statuses."""
    context = get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    ranks = [context.Process(target=function, args=(rank, *arguments)) for rank in (0, 1)]
    try:
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(timeout=120)
        return [rank.exitcode for rank in ranks]
    finally:
        for rank in ranks:
            if rank.is_alive():
                rank.kill()


def _run(rank, command, environment, logs):
    from lightning.pytorch.utilities import rank_zero_only

    from ocnode.cli import main

    os.environ.clear()
    os.environ.update(environment, RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    rank_zero_only.rank = rank  # it was read on import
    for stream, log in zip((sys.stdout, sys.stderr), logs, strict=True):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream.fileno())
    sys.exit(main(command))
