"""Fit mixtures of t distributions by expectation-maximisation, each from a smaller one."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ocnode.flows.mixture import Components, by_owner, log_student

GROWTH = 1.5
ROUNDS = 3
APART = 0.8  # deviations; the mean of half a Gaussian
LEAST_ROWS = 10_000
ROWS_PER_COORDINATE = 64  # of each component; more rows than that change it little
NEGLIGIBLE = 0.01  # a smaller share of a row is given to its other components
RIDGE = 1e-6
CONTEXT_RIDGE = 0.01  # a category is one value, at which a component would collapse
FREEDOMS = 1 + 2 ** torch.arange(0, 10.1, 0.25, dtype=torch.float64)
BINS, BIN_WIDTH = 512, 1 / 16  # of log ‖e‖², from which every freedom's likelihood follows


class Growth:
    """A mixture whose heaviest components are split in two at each `step`.

    A covariance is shrunk towards the shape of its parent's, with the weight of D rows, so that
    a component of few rows stays sound.

    Arguments:
        first_rows: Returns that many of the rows, (count, D), which are in random order.
        rows: How many there are.
        dimension: D.
        context: How many leading coordinates are context.
    """

    def __init__(
        self, first_rows: Callable[[int], Tensor], rows: int, dimension: int, context: int = 0
    ) -> None:
        self.first_rows, self.rows, self.dimension = first_rows, rows, dimension
        self.parts = Components.single(dimension).to(first_rows(0).device)
        self.covariances = self.shapes = self.parts.whitening
        self.ridge = RIDGE * self.shapes[0]
        self.ridge.diagonal()[:context] = CONTEXT_RIDGE
        self.generator, self.size = torch.Generator().manual_seed(0), 1  # that of the next step

    @property
    def rows_needed(self) -> int:
        """By the next step."""
        return min(self.rows, max(LEAST_ROWS, ROWS_PER_COORDINATE * self.size * self.dimension))

    @property
    def operations(self) -> int:
        """Roughly those of the next step, with the exponentials counted as products."""
        return ROUNDS * self.rows_needed * self.size * (self.dimension + 16) ** 2

    def step(self) -> Components:
        x = self.first_rows(self.rows_needed).double()
        self._split(min(self.size - len(self.parts.weight), len(self.parts.weight)))
        for _ in range(ROUNDS):
            self._maximise(x, *self._expect(x))
        self.size = math.ceil(GROWTH * self.size)
        return self.parts

    def _expect(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For each pair that matters: the row, the component, its share of the row, and ‖e‖²."""
        parts, pairs, start = self.parts.to(torch.float32), [], 0
        for block in parts.blocks(x.float(), per_component=4):
            shares = parts.log_terms(squares := parts.squares(block)).softmax(1)
            rows, owners = (shares >= NEGLIGIBLE * shares.amax(1, keepdim=True)).nonzero().T
            pairs.append((start + rows, owners, shares[rows, owners], squares[rows, owners]))
            start += len(block)
        rows, owners, shares, squares = map(torch.cat, zip(*pairs, strict=True))
        return rows, owners, shares.double() / _totals(rows, shares, len(x))[rows], squares.double()

    def _maximise(
        self, x: Tensor, rows: Tensor, owners: Tensor, shares: Tensor, squares: Tensor
    ) -> None:
        size, D, nu = len(self.parts.weight), self.dimension, self.parts.freedom[owners]
        pulls = shares * (nu + D) / (nu + squares)  # a t distribution heeds far rows less
        counts = _totals(owners, shares, size)
        kept = (counts >= counts.max().clamp(max=2)).nonzero()[:, 0]
        members = by_owner(owners, size)
        moments = [_moments(x[rows[members[k]]], pulls[members[k]]) for k in kept.tolist()]
        means, scatters = map(torch.stack, zip(*moments, strict=True))

        counts, scatters, self.shapes = counts[kept], scatters + self.ridge, self.shapes[kept]
        sizes = torch.linalg.solve(self.shapes, scatters).diagonal(dim1=1, dim2=2).mean(1)
        trust = (counts / (counts + D))[:, None, None]
        self.covariances = (sizes[:, None, None] * self.shapes).lerp(scatters, trust)
        whitenings = _whitenings(self.covariances)
        freedoms = _likeliest_freedoms(owners, shares, squares, size, D)[kept]
        self.parts = Components(counts / counts.sum(), means, whitenings, freedoms)

    def _split(self, count: int) -> None:
        """Children halve the longest axis, and differ at random in shape, for rows of one mean."""
        size, D = len(self.parts.weight), self.dimension
        parents = self.parts.weight.topk(count).indices
        variances, axes = torch.linalg.eigh(self.covariances[parents])
        apart = APART * axes[:, :, -1] * variances[:, -1:].sqrt()
        shake = torch.randn(count, D, D, generator=self.generator).triu().to(apart) / (10 * D**0.5)
        order = torch.cat([torch.arange(size).to(parents), parents])
        self.shapes = self.shapes.index_copy(0, parents, self.covariances[parents])[order]
        self.parts = weights, means, whitenings, _ = Components(*(x[order] for x in self.parts))
        narrow = _whitenings(self.covariances[parents] - apart[:, :, None] * apart[:, None])
        for children, sign in ((parents, 1), (slice(size, None), -1)):
            weights[children] /= 2
            means[children] += sign * apart
            whitenings[children] = narrow + sign * narrow @ shake


def _whitenings(covariances: Tensor) -> Tensor:
    roots = torch.linalg.cholesky(covariances, upper=True)
    return torch.linalg.solve_triangular(roots, torch.eye(roots.shape[1]).to(roots), upper=True)


def _totals(places: Tensor, values: Tensor, size: int) -> Tensor:
    """A weighted `bincount`, which has no deterministic form on a GPU."""
    return values.new_zeros(size).index_add_(0, places, values)


def _moments(x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    weights = weights / weights.sum()
    centred = (x - (mean := weights @ x)) * weights.sqrt()[:, None]
    return mean, centred.T @ centred


def _likeliest_freedoms(
    owners: Tensor, shares: Tensor, squares: Tensor, size: int, dimension: int
) -> Tensor:
    bins = ((squares / dimension).log() / BIN_WIDTH + BINS // 2).round().clamp(0, BINS - 1).long()
    histograms = _totals(owners * BINS + bins, shares, size * BINS).view(size, BINS)
    centres = dimension * ((torch.arange(BINS).to(squares) - BINS // 2) * BIN_WIDTH).exp()
    freedoms = FREEDOMS.to(squares)
    # Few rows seem to lack tails, so a prior of ν⁻² leans towards heavy ones.
    fits = histograms @ log_student(centres[:, None], freedoms, dimension) - 2 * freedoms.log()
    return freedoms[fits.argmax(1)]
