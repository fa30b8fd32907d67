"""The one place that decides when to compile."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ocnode.errors import notify

Function = TypeVar("Function", bound=Callable[..., Any])

# A first compilation takes about 30 s on two cores, and saves a third or more of each step.
BREAK_EVEN_SECONDS = 150
BREAK_EVEN_STEPS = 2500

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
def compiled(function: Function, device: str) -> Function:
    """`function` with fused kernels, replayed as a CUDA graph on a GPU."""
    if device == "cpu" and _has_compiler():
        return cast(Function, torch.compile(function, options=CPU_OPTIONS))
    if device != "cuda":
        return function
    graphed = torch.compile(function, mode="reduce-overhead")

    def replay(*args: Any) -> Any:
        # The next replay writes over a graph's outputs.
        return pytree.tree_map_only(Tensor, Tensor.clone, graphed(*args))

    return cast(Function, replay)


class NotCompiled(Exception):
    """A loop cannot be compiled as a whole, for the reason in the message."""


@cache
def compiled_loop(function: Function) -> Function:
    """`function`, which holds a `scan` over small steps, as one C++ call. Raises `NotCompiled`."""
    from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

    whole = torch.compile(function, backend=_loop_backend, fullgraph=True)

    def call(*args: Any) -> Any:
        try:
            return whole(*args)
        except (TorchDynamoException, FailOnRecompileLimitHit) as error:
            cause = getattr(error, "inner_exception", error)
            raise NotCompiled(str(cause).strip().splitlines()[0].rstrip(".")) from error

    return cast(Function, call)


def compiles_loops(like: Tensor) -> bool:
    """On a GPU the steps are replayed as CUDA graphs instead."""
    return like.is_cpu and not torch.is_autocast_enabled("cpu") and _has_compiler()


def _loop_backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.decomposition import select_decomp_table

    from ocnode.numerics.kernels import DECOMPOSITIONS

    if any(isinstance(x, Tensor) and x.requires_grad for x in inputs):
        raise NotCompiled("it uses a tensor that needs a gradient and is not among its arguments")
    # Waking a second thread takes longer than such a step.
    options = {**CPU_OPTIONS, "cpp_wrapper": True, "cpp.threads": 1}
    table = {**select_decomp_table(), **DECOMPOSITIONS}
    return compile_fx(graph, inputs, config_patches=options, decompositions=table)


@cache
def _has_compiler() -> bool:
    from torch._inductor.cpp_builder import get_cpp_compiler

    try:
        get_cpp_compiler()
    except RuntimeError:
        notify("No C++ compiler was found, so the solver runs uncompiled and more slowly.")
        return False
    return True
