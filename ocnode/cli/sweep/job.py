"""One job of a sweep: its command, its folder and its log."""

import re
import shlex
import signal
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ocnode.training.identity import digest

NAME_BYTES = 160  # file systems allow 255

_BEGIN = "$ ocnode fit "
_END = "$ exit status "
_CAUSE = re.compile(r"^(?:\[rank\d+\]: )?(?:ocnode: (.+)|([\w.]*(?:Error|Exception)\b.*))", re.M)
_STOPPED = (-signal.SIGTERM, 128 + signal.SIGTERM, 128 + signal.SIGINT, 128 + signal.SIGUSR1)


@dataclass
class Job:
    values: dict[str, str]  # of the swept keys
    arguments: list[str]  # of `ocnode fit`
    folder: Path

    @property
    def command(self) -> list[str]:
        return [sys.executable, "-P", "-u", "-m", "ocnode", "fit", *self.arguments]

    @property
    def log(self) -> Path:
        return self.folder / "job.log"

    def note_start(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._note(_BEGIN + shlex.join(self.arguments))

    def note_exit(self, status: int) -> None:
        self._note(f"\n{_END}{status}")

    def ending(self) -> tuple[str, str]:
        """How the latest sitting ended, by the log, and the cause if it failed."""
        if not self.log.exists():
            return "not started", ""
        sitting = self.log.read_text("utf-8", "replace").rpartition(_BEGIN)[2]
        output, ended, rest = sitting.partition(f"\n{_END}")
        if not ended:
            return "unfinished", ""
        if (status := int(rest.split()[0])) == 0:
            return "finished", ""
        if status in _STOPPED:
            return "interrupted", ""
        # The first error is the cause; those after it are other ranks that lost their peer.
        if cause := _CAUSE.search(output):
            return "failed", cause[1] or cause[2]
        return "failed", f"Ended by signal {-status}." if status < 0 else f"Exit status {status}."

    def _note(self, line: str) -> None:
        with self.log.open("a", encoding="utf-8") as file:
            print(line, file=file)


def folder_name(values: Mapping[str, str]) -> str:
    """The keys and values, made safe. Where that could merge two jobs, a digest parts them."""
    keys = sorted(values, key=lambda key: (key == "seed", key))
    name = ",".join(f"{_safe(key)}={_safe(values[key])}" for key in keys)
    # Some file systems ignore case and accents.
    is_plain = all(re.fullmatch(r"[a-z0-9_.+-]+", text) for text in (*keys, *values.values()))
    if is_plain and len(name) <= NAME_BYTES:
        return name
    return f"{name.encode()[:NAME_BYTES].decode(errors='ignore')}~{digest(dict(values))}"


def _safe(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", text)
