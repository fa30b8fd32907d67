import numpy as np
import pytest
import torch

from ocnode.flows.lattice import Lattice, recording_step

rng = np.random.default_rng(0)
counts = rng.poisson(20, 500).astype(float)


@pytest.mark.parametrize(
    "column, step",
    [
        (counts, 1),
        (counts > 20, 1),
        (5 * counts + 2, 5),
        (0.2 * counts, 0.2),
        (0.2 * counts - 3.1, 0.2),
        ((0.2 * counts).astype(np.float32), 0.2),
        (0.1 * counts + 0.1 * counts[::-1], 0.1),
        ((counts / 255).round(5), 1 / 255),
        ((counts / 3).round(2), 1 / 3),
        ((counts - counts.mean()) / counts.std(), 1 / counts.std()),
        (1.7e9 + 60 * counts, 60),
        (1e-9 * counts, 1e-9),
        (rng.normal(0, 30, 40).round(2), 0.01),
        (np.array([0.1, 0.3, 0.6]), 0.1),
        (np.array([0.5, 1.5, 2.51]), 0.01),
    ],
)
def test_the_recording_step_is_found(column, step):
    assert recording_step(column.astype(float)) == pytest.approx(step, rel=1e-3)


@pytest.mark.parametrize("rows", [20, 500, 200_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_continuous_columns_have_no_step(rows, dtype):
    for law in (rng.normal, rng.uniform, rng.lognormal):
        assert recording_step(law(size=rows).astype(dtype).astype(float)) == 0


def test_values_spread_over_their_cells_and_snap_back_to_what_was_typed():
    typed = [float(f"{value:.1f}") for value in 0.2 * counts - 3]
    rows = torch.tensor(np.column_stack([typed, 1.7e9 + counts, rng.normal(size=500)]))
    lattice = Lattice(3)
    lattice.fit(rows)
    spread = lattice.dequantise(rows, torch.rand(500, 3))
    assert (spread - rows).abs().amax(0).tolist() == pytest.approx([0.1, 0.5, 0], rel=0.02)
    assert lattice.snap(spread).equal(rows)
    far = lattice.snap(torch.full((1, 3), -99.0, dtype=torch.float64))
    assert far[0].tolist() == [min(typed), 1.7e9 + counts.min(), -99]
