"""Series of any lengths, stored end to end, and batches of windows cut from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ocnode.errors import SolveError

LANES = 32  # windows that are simulated together in evaluation


class SeriesError(SolveError):
    """A failed solve, with the name of its series and the user's time."""

    name = ""

    def __str__(self) -> str:
        return f"{self.fault} in {self.name} at t = {self.time:.10g}. {self.remedy}"


class Windows(NamedTuple):
    """n stretches of k rows, in the user's units. A short one repeats its last time, unobserved."""

    times: Tensor  # (n, k)
    states: Tensor  # (n, k, d), NaN where nothing was observed
    inputs: Tensor  # (n, k, a)
    context: Tensor  # (n, c)
    fresh: Tensor  # (n): whether it begins where its series does
    keys: Tensor  # (n): tells its series from all others
    names: list[str]  # (n): what messages call that series
    first: int = 0  # the place of its first series, in the batch that it was split from

    def to(self, device: torch.device) -> Windows:
        moved = {k: v.to(device) for k, v in self._asdict().items() if isinstance(v, Tensor)}
        return self._replace(**moved)  # type: ignore[arg-type]

    def split(self, size: int) -> Iterator[Windows]:
        for at in range(0, len(self.names), size):
            parts: list[Any] = [part[at : at + size] for part in self[:-1]]
            yield Windows(*parts)._replace(first=self.first + at)

    def fault(self, fault: str, remedy: str, time: float, sample: int) -> SeriesError:
        error = SeriesError(fault, remedy, time, self.first + sample)
        error.name = self.names[sample]
        return error

    def subdivided(self, parts: int, hold: bool) -> Windows:
        """The same windows with `parts` − 1 unobserved rows within each interval."""
        position = torch.arange((self.times.shape[1] - 1) * parts + 1)
        row, share = position // parts, (position % parts).to(self.times) / parts
        after, between = row + (share > 0), (share > 0)[:, None]
        return self._replace(
            times=self.times[:, row].lerp(self.times[:, after], share),
            states=self.states[:, row].masked_fill(between, torch.nan),
            inputs=self.inputs[:, row].lerp(self.inputs[:, row if hold else after], share[:, None]),
        )


@dataclass
class Records:
    """s records with N rows in all, in float64. A record is a series, or a stretch of one.

    Attributes:
        times, states, inputs: (N), (N, d) with NaN for blanks, and (N, a).
        context: (s, c)
        offsets: (s + 1). Record i has the rows from offsets[i] up to offsets[i + 1].
        fresh, names: (s), as in `Windows`.
    """

    times: Tensor
    states: Tensor
    inputs: Tensor
    context: Tensor
    offsets: Tensor
    fresh: Tensor
    names: list[str]

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def owners(self) -> Tensor:
        """The record of each row, (N)."""
        return torch.repeat_interleave(self.offsets.diff())

    @cached_property
    def observed(self) -> Tensor:
        """The rows in which any state was observed."""
        return self.states.isfinite().any(1).nonzero()[:, 0]

    @cached_property
    def observed_offsets(self) -> Tensor:
        """`offsets`, counted in observed rows."""
        return torch.searchsorted(self.observed, self.offsets)

    @cached_property
    def keys(self) -> Tensor:
        """A digest of each record's name and first rows, which outlasts a longer file."""
        digests = []
        for name, rows, context in zip(self.names, self.rows(), self.context, strict=True):
            parts = (x[rows][:3].nan_to_num() for x in (self.times, self.states, self.inputs))
            text = repr([name, context.tolist(), *(part.tolist() for part in parts)])
            digests.append(int.from_bytes(blake2b(text.encode(), digest_size=7).digest()))
        return torch.tensor(digests)

    def rows(self) -> list[slice]:
        return list(map(slice, self.offsets[:-1].tolist(), self.offsets[1:].tolist(), strict=True))

    def cut(self, first: Tensor, last: Tensor) -> Windows:
        """The windows from the rows `first` to the rows `last`, each (n), inclusive."""
        owners = self.owners[first]
        rows = first[:, None] + torch.arange(int((last - first).max()) + 1)
        beyond, rows = rows > last[:, None], rows.minimum(last[:, None])
        return Windows(
            self.times[rows],
            self.states[rows].masked_fill_(beyond[..., None], torch.nan),
            self.inputs[rows],
            self.context[owners],
            self.fresh[owners] & (first == self.offsets[owners]),
            self.keys[owners],
            [self.names[owner] for owner in owners.tolist()],
        )

    def window(self, starts: Tensor, length: int) -> Windows:
        """Up to `length` observed rows from each of `starts`, which index `observed`."""
        owners = self.owners[self.observed[starts]]
        opening = starts == self.observed_offsets[owners]
        ends = (starts + length).minimum(self.observed_offsets[owners + 1])
        first = torch.where(opening, self.offsets[owners], self.observed[starts])
        return self.cut(first, self.observed[ends - 1])

    def starts_around(self, centres: Tensor, length: int) -> Tensor:
        """Where windows begin that are centred on `centres`, as far as their records allow."""
        owners = self.owners[self.observed[centres]]
        latest = self.observed_offsets[owners + 1] - length
        return (centres - length // 2).minimum(latest).maximum(self.observed_offsets[owners])

    def tiles(self, records: Tensor, history: int, length: int) -> Iterator[Windows]:
        """Windows that score each observed row once, `length` rows after `history` rows."""
        bounds = self.observed_offsets[torch.stack([records, records + 1], 1)].tolist()
        starts = [
            torch.arange(first, max(end - history, first + 1), length) for first, end in bounds
        ]
        return (self.window(part, history + length) for part in torch.cat(starts).split(LANES))

    def whole(self, records: Tensor) -> Iterator[tuple[Tensor, Windows]]:
        """Whole records with their indices, in batches that padding at most doubles."""
        sizes = self.offsets.diff()[records].log2().floor()
        for size in sizes.unique():
            for batch in records[sizes == size].split(LANES):
                yield batch, self.cut(self.offsets[batch], self.offsets[batch + 1] - 1)
