"""Reading numbers from a pickle, without running what it names."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

# What stands for each name in an array's pickle. The real ones could allocate any amount.
_BUILDERS = {
    "numpy.dtype": np.dtype,
    "numpy.ndarray": None,  # only ever an argument
    "numpy._core.multiarray._reconstruct": lambda *_: np.empty(0, np.int8),  # its state follows
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
}


class ArraysOnly(pickle.Unpickler):
    """A pickle can name any function to run. This one may only build the arrays that it holds."""

    def find_class(self, module: str, name: str) -> Any:
        if (path := f"{module}.{name}".replace("numpy.core", "numpy._core")) not in _BUILDERS:
            raise pickle.UnpicklingError(f"it names {path}, which is refused")
        return _BUILDERS[path]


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
