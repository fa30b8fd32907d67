"""A controller's feedback law as ONNX."""

import logging
import warnings
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ocnode.control.controller import Controller
from ocnode.control.geometry import TINY
from ocnode.errors import OcnodeError
from ocnode.files import replacing

TOLERANCE = 1e-4
CHECKED_STATES = 64


class _Law(nn.Module):
    """`Controller.control`, with the products of its weights taken beforehand."""

    def __init__(self, model: Controller) -> None:
        super().__init__()
        self.model = model
        weights = model.phi.weights()
        leaves, self.layout = pytree.tree_flatten(weights)
        self.leaves = nn.ParameterList(leaves).requires_grad_(False)

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        weights = pytree.tree_unflatten(list(self.leaves), self.layout)
        return self.model.law(t, z, weights, self.model.safe)


def export(model: Controller, path: Path) -> float:
    """Write u(t, z), filter included, in float32: t (), z (n, d) → u (n, a).

    The file is kept only if ONNX Runtime reproduces `control` along simulated paths.

    Returns:
        The largest error in that check, relative to the largest control.
    """
    if not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise OcnodeError("Exporting needs the onnx extra: pip install '.[onnx]' in the checkout.")
    model = deepcopy(model).float().cpu().requires_grad_(False).eval()
    problem = model.problem
    starts = problem.sample(CHECKED_STATES, torch.Generator().manual_seed(0))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it misses torchvision
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch's own calls
        try:
            program = torch.onnx.export(
                _Law(model).eval(),
                (torch.zeros(()), starts),
                input_names=["t", "z"],
                output_names=["u"],
                dynamic_shapes=(None, {0: "n"}),
                # Torch would add a threshold, which the runtime's operator does not need.
                custom_translation_table={torch.ops.aten.softplus.default: _softplus},
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).splitlines()[0]
            raise OcnodeError(f"{type(problem).__name__} cannot be exported: {cause}") from error
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    with replacing(path) as draft:
        program.save(draft, external_data=False)
        if not (error_found := _largest_error(model, draft, starts)) <= TOLERANCE:
            raise OcnodeError(f"ONNX Runtime is off by {error_found:.2g}, so nothing was written.")
    return error_found


def _largest_error(model: Controller, path: Path, starts: Tensor) -> float:
    from onnxruntime import InferenceSession

    session = InferenceSession(path, providers=["CPUExecutionProvider"])
    run = model.simulate(starts, end=1.1 * model.problem.horizon)
    # All agents on one point: the filter must cope with distances of 0.
    t, z = run.times[0], torch.zeros_like(starts[:1])
    cases = [*zip(run.times, run.states.unbind(1), run.controls.unbind(1), strict=True)]
    cases += [(t, z, model(t, z))] if model.safe else []
    errors = [
        np.abs(session.run(None, {"t": t.numpy(), "z": z.numpy()})[0] - u.numpy()).max()
        for t, z, u in cases
    ]
    return float(np.max(errors) / max(u.abs().max().clamp(min=TINY) for *_, u in cases))


def _softplus(y: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    from onnxscript import opset18

    return opset18.Softplus(y * beta) / beta if beta != 1 else opset18.Softplus(y)
