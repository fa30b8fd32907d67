"""Training with the layers, and not the batch, divided among the ranks."""

from dataclasses import replace

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy

from ocnode.errors import OcnodeError
from ocnode.numerics import Backprop, Multigrid, Solver
from ocnode.numerics.parallel import LayerParallel


class LayerStrategy(DDPStrategy):
    """Every rank trains on the whole batch, and holds the states of its own stretch of time.

    Evaluation divides the batch, as with DDP.
    """

    def __init__(self) -> None:
        super().__init__()


def data_ranks(trainer: Trainer | None, training: bool = True) -> tuple[int, int]:
    """This rank's place among those that divide a batch, and their number."""
    if trainer is None or (training and isinstance(trainer.strategy, LayerStrategy)):
        return 0, 1
    return trainer.global_rank, trainer.world_size


def divided_by_layers(solver: Solver, trainer: Trainer) -> Solver:
    """The solver for this trainer's strategy. Converged multigrid stands in for `Backprop`."""
    if not isinstance(trainer.strategy, LayerStrategy):
        return solver
    gradient = Multigrid() if type(solver.gradient) is Backprop else solver.gradient
    if not isinstance(gradient, LayerParallel):
        raise OcnodeError(
            f"{type(gradient).__name__} takes one step after another, so trainer=layers has "
            "nothing to divide. Choose gradient=multigrid or gradient=split, without MSA."
        )
    if solver.scheme.iterates:
        raise OcnodeError(
            f"A step of {type(solver.scheme).__name__} may fail on one rank while the others wait "
            "for its state. Choose an explicit, fixed scheme, or another trainer."
        )
    return replace(solver, gradient=gradient)
