"""`ocnode sample`: draw from a fitted density, without Lightning or the training data."""

import secrets
from typing import Any

import torch

from ocnode import checkpoint
from ocnode.cli import notices
from ocnode.cli.output import check_output
from ocnode.cli.request import Options, import_from_working_directory
from ocnode.errors import OcnodeError
from ocnode.tables import write_table


def main(arguments: list[str]) -> None:
    parser = Options("sample", "Draw rows from a fitted density.")
    parser.add_argument("--run", required=True, metavar="DIR", help="a run folder or checkpoint")
    parser.add_argument("-n", type=int, default=1000, help="the number of rows (1000)")
    parser.add_argument("--out", required=True, metavar="FILE", help="csv, tsv, parquet, xlsx, npy")
    parser.add_argument("--seed", type=int, help="repeats a draw; unset, each draw is new")
    options = parser.parse_args(arguments)
    seed = secrets.randbits(32) if options.seed is None else options.seed
    if options.n < 1 or not 0 <= seed < 2**32:
        raise OcnodeError(f"-n must be at least 1, and --seed from 0 to {2**32 - 1}.")
    if options.allow:
        import_from_working_directory()
    check_output(options.out, checkpoint.locate(options.run))

    with notices.collected():
        model: Any = checkpoint.load(options.run, options.allow)
        if not hasattr(model, "sample"):
            raise OcnodeError(f"{options.run} is not a density, so it has nothing to sample.")
        model.to("cuda" if torch.cuda.is_available() else "cpu")
        samples = model.sample(options.n, torch.Generator().manual_seed(seed))
        write_table(model.table(samples), options.out)
    print(f"Wrote {options.n} samples to {options.out} (--seed {seed}).")
