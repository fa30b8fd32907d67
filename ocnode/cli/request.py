"""Sorts what the user typed into options, choices of group, and flags for LightningCLI."""

import json
import re
import sys
from argparse import ArgumentParser
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from ocnode.cli.presets import groups
from ocnode.errors import OcnodeError

_SWITCHES = ("--print_config", "--help", "-h")


class Options(ArgumentParser):
    """Reports mistakes as every other fault is reported, and never expands --run to --run_dir."""

    def __init__(self, command: str, description: str | None = None, add_help: bool = True) -> None:
        prog = f"ocnode {command}"
        super().__init__(prog, description=description, add_help=add_help, allow_abbrev=False)
        self.add_argument(
            "--allow",
            action="append",
            default=[],
            metavar="MODULE",
            help="a module or class of your own that the run may name; repeat for several",
        )

    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        known, rest = super().parse_known_args(*args, **kwargs)
        if known.allow:
            import_from_working_directory()
        return known, rest

    def error(self, message: str) -> NoReturn:
        raise OcnodeError(f"{message}. See `{self.prog} --help`.")


@dataclass
class Request:
    command: str
    preset: str | None = None
    run: str | None = None
    ckpt_path: str | None = None
    out: str | None = None
    allow: list[str] = field(default_factory=list)
    configs: list[str] = field(default_factory=list)
    choices: dict[str, str] = field(default_factory=dict)  # of Hydra's groups
    flags: list[str] = field(default_factory=list)  # for LightningCLI, in the order typed

    @classmethod
    def parse(cls, command: str, arguments: list[str]) -> Request:
        options = Options(command, add_help=False)
        source = options.add_mutually_exclusive_group()
        source.add_argument("--preset")
        source.add_argument("--run")
        options.add_argument("--ckpt_path")
        options.add_argument("-c", "--config", action="append", default=[], dest="configs")
        if command == "predict":
            options.add_argument("--out")
        known, rest = options.parse_known_args(arguments)
        request = cls(command, **vars(known))

        for before, word in zip(["", *rest], rest, strict=False):
            key, equals, value = word.partition("=")
            is_value = before.startswith("-") and "=" not in before and before not in _SWITCHES
            if word.startswith("-") or is_value:
                request.flags.append(_with_names_kept(word))
            elif not equals:
                raise OcnodeError(
                    f"Did not understand {word!r}. Write key=value, in quotes if it has spaces."
                )
            elif key in groups():
                request.choices[key] = value
            else:
                request.flags.append(_with_names_kept(f"--{key.lstrip('+')}={value}"))
        return request

    @property
    def keys(self) -> dict[str, str]:
        """The value typed for each of the flags."""
        found = {}
        for word, following in zip(self.flags, [*self.flags[1:], ""], strict=False):
            key, equals, value = word.partition("=")
            if word.startswith("-"):
                found[key.lstrip("-").replace(".init_args.", ".")] = value if equals else following
        return found


def _with_names_kept(flag: str) -> str:
    """Quote the items of a list for `data`: YAML would misread columns named 1.10, no or x[m]."""
    found = re.fullmatch(r"(--data\.[\w.]+)=\[([^\['\"{][^'\"]*)\]", flag)
    if found is None:
        return flag
    return f"{found[1]}={json.dumps([item.strip() for item in found[2].split(',')])}"


def import_from_working_directory() -> None:
    """Let the user's classes be found beside their data, as `python` would find them."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
