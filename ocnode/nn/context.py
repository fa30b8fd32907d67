"""Columns of numbers and categories as a model's inputs, or as the context of a density."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError

Levels = Mapping[str, Sequence[str] | None]
"""For each column, its categories, or None if it holds numbers."""


class Context(nn.Module):
    """From values to codes, in which a category is its index, and from those to features.

    A number becomes one standardised feature, and a category one feature for each level.
    """

    mean: Tensor
    spread: Tensor
    column: Tensor  # of each feature
    level: Tensor  # which it flags, or −1 for a number

    def __init__(self, levels: Levels) -> None:
        super().__init__()
        self.levels = dict(levels)
        own = [range(len(names)) if names else [-1] for names in levels.values()]
        pairs = [(column, level) for column, flagged in enumerate(own) for level in flagged]
        self.size = len(pairs)
        for name, places in zip(
            ("column", "level"), torch.tensor(pairs).long().view(-1, 2).T, strict=True
        ):
            self.register_buffer(name, places, persistent=False)
        for name, value in (("mean", 0.0), ("spread", 1.0)):
            values = torch.full((len(levels),), value, dtype=torch.float64)
            self.register_buffer(name, values, persistent=bool(levels))

    def fit(self, codes: Tensor) -> None:
        if self.levels:
            self.mean.copy_(codes.mean(0))
            self.spread.copy_((spread := codes.std(0)).where(spread > 0, 1))

    def forward(self, codes: Tensor) -> Tensor:
        """Features, (n, size), of codes (n, columns)."""
        numbers = (codes - self.mean) / self.spread
        if not any(self.levels.values()):
            return numbers
        flags = codes[:, self.column] == self.level
        return numbers[:, self.column].where(self.level < 0, flags.to(numbers))

    def codes(self, context: Any, n: int | None) -> Tensor:
        """(n, columns), from a frame, a mapping or an array, for one row or for each of n."""
        names = list(self.levels)
        if not names:
            if context is not None:
                raise OcnodeError("This density is not conditional, so it takes no context.")
            return self.mean.new_empty(n or 0, 0)
        if context is not None and not has_names(context, names):
            context = self.named(context)
        if missing := [name for name in names if context is None or name not in context]:
            raise OcnodeError(f"This density is conditional: give {missing} as context.")
        columns = [coded(name, context[name], levels) for name, levels in self.levels.items()]
        n = max(map(len, columns)) if n is None else n
        if wrong := {len(column) for column in columns} - {1, n}:
            raise OcnodeError(f"Each column must have one row or {n}, not {max(wrong)}.")
        return torch.stack([torch.from_numpy(x).expand(n) for x in columns], 1).to(self.mean)

    def named(self, context: Any) -> dict[str, np.ndarray]:
        """The columns of an array."""
        array = (
            context.numpy(force=True)
            if isinstance(context, Tensor)
            else np.array(context, None if hasattr(context, "dtype") else object)
        )
        names = list(self.levels)
        if array.ndim < 2:
            array = array.reshape((-1, 1) if len(names) == 1 else (1, -1))
        if array.shape[1:] != (len(names),):
            raise OcnodeError(
                f"Expected rows of the shape (n, {len(names)}), for the columns {names}, "
                f"but got {array.shape}."
            )
        return dict(zip(names, array.T, strict=True))


def has_names(x: Any, names: Sequence[str]) -> bool:
    """Whether x is a frame, a mapping, or one row of a frame with any of these columns."""
    is_row = hasattr(x, "iloc") and any(name in x for name in names)
    return is_row or isinstance(x, Mapping) or hasattr(x, "columns")


def coded(name: str, values: Any, levels: Sequence[str] | None) -> np.ndarray:
    """One column as floats: its numbers, or the index of each category among `levels`."""
    values = values.numpy(force=True) if isinstance(values, Tensor) else np.atleast_1d(values)
    if values.size != len(values):
        raise OcnodeError(f"The column {name!r} must be one column, not {values.shape}.")
    if levels is None:
        try:
            return np.asarray_chkfinite(values.ravel().astype(np.float64))
        except (TypeError, ValueError) as error:
            raise OcnodeError(f"The column {name!r} must hold finite numbers: {error}.") from None
    spellings, places = np.unique(values.ravel().astype(str), return_inverse=True)
    index = {level_key(level): at for at, level in enumerate(levels)}
    if unknown := [str(x) for x in spellings if level_key(x) not in index]:
        raise OcnodeError(
            f"The column {name!r} holds {unknown[:8]}, which the model was not fitted to. "
            f"Its categories are {list(levels)}."
        )
    return np.array([index[level_key(x)] for x in spellings], np.float64)[places]


def level_key(value: object) -> str:
    """What a category is known by, whether it comes as 3 or 3.0, and as True or TRUE."""
    text = unicodedata.normalize("NFC", str(value).strip())
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.removesuffix(".0") if text.removesuffix(".0").lstrip("-").isdigit() else text
