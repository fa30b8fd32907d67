"""Asks `fit` what it would make of a job, in this process and without training."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lightning.pytorch.accelerators import CUDAAccelerator

from ocnode import checkpoint
from ocnode.cli.fit import Fit
from ocnode.cli.parser import ANY_MACHINE, opened
from ocnode.cli.sweep.job import Job
from ocnode.cli.sweep.plan import Plan
from ocnode.cli.sweep.ranking import Criterion
from ocnode.cli.sweep.slots import Needs
from ocnode.errors import OcnodeError
from ocnode.training.identity import digest


class Checks:
    """Refuses a plan in which some value cannot work in any job, such as a misspelt key's.

    A combination that `fit` refuses, of values that work elsewhere, is left to fail as a job.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.needs = plan, Needs()
        self._criteria: set[Criterion] = set()
        self._loaded: set[str] = set()
        jobs = plan.jobs()
        working: set[tuple[str, str]] = set()
        for pair in dict.fromkeys(pair for job in jobs for pair in job.values.items()):
            if pair not in working:
                job = self._first_sound([job for job in jobs if pair in job.values.items()])
                working.update(job.values.items())
        if len(self._criteria) > 1:
            metrics = " and ".join(sorted(criterion.metric for criterion in self._criteria))
            raise OcnodeError(f"These jobs are scored by {metrics}. Sweep them apart.")
        (self.criterion,) = self._criteria

    def is_finished(self, job: Job) -> bool:
        """Whether the job's folder holds its finished run. Another run there is an error."""
        if not any(job.folder.glob("*.ckpt")):
            return False
        with self._fit(job) as fit:
            fit.claim_folder()
            return fit.result.get("status") == "finished"

    def _first_sound(self, jobs: list[Job]) -> Job:
        faults = []
        for job in jobs:
            try:
                self._check(job)
                return job
            except OcnodeError as error:
                faults.append(str(error))
        raise OcnodeError(faults[0])

    def _check(self, job: Job) -> None:
        with self._fit(job) as fit:
            if source := fit.config["init_from"]:
                checkpoint.locate(source)
            if (data := digest(fit.config["data"])) not in self._loaded:
                fit.load_data()
                self._loaded.add(data)
            self._criteria.add(Criterion(fit.task.monitor, fit.task.mode))
            self._note_needs(fit)

    def _note_needs(self, fit: Fit) -> None:
        trainer, gpus = fit.trainer, 0
        if isinstance(trainer.accelerator, CUDAAccelerator):
            takes_all = fit.config["trainer"]["devices"] in ("auto", -1, "-1")
            gpus = 1 if takes_all else max(trainer.device_ids) + 1
        self.needs = Needs(
            max(self.needs.gpus, gpus), max(self.needs.processes, trainer.num_devices)
        )

    @contextmanager
    def _fit(self, job: Job) -> Iterator[Fit]:
        arguments = [*job.arguments, *(() if self.plan.is_local else ANY_MACHINE)]
        with opened("fit", arguments) as (session, notices), ExitStack() as stack:
            yield Fit(session, notices, stack)
