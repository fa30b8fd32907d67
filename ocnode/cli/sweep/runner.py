"""Carries out a plan: checks it, runs the jobs that are not finished, and reports."""

from ocnode.cli.summary import shown
from ocnode.cli.sweep.checks import Checks
from ocnode.cli.sweep.job import Job
from ocnode.cli.sweep.multirun import launch
from ocnode.cli.sweep.plan import Plan
from ocnode.cli.sweep.ranking import Outcome, as_text, job_table, ranking
from ocnode.cli.sweep.slots import slots
from ocnode.errors import OcnodeError
from ocnode.tables import write_table
from ocnode.training.folder import RunFolder
from ocnode.training.stopping import Interrupted


def sweep(plan: Plan) -> None:
    runner = Runner(plan)
    with RunFolder(plan.folder).locked():
        try:
            if plan.trials:
                from ocnode.cli.sweep.search import search

                search(plan, plan.trials, runner.criterion, runner.run)
            else:
                runner.run(plan.jobs())
        except Interrupted:
            runner.summarise()
            raise
        outcomes = runner.summarise()
    if lost := [outcome.job for outcome in outcomes if outcome.score is None]:
        raise OcnodeError(
            f"{len(lost)} of {len(outcomes)} jobs did not finish. See {shown(lost[0].log)}. "
            "Repeating the command tries them again."
        )


class Runner:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.ranking_file, self.jobs_file = plan.folder / "ranking.csv", plan.folder / "jobs.csv"
        for path in (self.ranking_file, self.jobs_file):
            if path.exists() and not (plan.folder / "multirun.yaml").exists():
                raise OcnodeError(f"{path} is not from an ocnode sweep. Choose another run_dir.")
        self.checks = Checks(plan)
        self.criterion = self.checks.criterion
        count = plan.parallel or 1
        self.slots = slots(
            count if plan.trials else min(count, len(plan.jobs())), self.checks.needs
        )
        self.jobs: dict[str, Job] = {}

    def run(self, jobs: list[Job]) -> None:
        # A search may choose the same values again.
        new = {job.folder.name: job for job in jobs if job.folder.name not in self.jobs}
        pending = [job for job in new.values() if not self.checks.is_finished(job)]
        self.jobs |= new
        if new:
            place, done = shown(self.plan.folder), len(new) - len(pending)
            print(f"Jobs in {place}: {len(pending)} to run, {done} already finished.", flush=True)
        if pending:
            launch(self.plan, pending, self.slots, self._report)

    def summarise(self) -> list[Outcome]:
        outcomes = [Outcome.read(job, self.criterion) for job in self.jobs.values()]
        table = ranking(outcomes, self.criterion)
        write_table(table, self.ranking_file)
        write_table(job_table(outcomes), self.jobs_file)
        best = "lowest" if self.criterion.mode == "min" else "highest"
        print(f"\nMean and standard deviation over seeds, {best} {self.criterion.metric} first:")
        print(as_text(table))
        print(f"Saved as {shown(self.ranking_file)}. Each run is in {self.jobs_file.name}.")
        return outcomes

    def _report(self, job: Job, has_ended: bool) -> None:
        status, detail = "started", ""
        if has_ended:
            outcome = Outcome.read(job, self.criterion)
            status, detail = outcome.status, outcome.cause
            if outcome.score is not None:
                detail = f"{self.criterion.metric} {outcome.score:.6g}"
        print(f"  {status:11} {job.folder.name}  {detail}".rstrip(), flush=True)
