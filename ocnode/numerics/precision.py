"""Contexts for mixed precision, on the device of a tensor."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def full_precision(like: Tensor) -> AbstractContextManager:
    """Switches autocast off: a trace is a sum of terms that nearly cancel."""
    return nullcontext() if like.is_meta else torch.autocast(like.device.type, enabled=False)


def current_precision(like: Tensor) -> AbstractContextManager:
    """Brings back the autocast setting that holds now."""
    if like.is_meta:
        return nullcontext()
    device = like.device.type
    return torch.autocast(
        device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
    )
