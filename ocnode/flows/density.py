"""A continuous normalising flow over a table's columns, in the table's units."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ocnode.errors import NonFiniteError, OcnodeError, notify
from ocnode.flows.bounds import Bounds, Limits
from ocnode.flows.lattice import Lattice
from ocnode.flows.scaling import Method, Scaling, representative, standard_normal_log_prob
from ocnode.flows.transport import Transport
from ocnode.nn import Field, Potential
from ocnode.nn.context import Context, Levels, has_names
from ocnode.numerics import Scheme

if TYPE_CHECKING:
    from pandas import DataFrame

REDRAWS = 4
ATOM, ATOM_SITES = 0.2, 200  # a share of the rows on one value, among so many possible ones
BLOCK_ROWS = 2**15


class Density(Transport):
    """The density whose samples a field carries to a base density ρ₁ in unit time (5.7).

        dz/dt = v(t, c, z),    z(0) = S(x),    log ρ(x | c) = log ρ₁(z(1)) + ∫ ∇·v dt + log |det ∇S|

    S is the scaling. Methods take tensors, arrays or data frames of (n, d) in the user's units, and
    work in blocks of rows. Points in those units come back as float64. The `context` c of a
    conditional density is an array, mapping or frame, of one row or n; a frame x may hold it too.

    Inside, *rows* are x followed by the codes of c.

    Arguments:
        columns: The names of the d columns.
        scaling: What `fit_scaling` fits.
        context: The columns of c.
        bounds: The limits of the columns that have any.
        field, scheme, links, components: As in `Transport`.
    """

    def __init__(
        self,
        columns: list[str],
        field: Callable[[int], Field] = Potential,
        scheme: Scheme | None = None,
        scaling: Method = "unskew",
        context: Levels | None = None,
        bounds: Limits | None = None,
        links: int = 1,
        components: int = 0,
    ) -> None:
        d, given = len(columns), Context(context or {})
        super().__init__(d, given.size, field, scheme, links, components)
        self.columns, self.context = list(columns), given
        self.bounds = Bounds(columns, bounds or {})
        self.scaling = Scaling(d, scaling, self.context.size)
        self.gaussian = Scaling(d, "whiten", self.context.size)
        self.lattice = Lattice(d)

    # In the user's units

    def log_prob(self, x: Any, context: Any = None) -> Tensor:
        """log ρ(x | c) in nats, with the exact divergence: (n, d) → (n). Out of bounds it is −∞."""
        return self.score(self.rows(x, context))

    def gaussian_log_prob(self, x: Any, context: Any = None) -> Tensor:
        """The log-density of the Gaussian, with a mean linear in c, of the training rows."""
        return self.gaussian_score(self.rows(x, context))

    def sample(
        self, n: int, generator: torch.Generator | None = None, context: Any = None
    ) -> Tensor:
        """n rows, (n, d). Lattice columns lie on their steps, within the recorded range."""
        if not isinstance(n, Integral) or n < 0:
            raise OcnodeError(f"The number of samples must be a whole number from 0, not {n}.")
        return self.sampled(self.context.codes(context, n), generator)

    def to_base(self, x: Any, context: Any = None) -> Tensor:
        """The transport map from the data to the standard normal: (n, d) → (n, d)."""
        self._check_bounds(rows := self.rows(x, context))
        ends = self.carried(self.scaled(rows))
        if self.base is None:
            return self.moving(ends)
        from ocnode.flows.rosenblatt import to_normal

        return to_normal(self.base, ends)

    def from_base(self, z: Any, context: Any = None) -> Tensor:
        """The transport map from the standard normal to the data: (n, d) → (n, d)."""
        z, features = self.parted(self.rows(z, context))
        if self.base is not None:
            from ocnode.flows.rosenblatt import from_normal

            z = from_normal(self.base, torch.cat([features, z], 1))
        return self._pulled_back(z, features)

    def trajectories(self, x: Any, context: Any = None) -> Tensor:
        """The paths from the data to ρ₁, with the scaling undone: (links · steps + 1, n, d)."""
        path = self.path(self.scaled(self.rows(x, context)))
        features = path[0][:, : self.context.size].double()
        return torch.stack([self._unscaled(state, features) for state in path])

    def table(self, rows: Tensor) -> DataFrame:
        """Sampled rows under their column names, with whole-numbered columns as integers."""
        from pandas import DataFrame

        step, lowest = self.lattice.step, self.lattice.lowest
        whole = ((step > 0) & (step % 1 == 0) & (lowest % 1 == 0)).tolist()
        kinds = {name: "int64" for name, flag in zip(self.columns, whole, strict=True) if flag}
        return DataFrame(rows.numpy(force=True), columns=self.columns).astype(kinds)

    def rows(self, x: Any, context: Any = None) -> Tensor:
        """x and c, checked, as rows."""
        if has_names(x, self.columns):
            if missing := [name for name in self.columns if name not in x]:
                raise OcnodeError(f"The table lacks the model's columns {missing}.")
            context = x if context is None and self.context.levels else context
            x = np.stack([np.atleast_1d(x[name]) for name in self.columns], 1)
        try:
            rows = x if isinstance(x, Tensor) else torch.from_numpy(np.array(x, dtype=np.float64))
        except (TypeError, ValueError) as error:
            raise OcnodeError(f"The columns {self.columns} must hold numbers: {error}.") from None
        if rows.ndim != 2 or rows.shape[1] != self.dimension:
            raise OcnodeError(
                f"Expected rows of the shape (n, {self.dimension}), for the columns "
                f"{self.columns}, but got {tuple(rows.shape)}."
            )
        if not rows.isfinite().all():
            row, column = (~rows.isfinite()).nonzero()[0].tolist()
            raise OcnodeError(
                f"The row at index {row} holds {rows[row, column]} in {self.columns[column]!r}."
            )
        return torch.cat([rows.to(self.scaling.mean), self.context.codes(context, len(rows))], 1)

    # On rows

    def fit_scaling(self, rows: Any, dequantise: bool = True) -> None:
        """Fit everything but the fields and ρ₁ to the training rows."""
        rows, d = rows if self.context.levels else self.rows(rows), self.dimension
        x = (rows := rows.to(self.scaling.mean))[:, :d]
        if len(x) < 2 or (constant := x.amin(0) == x.amax(0)).any():
            name = self.columns[int(constant.int().argmax()) if len(x) > 1 else 0]
            raise OcnodeError(
                f"Column {name!r} has one value in all the training rows, so it has no density. "
                f"Leave it out with data.exclude=[{name}]."
            )
        self.lattice.fit(x, dequantise)
        steps = zip(self.columns, self.lattice.step.tolist(), strict=True)
        if named := ", ".join(f"{name} ({step:.6g})" for name, step in steps if step):
            notify(f"Recorded in steps, so dequantised and sampled on those steps: {named}.")
        self._name_spikes(x)
        self.bounds.fit(self.lattice.highest - self.lattice.lowest, self.lattice.step)
        rows = self.dequantised(representative(rows, 2**24), torch.Generator().manual_seed(0))
        self._check_bounds(rows)
        self.context.fit(rows[:, d:])
        x, features = self.parted(rows)
        # One huge outlier makes columns look dependent to the Gaussian, but not once they are bent.
        is_sound = self.scaling.fit(self.bounds(x), features)
        if not ((self.gaussian.fit(x, features) or self.scaling.knee.any()) and is_sound):
            raise OcnodeError(
                "The training rows are linearly dependent, so they have no density. Leave out a "
                "column that follows from the others or from the context, or add rows."
            )

    def dequantised(self, rows: Any, generator: torch.Generator | None = None) -> Tensor:
        """The rows, with each value on a lattice moved to a random point of its cell."""
        rows = rows.to(self.scaling.mean) if isinstance(rows, Tensor) else self.rows(rows)
        return self.lattice.dequantise(rows, self.noise(torch.rand, len(rows), generator))

    def score(self, rows: Tensor) -> Tensor:
        """`log_prob` of rows."""
        if (outside := self.bounds.outside(rows[:, : self.dimension])).any():
            notify(f"{self._outside(rows, outside)} Their log-density is -inf.")
            inside = ~outside.any(1)
            scores = self.score(rows[inside])
            return scores.new_full((len(rows),), -math.inf).masked_scatter(inside, scores)

        def block_score(block: Tensor) -> Tensor:
            z, divergence = self.traced(self.scaled(block))
            return (self.log_determinant(block) + divergence + self.base_log_prob(z)).to(z)

        return torch.cat([block_score(block) for block in rows.split(BLOCK_ROWS)])

    def gaussian_score(self, rows: Tensor) -> Tensor:
        x, features = self.parted(rows)
        whitened = self.gaussian(x, features)
        return standard_normal_log_prob(whitened) + self.gaussian.log_determinant(x)

    @torch.no_grad()
    def sampled(self, codes: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """x, (n, d), for each row of the context's codes."""

        def draw(codes: Tensor) -> Tensor:
            features = self.context(codes)
            return self._pulled_back(self.draw(self.base, features, generator), features)

        x = draw(codes)
        # Undoing an asinh or a logarithm turns the far tail of a t distribution into absurd values.
        for _ in range(REDRAWS * bool(self.base)):
            if (far := self.lattice.is_far(x)).any():
                x[far] = draw(codes[far])
        if not x.isfinite().all():
            raise NonFiniteError(f"Sampling in {self.steps} steps gave non-finite values.")
        return self.bounds.clamp(self.lattice.snap(x))

    def resampled(self, rows: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Rows with the same contexts, and a dequantised sample in place of each x."""
        codes = rows[:, self.dimension :].to(self.scaling.mean)
        return self.dequantised(torch.cat([self.sampled(codes, generator), codes], 1), generator)

    def round_trip(self, rows: Tensor) -> Tensor:
        """x after solving forwards and backwards, (n, d)."""
        return self._pulled_back(self.moving(self.carried(self.scaled(rows))), self.parted(rows)[1])

    def parted(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """x, and the features of c."""
        return rows[:, : self.dimension], self.context(rows[:, self.dimension :])

    def scaled(self, rows: Tensor) -> Tensor:
        """The state at t = 0."""
        x, features = self.parted(rows)
        return torch.cat([features, self.scaling(self.bounds(x), features)], 1).to(self.dtype)

    def log_determinant(self, rows: Tensor) -> Tensor:
        """log |det ∇S|, (n)."""
        x = rows[:, : self.dimension]
        return self.scaling.log_determinant(self.bounds(x)) + self.bounds.log_determinant(x)

    def _pulled_back(self, z: Tensor, features: Tensor) -> Tensor:
        def block(z: Tensor, features: Tensor) -> Tensor:
            state = torch.cat([features, z], 1).to(self.dtype)
            return self._unscaled(self.carried(state, backwards=True), features)

        return torch.cat(
            [*map(block, z.split(BLOCK_ROWS), features.split(BLOCK_ROWS), strict=True)]
        )

    def _unscaled(self, state: Tensor, features: Tensor) -> Tensor:
        return self.bounds.inverse(self.scaling.inverse(self.moving(state), features))

    def _name_spikes(self, x: Tensor) -> None:
        common = representative(x, 2**20).mode(0).values
        shares = (x == common).count_nonzero(0).double() / len(x)
        sites = (self.lattice.highest - self.lattice.lowest) / self.lattice.step
        for at in ((shares > ATOM) & (sites > ATOM_SITES)).nonzero()[:, 0].tolist():
            notify(
                f"{self.columns[at]!r} is exactly {common[at]:.6g} in {shares[at]:.0%} of rows. "
                "A density blurs such a spike, so samples will hold that value too rarely."
            )

    def _check_bounds(self, rows: Tensor) -> None:
        if (outside := self.bounds.outside(rows[:, : self.dimension])).any():
            raise OcnodeError(self._outside(rows, outside))

    def _outside(self, rows: Tensor, outside: Tensor) -> str:
        row, column = outside.nonzero()[0].tolist()
        name = self.columns[column]
        return (
            f"{int(outside.any(1).sum())} rows lie outside the declared bounds. The first holds "
            f"{rows[row, column]:.6g} in {name!r}, bounded by {list(self.bounds.limits[name])}."
        )
