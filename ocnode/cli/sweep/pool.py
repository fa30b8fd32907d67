"""Runs jobs as child processes, a few at a time, and leaves none behind."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from ocnode.cli.sweep.job import Job

POLL_SECONDS = 0.1
PR_SET_PDEATHSIG = 1

Environment = dict[str, str]


class Pool:
    """Leaving the `with` block waits for the jobs; leaving it by an error stops them first.

    Args:
        slots: The environment of each job that may run at one time.
        should_stop: Once it is true, running jobs are asked to save and exit, and no more start.
        report: Told of each job as it starts and as it ends.
    """

    def __init__(
        self,
        slots: Sequence[Environment],
        should_stop: Callable[[], bool],
        report: Callable[[Job, bool], None] = lambda job, has_ended: None,
    ) -> None:
        self.free, self.should_stop, self.report = list(slots), should_stop, report
        self.running: dict[subprocess.Popen, tuple[Job, Environment]] = {}
        self.is_stopping = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            if error is not None:
                self._stop()
            if not isinstance(error, KeyboardInterrupt):  # a second Ctrl-C does not wait
                self._wait_until(lambda: not self.running)
        finally:
            for process in list(self.running):
                self._end(process)

    def start(self, job: Job) -> None:
        """Wait for a free slot, and start the job in it."""
        self._wait_until(lambda: bool(self.free))
        if self.is_stopping:
            return
        slot = self.free.pop(0)
        job.note_start()
        with job.log.open("ab") as log:
            process = subprocess.Popen(
                job.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=slot,
                start_new_session=True,  # a group that holds all of the job's ranks
                preexec_fn=_stopping_with_parent(),
            )
        self.running[process] = job, slot
        self.report(job, False)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while True:
            for process in [process for process in self.running if process.poll() is not None]:
                self._end(process)
            if self.should_stop():
                self._stop()
            if condition():
                return
            time.sleep(POLL_SECONDS)

    def _stop(self) -> None:
        if not self.is_stopping:
            self.is_stopping = True
            for process in self.running:
                process.terminate()  # rank 0 tells the others

    def _end(self, process: subprocess.Popen) -> None:
        # Ranks that lost their first would hold on to their GPUs.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        job, slot = self.running.pop(process)
        self.free.append(slot)
        job.note_exit(process.wait())
        self.report(job, True)


def _stopping_with_parent() -> Callable[[], object] | None:
    """Have Linux send the child SIGTERM if this process is killed outright."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, int(signal.SIGTERM))
