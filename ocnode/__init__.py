"""Neural ODEs built on optimal control."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ocnode.checkpoint import load
    from ocnode.numerics import integrate

__all__ = ["integrate", "load"]
__version__ = "0.1.0"

# In a checkout, conf/ and datamodules/ lie beside the package instead of inside it.
_root = Path(__file__).parent.parent
if (_root / "pyproject.toml").is_file() and (_root / "conf").is_dir():
    __path__.append(str(_root))

_HOMES = {"integrate": "ocnode.numerics", "load": "ocnode.checkpoint"}


def __getattr__(name: str) -> Any:
    # Importing on first use lets `ocnode --help` answer without loading torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'ocnode' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
