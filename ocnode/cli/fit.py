"""`ocnode fit`: start a run or take it up again, then test its best checkpoint."""

import secrets
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.loggers import WandbLogger

from ocnode import checkpoint
from ocnode.cli.parser import Session, opened
from ocnode.cli.presets import Config
from ocnode.cli.summary import print_metrics, shown
from ocnode.errors import OcnodeError, notify
from ocnode.files import write_file
from ocnode.numerics import Backprop, Recompute
from ocnode.training.budget import Budget, seconds
from ocnode.training.checkpoints import Checkpoints
from ocnode.training.folder import RunFolder, environment
from ocnode.training.identity import differences, digest, flattened, identity
from ocnode.training.loggers import MetricsFile, save_figures
from ocnode.training.monitor import Monitor, log
from ocnode.training.stopping import Interrupted
from ocnode.training.trainer import BUDGET_KEYS, LIMITS, start_ranks


def main(arguments: list[str]) -> None:
    with opened("fit", arguments) as (session, notices), ExitStack() as stack:
        Fit(session, notices, stack).run()


class Fit:
    """One sitting of a run. Rank 0 alone checks and writes the folder, and tells the others."""

    def __init__(self, session: Session, notices: list[str], stack: ExitStack) -> None:
        self.session, self.notices, self.stack = session, notices, stack
        self.trainer: Any = session.trainer  # Lightning's types leave out many of its attributes
        self.task, self.data = session.model, session.datamodule
        self.config = session.settings()
        self.config["run_dir"] = self.config["run_dir"] or self._default_folder()
        self.folder = RunFolder(self.config["run_dir"])
        settings = session.config_init.trainer
        limits = {key: settings[key] for key in BUDGET_KEYS}
        limits |= {key: self.config[key] for key in ("default_steps", "default_epochs")}
        self.budget = Budget(**limits)
        self.task.budget = self.budget
        self.interval = seconds(self.config["checkpoint_every"], "checkpoint_every")
        self.fingerprint = self.data.fingerprint()
        self.start: Path | None = None  # the checkpoint to resume from
        self.start_step = 0
        self.result: dict[str, Any] = {}

    def run(self) -> None:
        trainer = self.trainer
        self.data.load()
        if min(self.data.batch_size, self.data.size("train")) < trainer.world_size:
            raise OcnodeError(
                f"data.batch_size must give each of {trainer.world_size} ranks a row."
            )
        if trainer.fast_dev_run:
            return self._try_out()
        if trainer.is_global_zero:
            self.claim_folder()
        finished = self.result.get("status") == "finished"

        with self.budget.signals.deferred():
            start_ranks(trainer)
            plan = trainer.strategy.broadcast((self.folder, self.start, finished))
            self.folder, self.start, finished = plan
            if not finished:
                self._train()
        if not finished:
            self._test()
        if trainer.is_global_zero:
            self._summarise(finished)

    def _default_folder(self) -> str:
        """Named after the settings, so that the same command resumes and another does not clash."""
        settings = [identity(self.config), self.config["data"], self._limits(self.config)]
        if type(self.task.solver.gradient) not in (Backprop, Recompute):  # which are exact
            settings.append(self.config["model"]["init_args"]["gradient"])
        name = Path(self.session.request.preset or "run").stem
        return str(Path("runs", f"{name}-{digest(settings)}").resolve())

    @staticmethod
    def _limits(config: Config) -> dict[str, Any]:
        limits = {f"trainer.{key}": config["trainer"].get(key) for key in LIMITS}
        is_set = any(value not in (None, -1) for value in limits.values())
        return limits if is_set else limits | {"trainer.max_steps": config["default_steps"]}

    def _try_out(self) -> None:
        self._build()
        self.task.budget = Budget(int(self.trainer.fast_dev_run))
        self.trainer.callbacks.append(self.task.budget)
        self.trainer.fit(self.task, datamodule=self.data)
        notify("fast_dev_run passed. Nothing was saved.")

    def claim_folder(self) -> None:
        """Lock the folder and find where to start, refusing to harm another run."""
        folder = self.folder
        folder.check_ours()
        self.stack.enter_context(folder.locked())
        self.start = self._starting_point()
        if self.start is None:
            return
        saved = checkpoint.read(self.start)
        self.start_step = saved["global_step"]
        self._check_same_run(saved["ocnode"], shown(folder.path if folder.latest else self.start))
        if folder.latest is None:
            return
        self.result = folder.read_result()
        before = folder.read_config() if folder.config.exists() else saved["ocnode"]["config"]
        if changed := differences(self._limits(before), self._limits(self.config)):
            if not (self.session.request.run or self.session.request.ckpt_path):
                raise OcnodeError(
                    f"{shown(folder.path)} holds a run with another budget: {changed}. Choose "
                    "another run_dir, or extend that run with --run and the new limit."
                )
            notify("The budget has changed. The learning rate follows the new one from here on.")
            self.result["status"] = "running"

    def _starting_point(self) -> Path | None:
        request, folder = self.session.request, self.folder
        named = request.ckpt_path or request.run
        if named is None or named == "last" or Path(named).is_dir():
            return folder.latest
        path = checkpoint.locate(folder.best if named == "best" else named).resolve()
        # A checkpoint from elsewhere only seeds the folder: repeating the command must resume.
        return path if path.parent == folder.path else folder.latest or path

    def _check_same_run(self, saved: dict[str, Any], place: Path) -> None:
        if changed := differences(identity(saved["config"]), identity(self.config)):
            raise OcnodeError(
                f"{place} holds a different run: {changed}. Choose another run_dir; "
                f"init_from={place} would start from its weights."
            )
        if saved["data"]["fingerprint"] != self.fingerprint:
            raise OcnodeError(
                f"The data has changed since {place} was trained on it, so that run cannot go on. "
                f"Choose another run_dir; init_from={place} would start from its weights."
            )

    def _build(self) -> None:
        if not (source := self.start or self.config["init_from"]):
            return self.task.build(self.data)
        saved = checkpoint.read(source)
        self.data.inherit(description := saved["ocnode"]["data"]["description"])
        if changed := differences(description, self.data.description):
            raise OcnodeError(f"{shown(source)} was trained on other data: {changed}.")
        records = RunFolder(checkpoint.locate(source).parent).records
        if not self.start:
            self.data.check_unseen(records)
        elif self.config["init_from"]:
            self.data.recall_split(records)
        self.task.build(self.data, checkpoint.weights(saved))

    def _train(self) -> None:
        trainer, folder = self.trainer, self.folder
        self._build()
        data = {"fingerprint": self.fingerprint, "description": self.data.description}
        trainer.loggers = [*trainer.loggers, MetricsFile(folder.metrics, self.start_step)]
        if trainer.is_global_zero:
            self._begin_records(data)
        record = {"config": self.config, "data": data}
        trainer.callbacks += [
            self.budget,
            Monitor(self.budget, show=self.config["trainer"]["enable_progress_bar"] is not False),
            Checkpoints(folder, self.budget, self.interval, record),
        ]
        trainer.fit(self.task, datamodule=self.data, ckpt_path=self.start)

    def _begin_records(self, data: dict[str, Any]) -> None:
        sizes = {split: self.data.size(split) for split in self.data.splits}
        self.notices[:] = dict.fromkeys([*self.result.get("notices", []), *self.notices])
        self.result = {
            "status": "running",
            "monitor": self.task.monitor,
            "mode": self.task.mode,
            "seed": self.config["seed"],
            "data": data | {"samples": sizes},
            **environment(self.trainer),
            "wandb_id": self.result.get("wandb_id") or secrets.token_hex(4),
            "notices": self.notices,
        }
        self.folder.write_result(self.result)
        write_file(self.folder.config, yaml.safe_dump(self.config, sort_keys=False))
        self.folder.write_records(self.data.records)
        self.stack.push(self._end_records)
        if self.config["trainer"]["logger"] is not False:
            wandb = self.session.config_init.wandb
            logger = wandb.start(self.folder.path, self.result["wandb_id"], flattened(self.config))
            self.trainer.loggers += [logger] if logger else []
        if self.start:
            print(f"Resuming {shown(self.folder.path)} from step {self.start_step}.", flush=True)
        else:
            print(f"Training in {shown(self.folder.path)}.", flush=True)

    def _end_records(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        for logger in self.trainer.loggers:
            if isinstance(logger, WandbLogger) and logger._experiment is not None:
                logger.experiment.finish(exit_code=int(error is not None))
        if error is not None:
            stopped = isinstance(error, Interrupted | KeyboardInterrupt)
            status = {"status": "interrupted" if stopped else "failed", "error": str(error)}
            with suppress(OcnodeError):  # a full disk must not hide the first fault
                self.folder.write_result(self.result | status)

    def _test(self) -> None:
        trainer, folder, step = self.trainer, self.folder, self.budget.step
        spent = {"steps": step, "seconds": self.budget.elapsed}
        trainer.test(self.task, datamodule=self.data, ckpt_path=folder.best, verbose=False)
        if not trainer.is_global_zero:
            return
        best = checkpoint.read(folder.best)
        log(trainer, self.task.scores, step)
        save_figures(self.task.figures(self.data), folder.figures, trainer.loggers, step)
        folder.write_records(self.data.records)
        self.result |= {
            "status": "finished",
            "metrics": best["ocnode"]["metrics"] | self.task.scores,
            "best_step": best["global_step"],
            **spent,
        }
        folder.write_result(self.result)

    def _summarise(self, was_finished: bool) -> None:
        result, place = self.result, shown(self.folder.path)
        opening = "This run had already finished" if was_finished else "Finished"
        print(
            f"{opening}: {result['steps']} steps in {result['seconds']:.0f} s. "
            f"The best checkpoint, from step {result['best_step']}, scores"
        )
        print_metrics(result["metrics"])
        print(f"Run folder: {place}\nFigures:    {shown(self.folder.figures)}")
        if was_finished:
            print(f"To train on, raise its budget: ocnode fit --run {place} trainer.max_steps=N")
