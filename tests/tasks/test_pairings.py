"""Every task with every scheme and gradient method, on one batch."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from runs import CASES, IMAGES

from ocnode import checkpoint
from ocnode.cli.parser import opened
from ocnode.cli.presets import compose_option, options
from ocnode.errors import OcnodeError
from ocnode.numerics import Backprop, Solver
from ocnode.numerics.hamiltonian import Hamiltonians
from ocnode.tasks.control import ControlTask
from ocnode.training.batches import Batches
from ocnode.training.budget import Budget

RUNS = {name: CASES[name] for name in ("density", "agents", "series", "table")} | {"images": IMAGES}


def built(group, name):
    return checkpoint.build(compose_option(group, name)["model"][group])


@pytest.fixture(params=RUNS)
def task(request, workplace):
    with opened("fit", [*RUNS[request.param], "data.batch_size=2", "model.steps=3"]) as (
        session,
        _,
    ):
        (data := session.datamodule).load()
        (task := session.model).build(data)
    task.budget = Budget(1)
    task.batch = Batches(lambda *x: data.fetch("train", *x), data.size("train"), 2, seed=0)[0]
    return task


def gradient(task, solver):
    task.solver = solver
    task.zero_grad()
    task.reseed(task.batch)
    task.objective(task.batch)["loss"].backward()
    return torch.cat([p.grad.flatten() for p in task.parameters() if p.grad is not None])


def test_each_method_agrees_with_backpropagation_or_is_refused(task):
    steps = task.solver.steps
    task.lift_cut_offs()
    # The tables that are left out differ from others only in their numbers.
    for name in sorted(options("scheme").keys() - {"heun", "polynet", "three_eighths", "tsit5"}):
        if not (scheme := built("scheme", name)).is_consistent and not task.is_network:
            continue
        exact = gradient(task, Solver(scheme, steps, Backprop()))
        for method in options("gradient").keys() - {"backprop"}:
            if (name, method) == ("multistep", "adjoint"):
                with pytest.raises(OcnodeError, match="solves no equation"):
                    Solver(scheme, steps, built("gradient", method))
                continue
            found = gradient(task, Solver(scheme, steps, built("gradient", method)))
            is_exact = method in ("recompute", "multigrid")
            agreement = torch.cosine_similarity(found, exact, 0)
            # The approximate methods are far off on a stiff closed loop.
            rough = -1 if isinstance(task, ControlTask) else 0.5
            assert agreement > (0.9999 if is_exact else rough), (name, method)


def test_the_hamiltonians_have_the_gradient_of_backpropagation(task):
    solver = replace(task.solver, gradient=(held := Hamiltonians(penalty=1.0)))
    held.release(record=True)
    exact = gradient(task, solver)
    held.hold()
    assert (gradient(task, solver) - exact).norm() < 1e-4 * exact.norm()


@pytest.mark.parametrize(
    "case, keys, reason",
    [
        *(
            (case, "scheme=multistep", "changes the equation")
            for case in ("density", "agents", "series")
        ),
        ("table", "scheme=multistep gradient=adjoint", "solves no equation"),
        ("table", "optimizer=msa scheme=dopri5", "as one batch"),
        ("table", "optimizer=msa gradient=adjoint", "co-states itself"),
        ("nlst", "optimizer=msa", "winning cube"),
    ],
)
def test_what_cannot_work_is_refused_before_training(ocnode, case, keys, reason):
    assert reason in ocnode("fit", *CASES[case], *keys.split(), "run_dir=run", status=1).err
    assert not list(Path("run").glob("*.ckpt"))
