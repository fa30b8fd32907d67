"""Fields whose form bounds how a perturbation can grow (sections 3.4.1 and 3.4.3).

Each takes the state's size and its number of spatial axes. With none, z is (n, size) and K a
matrix. With two or three, z is (n, size, *), and K a convolution three pixels wide.
"""

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError
from ocnode.nn.convolution import DoubleSymmetric, PerSample, convolve, new_kernel, transposed
from ocnode.nn.field import Field


class Antisymmetric(Field):
    """v = tanh((K − Kᵀ) z − γz + b) (3.35). No eigenvalue of its Jacobian has a positive real part.

    Arguments:
        diffusion: γ. At 0 the eigenvalues are imaginary, where forward Euler grows a little.
    """

    def __init__(self, size: int, axes: int = 0, diffusion: float = 0.01) -> None:
        super().__init__()
        if diffusion < 0:
            raise OcnodeError(f"The diffusion must be at least 0, not {diffusion}.")
        self.kernel, self.bias = new_kernel(size, size, axes), nn.Parameter(torch.zeros(size))
        self.diffusion = diffusion

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        turned = convolve(z, self.kernel - transposed(self.kernel), self.bias)
        return turned.sub(z, alpha=self.diffusion).tanh()


class Hamiltonian(Field):
    """dq/dt = Kᵀ tanh(Kp + b), dp/dt = −Lᵀ tanh(Lq + c) (Chang et al., 2018), for z = (q, p).

    While the weights are constant it conserves `energy`, and `Verlet` does so nearly. The last of
    an odd number of coordinates stays at rest.
    """

    def __init__(self, size: int, axes: int = 0) -> None:
        super().__init__()
        self.half_size = _half(size)
        self.kinetic, self.potential = (new_kernel(size, size // 2, axes) for _ in range(2))
        self.biases = nn.Parameter(torch.zeros(2 * size))

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        moving, placed = self._features(z)
        pace = convolve(moving.tanh(), transposed(self.kinetic))
        force = convolve(placed.tanh(), -transposed(self.potential))
        return torch.cat([pace, force, 0 * z[:, 2 * self.half_size :]], 1)

    def energy(self, z: Tensor) -> Tensor:
        """Σ log cosh(Kp + b) + Σ log cosh(Lq + c), (n)."""
        return torch.cat(self._features(z), 1).cosh().log().flatten(1).sum(1)

    def _features(self, z: Tensor) -> tuple[Tensor, Tensor]:
        (q, p, *_), (b, c) = z.split(self.half_size, 1), self.biases.chunk(2)
        return convolve(p, self.kinetic, b), convolve(q, self.potential, c)


class Hyperbolic(Field):
    """d²q/dt² = −Kᵀ σ(N(Kq)) (Ruthotto and Haber, 2020), for z = (q, dq/dt): a wave equation.

    The right side is `DoubleSymmetric`, which alone is the parabolic field. Without N, the energy
    ½‖dq/dt‖² + ½‖σ(Kq)‖² is conserved. The last of an odd number of coordinates stays at rest.
    """

    def __init__(self, size: int, axes: int = 0, normalisation: PerSample = "layer") -> None:
        super().__init__()
        self.half_size = _half(size)
        self.force = DoubleSymmetric(self.half_size, axes, normalisation)

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        q, pace, *_ = z.split(self.half_size, 1)
        return torch.cat([pace, self.force(t, q), 0 * z[:, 2 * self.half_size :]], 1)


class PostActivation(Field):
    """v = max(b₂ − |K₂| σ(K₁z + b₁), −z/τ), with σ the ReLU (Zhang and Schaeffer, 2020).

    An Euler step of length τ is (3.36), σ(z + τ b₂ − τ |K₂| σ(K₁z + b₁)). Shorter ones keep z
    non-negative too, and no entry grows by more than b₂ in unit time.

    Arguments:
        relaxation: τ.
    """

    def __init__(self, size: int, axes: int = 0, relaxation: float = 0.25) -> None:
        super().__init__()
        if not relaxation > 0:
            raise OcnodeError(f"The relaxation time must be positive, not {relaxation}.")
        self.inner, self.outer = (new_kernel(size, size, axes) for _ in range(2))
        self.inner_bias, self.outer_bias = (nn.Parameter(torch.zeros(size)) for _ in range(2))
        self.relaxation = relaxation
        # Entries of one sign add up, where those of both would cancel.
        self.gain = self.outer[0].numel() ** -0.5

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        features = convolve(z, self.inner, self.inner_bias).relu()
        rate = convolve(features, -self.gain * self.outer.abs(), self.outer_bias)
        return rate.maximum(z / -self.relaxation)


class Damped(Field):
    """v = −λz + (1 + λ) (K₂ tanh(K₁z + b₁) + b₂) (3.38).

    The second term is bounded, so z is. At λ = 0 an Euler step is residual, and at λ = 1/h it is a
    plain layer.

    Arguments:
        damping: λ.
    """

    def __init__(self, size: int, axes: int = 0, damping: float = 1.0) -> None:
        super().__init__()
        if damping < 0:
            raise OcnodeError(f"The damping must be at least 0, not {damping}.")
        self.inner, self.outer = (new_kernel(size, size, axes) for _ in range(2))
        self.inner_bias, self.outer_bias = (nn.Parameter(torch.zeros(size)) for _ in range(2))
        self.damping = damping

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        features = convolve(z, self.inner, self.inner_bias).tanh()
        drive = convolve(features, self.outer, self.outer_bias)
        return (1 + self.damping) * drive - self.damping * z


def _half(size: int) -> int:
    if size < 2:
        raise OcnodeError("This field needs a state of at least two coordinates, to halve it.")
    return size // 2
