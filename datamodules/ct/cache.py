"""Prepared volumes on disk, under keys that change with their files and with the settings."""

import hashlib
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from tqdm import tqdm

from ocnode.datamodules.ct.preparation import Preparation, Prepared
from ocnode.datamodules.ct.sources import Source
from ocnode.datamodules.folders import content_digest
from ocnode.errors import OcnodeError
from ocnode.files import replacing

VERSION = 2  # rises whenever reading or preparing gives other results


@dataclass
class Entry:
    """What became of a source: its prepared file, or else the fault.

    Attributes:
        digest: Of the content of the files that were read.
        verdicts: For each folder of a DICOM study, why it was or was not the one.
        is_cut: Whether the lungs run past the volume's end.
    """

    file: Path | None = None
    fault: str = ""
    digest: str = ""
    verdicts: dict[str, str] = field(default_factory=dict)
    is_cut: bool = False


@dataclass(frozen=True)
class Cache:
    folder: Path
    preparation: Preparation

    def fill(self, sources: Sequence[Source], jobs: int = 1) -> list[Entry]:
        """Prepare whatever is missing or stale, in `jobs` processes."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds patients' images
        with ExitStack() as stack:
            each: Any = map
            if (jobs := min(jobs, len(sources))) > 1:
                pool = ProcessPoolExecutor(jobs, get_context("fork"), torch.set_num_threads, (1,))
                stack.callback(pool.shutdown, cancel_futures=True)
                each = pool.map
            quiet = not sys.stderr.isatty()
            try:
                entries = each(self.entry, sources)
                return list(tqdm(entries, "Preparing", len(sources), False, disable=quiet, delay=2))
            except BrokenExecutor as error:
                raise OcnodeError(
                    "A process that prepared scans was killed, perhaps for lack of memory. Repeat "
                    "the command with fewer --jobs; what is done is kept."
                ) from error

    def entry(self, source: Source) -> Entry:
        try:
            key = self._key(source)
        except (OcnodeError, OSError) as error:
            return Entry(fault=str(error))
        file = self.folder / f"{key}.pt"
        if (saved := _load(file)) is None:
            # Folds and ranks may ask for the same scan at once.
            with FileLock(self.folder / f".{key[:2]}.lock"):
                if (saved := _load(file)) is None:
                    try:
                        saved = self._prepare(source)
                    except OcnodeError as error:
                        return Entry(fault=str(error))
                    # Outside the `try`: a full disk is no reason to exclude a scan.
                    with replacing(file) as draft, draft.open("wb") as stream:
                        torch.save(saved, stream)
        return Entry(file, "", saved["digest"], saved["verdicts"], saved["prepared"]["is_cut"])

    def _prepare(self, source: Source) -> dict[str, Any]:
        volume, files, verdicts = source.read()
        return {
            "prepared": self.preparation(volume, source.path)._asdict(),
            "digest": content_digest(files),
            "verdicts": {str(folder): verdict for folder, verdict in sorted(verdicts.items())},
        }

    def _key(self, source: Source) -> str:
        states = [(str(file), file.stat()) for file in source.files()]
        # A copy can keep the time of modification, but not the time of change.
        marks = [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in states]
        return hashlib.sha256(ascii((VERSION, self.preparation, marks)).encode()).hexdigest()[:32]


def load_prepared(file: Path) -> Prepared:
    """Mapped into memory, so that only the voxels that are used are read."""
    if (saved := _load(file)) is None:
        raise OcnodeError(f"{file} has gone from the cache. Repeat the command to prepare it anew.")
    return Prepared(**saved["prepared"])


def _load(file: Path) -> dict[str, Any] | None:
    try:
        return torch.load(file, mmap=True, weights_only=True)
    except Exception:  # absent, or broken in one of many ways: either way it is made again
        return None
