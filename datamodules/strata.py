"""Split labelled samples so that groups stay whole and each part has its share of every class."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
import pandas as pd

from ocnode.classification.samples import Samples
from ocnode.datamodules.splits import PARTS, TEST, TRAIN, UNSEEN, VALIDATION
from ocnode.errors import OcnodeError
from ocnode.tables.wording import listed


def stratified_parts(
    samples: Samples,
    given: np.ndarray | None,
    fractions: tuple[float, float],
    seed: int,
    fold: tuple[int, int] | None = None,
    earlier: np.ndarray | None = None,
) -> np.ndarray:
    """TRAIN, VALIDATION or TEST for each sample.

    A group counts as its rarest class. Parts that are not `given` take their `fractions` of each
    class's training groups. With `fold` = (k, K), the test part is instead the kth of K folds.
    A group keeps its `earlier` part where that would be drawn, and never moves to a later one.
    """
    names, owners = np.unique(samples.groups, return_inverse=True)
    commonness = np.bincount(samples.labels).argsort(kind="stable").argsort()
    strata = np.full(len(names), len(commonness))
    np.minimum.at(strata, owners, commonness[samples.labels])
    order = np.random.default_rng(seed).permutation(len(names))
    order = order[strata[order].argsort(kind="stable")]

    parts = np.full(len(names), TRAIN)
    if given is not None:
        parts[owners] = given
        if len(torn := np.unique(owners[parts[owners] != given])):
            raise OcnodeError(
                f"The split puts the patients {listed(names[torn].tolist())} in more than one "
                "part, which would leak. Give all of a patient's rows the same part."
            )
    if fold is not None:
        parts[order[fold[0] :: fold[1]]] = TEST
    shares = {VALIDATION: fractions[0], TEST: fractions[1]}
    shares = {part: share for part, share in shares.items() if part not in parts}
    before = np.full(len(names), UNSEEN)
    if earlier is not None:
        before[owners] = earlier
    is_kept = (parts == TRAIN) & np.isin(before, list(shares))
    parts = np.where(is_kept, before, np.minimum(parts, before))
    order = order[(parts[order] == TRAIN) & (before[order] >= TEST)]
    for stratum in np.unique(strata):
        free = order[strata[order] == stratum]
        total = len(free)
        for part, share in shares.items():
            count = max(min(max(round(share * total), 1), len(free) - 1), 0)
            parts[free[:count]], free = part, free[count:]
    return parts[owners]


def check_classes(labels: np.ndarray, classes: Sequence[str], part: int) -> None:
    """Refuse a part that can't be trained on, calibrated on or scored."""
    counts = np.bincount(labels, minlength=len(classes))
    missing = [name for name, count in zip(classes, counts, strict=True) if not count]
    if missing and (part != TEST or len(classes) - len(missing) < 2):
        raise OcnodeError(
            f"The {PARTS[part]} part has no sample of class {listed(missing)}. Add samples of it, "
            "from different patients where there are any, or change the split."
        )


def copy_groups(images: np.ndarray) -> np.ndarray:
    """Number the images so that identical ones, and only those, share a number."""
    return pd.factorize(digests(images))[0]


def digests(images: np.ndarray) -> np.ndarray:
    hashes = (blake2b(np.ascontiguousarray(image).data, digest_size=16) for image in images)
    return np.array([one.hexdigest() for one in hashes])
