"""`ocnode export`: write a controller's feedback law as ONNX."""

from pathlib import Path

from ocnode import checkpoint
from ocnode.cli import notices
from ocnode.cli.request import Options
from ocnode.control import Controller
from ocnode.control.export import export
from ocnode.errors import OcnodeError


def main(arguments: list[str]) -> None:
    parser = Options("export", "Write a controller's feedback law, filter included, as ONNX.")
    parser.add_argument("--run", required=True, metavar="DIR", help="a run folder or checkpoint")
    parser.add_argument("--out", required=True, metavar="FILE.onnx")
    options = parser.parse_args(arguments)
    if (out := Path(options.out).expanduser()).suffix.lower() != ".onnx":
        raise OcnodeError(f"--out must end in .onnx, unlike {options.out}.")

    with notices.collected():
        model = checkpoint.load(options.run, options.allow)
        if not isinstance(model, Controller):
            raise OcnodeError(f"{options.run} is not a controller, and only those are exported.")
        error = export(model, out)
    problem = model.problem
    print(
        f"Wrote {options.out}: t (), z (n, {len(problem.state_names)}) → "
        f"u (n, {len(problem.control_names)}), in float32. "
        f"ONNX Runtime reproduces it to {error:.1g}."
    )
