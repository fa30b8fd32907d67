"""`ocnode crossvalidate`: fit a screening model on each fold, and pool the held-out predictions."""

import json
from math import isfinite

import pandas as pd
import torch

from ocnode.checkpoint import FORMAT
from ocnode.classification.figures import calibration, roc
from ocnode.classification.screening import Screening
from ocnode.cli.notices import collected
from ocnode.cli.parser import ANY_MACHINE, opened
from ocnode.cli.request import Options
from ocnode.cli.summary import print_metrics, shown
from ocnode.cli.sweep.job import Job
from ocnode.cli.sweep.plan import Plan
from ocnode.cli.sweep.ranking import Outcome
from ocnode.cli.sweep.runner import Runner
from ocnode.errors import OcnodeError, notify
from ocnode.files import write_file
from ocnode.tables import read_table, write_table
from ocnode.tables.format import WRITTEN
from ocnode.tasks.screening import ScreeningTask
from ocnode.training.folder import RunFolder
from ocnode.training.loggers import save_figures

MAX_FOLDS = 100
DESCRIPTION = """\
Cut the patients into stratified folds, fit a model without each, and pool their predictions.
Every fold fixes its own calibration and threshold on validation patients. It takes what
`ocnode sweep` does, such as --preset, --jobs and run_dir=DIR. Repeating the command resumes.
"""


def main(arguments: list[str]) -> None:
    parser = Options("crossvalidate", DESCRIPTION)
    parser.add_argument("--preset", required=True, metavar="NAME|FILE.yaml")
    parser.add_argument("--folds", type=int, default=5, metavar="K")
    options, rest = parser.parse_known_args(arguments)
    if not 2 <= options.folds <= MAX_FOLDS:
        raise OcnodeError(f"--folds must be from 2 to {MAX_FOLDS}.")
    folds = [f"data.folds={options.folds}", f"data.fold=range({options.folds})"]
    source = [f"--preset={options.preset}", *(f"--allow={name}" for name in options.allow)]
    plan = Plan.parse([*source, *rest, *folds])
    jobs = plan.jobs()
    if len(jobs) != options.folds or plan.trials:
        raise OcnodeError("Give each key one value. Choosing among settings is for `ocnode sweep`.")
    with opened("fit", [*jobs[0].arguments, *ANY_MACHINE]) as (session, _):
        if not isinstance(task := session.model, ScreeningTask):
            raise OcnodeError("Cross-validation is for screening, as in --preset nodules or nlst.")

    folder = RunFolder(plan.folder)
    if not (plan.folder / "multirun.yaml").exists():
        for path in (folder.result, folder.figures, folder.records):
            if path.exists():
                raise OcnodeError(f"{path} is not from a cross-validation. Choose another run_dir.")
    runner = Runner(plan)
    with folder.locked():
        runner.run(jobs)
        outcomes = [Outcome.read(job, runner.criterion) for job in jobs]
        if lost := [outcome for outcome in outcomes if outcome.score is None]:
            raise OcnodeError(
                f"{len(lost)} folds did not finish, so nothing was pooled. {lost[0].cause} "
                f"See {shown(lost[0].job.log)}. Repeating the command tries them again."
            )
        _pool(outcomes, folder, task.resamples)


def _pool(outcomes: list[Outcome], folder: RunFolder, resamples: int) -> None:
    table = pd.concat([_predictions(outcome.job) for outcome in outcomes], ignore_index=True)
    positive = outcomes[0].result["data"]["description"]["classes"][1]
    flagged, labels = (
        torch.tensor(table[key] == positive).long() for key in ("prediction", "label")
    )
    screening = Screening(torch.tensor(table["probability"], dtype=torch.float64), flagged, labels)
    patients = table.get("patient_id", table["file"]).astype(str).to_numpy(str)
    metrics = {f"test/{name}": x for name, x in screening.report(patients, resamples).items()}

    write_table(table, folder.records / "predictions.csv")
    figures = {"roc": roc(screening), "calibration": calibration(screening.probabilities, labels)}
    save_figures(figures, folder.figures, [], 0)
    notices = list(dict.fromkeys(x for outcome in outcomes for x in outcome.result["notices"]))
    with collected():
        for notice in notices:
            notify(notice)
    result = {
        "format": FORMAT,
        "metrics": {name: value if isfinite(value) else None for name, value in metrics.items()},
        "folds": {outcome.job.folder.name: outcome.result["metrics"] for outcome in outcomes},
        "notices": notices,
    }
    write_file(folder.result, json.dumps(result, indent=2) + "\n")
    print(f"Pooled over {len(outcomes)} folds and {len(table)} samples:")
    print_metrics(metrics)
    print(f"Saved in {shown(folder.path)}")


def _predictions(job: Job) -> pd.DataFrame:
    """Names stay text, also a class that is named true, or a patient 1.10."""
    file = RunFolder(job.folder).records / "predictions.csv"
    table = read_table(file, WRITTEN, text=True)
    return table.astype({"probability": float}).assign(fold=int(job.values["data.fold"]))
