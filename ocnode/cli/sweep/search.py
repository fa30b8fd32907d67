"""Lets Optuna choose the settings. Hydra's own plugin needs an Optuna that cannot resume."""

from collections.abc import Callable
from statistics import fmean

from ocnode.cli.sweep.job import Job
from ocnode.cli.sweep.plan import Plan
from ocnode.cli.sweep.ranking import Criterion, Outcome
from ocnode.cli.sweep.values import Interval
from ocnode.errors import OcnodeError

try:
    import optuna
    from optuna import distributions
    from optuna.storages.journal import JournalFileBackend, JournalStorage
    from optuna.trial import FrozenTrial, TrialState
except ModuleNotFoundError as error:
    raise OcnodeError("--trials needs Optuna: pip install 'ocnode[optuna]'") from error


def search(plan: Plan, trials: int, criterion: Criterion, run: Callable[[list[Job]], None]) -> None:
    """Bring the study to `trials` trials, each scored by its mean over the seeds."""
    study = _open_study(plan, criterion)
    space = {key: _distribution(values) for key, values in plan.axes.items() if key != "seed"}
    run([job for trial in _scored(study) for job in _jobs(plan, trial)])
    while True:
        # Trials that an earlier sitting left open come first.
        while len(study.trials) < trials and len(_open(study)) < (plan.parallel or 1):
            # One seed would repeat its first draws in every sitting.
            study.sampler = optuna.samplers.TPESampler(seed=len(study.trials))
            study.ask(space)
        if not (batch := _open(study)):
            return
        run([job for trial in batch for job in _jobs(plan, trial)])
        for trial in batch:
            scores = [Outcome.read(job, criterion).score for job in _jobs(plan, trial)]
            # Optuna learns nothing from a failed trial, and would keep trying what diverges.
            study.tell(trial.number, fmean(criterion.worst if s is None else s for s in scores))


def _open_study(plan: Plan, criterion: Criterion) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        study_name="ocnode",
        storage=JournalStorage(JournalFileBackend(str(plan.folder / "optuna.log"))),
        direction="minimize" if criterion.mode == "min" else "maximize",
        load_if_exists=True,
    )
    space = {key: str(values) for key, values in plan.axes.items()}
    if study.user_attrs.get("space", space) != space:
        raise OcnodeError(
            f"{plan.folder} holds a search over other values or seeds. Choose another run_dir."
        )
    study.set_user_attr("space", space)
    return study


def _scored(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(states=[TrialState.COMPLETE])


def _open(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(states=[TrialState.RUNNING])


def _jobs(plan: Plan, trial: FrozenTrial) -> list[Job]:
    chosen = {k: f"{v:.6g}" if isinstance(v, float) else str(v) for k, v in trial.params.items()}
    return plan.jobs(chosen)


def _distribution(values: list[str] | Interval) -> distributions.BaseDistribution:
    if not isinstance(values, Interval):
        return distributions.CategoricalDistribution(values)
    if isinstance(values.low, int):
        return distributions.IntDistribution(values.low, int(values.high), log=values.log)
    return distributions.FloatDistribution(values.low, values.high, log=values.log)
