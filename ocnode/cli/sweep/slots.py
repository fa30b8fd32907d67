"""Divides a machine's GPUs and cores among the jobs that run on it at one time."""

import os
from dataclasses import dataclass

import torch

from ocnode.cli.sweep.pool import Environment
from ocnode.errors import OcnodeError


@dataclass(frozen=True)
class Needs:
    """The most that one job asks for."""

    gpus: int = 0
    processes: int = 1


def slots(count: int, needs: Needs) -> list[Environment]:
    shared = dict(os.environ)
    shared.pop("MASTER_PORT", None)  # or Lightning would give all jobs that one
    if count == 1:
        return [shared]
    gpus = _gpu_shares(count, needs.gpus) if needs.gpus else [[]] * count
    processes = min(needs.processes, len(gpus[0])) if needs.gpus else needs.processes
    threads = str(max(torch.get_num_threads() // (count * processes), 1))
    shared |= {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    return [shared | {"CUDA_VISIBLE_DEVICES": ",".join(share)} for share in gpus]


def _gpu_shares(count: int, needed: int) -> list[list[str]]:
    total = torch.cuda.device_count()
    if (each := total // count) < needed:
        raise OcnodeError(
            f"{count} jobs at a time need {count * needed} GPUs, and {total} are visible. "
            "Lower --jobs or trainer.devices, or give trainer=cpu."
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(index) for index in range(total)]
    return [names[index * each : (index + 1) * each] for index in range(count)]
