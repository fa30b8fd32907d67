"""`ocnode fit` within a script's own process, so that many short runs share its start-up."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ocnode.cli import main


def fit(run: Path, preset: str, *keys: str) -> dict[str, Any]:
    """Fit a run, unless it is finished already, and return its result.json."""
    with redirect_stdout(sys.stderr):
        status = main(["fit", "--preset", preset, *keys, f"run_dir={run}", "wandb.mode=disabled"])
    if status:
        raise SystemExit(status)
    return json.loads((run / "result.json").read_text())
