"""Run commands on a pretend device, which computes on the CPU and keeps CUDA's rules of placement.

    python pretend_gpu.py '[["fit", ...], ["test", ...]]'

It shows that every tensor is where it must be. It says nothing of kernels, CUDA graphs or speed.
Registering a device lasts for the process, so this has one of its own.
"""

import json
import sys
from contextlib import nullcontext
from functools import wraps

import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils import _pytree as pytree
from torch.utils import backend_registration as registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

from ocnode.cli import main


class Misplaced(BaseException):
    """What CUDA would raise. No handler of the package may take it."""


class Backend(registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, *_):
        return torch.get_rng_state()

    def set_rng_state(self, *_):
        """The CPU's generator serves both."""

    def device(self, _):
        return nullcontext()


registration._setup_privateuseone_for_python_backend("far", Backend())
torch._C._set_only_lift_cpu_tensors(True)
DEVICE = torch.device("far", 0)
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")  # these take the CPU's indices


class Far(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    operations = 0

    def __new__(cls, x):
        layout = {"strides": x.stride(), "storage_offset": x.storage_offset(), "dtype": x.dtype}
        far = torch.Tensor._make_wrapper_subclass(cls, x.shape, **layout, device=DEVICE)
        far.x = x
        return far

    def numpy(self, *, force=False):
        if not force:
            raise Misplaced("NumPy was given a tensor on the device")
        return self.x.numpy(force=True)

    def tolist(self):
        return self.x.tolist()

    def __format__(self, spec):
        return format(self.x, spec)

    def __reduce_ex__(self, protocol):
        return self.x.detach().clone().__reduce_ex__(protocol)

    def __tensor_flatten__(self):
        return ["x"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return Far(parts["x"])

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, args, kwargs or {})


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return compute(operator, args, kwargs or {})


def compute(operator, args, kwargs):
    tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    from_far, device = any(isinstance(x, Far) for x in tensors), kwargs.get("device")
    to_far = device.type == "far" if device else from_far
    if not (from_far or to_far):
        return operator(*args, **kwargs)
    Far.operations += 1
    name = operator.overloadpacket.__name__
    if kwargs.get("generator") or (from_far and not is_placed(operator, name, args, tensors)):
        raise Misplaced(f"{operator} mixes the CPU with the device")
    near, options = pytree.tree_map_only(Far, lambda far: far.x, (args, kwargs))
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, True):
        result = operator(*near, **(options | ({"device": torch.device("cpu")} if device else {})))
    if name == "copy_":
        return args[0]
    if not to_far or result is None:
        return result
    result = pytree.tree_map_only(torch.Tensor, Far, result)
    return return_and_correct_aliasing(operator, args, kwargs, result) if from_far else result


def is_placed(operator, name, args, tensors):
    if name in ("copy_", "_has_compatible_shallow_copy_type"):
        return True
    if name in INDEXING:
        return isinstance(args[0], Far) and all(isinstance(x, Far) or not x.ndim for x in args[2:3])
    strict = tensors if name in ("cat", "stack") else tensors[: operator._schema.is_mutable]
    return all(isinstance(x, Far) for x in [*strict, *(x for x in tensors if x.ndim)])


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        """The CPU's would refuse this one."""


@wraps(construct := Trainer.__init__)
def on_the_device(trainer, **settings):
    place = {"accelerator": Accelerator(), "devices": 1, "strategy": SingleDeviceStrategy(DEVICE)}
    construct(trainer, **settings | place)


Trainer.__init__ = on_the_device
with Factories(), torch.autograd.set_multithreading_enabled(False):
    with pytest.raises(Misplaced):
        torch.ones(2, device=DEVICE) + torch.ones(2)
    for command in json.loads(sys.argv[1]):
        Far.operations = 0
        assert main(command) == 0 and Far.operations > 50, command
