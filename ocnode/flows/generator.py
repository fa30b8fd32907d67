"""Images from a flow over the codes of an autoencoder (section 5.4.3)."""

from collections.abc import Callable, Sequence
from math import ceil, inf, prod
from typing import Any

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError
from ocnode.flows.density import Density

BATCH = 256


class Generator(Density):
    """x = D(f⁻¹(y)), where f is a flow fitted to the codes B(x). B and D are one dense layer each.

    The methods of a `Density` work on codes. Images are floats from 0 to 1, (n, *shape). If the
    flow is conditional, its context is the name of a class.

    Arguments:
        shape: An image's channels, height and width.
        codes: The size of a code.
    """

    def __init__(
        self, shape: Sequence[int], codes: int, field: Callable[[int], Any], **flow: Any
    ) -> None:
        if not 1 <= codes <= prod(shape):
            raise OcnodeError(f"model.codes must be from 1 to an image's {prod(shape)} values.")
        super().__init__([f"code{index}" for index in range(codes)], field, **flow)
        self.shape = tuple(shape)
        # The thesis follows B with a ReLU, whose exact zeros would have no density.
        self.encoder = nn.Linear(prod(shape), codes).requires_grad_(False)
        self.decoder = nn.Linear(codes, prod(shape)).requires_grad_(False)

    @torch.enable_grad()
    def fit_autoencoder(self, draw: Callable[[Tensor], Tensor], count: int, steps: int) -> None:
        """Minimise the mean of ‖D(B(x)) − x‖² over `count` images, which `draw` gives by place."""
        pair, generator = (
            nn.ModuleList([self.encoder, self.decoder]),
            torch.Generator().manual_seed(0),
        )
        optimizer = torch.optim.Adam(pair.requires_grad_().parameters(), 3e-3)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        for _ in range(steps):
            chosen = torch.randint(count, (min(BATCH, count),), generator=generator)
            images = draw(chosen).to(self.encoder.weight)
            nn.functional.mse_loss(self.decode(self.encode(images)), images).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        pair.requires_grad_(False)

    def encode(self, images: Any) -> Tensor:
        """B, (n, *shape) → (n, codes)."""
        images = torch.as_tensor(images)
        if images.shape[1:] != self.shape or not images.is_floating_point():
            raise OcnodeError(
                f"Expected floats from 0 to 1, of shape (n, {', '.join(map(str, self.shape))}), "
                f"but got {images.dtype} of {tuple(images.shape)}."
            )
        return self.encoder(images.to(self.encoder.weight).flatten(1))

    def decode(self, codes: Tensor) -> Tensor:
        """D, (n, codes) → (n, *shape)."""
        return self.decoder(codes.to(self.decoder.weight)).sigmoid().unflatten(1, self.shape)

    def generate(
        self,
        n: int,
        generator: torch.Generator | None = None,
        context: Any = None,
        temperature: float = 0.9,
    ) -> Tensor:
        """n new images, from a base of that deviation. Below 1 they are cleaner and less varied."""
        if n < 0 or not 0 <= temperature < inf:
            raise OcnodeError(f"n and temperature must be at least 0, not {n} and {temperature}.")
        normal = temperature * self.noise(torch.randn, n, generator)
        return self.decode(self.from_base(normal, context))

    def interpolate(self, first: Any, last: Any, count: int, context: Any = None) -> Tensor:
        """From each first image to its last, straight through the base: (n, count, *shape)."""
        start, end = (self.to_base(self.encode(images), context) for images in (first, last))
        shares = torch.linspace(0, 1, count).tolist()
        codes = [self.from_base(start.lerp(end, share), context) for share in shares]
        return torch.stack([self.decode(code) for code in codes], 1)

    def sheet(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """One picture of new images: a row of n for each class, or n in all."""
        if classes := self.context.levels.get("class"):
            names = [name for name in classes for _ in range(n)]
            return tiled(self.generate(len(names), generator, names), n)
        return tiled(self.generate(n, generator), ceil(n**0.5))


def tiled(images: Tensor, across: int) -> Tensor:
    """Images (n, channels, h, w) in rows of `across`, as RGB bytes (height, width, 3)."""
    images = nn.functional.pad(images, (0,) * 7 + (-len(images) % across,))
    rows = images.expand(-1, 3, -1, -1).unflatten(0, (-1, across)).permute(0, 3, 1, 4, 2)
    return (255 * rows.flatten(0, 1).flatten(1, 2)).round().byte().cpu()
