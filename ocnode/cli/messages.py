"""Turns jsonargparse's nested reports into one sentence about the key at fault."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from ocnode.errors import OcnodeError

_KINDS = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text"}


def explain(error: BaseException, known_keys: Sequence[str] = ()) -> OcnodeError:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OcnodeError):
            return cause
        cause = cause.__cause__ or cause.__context__

    text = str(error)
    path = [key for key in re.findall(r'Parser key "(.*?)"', text) if key != "config"]
    unknown = re.search(
        r"(?:Option '|not accept option '|unrecognized arguments: -*)([^'= ]+)", text
    )
    if unknown:
        path += re.findall(r"Group '(.*?)'", text)
        return unknown_key(".".join([*path, unknown[1]]).replace(".init_args", ""), known_keys)
    where = ".".join(path).replace(".init_args", "")
    return OcnodeError(f"{where}: {_reason(text)}" if where else _reason(text))


def is_about_optional(error: BaseException) -> bool:
    """Whether the innermost key at fault may be null."""
    return bool(re.search(r"Subtypes:.*NoneType", str(error).rpartition('Parser key "')[2]))


def unknown_key(key: str, known_keys: Sequence[str]) -> OcnodeError:
    close = [known for known in known_keys if known.endswith(f".{key}")]
    close += get_close_matches(key, set(known_keys) - {key})
    guess = f"Did you mean {close[0]}? " if close else ""
    return OcnodeError(f"There is no key {key}. {guess}--print_config lists every key.")


def _reason(text: str) -> str:
    text = re.sub(r"\.? ?Got value: Namespace.*", "", text.rpartition('Parser key "')[2])
    if denied := re.search(r"Importing '(.*?)' is not allowed", text):
        return f"{denied[1]} has not been allowed. If you trust it, pass --allow with its module."
    if missing := re.search(r"No module named '.*?'|module '.*?' has no attribute '.*?'", text):
        return f"{missing[0]}. Install it, or run from the folder that holds it."
    expected = [
        _KINDS.get(kind, kind) or f"one of {choices}"
        for kind, choices in re.findall(r"Expected a (?:<class '(.*?)'>|.*Literal\[(.*?)\])", text)
        if kind != "NoneType"
    ]
    if expected and (given := re.search(r"(?:Got|Given) value: (.*)", text)):
        return f"expected {' or '.join(dict.fromkeys(expected))}, but got {given[1]}."
    noise = re.compile(
        r"Does not validate|Subtypes:|Errors:|Given value|NoneType|Problem with given"
    )
    lines = [line.strip(" -") for line in text.splitlines() if not noise.search(line)]
    return re.sub(r'^[\w.]+":\s*', "", " ".join(filter(None, lines)))
