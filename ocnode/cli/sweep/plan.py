"""Sorts what the user typed into swept keys, fixed keys and settings for Hydra's launcher."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from ocnode.cli.presets import compose_preset
from ocnode.cli.request import Options
from ocnode.cli.sweep.job import Job, folder_name
from ocnode.cli.sweep.values import Interval, read_values
from ocnode.errors import OcnodeError
from ocnode.training.identity import digest

DESCRIPTION = """\
Fit a preset for each combination of the values in key=a,b or key=range(3), and rank the runs on
the validation metric. Keys are those of `ocnode fit`; run_dir=DIR names the sweep's folder.
hydra/launcher=submitit_slurm sends the jobs to a cluster. Repeating the command resumes.
"""

_ALIASES = {"hydra.sweep.dir": "run_dir", "seed_everything": "seed"}
_LAUNCHER = re.compile(r"\+*hydra[./]launcher\b")
_FOR_ONE_RUN = ("run", "ckpt_path", "config", "c", "print_config")
# These say where a sweep runs and reports. Changing them continues it.
_PLACEMENT = re.compile(
    r"wandb\..*|trainer(\.(accelerator|devices|strategy|num_nodes))?|data\.num_workers"
)


@dataclass
class Plan:
    source: list[str]  # --preset and --allow
    typed: list[tuple[str, str | None]]  # in the order typed, with None for swept values
    axes: dict[str, list[str] | Interval]  # the seed is always one, so that seeds can be added
    launcher: list[str]  # Hydra's overrides
    folder: Path
    parallel: int | None
    trials: int | None

    @classmethod
    def parse(cls, arguments: list[str]) -> Plan:
        parser = Options("sweep", DESCRIPTION)
        add = parser.add_argument
        add("--preset", required=True, metavar="NAME|FILE.yaml")
        add("--jobs", type=int, metavar="N", help="jobs at a time; they share out GPUs and cores")
        add("--trials", type=int, metavar="N", help="search N settings with Optuna, not the grid")
        add("-m", "--multirun", action="store_true", help="implied")
        options, rest = parser.parse_known_args(arguments)
        if any(count is not None and count < 1 for count in (options.jobs, options.trials)):
            raise OcnodeError("--jobs and --trials must be at least 1.")

        settings = list(_settings(rest))
        launcher = [f"{key}={text}" for key, text in settings if _LAUNCHER.match(key)]
        folder = dict(settings).get("run_dir")
        read = [
            (key, read_values(key, text))
            for key, text in settings
            if key != "run_dir" and not _LAUNCHER.match(key)
        ]
        axes = {key: values for key, values in read if not isinstance(values, str)}
        _check_axes(axes, [key for key, _ in read], is_search=bool(options.trials))

        fixed = {key: value for key, value in read if isinstance(value, str)}
        first = {key: example_values(values)[0] for key, values in axes.items()}
        preset = compose_preset(options.preset, fixed | first)
        axes.setdefault("seed", [fixed.pop("seed", str(preset.get("seed", 0)))])
        if folder is None:
            # A grid may gain values, but a search belongs to its space.
            space = repr(sorted(axes.items())) if options.trials else sorted(axes)
            kept = {key: value for key, value in fixed.items() if not _PLACEMENT.fullmatch(key)}
            folder = f"runs/{Path(options.preset).stem}-sweep-{digest([preset, kept, space])}"
        path = Path(folder).expanduser().resolve()

        typed = [(key, None if key in axes else str(value)) for key, value in read if key != "seed"]
        group = preset.get("wandb", {}).get("group") or path.name
        return cls(
            source=[f"--preset={options.preset}", *(f"--allow={name}" for name in options.allow)],
            typed=[("wandb.group", group), *typed, ("seed", None)],
            axes=axes,
            launcher=launcher,
            folder=path,
            parallel=options.jobs,
            trials=options.trials,
        )

    @property
    def is_local(self) -> bool:
        """Whether the jobs are children of this process."""
        chosen = dict(override.split("=", 1) for override in self.launcher)
        return chosen.get("hydra/launcher", "basic") == "basic"

    def jobs(self, chosen: Mapping[str, str] | None = None) -> list[Job]:
        """The grid, with the keys in `chosen` held at those values."""
        axes = {key: example_values(values) for key, values in self.axes.items()}
        axes |= {key: [value] for key, value in (chosen or {}).items()}
        return [self._job(dict(zip(axes, row, strict=True))) for row in product(*axes.values())]

    def _job(self, values: dict[str, str]) -> Job:
        folder = self.folder / folder_name(values)
        keys = [f"{key}={values[key] if value is None else value}" for key, value in self.typed]
        return Job(values, [*self.source, *keys, f"run_dir={folder}"], folder)


def example_values(values: list[str] | Interval) -> list[str]:
    """The values of a list, or the upper end of an interval."""
    return [str(values.high)] if isinstance(values, Interval) else values


def _settings(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each key=value, --key=value and --key value."""
    remaining = iter(words)
    for word in remaining:
        key, equals, text = word.partition("=")
        if not _LAUNCHER.match(key):
            key = key.lstrip("+-").replace(".init_args.", ".")
            key = _ALIASES.get(key, key)
        if key.startswith(("hydra.", "hydra/")) and not _LAUNCHER.match(key):
            raise OcnodeError(
                f"{key} is not supported. Of Hydra's settings, give hydra/launcher=NAME and "
                "hydra.launcher.KEY=VALUE. --trials N searches with Optuna."
            )
        if key in _FOR_ONE_RUN:
            raise OcnodeError(f"--{key} is for `ocnode fit`. A sweep takes --preset and keys.")
        if not equals and not (word.startswith("-") and (text := next(remaining, ""))):
            raise OcnodeError(
                f"Did not understand {word!r}. Write key=a,b, in quotes if it has spaces."
            )
        yield key, text


def _check_axes(axes: Mapping[str, list[str] | Interval], keys: list[str], is_search: bool) -> None:
    if not axes.keys() - ({"seed"} if is_search else set()):
        raise OcnodeError("There is nothing to sweep. Give a key some values: model.steps=2,4.")
    for key, values in axes.items():
        if keys.count(key) > 1:
            raise OcnodeError(f"{key} is given twice. List its values once, as in {key}=a,b.")
        if isinstance(values, Interval) and key == "seed":
            raise OcnodeError("Seeds are averaged over, not searched. Write seed=range(3).")
        if isinstance(values, Interval) and not is_search:
            raise OcnodeError(f"{key} is an interval. Search it with --trials N, or list values.")
