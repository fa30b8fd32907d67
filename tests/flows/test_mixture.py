import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch.testing import assert_close

from ocnode.flows import Density
from ocnode.flows.allowance import Allowance
from ocnode.flows.base import fit_base, fit_reference
from ocnode.flows.growth import Growth
from ocnode.flows.mixture import Components, Mixture
from ocnode.flows.rosenblatt import from_normal, to_normal
from ocnode.nn import MLP


def mixture(dimension, size=3):
    """Three components in three dimensions, of which the leading ones may be context."""
    roots = torch.randn(size, 3, 3).double().triu() / 3 + 1.5 * torch.eye(3)
    weights, freedoms = torch.tensor([[0.5, 0.3, 0.2], [3, 8, 200]]).double()[:, :size]
    model = Mixture(dimension)
    model.assign(Components(weights / weights.sum(), 2 * torch.randn(size, 3), roots, freedoms))
    return model


def scipy_log_prob(parts, x):
    size, terms = x.shape[1], []
    for weight, mean, U, nu in zip(*(part.numpy() for part in parts), strict=True):
        shape = np.linalg.inv(U @ U.T)[:size, :size]
        terms.append(np.log(weight) + stats.multivariate_t(mean[:size], shape, nu).logpdf(x))
    return torch.tensor(special.logsumexp(terms, axis=0))


@pytest.mark.parametrize("given", [0, 1, 2])
def test_the_density_is_scipys_joint_over_its_marginal(given):
    model, x = mixture(3 - given), 3 * torch.randn(300, 3).double()
    expected = scipy_log_prob(model.components, x)
    if given:
        expected -= scipy_log_prob(model.components, x[:, :given])
    assert_close(model.log_prob(x), expected)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("given", [0, 1])
def test_the_map_to_the_normal_inverts_and_has_the_density_as_its_jacobian(given, size):
    model, x = mixture(3 - given, size), 4 * torch.randn(20, 3).double()
    y = to_normal(model, x)
    assert_close(from_normal(model, torch.cat([x[:, :given], y], 1)), x[:, given:])
    # The map is triangular, so its determinant is the product of these slopes.
    nudges = 1e-5 * torch.eye(3).double()[given:]
    changes = [to_normal(model, x + h) - to_normal(model, x - h) for h in nudges]
    slopes = torch.stack([change[:, axis] / 2e-5 for axis, change in enumerate(changes)], 1)
    normal = torch.distributions.Normal(0, 1).log_prob(y)
    assert_close((normal + slopes.log()).sum(1), model.log_prob(x), rtol=0, atol=1e-5)


@pytest.mark.parametrize("given", [0, 1])
def test_samples_follow_the_density(given):
    model, context = mixture(3 - given), 3 * torch.randn(5000, given).double()
    y = to_normal(model, torch.cat([context, model.sample(context, None)], 1))
    assert all(stats.kstest(column, "norm").pvalue > 0.001 for column in y.T)
    assert_close(y.T.cov(), torch.eye(3 - given).double(), rtol=0, atol=0.06)
    assert model.sample(context[:0], None).shape == (0, 3 - given)


def test_growth_recovers_a_mixture_and_its_tails():
    truth = mixture(3)
    x, held_out = truth.sample(torch.empty(20_000, 0).double(), None).split(10_000)
    growth = Growth(lambda count: x[:count], len(x), 3)
    gaps = [(truth.log_prob(held_out) - growth.step().log_prob(held_out)).mean() for _ in range(6)]
    assert gaps[0] > 0.3 and abs(gaps[-1]) < 0.03

    x = mixture(3, size=1).sample(torch.empty(10_000, 0).double(), None)
    growth = Growth(lambda count: x[:count], len(x), 3)
    assert growth.step().freedom.item() == pytest.approx(3, abs=0.7)


def test_a_saved_mixture_loads_at_its_own_size():
    saved, fresh, x = mixture(2), Mixture(2), torch.randn(4, 3).double()
    fresh.load_state_dict(saved.state_dict())
    assert fresh.log_prob(x).equal(saved.log_prob(x))


def test_a_mixture_that_leads_without_the_flow_grows_on_the_reserve(monkeypatch):
    monkeypatch.setattr("ocnode.flows.allowance.LEAST_OPERATIONS", 5e7)
    rows = 20 * torch.randn(30, 2)[torch.randint(30, (4000,))] + torch.randn(4000, 2)
    model, sizes = Density(["a", "b"], MLP, components=41), []
    model.fit_scaling(rows := rows.double())
    fit_reference(model, rows)
    for reserve in (0, math.inf):
        model.reset_base()
        fit_base(model, rows[:3000], rows[3000:], Allowance(seconds=0, reserve=reserve), True)
        sizes.append(len(model.base.components.weight))
    assert model.is_bypassed and sizes[0] < 10 < 25 < sizes[1]


@pytest.mark.parametrize(
    ("limit", "used", "expected"),
    [
        (math.inf, 0.5, (0.12 * 0.5 * 800, math.inf, 0)),
        (math.inf, 1, (0.3 * 800, math.inf, 0)),
        (100, 0.2, (math.inf, 0.12 * 0.5 * 20, 0)),
        (100, 0.5, (math.inf, 0.12 * 0.5 * 50, 130 - 50 - 2)),
        (100, 1, (math.inf, 30 - 1, 0)),
    ],
)
def test_a_fit_is_allowed_operations_or_under_a_time_limit_seconds(limit, used, expected):
    run = SimpleNamespace(
        step=80, checked_step=40, elapsed=100 * used, max_seconds=limit, used=used
    )
    allowance = Allowance.share_of(run, 0.3, per_step=10, upkeep=1, may_give_way=True)
    assert tuple(vars(allowance).values()) == pytest.approx(expected)
