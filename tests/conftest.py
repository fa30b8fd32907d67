import os
import shutil
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from runs import Outcome


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    """Find a file of the reference material: absent, it skips the test, or fails it in CI."""

    def find(name):
        root = os.environ.get("OCNODE_TEST_DATA")
        if root and (path := Path(root, name).resolve()).exists():
            return path
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        return give_up(f"{name} was not found under OCNODE_TEST_DATA={root}")

    return find


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """A working directory with a user's module, mine.py, and a table of 110 rows, table.csv."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    shutil.copy(Path(__file__).with_name("support") / "mine.py", tmp_path)
    a, b, c = np.random.default_rng(0).normal(size=(3, 110))
    rows = np.column_stack([100 + 10 * a, a**2 + b / 2, c / 100])
    np.savetxt("table.csv", rows, delimiter=",", header="a,b,c", comments="")
    return tmp_path


@pytest.fixture
def ocnode(workplace, capsys, monkeypatch):
    """Run a command in this process and check its status.

    To save time, figures are drawn and the MMD takes all its samples only `in_full`.
    """
    from jsonargparse._common import parsing_settings

    from ocnode.cli import main
    from ocnode.tasks.density import DensityTask

    def run(*arguments, status=0, in_full=False):
        # A command may set what lasts for its process: the import path and the allowed classes.
        settings = deepcopy(parsing_settings)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", list(sys.path))
            if not in_full:
                patch.setattr(DensityTask, "figures", lambda *_: {})
                patch.setattr("ocnode.flows.metrics.MMD_ROWS", 200)
            try:
                code = main(list(map(str, arguments)))
            except SystemExit as exit:
                code = exit.code
            finally:
                parsing_settings.update(settings)
        outcome = Outcome(code, *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture
def process(workplace):
    """Run a command as users do, in a process of its own, and check its status."""

    def run(*arguments, status=0, program=(sys.executable, "-m", "ocnode")):
        command = list(map(str, [*program, *arguments]))
        done = subprocess.run(command, capture_output=True, text=True, timeout=240)
        assert done.returncode == status, done.stderr
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
