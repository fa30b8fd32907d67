"""Reading numbers from a pickle, without running what it names."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np


class ArraysOnly(pickle.Unpickler):
    """A pickle can name any function to run. This one may only build arrays."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        allowed = ("numpy.ndarray", "numpy.dtype", "numpy._core.multiarray._reconstruct")
        if f"{module}.{name}" not in (*allowed, "_codecs.encode"):
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is refused")
        return super().find_class(module, name)


class _Inert:
    """Stands in for a class or function, and only keeps what it was given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _ArraysAndInert(ArraysOnly):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "pandas" or name == "slice":
            return _Inert
        return super().find_class(module, name)


def pickled_columns(file: Path) -> dict[str, np.ndarray]:
    """The columns, in order, of a data frame that pandas 0.x pickled, also under Python 2."""

    def names(index: _Inert) -> list[str]:
        return index.arguments[1]["data"].tolist()

    try:
        with file.open("rb") as stream:
            state = _ArraysAndInert(stream, encoding="latin1").load().state
        manager = state["_data"] if isinstance(state, dict) else state
        (order, _), blocks, labels, *_ = manager.state
        columns = {
            name: column
            for index, block in zip(labels, blocks, strict=True)
            for name, column in zip(names(index), block, strict=True)
        }
        return {name: columns[name] for name in names(order)}
    except (AttributeError, LookupError, TypeError) as error:
        raise pickle.UnpicklingError("it holds no data frame of pandas 0.x") from error
