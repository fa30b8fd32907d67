import pytest
import torch
from torch.testing import assert_close

from ocnode import integrate
from ocnode.nn import (
    Antisymmetric,
    Damped,
    DoubleSymmetric,
    Hamiltonian,
    Hyperbolic,
    PostActivation,
)
from ocnode.numerics import Euler, Verlet

LAYERS = 1000


@pytest.fixture(params=[0, 2], ids=["dense", "convolutional"])
def axes(request):
    return request.param


def drawn(kind, axes, **options):
    """A field with weights that nothing has tamed, and two states."""
    field = kind(4, axes, **options).double().requires_grad_(False)
    for weight in field.parameters():
        weight.normal_(std=3.0 ** (-axes / 2))
    return field, torch.randn(2, 4, *[3] * axes).double()


def path(field, z, scheme, h=0.05):
    times = h * torch.arange(0, LAYERS + 1, 10)
    return integrate(field, z, times, steps=LAYERS, scheme=scheme)


def spectrum(field, z):
    jacobian = torch.func.jacrev(lambda z: field(0, z))(z[:1])
    return torch.linalg.eigvals(jacobian.reshape(z[0].numel(), -1))


def test_an_antisymmetric_field_has_an_imaginary_spectrum_until_it_diffuses(axes):
    plain = spectrum(*drawn(Antisymmetric, axes, diffusion=0.0))
    assert plain.real.abs().max() < 1e-10 and plain.imag.max() > 0.01
    assert spectrum(*drawn(Antisymmetric, axes, diffusion=0.1)).real.max() < 0


def test_verlet_keeps_a_hamiltonian_fields_energy_and_euler_does_not(axes):
    field, z = drawn(Hamiltonian, axes)
    assert spectrum(field, z).real.abs().max() < 1e-7
    kept, lost = (
        (field.energy(path(field, z, scheme).flatten(0, 1)).view(-1, 2) / field.energy(z) - 1).abs()
        for scheme in (Verlet(), Euler())
    )
    assert kept.max() < 0.02 and lost.max() > 0.2


def test_a_parabolic_field_never_parts_two_states(axes):
    field, z = drawn(DoubleSymmetric, axes, normalisation="none")
    gaps = path(field, z, Euler(), h=0.02).diff(dim=1).flatten(1).norm(dim=1)
    assert (gaps.diff() <= 1e-12).all() and gaps[-1] < 0.9 * gaps[0]


def test_a_hyperbolic_field_keeps_its_energy(axes):
    field, z = drawn(Hyperbolic, axes, normalisation="none")
    q, pace = path(field, z, Verlet(), h=0.02).flatten(0, 1).chunk(2, 1)
    # −q·F(q) is ‖σ(Kq)‖².
    energy = (pace.square() - q * field.force(0, q)).flatten(1).sum(1).view(-1, 2)
    assert_close(energy, energy[:1].expand_as(energy), rtol=0.01, atol=0)


def test_a_post_activation_step_is_the_published_layer():
    field, z = drawn(PostActivation, 0)
    features = (z @ field.inner.T + field.inner_bias).relu()
    layer = (
        z - 0.25 * field.gain * features @ field.outer.abs().T + 0.25 * field.outer_bias
    ).relu()
    assert_close(integrate(field, z, [0, 0.25], steps=1, scheme=Euler())[-1], layer)


def test_a_post_activation_state_stays_positive_and_grows_by_its_bias_at_most(axes):
    field, z = drawn(PostActivation, axes)
    states = path(field, z.abs(), Euler(), h=0.25)
    growth = 2.5 * field.outer_bias.relu().view(-1, *[1] * axes)
    assert (states >= 0).all() and (states.diff(dim=0) <= growth + 1e-9).all()


def test_damping_bounds_the_state(axes):
    field, z = drawn(Damped, axes, damping=0.5)
    reach = field.outer.abs().flatten(1).sum(1) + field.outer_bias.abs()
    assert path(field, z, Euler(), h=0.5).abs().max() <= 3 * reach.max()
    field.damping = 0
    assert path(field, z, Euler(), h=0.5).abs().max() > 3 * reach.max()
