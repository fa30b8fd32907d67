import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_optimizer import SOAP
from torch.testing import assert_close

from ocnode.datamodules.toys import TOYS
from ocnode.errors import OcnodeError
from ocnode.flows import Density, OTFlowLoss, figures
from ocnode.flows.evaluation import refine_grid
from ocnode.flows.metrics import evaluation_metrics, squared_mmd
from ocnode.nn import Field, Potential
from ocnode.numerics import Euler, Solver


class Linear(Field):
    """v = az, whose flow is z(1) = eᵃx."""

    def __init__(self, dimension, a=0.0):
        super().__init__()
        self.a = torch.nn.Parameter(torch.tensor(a))

    def forward(self, t, z):
        return self.a * z


def untrained(columns="abc", **options):
    return Density(list(columns), partial(Potential, width=8, gain=0.3), **options)


def correlated(n, d=3):
    return torch.randn(n, d, dtype=torch.float64) @ torch.ones(d, d).triu().double() + 5


@pytest.fixture(scope="module")
def moons():
    """A trained model, on a refined grid, and held-out rows. The units are not the flow's."""
    torch.manual_seed(0)
    rows = torch.tensor(TOYS["moons"](42_000, np.random.default_rng(0))) * torch.tensor([10, 0.1])
    model, loss = Density(["x", "y"], partial(Potential, width=32, gain=0.1)), OTFlowLoss()
    model.fit_scaling(rows[2000:])
    optimizer, batches = SOAP(model.parameters(), 0.03), rows[2000:].split(160)
    for step, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = 0.03 * (1 - step / len(batches))
        optimizer.zero_grad()
        loss(model, Solver(steps=3), batch, loss.noise(160, 2))["loss"].backward()
        optimizer.step()
    assert refine_grid(model.requires_grad_(False), rows[:1000], 3)
    return model, rows[1000:2000]


def test_a_zero_field_gives_the_standard_normal():
    log_prob = Density(["x", "y"], Linear).log_prob([[0, 0], [1, 0], [0, 2]])
    assert log_prob.tolist() == pytest.approx([-1.837877, -2.337877, -3.837877])


def test_a_linear_field_gives_its_gaussian():
    model, x = Density(["x", "y"], partial(Linear, a=0.7)).double(), torch.randn(5, 2).double()
    expected = torch.distributions.Normal(0.0, math.exp(-0.7)).log_prob(x).sum(1)
    assert_close(model.log_prob(x), expected, rtol=1e-6, atol=1e-6)
    assert_close(model.to_base(x), math.exp(0.7) * x, rtol=1e-6, atol=0)
    assert_close(model.from_base(x), math.exp(-0.7) * x, rtol=1e-6, atol=0)


@pytest.mark.parametrize("scaling", ["unskew", "whiten", "standardise", "none"])
def test_the_likelihood_is_the_change_of_variables_of_the_transport_map(scaling):
    model, rows = untrained(scaling=scaling).double(), correlated(50)
    rows[:, 1] = -rows[:, 1].exp()
    model.fit_scaling(rows)
    model.steps, x = 64, rows[:1]
    jacobian = torch.autograd.functional.jacobian(model.to_base, x).squeeze()
    base = torch.distributions.Normal(0, 1).log_prob(model.to_base(x)).sum()
    assert_close(model.log_prob(x)[0], base + jacobian.slogdet().logabsdet)
    assert_close(model.from_base(model.to_base(rows)), rows)


@pytest.mark.parametrize("scale, shift", [(10, 0), (1e-12, 0), (1, 1.7e9)])
def test_other_units_shift_the_likelihood_by_their_logarithm(scale, shift):
    model, rows = untrained(), correlated(50)
    model.fit_scaling(rows)
    before = model.log_prob(rows)
    model.fit_scaling(scale * rows + shift)
    after = model.log_prob(scale * rows + shift)
    assert_close(after, before - 3 * math.log(scale), rtol=0, atol=1e-4)


def test_only_long_tails_are_drawn_in_and_no_linear_relation_is_broken():
    model, rows = untrained(), torch.randn(2000, 3).double()
    rows[:, 0] = rows[:, 0].exp()
    model.fit_scaling(rows)
    assert (model.scaling.knee > 0).tolist() == [True, False, False]
    rows[:, 2] = rows[:, 0] + rows[:, 1] + 1e-3 * rows[:, 2]
    model.fit_scaling(rows)
    assert not model.scaling.knee.any()


def test_the_gaussian_baseline_is_the_fitted_gaussian():
    model, rows = untrained(scaling="none"), correlated(50)
    model.fit_scaling(rows)
    gaussian = torch.distributions.MultivariateNormal(rows.mean(0), rows.T.cov())
    assert_close(model.gaussian_log_prob(rows), gaussian.log_prob(rows))


def test_a_trained_density_integrates_to_one_and_beats_a_gaussian(moons):
    model, rows = moons
    x, y = torch.linspace(-60, 60, 150), torch.linspace(-0.5, 0.5, 150)
    mass = model.log_prob(torch.cartesian_prod(x, y)).exp().sum() * (x[1] - x[0]) * (y[1] - y[0])
    assert mass.item() == pytest.approx(1, abs=0.01)
    assert model.log_prob(rows).mean() > model.gaussian_log_prob(rows).mean() + 0.5


def test_scores_repeat_and_do_not_depend_on_the_other_rows_or_the_container(moons):
    model, rows = moons
    scores = model.log_prob(rows)
    assert scores.shape == (1000,) and scores.equal(model.log_prob(rows))
    assert_close(model.log_prob(rows[:1]), scores[:1], rtol=0, atol=1e-4)
    frame = pd.DataFrame({"name": "p", "y": rows[:, 1], "x": rows[:, 0]})
    assert model.log_prob(frame).equal(scores) and model.log_prob(rows.numpy()).equal(scores)
    assert model.log_prob(rows[:0]).shape == (0,) and model.sample(0).shape == (0, 2)


def test_metrics_do_not_depend_on_batches_and_tell_a_good_model_from_a_gaussian(moons):
    model, rows = moons

    def scores(model, batches):
        metrics = evaluation_metrics(model)
        for batch in batches:
            metrics.update(model, batch)
        return metrics.compute()

    whole = scores(model, [rows])
    assert_close(scores(model, rows.split(333)[::-1]), whole, rtol=1e-4, atol=1e-6)
    assert_close(whole["nll"], -model.log_prob(rows).double().mean())
    assert whole["inverse_error"] < 0.01
    shifted = Density(model.columns, Linear)
    shifted.fit_scaling(rows + rows.std(0) / 2)
    assert scores(shifted, [rows])["mmd"] > 10 * whole["mmd"].abs()


def test_the_mmd_has_no_floor_and_no_units():
    draws = torch.stack([squared_mmd(*torch.randn(2, 20, 3).double()) for _ in range(1000)])
    assert draws.mean().abs() < 3 * draws.std() / 1000**0.5 < 0.005
    x, q = torch.randn(2, 100, 3).double()
    assert_close(squared_mmd(1000 * x, 1000 * (q + 1)), squared_mmd(x, q + 1))


def test_the_mmd_equals_its_definition():
    x, q = torch.tensor([[0.0], [2.0]]), torch.tensor([[0.0], [4.0]])
    near, far = math.exp(-0.5), math.exp(-2)
    assert squared_mmd(x, q).item() == pytest.approx(near + far - (1 + far + 2 * near) / 2)


def test_refining_takes_away_what_a_coarse_grid_gave():
    # One Euler step claims a volume gain of e⁴ and delivers 5.
    model = Density(["x"], partial(Linear, a=4.0), Euler())
    rows = 0.05 * torch.randn(100, 1)
    truth = torch.distributions.Normal(0.0, math.exp(-4)).log_prob(rows).mean()
    model.steps = 1
    assert model.log_prob(rows).mean() > truth + 2
    assert not refine_grid(model, rows, 1)
    model.scheme = Density(["x"]).scheme
    assert refine_grid(model, rows, 1) and model.steps in (16, 32, 64)
    assert model.log_prob(rows).mean().item() == pytest.approx(truth.item(), abs=0.01)


def test_the_state_holds_the_grid_scaling_and_lattice():
    model, copy, rows = untrained(), untrained(), correlated(50).round()
    model.fit_scaling(rows)
    model.steps = 6
    copy.load_state_dict(model.state_dict())
    assert copy.steps == 6
    assert_close(*(m.sample(5, torch.Generator().manual_seed(0)) for m in (model, copy)))


def test_lattice_columns_are_named_and_sampled_as_valid_values(caplog):
    rows = correlated(500)
    rows[:, 0], rows[:, 1] = rows[:, 0] > 5, (5 * rows[:, 1]).round() / 5
    model = untrained()
    model.fit_scaling(rows)
    assert "a (1), b (0.2)." in caplog.text
    table = model.table(model.sample(2000))
    assert table.dtypes.tolist() == ["int64", "float64", "float64"]
    assert set(table["a"]) == {0, 1}
    assert set(table["b"]) <= {step / 5 for step in range(-50, 100)}
    assert table["c"].nunique() == 2000


@pytest.mark.parametrize(
    "rows, fault",
    [
        (torch.zeros(3), r"\(n, 3\).*got \(3,\)"),
        (torch.zeros(3, 2), r"got \(3, 2\)"),
        ([[0, 0, 0], [0, math.nan, 0]], "index 1 holds nan in 'b'"),
        (pd.DataFrame({"a": [1], "c": [1]}), r"lacks.*\['b'\]"),
    ],
)
def test_bad_rows_are_named(rows, fault):
    with pytest.raises(OcnodeError, match=fault):
        untrained().log_prob(rows)


def test_rows_without_a_density_are_refused():
    rows = correlated(50)
    with pytest.raises(OcnodeError, match="linearly dependent"):
        untrained().fit_scaling(torch.column_stack([rows[:, :2], rows[:, :2].sum(1)]))
    rows[:, 1] = 7
    with pytest.raises(OcnodeError, match="'b' has one value"):
        untrained().fit_scaling(rows)


@pytest.mark.parametrize(
    "dimension, names",
    [(1, {"marginals"}), (2, {"density", "trajectories"}), (5, {"marginals", "pairs"})],
)
def test_figures_show_column_names_as_they_are(dimension, names, tmp_path):
    columns = [rf"$\price{index} in US$" for index in range(dimension)]
    model, rows = untrained(columns), correlated(50, dimension)
    model.fit_scaling(rows)
    model.steps = 2
    drawn = figures.draw(model, rows)
    assert drawn.keys() == names
    for figure in drawn.values():
        figure.savefig(tmp_path / "figure.png", dpi=20)
        assert figure.axes[0].get_xlabel() == columns[0]
