"""`ocnode dashboard`: a W&B workspace with a panel for everything that a task logs."""

from typing import Any

from ocnode.cli.parser import ANY_MACHINE, opened
from ocnode.errors import OcnodeError
from ocnode.training.monitor import OPTIONAL_KEYS, SHARED_KEYS
from ocnode.training.task import Task
from ocnode.training.tracking import STEP

try:
    import wandb
    import wandb_workspaces.reports.v2 as panels
    from wandb_workspaces import workspaces
    from wandb_workspaces.expr import And
except ModuleNotFoundError as error:
    raise OcnodeError("The dashboard needs an extra: pip install 'ocnode[dashboard]'") from error


def main(arguments: list[str]) -> None:
    with opened("dashboard", [*arguments, *ANY_MACHINE]) as (session, _):
        task, settings = session.model, session.config_init.wandb
    project = settings.chosen_project
    # The command itself asks for the service, whatever mode the user's runs are in.
    wandb.setup(wandb.Settings(mode="online"))
    try:
        if not wandb.login(prompt=False):
            raise OcnodeError(
                "The dashboard is saved in your W&B account. "
                "Run `wandb login`, or set WANDB_API_KEY."
            )
        entity = settings.entity or wandb.Api().default_entity
        if not entity:
            raise OcnodeError("Your W&B account has no default team. Give wandb.entity=NAME.")
        saved = workspace(type(task), entity, project, settings.group).save()
    except wandb.Error as error:
        raise OcnodeError(f"W&B did not save the dashboard in {project}: {error}") from error
    print(f"Saved the dashboard: {saved.url}")


def workspace(
    task: type[Task], entity: str, project: str, group: str | None
) -> workspaces.Workspace:
    """The view of a task's runs in a project, or of those in one group, best first."""

    def under(prefix: str, keys: tuple[str, ...]) -> list[str]:
        return [key for key in dict.fromkeys(keys) if key.startswith(prefix)]

    def curves(keys: list[str], x: str = STEP) -> list[panels.LinePlot]:
        return [panels.LinePlot(title=key, x=x, y=[key], title_x=x) for key in keys]

    own = (*task.logged, *task.optional, *OPTIONAL_KEYS)
    figures = [f"figures/{name}" for name in task.drawn]
    sections: dict[str, list[Any]] = {
        "Validation": [
            *curves([task.monitor], x="seconds"),
            *curves(under("val/", (task.monitor, *own))),
        ],
        "Objective": curves(under("train/", ("train/loss", *own))),
        # One panel, since a run may draw only some of its task's figures.
        "Figures": [panels.MediaBrowser(media_keys=figures)] if figures else [],
        "Optimiser and speed": curves(
            [k for k in under("train/", SHARED_KEYS) if k != "train/loss"]
        ),
        "Test": [panels.BarPlot(title=key, metrics=[key]) for key in under("test/", own)],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=f"ocnode {task.__name__}",
        sections=[
            workspaces.Section(name=name, panels=content, is_open=True)
            for name, content in sections.items()
            if content
        ],
        settings=workspaces.WorkspaceSettings(x_axis=STEP),
        runset_settings=workspaces.RunsetSettings(
            filters=And(workspaces.Metric("Group") == group) if group else "",
            order=[workspaces.Ordering(workspaces.Summary(task.monitor), task.mode == "min")],
        ),
    )
