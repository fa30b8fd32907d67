"""Finding a grid on which a result can be trusted."""

from collections.abc import Callable

import torch
from torch import Tensor


@torch.no_grad()
def settling_factor(
    results: Callable[[int], Tensor], *, atol: float = 0.0, rtol: float = 0.0, doublings: int = 6
) -> int | None:
    """The least power of two, as a factor on the steps, that doubling no longer improves on.

        mean |results(2f) − results(f)|  ≤  atol + rtol · mean |results(2f)|

    Each entry's change counts by its size, so errors cannot cancel, and a result that is not
    finite has not settled. The last call of `results` is on the finer grid of the last pair.

    Returns:
        The factor f, or None if the results still move after `doublings` doublings.
    """
    coarse = results(1)
    for factor in (2**power for power in range(doublings)):
        fine = results(2 * factor)
        if (fine - coarse).abs().mean() <= atol + rtol * fine.abs().mean() < torch.inf:
            return factor
        coarse = fine
    return None
