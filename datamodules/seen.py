"""Keeping the samples that saved weights learnt from out of those that they are scored on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ocnode.datamodules.splits import PARTS, SPLITS, UNSEEN
from ocnode.errors import OcnodeError, notify
from ocnode.training.data import DataModule

type Exposure = pd.Series
"""By identity, the earliest part that each sample had for some weights."""


def earliest(*exposures: Exposure) -> Exposure:
    parts = pd.concat([exposure.astype(np.int8) for exposure in exposures])
    parts = parts.sort_values(kind="stable")
    return parts[~parts.index.duplicated()]


def earlier_parts(identities: Sequence[Any] | np.ndarray, earlier: Exposure) -> np.ndarray:
    """The part that each sample had, and UNSEEN for those that the weights never met."""
    return np.append(earlier.to_numpy(), np.int8(UNSEEN))[earlier.index.get_indexer(identities)]


class Guarded(DataModule):
    """A source that records what its run learns from, and heeds the records of earlier runs."""

    on_namesakes: ClassVar[str] = ""  # the remedy, if equal identities may be a coincidence
    is_guarded = True

    # What a source defines

    def identities(self, samples: Any) -> Any:
        """What other runs know each sample of a split by."""
        raise NotImplementedError

    def exposure(self, records: Path) -> Exposure:
        """That of a run's weights, with what they inherited. Empty if it was not recorded."""
        raise NotImplementedError

    def keep_parts(self, earlier: Exposure, run: Path) -> None:
        """Divide the data so that no sample has a later part than it had, and record `earlier`."""
        raise NotImplementedError

    def unscorable(self, samples: Any) -> str:
        """Why these samples can't be scored, if they can't."""
        return "" if len(samples) else "Nothing is left to score"

    def named(self, samples: Any) -> str:
        """The samples, for the end of a note."""
        return ""

    # What it inherits

    def check_unseen(self, records: Path) -> None:
        if not self.is_guarded or "predict" in self.splits:
            return
        if (earlier := self.exposure(records)).empty:
            notify(
                f"{records} does not tell what the weights learnt from, so those samples may be "
                "scored. On the same data, keep that run's data.split_seed and data.fractions."
            )
        elif "train" in self.splits:
            self.keep_parts(earlier, records.parent)
        else:
            (split,) = self.splits
            self.leave_out(split, earlier, records.parent)

    def leave_out(self, split: str, earlier: Exposure, run: Path) -> np.ndarray:
        """Remove the samples that had an earlier part. Returns the part that each sample had."""
        samples, part = self.splits[split], SPLITS.index(split)
        before = earlier_parts(self.identities(samples), earlier)
        if (is_seen := before < part).any():
            seen = f"the {is_seen.sum()} samples that {run} learnt from"
            if fault := self.unscorable(unseen := samples[~is_seen]):
                raise OcnodeError(
                    f"{fault} without {seen}. `ocnode predict` takes any sample.{self.on_namesakes}"
                )
            notify(
                f"Left out {seen}, of the {PARTS[part]} part's {len(samples)}"
                f"{self.named(samples[is_seen])}.{self.on_namesakes}"
            )
            self.splits[split] = unseen
        return before
