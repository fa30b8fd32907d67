"""Has Hydra launch jobs: here, or through a plugin such as submitit.

Hydra's task function only ever starts `ocnode fit`. Were it to train, each DDP rank would run a
sweep of its own, and all jobs would share one W&B run.
"""

import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import FrameType

from hydra import initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from ocnode.cli.sweep.job import Job
from ocnode.cli.sweep.plan import Plan
from ocnode.cli.sweep.pool import Environment, Pool
from ocnode.errors import OcnodeError
from ocnode.training.stopping import Interrupted, Signals


class Permit(Signals):
    """A file that is removed on a signal. Jobs on any machine run only while it exists."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / f".running-{secrets.token_hex(4)}"

    @contextmanager
    def held(self) -> Iterator[None]:
        with self.deferred():
            self.file.touch()
            yield
        # Not reached if the launcher lost a job: the others then carry on.
        self.file.unlink(missing_ok=True)
        if self.received:
            raise Interrupted(self.received, "after saving. Repeat the command to resume.")

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.file.unlink(missing_ok=True)
        super()._note(number, frame)


def launch(
    plan: Plan,
    jobs: Sequence[Job],
    slots: Sequence[Environment],
    report: Callable[[Job, bool], None],
) -> None:
    """Return when all jobs have ended. `slots` and `report` serve those that run here."""
    permit = Permit(plan.folder)
    with permit.held():
        if plan.is_local:
            with Pool(slots, lambda: bool(permit.received), report) as pool:
                _multirun(plan, len(jobs), lambda config: pool.start(jobs[config.job]))
        else:
            _multirun(plan, len(jobs), partial(_work, jobs, permit.file))


def _multirun(plan: Plan, count: int, task: Callable[[DictConfig], None]) -> None:
    overrides = [
        f"job=range({count})",  # Hydra's grammar can't carry their names
        f"hydra.sweep.dir={_quoted(str(plan.folder))}",
        f"hydra.sweeper.max_batch_size={plan.parallel or 'null'}",
        *plan.launcher,
    ]
    with initialize_config_module("ocnode.conf", job_name="ocnode", version_base="1.3"):
        hydra = GlobalHydra.instance().hydra
        assert hydra is not None
        try:
            hydra.multirun("sweep", task, overrides, with_log_configuration=False)
        except (HydraException, OmegaConfBaseException) as error:
            cause = " ".join(str(error).split("\n\n")[0].split())
            hint = " Install ocnode[submitit]." if "Could not find" in cause else ""
            raise OcnodeError(f"Hydra: {cause}{hint}") from error
        except RuntimeError as error:
            raise OcnodeError(
                f"The launcher failed: {str(error).splitlines()[0]} Jobs that it had started carry "
                "on. When they have ended, repeat the command."
            ) from error


def _work(jobs: Sequence[Job], permit: Path, config: DictConfig) -> None:
    """Run one job in a plugin's worker."""
    signals = Signals()
    pool = Pool([dict(os.environ)], lambda: bool(signals.received) or not permit.exists())
    with signals.deferred(), pool:
        pool.start(jobs[config.job])


def _quoted(text: str) -> str:
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()
