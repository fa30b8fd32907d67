import os
from pathlib import Path

import pytest
import torch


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


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
