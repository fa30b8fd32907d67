"""A fixture for the tests of the native loop."""

import pytest


@pytest.fixture
def uncompiled_kernels(monkeypatch):
    """Run the native loop without the C++ compiler's minute. Lists the kernels that it asks for."""
    asked = []

    def native(function, example):
        asked.append(function)
        return lambda tensors: list(function(*tensors))

    monkeypatch.setattr("ocnode.numerics.loop.native", native)
    return asked
