"""A continuous normalising flow over a table's columns, in the table's units."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ocnode.errors import NonFiniteError, OcnodeError, notify
from ocnode.flows.lattice import Lattice
from ocnode.flows.scaling import Method, Scaling, standard_normal_log_prob
from ocnode.nn import Field, Potential
from ocnode.numerics import RK4, Scheme, Solver

if TYPE_CHECKING:
    from pandas import DataFrame


class Density(nn.Module):
    """The density whose samples a field carries to a standard normal in unit time (5.7).

        dz/dt = v(t, z),    z(0) = S(x),    log ρ(x) = log ρ₁(z(1)) + ∫ ∇·v dt + log |det S|

    S is the scaling. Methods take tensors, arrays or data frames of (n, d) in the user's units, and
    work in blocks of rows. Points in those units come back as float64.

    Arguments:
        columns: The names of the d columns.
        field: Builds the field from d.
        scheme: `RK4()` by default.
        scaling: What `fit_scaling` fits.

    Attributes:
        steps: The steps of every solve. Training sets it from the validation rows.
    """

    def __init__(
        self,
        columns: list[str],
        field: Callable[[int], Field] = Potential,
        scheme: Scheme | None = None,
        scaling: Method = "unskew",
    ) -> None:
        super().__init__()
        self.columns = list(columns)
        self.field = field(len(columns))
        self.scheme = scheme or RK4()
        self.steps = 16
        self.scaling = Scaling(len(columns), scaling)
        self.gaussian = Scaling(len(columns), "whiten")
        self.lattice = Lattice(len(columns))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.steps)

    def set_extra_state(self, state: Tensor) -> None:
        self.steps = int(state)

    def fit_scaling(self, rows: Any) -> None:
        """Fit the lattice, the scaling and the Gaussian baseline to the training rows."""
        rows = self._rows(rows)
        if len(rows) < 2 or (constant := rows.amin(0) == rows.amax(0)).any():
            name = self.columns[int(constant.int().argmax()) if len(rows) > 1 else 0]
            raise OcnodeError(
                f"Column {name!r} has one value in all the training rows, so it has no density. "
                f"Leave it out with data.exclude=[{name}]."
            )
        self.lattice.fit(rows)
        steps = zip(self.columns, self.lattice.step.tolist(), strict=True)
        if named := ", ".join(f"{name} ({step:.6g})" for name, step in steps if step):
            notify(f"Recorded in steps, so dequantised and sampled on those steps: {named}.")
        rows = self.dequantised(rows, torch.Generator().manual_seed(0))
        self.scaling.fit(rows)
        self.gaussian.fit(rows)

    def dequantised(self, rows: Any, generator: torch.Generator | None = None) -> Tensor:
        """The rows, with each value on a lattice moved to a random point of its cell."""
        rows = self._rows(rows)
        return self.lattice.dequantise(rows, self._draw(torch.rand, len(rows), generator))

    def log_prob(self, x: Any) -> Tensor:
        """log ρ(x) in nats, with the exact divergence: (n, d) → (n)."""
        solver, weights = Solver(self.scheme, self.steps), self.field.weights()

        def block_log_prob(z: Tensor) -> Tensor:
            (end,), costs, *_ = solver.solve(self.field.with_costs, z, weights, solver.grid(z))
            return standard_normal_log_prob(end) + costs["divergence"]

        start = self.scaled(rows := self._rows(x))
        blocks = start.split(self.field.block_rows(start, with_costs=True))
        scaled = torch.cat([block_log_prob(z) for z in blocks])
        return scaled + self.scaling.log_determinant(rows).to(scaled)

    def gaussian_log_prob(self, x: Any) -> Tensor:
        """The log-density of the Gaussian fitted to the training rows: (n, d) → (n)."""
        whitened = self.gaussian(rows := self._rows(x))
        return standard_normal_log_prob(whitened) + self.gaussian.log_determinant(rows)

    @torch.no_grad()
    def sample(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """n rows, (n, d). Lattice columns lie on their steps, within the recorded range."""
        if n < 0:
            raise OcnodeError(f"The number of samples cannot be negative: {n}.")
        rows = self.from_base(self._draw(torch.randn, n, generator))
        if not rows.isfinite().all():
            raise NonFiniteError(f"Sampling in {self.steps} steps gave non-finite values.")
        return self.lattice.snap(rows)

    def to_base(self, x: Any) -> Tensor:
        """The transport map from the data to the standard normal: (n, d) → (n, d)."""
        return self._carry(self.scaled(self._rows(x)), 0.0, 1.0)

    def from_base(self, z: Any) -> Tensor:
        """The transport map from the standard normal to the data: (n, d) → (n, d)."""
        return self.scaling.inverse(self._carry(self._rows(z).to(self.dtype), 1.0, 0.0))

    def trajectories(self, x: Any) -> Tensor:
        """The paths from the data to the base, with the scaling undone: (steps + 1, n, d)."""
        solver, z = Solver(self.scheme, self.steps), self.scaled(self._rows(x))
        path = solver.solve(
            self.field.velocity, z, self.field.weights(False), solver.grid(z), range(self.steps)
        )
        return torch.stack([self.scaling.inverse(state) for state in path.states])

    def table(self, rows: Tensor) -> "DataFrame":
        """Sampled rows under their column names, with whole-numbered columns as integers."""
        from pandas import DataFrame

        step, lowest = self.lattice.step, self.lattice.lowest
        whole = ((step > 0) & (step % 1 == 0) & (lowest % 1 == 0)).tolist()
        kinds = {name: "int64" for name, flag in zip(self.columns, whole, strict=True) if flag}
        return DataFrame(rows.numpy(force=True), columns=self.columns).astype(kinds)

    @property
    def dtype(self) -> torch.dtype:
        """The type in which the flow is solved."""
        return next(self.field.parameters()).dtype

    def scaled(self, rows: Tensor) -> Tensor:
        """z(0) for rows in the user's units."""
        return self.scaling(rows).to(self.dtype)

    def _carry(self, z: Tensor, start: float, end: float) -> Tensor:
        solver, weights = Solver(self.scheme, self.steps), self.field.weights(with_costs=False)
        times, blocks = solver.grid(z, start, end), z.split(self.field.block_rows(z))
        ends = [solver.solve(self.field.velocity, z, weights, times).states[-1] for z in blocks]
        return torch.cat(ends)

    def _draw(
        self, law: Callable[..., Tensor], n: int, generator: torch.Generator | None
    ) -> Tensor:
        like = self.scaling.mean
        device = generator.device if generator else like.device
        return law(n, len(like), generator=generator, dtype=like.dtype, device=device).to(like)

    def _rows(self, x: Any) -> Tensor:
        if hasattr(x, "columns"):
            if missing := [name for name in self.columns if name not in x.columns]:
                raise OcnodeError(f"The table lacks the model's columns {missing}.")
            x = x[self.columns]
        rows = x if isinstance(x, Tensor) else torch.from_numpy(np.array(x, dtype=np.float64))
        if rows.ndim != 2 or rows.shape[1] != len(self.columns):
            raise OcnodeError(
                f"Expected rows of the shape (n, {len(self.columns)}), for the columns "
                f"{self.columns}, but got {tuple(rows.shape)}."
            )
        if not rows.isfinite().all():
            row, column = (~rows.isfinite()).nonzero()[0].tolist()
            raise OcnodeError(
                f"The row at index {row} holds {rows[row, column]} in {self.columns[column]!r}."
            )
        return rows.to(self.scaling.mean)
