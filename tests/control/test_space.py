import pytest
import torch
from torch.testing import assert_close

from ocnode.control import Agents, Solid, Space


def clutter(q, scale=1.0):
    """Six agents, a ball and a thin wall."""

    def point(*x):
        return [scale * value for value in x[:q]]

    return {
        "starts": [point(-4, y, 0) for y in range(6)],
        "targets": [point(4, 5 - y, 1) for y in range(6)],
        "radius": 0.3 * scale,
        "obstacles": [
            {"box": {"lower": point(1, 0, -1), "upper": point(1.01, 2, 1)}},
            {"ball": {"center": point(-1, 3, 0), "radius": scale}},
        ],
    }


@pytest.mark.parametrize("q", [2, 3])
def test_the_clearance_of_a_step_is_the_least_of_its_points(float64, q):
    solids = [Solid([-1] * q, [0.5, 1, -0.9][:q]), Solid.ball([2] * q, 0.5)]
    space, ends = Space([0.1, 0.2], q, solids), 2 * torch.randn(2, 300, 2 * q)
    ends[1, :50, 0], ends[1, 50:60] = ends[0, :50, 0], ends[0, 50:60]  # along a face, and at rest
    points = ends[0].lerp(ends[1], torch.linspace(0, 1, 2001)[:, None, None]).unflatten(-1, (2, q))
    lower, upper = torch.tensor(solids[0][:2])
    radii = torch.tensor([0.1, 0.2])
    pair = (points[:, :, :1] - points[:, :, 1:]).norm(dim=-1) - 0.3
    ball = (points - 2).norm(dim=-1) - 0.5 - radii
    box = (points - points.clamp(lower, upper)).norm(dim=-1) - radii
    expected, ours = torch.cat([pair, ball, box], -1).amin(0), space.clearance(ends)[0]
    assert (ours[:, 3:] < -radii).any()
    assert_close(ours.maximum(-space.reach), expected, rtol=0, atol=3e-3)
    assert space.describe(3) == "agent 1 and obstacle 1"
    assert torch.autograd.gradcheck(space.clearance, ends[:, 60:66].requires_grad_())


def test_a_fast_crossing_of_a_thin_wall_is_a_hit():
    space = Space([0.0], 2, [Solid([0, -1], [1e-6, 1])])
    path = torch.tensor([[[-50.0, 0.2]], [[50.0, 0.2]]])
    assert space.least_clearance(path).item() == pytest.approx(-0.8)


@pytest.mark.parametrize("q, scale, max_speed", [(2, 1, None), (3, 1e3, None), (2, 1e-3, 0.02)])
def test_no_control_can_cause_a_hit_through_the_filter(q, scale, max_speed):
    problem = Agents(**clutter(q, scale), max_speed=max_speed, horizon=1, control_period=0.02)
    z, path = problem.start.expand(64, -1), []
    # All agents rush at one point, inside the ball or the wall, with a wild tremor.
    lure = scale * torch.tensor([[-1, 3, 0], [1, 1, 0], [-3, 2, 0], [0, 0, 0]])[:, :q]
    for _ in range(150):
        wish = 30 * (lure.repeat(16, 6) - z) + 20 * scale * torch.randn_like(z)
        u = problem.filter(z, wish)
        assert not max_speed or u.view(-1, q).norm(dim=1).max() <= 1.0001 * max_speed
        path.append(z := z + 0.02 * torch.rand(64, 1).mul(2).clamp(max=1) * u)
    clearance = problem.double().space.least_clearance(torch.stack(path).double())
    assert clearance.min() > 0 and clearance.median() < 0.02 * scale


def test_the_filter_leaves_a_safe_control_alone_and_parts_overlapping_agents():
    problem = Agents(**clutter(2))
    z, u = problem.start[None].clone(), torch.randn(1, 12)
    assert_close(problem.filter(z, u), u, rtol=0, atol=0)
    z[0, 3], u[0, :4] = 0.2, torch.tensor([1.0, 5, 1, -5])
    safe = problem.filter(z, u)
    assert safe[0, 3] > safe[0, 1] and safe[0, 0] == 1
