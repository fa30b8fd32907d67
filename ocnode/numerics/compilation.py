"""The one place that decides when to compile."""

import logging
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ocnode.errors import notify

# A first compilation takes about 30 s on two cores, and saves a third or more of each step.
BREAK_EVEN_SECONDS = 150
BREAK_EVEN_STEPS = 2500
VARIANTS = 64  # all fields share the code of a scheme's step, and torch gives up after 8 of them

CPU_OPTIONS: dict[str, Any] = {
    "cpp.enable_floating_point_contract_flag": "fast",  # allows fused multiply-add
    "pattern_matcher": False,  # it moves additions from fused kernels into products, as copies
    "size_asserts": False,  # checks of the compiler itself, which cost as much as a small kernel
    "alignment_asserts": False,
}


def pays_off(seconds: float | None, steps: int | None) -> bool:
    """Whether a run with this budget of time and optimiser steps earns back a first compilation.

    It reads no clock and no cache, so that a resumed run decides as the first did.
    """
    long_enough = seconds is None or seconds >= BREAK_EVEN_SECONDS
    return long_enough and (steps is None or steps >= BREAK_EVEN_STEPS)


@cache
def compiled[Function: Callable[..., Any]](
    function: Function, device: str, rewrite: bool = False
) -> Function:
    """`function` with fused kernels, replayed as a CUDA graph on a GPU.

    Arguments:
        rewrite: Whether to use the forms in `kernels`, for code that was not laid out for a CPU.
    """
    _quieten()
    fuse = partial(torch.compile, function, recompile_limit=VARIANTS)
    if device == "cpu" and _has_compiler():
        if rewrite:
            return cast(Function, fuse(backend=_rewriting))
        return cast(Function, fuse(options=CPU_OPTIONS))
    if device != "cuda":
        return function
    graphed = fuse(mode="reduce-overhead")

    def replay(*args: Any) -> Any:
        # The next replay writes over a graph's outputs.
        return pytree.tree_map_only(Tensor, Tensor.clone, graphed(*args))

    return cast(Function, replay)


def compiles_natively(like: Tensor) -> bool:
    """Whether `native` can be used. On a GPU, steps are replayed as CUDA graphs instead."""
    return like.is_cpu and not torch.is_autocast_enabled("cpu") and _has_compiler()


def native(function: Callable[..., Any], example: list[Tensor]) -> Callable[..., Any]:
    """A pure `function` as one C++ call, with no checks, on a list of tensors like `example`."""
    from torch._guards import TracingContext, tracing
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx_inner
    from torch._inductor.virtualized import V
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    _quieten()
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_non_fake_inputs=True)
    inputs = [mode.from_tensor(x.clone()) for x in example]
    options = {**CPU_OPTIONS, "cpp.min_chunk_size": 2**14}  # less is not worth waking a thread
    with config.patch(options), tracing(TracingContext(mode)), V.set_fake_mode(mode), mode:
        graph = make_fx(torch.func.functionalize(function), _decompositions())(*inputs)
        graph.graph.eliminate_dead_code()
        graph.recompile()
        kernel: Any = compile_fx_inner(graph, inputs, cpp_wrapper=True, is_inference=True)
    return kernel.current_callable


def _quieten() -> None:
    """The compiler warns of its own calls, and of a CUDA toolkit that a CPU has no use for."""
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"torch\._inductor\.")
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)


def _rewriting(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    from torch._inductor.compile_fx import compile_fx

    options = {**CPU_OPTIONS, "cpp_wrapper": True}
    return compile_fx(graph, inputs, config_patches=options, decompositions=_decompositions())


def _decompositions() -> dict[Any, Callable[..., Any]]:
    from torch._inductor.decomposition import select_decomp_table

    from ocnode.numerics.kernels import DECOMPOSITIONS

    return {**select_decomp_table(), **DECOMPOSITIONS}


@cache
def _has_compiler() -> bool:
    from torch._inductor.cpp_builder import get_cpp_compiler

    try:
        get_cpp_compiler()
    except RuntimeError:
        notify("No C++ compiler was found, so the solver runs uncompiled and more slowly.")
        return False
    return True
