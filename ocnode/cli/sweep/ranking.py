"""What the jobs scored, and the table that ranks their settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from statistics import fmean, stdev
from typing import Any

import pandas as pd

from ocnode.cli.sweep.job import Job
from ocnode.training.folder import RunFolder


@dataclass(frozen=True)
class Criterion:
    """A task's validation metric, and whether its "min" or its "max" is best."""

    metric: str
    mode: str

    @property
    def worst(self) -> float:
        return inf if self.mode == "min" else -inf


@dataclass
class Outcome:
    job: Job
    status: str
    cause: str
    score: float | None  # None unless the job finished
    result: dict[str, Any]

    @classmethod
    def read(cls, job: Job, criterion: Criterion) -> Outcome:
        result = RunFolder(job.folder).read_result()
        score = result.get("metrics", {}).get(criterion.metric)
        status, cause = ("finished", "") if result.get("status") == "finished" else job.ending()
        if status == "finished" and score is None:
            status, cause = "failed", f"It ended without a {criterion.metric}."
        return cls(job, status, cause, score if status == "finished" else None, result)


def job_table(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """A row for each job, with all of its metrics."""
    return pd.DataFrame(
        {
            **outcome.job.values,
            "status": outcome.status,
            **outcome.result.get("metrics", {}),
            "seconds": outcome.result.get("seconds"),
            "folder": outcome.job.folder.name,
            "cause": outcome.cause,
        }
        for outcome in outcomes
    )


def ranking(outcomes: Sequence[Outcome], criterion: Criterion) -> pd.DataFrame:
    """A row for each setting, best first.

    A setting that lacks a seed has no rank: the mean of the seeds that survived would flatter it.
    """
    settings: dict[tuple[tuple[str, str], ...], list[Outcome]] = {}
    for outcome in outcomes:
        values = tuple(pair for pair in outcome.job.values.items() if pair[0] != "seed")
        settings.setdefault(values, []).append(outcome)
    table = pd.DataFrame(
        dict(values) | _summary(seeds, criterion.metric) for values, seeds in settings.items()
    )
    means = table[criterion.metric].astype(float).where(table["status"] == "finished")
    table.insert(0, "rank", means.rank(method="min", ascending=criterion.mode == "min"))
    return table.astype({"rank": "Int64"}).sort_values("rank", kind="stable")


def as_text(table: pd.DataFrame) -> str:
    """Aligned columns. The last is left ragged, since a cause may be long."""
    rows = [list(table.columns), *([_cell(v) for v in row] for row in table.itertuples(False))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _summary(seeds: list[Outcome], metric: str) -> dict[str, Any]:
    scores = [outcome.score for outcome in seeds if outcome.score is not None]
    faults = (f"{o.status}: {o.cause}".rstrip(": ") for o in seeds if o.score is None)
    return {
        metric: fmean(scores) if scores else None,
        "std": stdev(scores) if len(scores) > 1 else None,
        "seeds": len(scores),
        "status": next(faults, "finished"),
    }


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "-"
    return format(value, ".6g") if isinstance(value, float) else str(value)
