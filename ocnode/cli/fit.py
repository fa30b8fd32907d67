"""`ocnode fit`: start a run or take it up again, then test its best checkpoint."""

import secrets
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import yaml

from ocnode import checkpoint
from ocnode.cli.parser import Session, opened
from ocnode.cli.resuming import check_same_run, default_folder, has_new_budget, starting_point
from ocnode.cli.summary import print_metrics, shown
from ocnode.cli.trained import inherit
from ocnode.errors import OcnodeError, notify
from ocnode.files import write_file
from ocnode.training.budget import Budget, seconds
from ocnode.training.checkpoints import Checkpoints
from ocnode.training.folder import RunFolder, environment
from ocnode.training.identity import flattened
from ocnode.training.loggers import MetricsFile, save_figures
from ocnode.training.monitor import Monitor, log
from ocnode.training.stopping import Interrupted, interruptible
from ocnode.training.tracking import WandbRun
from ocnode.training.trainer import BUDGET_KEYS, start_ranks


def main(arguments: list[str]) -> None:
    with opened("fit", arguments) as (session, notices), ExitStack() as stack, interruptible():
        Fit(session, notices, stack).run()


class Fit:
    """One sitting of a run. Rank 0 alone checks and writes the folder, and tells the others."""

    def __init__(self, session: Session, notices: list[str], stack: ExitStack) -> None:
        self.session, self.notices, self.stack = session, notices, stack
        self.trainer: Any = session.trainer  # Lightning's types leave out many of its attributes
        self.task, self.data = session.model, session.datamodule
        self.config = session.settings()
        self.config["run_dir"] = self.config["run_dir"] or default_folder(session)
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
        self.wandb: WandbRun | None = None  # on rank 0

    def run(self) -> None:
        trainer = self.trainer
        self.load_data()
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

    def load_data(self) -> None:
        """Every rank looks for itself: no checkpoint is written until all have loaded."""
        with suppress(OcnodeError):  # a faulty checkpoint is named when it is needed
            start = starting_point(self.session.request, self.folder)
            if source := start or self.config["init_from"]:
                saved = checkpoint.read(source)["ocnode"]["data"]
                if saved["fingerprint"] == self.fingerprint:
                    self.data.follow(saved["description"])
        self.data.load()

    def _try_out(self) -> None:
        self._build()
        self.task.budget = Budget(int(self.trainer.fast_dev_run))
        self.trainer.callbacks.append(self.task.budget)
        self.trainer.fit(self.task, datamodule=self.data)
        notify("fast_dev_run passed. Nothing was saved.")

    def claim_folder(self) -> None:
        """Lock the folder and find where to start, refusing to harm another run."""
        folder, request = self.folder, self.session.request
        folder.check_ours()
        self.stack.enter_context(folder.locked())
        self.start = starting_point(request, folder)
        if self.start is None:
            return
        saved = checkpoint.read(self.start)
        self.start_step = saved["global_step"]
        place = shown(folder.path if folder.latest else self.start)
        check_same_run(saved["ocnode"], self.config, self.fingerprint, place)
        if folder.latest is None:
            return
        self.result = folder.read_result()
        before = folder.read_config() if folder.config.exists() else saved["ocnode"]["config"]
        if has_new_budget(before, self.config, request, place):
            self.result["status"] = "running"

    def _build(self) -> None:
        if not (source := self.start or self.config["init_from"]):
            return self.task.build(self.data)
        saved = checkpoint.read(source)
        inherit(self.data, saved["ocnode"]["data"]["description"], Path(source))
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
            start, run_id = self.session.config_init.wandb.start, self.result["wandb_id"]
            self.wandb = start(self.folder.path, run_id, flattened(self.config))
            self.trainer.loggers += [self.wandb] if self.wandb else []
        if self.start:
            print(f"Resuming {shown(self.folder.path)} from step {self.start_step}.", flush=True)
        else:
            print(f"Training in {shown(self.folder.path)}.", flush=True)

    def _end_records(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is not None:
            stopped = isinstance(error, Interrupted | KeyboardInterrupt)
            status = {"status": "interrupted" if stopped else "failed", "error": str(error)}
            with suppress(OcnodeError):  # a full disk must not hide the first fault
                self.folder.write_result(self.result | status)
        if self.wandb:  # last, since an upload may outlast the time that a signal leaves
            self.wandb.finish(has_failed=error is not None)

    def _test(self) -> None:
        trainer, folder, step = self.trainer, self.folder, self.budget.step
        spent = {"steps": step, "seconds": self.budget.elapsed}
        # On a shared file system, other nodes may not yet see what rank 0 has just written.
        best = trainer.strategy.broadcast(
            checkpoint.read(folder.best) if trainer.is_global_zero else None
        )
        self.task.load_state_dict(best["state_dict"])
        trainer.test(self.task, datamodule=self.data, verbose=False)
        if not trainer.is_global_zero:
            return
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
        if self.wandb:
            self.wandb.summarise(self.result["metrics"])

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
