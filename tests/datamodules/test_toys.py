from unittest.mock import Mock

import numpy as np
import pytest
import torch

from ocnode.datamodules.toy import Toy
from ocnode.datamodules.toys import TOYS

N = 200_000
PI = np.pi

# The mean, and the mean squared distance from the origin.
MOMENTS = {
    "8gaussians": ((0, 0), (16 + 2 * 0.5**2) / 1.414**2),
    "swissroll": ((2 / 5, 2 / (15 * PI)), (9.75 * PI**2 + 2) / 25),
    "circles": ((0, 0), 9 * (0.625 + 2 * 0.08**2)),
    "moons": ((0, 0.3), 4 * (0.75 + 0.5625 - 1 / PI + 2 * 0.1**2) + 0.3**2),
    "pinwheel": ((0, 0), 4 * (1 + 0.3**2 + 0.1**2)),
    "2spirals": ((0, 0), (4.5 * PI**2 + 7 / 6 + 2 / (3 * PI) - 4 / (3 * PI) ** 2) / 9 + 0.02),
    "checkerboard": ((0, 0), 32 / 3),
}


def draw(name):
    return TOYS[name](N, np.random.default_rng(0))


@pytest.mark.parametrize("name", TOYS)
def test_moments_match_their_closed_forms(name):
    points = draw(name)
    statistics = np.column_stack([points, (points**2).sum(axis=1)])
    error = statistics.mean(axis=0) - [*MOMENTS[name][0], MOMENTS[name][1]]
    assert (np.abs(error) < 4 * statistics.std(axis=0) / N**0.5).all()


@pytest.mark.parametrize("name", TOYS)
def test_a_seed_fixes_any_number_of_points(name):
    first, second = (TOYS[name](7, np.random.default_rng(1)) for _ in range(2))
    assert first.shape == (7, 2)
    np.testing.assert_array_equal(first, second)


def test_a_batch_is_kept_for_as_many_steps_as_asked():
    data = Toy("moons", batch_size=4, resample_every=3)
    data.trainer = Mock(global_rank=0, world_size=1)
    first, _, third, fourth = (data.train_dataloader().dataset[step].data for step in range(4))
    assert torch.equal(first, third) and not torch.equal(third, fourth)


def test_the_checkerboard_fills_eight_alternate_squares_evenly():
    squares, counts = np.unique(np.floor(draw("checkerboard") / 2) @ [1, 1j], return_counts=True)
    assert ((squares.real + squares.imag) % 2 == 0).all()
    np.testing.assert_allclose(counts, np.full(8, N / 8), rtol=0.03)


@pytest.mark.parametrize(("name", "arms"), [("8gaussians", 8), ("pinwheel", 5)])
def test_arms_are_spaced_evenly(name, arms):
    angle = np.angle(draw(name) @ [1, 1j])
    harmonics = np.abs([np.exp(1j * order * angle).mean() for order in range(1, arms + 1)])
    assert harmonics[:-1].max() < 0.01 and harmonics[-1] > 0.3


def test_the_pinwheel_bends_clockwise():
    points = draw("pinwheel") @ [1, 1j] / 2
    unbent = np.angle(points) + np.exp(np.abs(points)) / 4
    assert np.cos(5 * unbent).mean() > 0.8
