"""The DataModule that every source of data extends."""

from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from ocnode.errors import OcnodeError
from ocnode.training.batches import Batches, loader
from ocnode.training.layers import data_ranks


class DataModule(LightningDataModule):
    """Serves named splits in batches that resume exactly and count each sample once.

    Args:
        batch_size: Samples in a training step, on all devices together.
        num_workers: Processes that fetch batches. Data held in memory is fastest without.
    """

    evaluation_batch_size: ClassVar[int | None] = None  # None stands for `batch_size`
    free_in_evaluation: ClassVar[tuple[str, ...]] = ()  # keys that cannot let training data in
    free_in_description: ClassVar[tuple[str, ...]] = ()  # what saved weights do not depend on

    splits: dict[str, Any]  # "train", "val", "test" and "predict", each with a length
    description: dict[str, Any]  # plain data that shapes the model, saved with it
    seed = 0  # the run's
    steps_per_draw = 1  # how many steps in a row `fetch` is given one seed
    jobs = 1  # processes that `load` may use

    def __init__(self, batch_size: int = 512, num_workers: int = 0) -> None:
        super().__init__()
        if batch_size < 1 or num_workers < 0:
            raise OcnodeError("data.batch_size must be at least 1, data.num_workers at least 0.")
        self.batch_size, self.num_workers = batch_size, num_workers
        self.records: dict[str, Any] = {}  # tables by name, for the run's folder and never for W&B

    # What a source defines

    def fingerprint(self) -> str:
        """A text that changes whenever the data does."""
        raise NotImplementedError

    def load(self) -> None:
        """Set `description`, and the "train", "val" and "test" splits."""
        raise NotImplementedError

    def load_new(self, split: str) -> None:
        """Read data that the model was not trained on as `split`, following `description`."""
        raise NotImplementedError

    def follow(self, description: dict[str, Any]) -> None:
        """Before `load`, resolve to read the data as a saved run of the same data did."""

    def inherit(self, description: dict[str, Any]) -> None:
        """After `load`, take over what was inferred from the data when saved weights were made."""

    def fetch(self, split: str, indices: Tensor, share: slice, seed: int) -> Any:
        """This rank's `share` of the samples at `indices`, collated.

        Random numbers come from `seed`, which is the same on all ranks: draw them for all
        `indices`, then take the share.
        """
        return self.splits[split][indices[share]]

    def write_predictions(self, outputs: dict[str, Tensor], path: Path) -> str | None:
        """Write the outputs for the "predict" split, and return anything to tell the user."""
        raise NotImplementedError

    def check_unseen(self, records: Path) -> None:
        """Say if the run with these `records`, whose weights are in use, saw held-out samples."""

    def recall_split(self, records: Path) -> None:
        """After `load`, redo what `check_unseen` did when the run with these `records` began."""

    # What it inherits

    def size(self, split: str) -> int:
        return len(self.splits[split])

    def train_dataloader(self) -> DataLoader:
        return self._loader("train", self.batch_size, self.seed)

    def val_dataloader(self) -> DataLoader:
        return self._loader("val", self.evaluation_batch_size or self.batch_size)

    def test_dataloader(self) -> DataLoader:
        return self._loader("test", self.evaluation_batch_size or self.batch_size)

    def predict_dataloader(self) -> DataLoader:
        return self._loader("predict", self.evaluation_batch_size or self.batch_size)

    def _loader(self, split: str, batch_size: int, seed: int | None = None) -> DataLoader:
        assert self.trainer is not None
        rank, ranks = data_ranks(self.trainer, split == "train")
        fetch = partial(self.fetch, split)
        batches = Batches(
            fetch, self.size(split), batch_size, rank, ranks, seed, self.steps_per_draw
        )
        return loader(batches, self.num_workers, self.trainer)
