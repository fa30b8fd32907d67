"""`ocnode sample`: draw from a fitted density, without Lightning or the training data."""

import re
import secrets
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pandas import DataFrame
from torch import Tensor

from ocnode import checkpoint
from ocnode.cli import notices
from ocnode.cli.output import check_not_input, check_output
from ocnode.cli.request import Options
from ocnode.datamodules.conditions import context_codes
from ocnode.errors import OcnodeError
from ocnode.files import replacing
from ocnode.flows import Density
from ocnode.flows.generator import Generator
from ocnode.nn.context import Levels
from ocnode.tables import TableFormat, find_columns, read_table, write_table
from ocnode.tables.wording import listed
from ocnode.tables.write import with_columns

BLOCK_ROWS = 2**15
MAX_IMAGES = 10_000
MAX_VALUES = 2**28


def main(arguments: list[str]) -> None:
    parser = Options("sample", "Draw rows from a fitted density, or images from a generator.")
    parser.add_argument("--run", required=True, metavar="DIR", help="a run folder or checkpoint")
    parser.add_argument(
        "-n", type=int, help="rows (1000), or for each row of context (1), or for each class (10)"
    )
    parser.add_argument("--context", metavar="FILE", help="a table, for a conditional density")
    parser.add_argument("--out", required=True, metavar="FILE", help="a table, or for images a png")
    parser.add_argument("--seed", type=int, help="repeats a draw; unset, each draw is new")
    parser.add_argument("keys", nargs="*", metavar="data.format.KEY=VALUE", help="for --context")
    options = parser.parse_intermixed_args(arguments)
    seed = secrets.randbits(32) if options.seed is None else options.seed
    if (options.n is not None and options.n < 1) or not 0 <= seed < 2**32:
        raise OcnodeError(f"-n must be at least 1, and --seed from 0 to {2**32 - 1}.")

    with notices.collected():
        model = checkpoint.load(options.run, options.allow)
        if not isinstance(model, Density):
            raise OcnodeError(f"{options.run} is not a density, so it has nothing to sample.")
        model.to("cuda" if torch.cuda.is_available() else "cpu")
        write: Any = _write_images if isinstance(model, Generator) else _write_rows
        written = write(model, options, torch.Generator().manual_seed(seed))
    print(f"Wrote {written} to {options.out} (--seed {seed}).")


def _write_rows(model: Density, options: Namespace, generator: torch.Generator) -> str:
    check_output(options.out, checkpoint.locate(options.run))
    if options.context is None:
        if names := list(model.context.levels):
            raise OcnodeError(f"This density is conditional. Give {names} in --context FILE.")
        _check_size(n := options.n or 1000, model.dimension)
        write_table(_drawn(model, torch.empty(1, 0), n, generator), options.out)
        return f"{n} samples"
    check_not_input(options.out, [path := Path(options.context).expanduser()])
    context, codes = _read_context(path, model.context.levels, _format(options.keys))
    _check_size((n := options.n or 1) * len(context), model.dimension + context.shape[1])
    samples = _drawn(model, codes, n, generator)
    context = context.loc[context.index.repeat(n)].reset_index(drop=True)
    write_table(with_columns(context, dict(samples.items()), path), options.out)
    return f"{len(samples)} samples, {n} for each row of {path},"


def _drawn(model: Density, codes: Tensor, n: int, generator: torch.Generator) -> DataFrame:
    """n samples for each row of the context's codes. Only the result grows with their number."""
    rows = torch.empty(n * len(codes), model.dimension, dtype=torch.float64)
    for at, block in enumerate(rows.split(BLOCK_ROWS)):
        own = codes[(at * BLOCK_ROWS + torch.arange(len(block))) // n]
        block.copy_(model.sampled(own.to(model.context.mean), generator))
    return model.table(rows)


def _check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_VALUES:
        raise OcnodeError(
            f"{rows:,} rows of {columns} columns are over the limit of {MAX_VALUES:,} values. "
            "Write several files, each with its own --seed."
        )


def _write_images(model: Generator, options: Namespace, generator: torch.Generator) -> str:
    from PIL import Image

    out, n, classes = Path(options.out).expanduser(), options.n or 10, model.context.levels
    if (
        out.suffix.lower() != ".png"
        or options.context
        or n * max(model.context.size, 1) > MAX_IMAGES
    ):
        raise OcnodeError(
            f"A generator draws up to {MAX_IMAGES:,} images, of all its classes, as one picture. "
            "Give --out FILE.png and no --context. In Python, model.generate has no such limits."
        )
    with replacing(out) as draft:
        Image.fromarray(model.sheet(n, generator).numpy()).save(draft)
    return f"{n} images" + " of each class" * bool(classes)


def _format(keys: list[str]) -> TableFormat:
    from pydantic import TypeAdapter, ValidationError  # only --context needs it

    given = {}
    for key in keys:
        name, _, value = key.removeprefix("data.format.").partition("=")
        given[name] = re.findall(r"[^][, ]+", value) if name == "skip" else value
    try:
        return TypeAdapter(TableFormat).validate_python(given, extra="forbid")
    except ValidationError as error:
        fault = error.errors()[0]
        raise OcnodeError(f"data.format.{fault['loc'][0]}: {fault['msg']}.") from None


def _read_context(path: Path, levels: Levels, format: TableFormat) -> tuple[DataFrame, Tensor]:
    """The table, with the model's spelling of the context's columns, and their codes."""
    if not levels:
        raise OcnodeError("This density is not conditional, so it takes no context.")
    frame = read_table(path, format)
    spellings = dict(zip(find_columns(frame, list(levels), path), levels, strict=True))
    codes = context_codes(frame, levels, path)
    if (blank := np.isnan(codes).any(1)).any():
        raise OcnodeError(f"{path}: rows {listed(frame.index[blank])} have a blank in the context.")
    return frame.rename(columns=spellings), torch.from_numpy(codes)
