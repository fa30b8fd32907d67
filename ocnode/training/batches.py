"""Batches that depend on the seed and their number alone, not on ranks, workers or restarts."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from math import ceil
from threading import Thread
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler


def derive_seed(*key: int | str) -> int:
    """A seed for the stream of random numbers that `key` names."""
    return int.from_bytes(blake2b(repr(key).encode(), digest_size=7).digest())


def seeded(*key: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*key))


@dataclass
class Batch:
    """One rank's share of a global batch.

    Attributes:
        data: The samples of this rank. In evaluation there may be none.
        share: Their places in the global batch, with which to slice noise drawn for all of it.
        size: The number of samples on all ranks together.
        number: The count of global batches before this one.
    """

    data: Any
    share: slice
    size: int
    number: int

    @property
    def count(self) -> int:
        return self.share.stop - self.share.start

    def to(self, device: torch.device) -> Batch:
        return Batch(move_data_to_device(self.data, device), self.share, self.size, self.number)


class Batches(Dataset[Batch]):
    """The batches of `samples` samples: in order, or shuffled anew for each of endless epochs.

    `fetch` is `DataModule.fetch` for one split.
    """

    def __init__(
        self,
        fetch: Callable[[Tensor, slice, int], Any],
        samples: int,
        batch_size: int,
        rank: int = 0,
        ranks: int = 1,
        seed: int | None = None,
        steps_per_draw: int = 1,
    ) -> None:
        self.steps_per_draw = steps_per_draw
        self.fetch, self.samples, self.size = fetch, samples, min(batch_size, samples)
        self.rank, self.ranks, self.seed = rank, ranks, seed

    def __len__(self) -> int:
        return ceil(self.samples / self.size)

    def __getitem__(self, number: int) -> Batch:
        indices = self.indices(number)
        size = len(indices)
        share = slice(size * self.rank // self.ranks, size * (self.rank + 1) // self.ranks)
        seed = derive_seed(self.seed or 0, "fetch", number // self.steps_per_draw)
        return Batch(self.fetch(indices, share, seed), share, size, number)

    def indices(self, number: int) -> Tensor:
        epoch, position = divmod(number, len(self))
        start = position * self.size
        if self.seed is None:
            return torch.arange(start, min(start + self.size, self.samples))
        # An epoch's last batch reaches back to stay full: a new shape would be compiled anew.
        start = min(start, self.samples - self.size)
        return _order(self.samples, self.seed, epoch)[start : start + self.size]


@lru_cache(maxsize=1)
def _order(samples: int, seed: int, epoch: int) -> Tensor:
    return torch.randperm(samples, generator=seeded(seed, "order", epoch))


class _Onwards(Sampler[int]):
    """An epoch's worth of batch numbers, from the first that has not been trained on."""

    def __init__(self, trainer: Trainer, length: int) -> None:
        self.progress, self.length = trainer.fit_loop.epoch_loop.batch_progress, length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[int]:
        start = self.progress.total.processed  # type: ignore[attr-defined]
        return iter(range(start, start + self.length))


class _Loader(DataLoader):
    """Tells Lightning that it resumes within an epoch. `_Onwards` needs no state to do so."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def loader(batches: Batches, workers: int, trainer: Trainer) -> DataLoader:
    return _Loader(
        batches,
        batch_size=None,
        sampler=None if batches.seed is None else _Onwards(trainer, len(batches)),
        collate_fn=_unchanged,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,  # shares the data and the imports
        persistent_workers=workers > 0,
        worker_init_fn=_shield,
    )


def _unchanged(batch: Any) -> Any:
    return batch


def _shield(worker: int) -> None:
    """A signal to a whole group or job would kill the workers before the run has been saved."""
    os.setpgrp()
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        Thread(target=_obey_parent, args=(os.getppid(),), daemon=True).start()


def _obey_parent(parent: int) -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent:
        pass
    os._exit(0)
