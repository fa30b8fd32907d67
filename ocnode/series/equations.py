"""The user's own equations, with unknown constants."""

import ast
import math
import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches

import torch
from torch import Tensor

from ocnode.errors import OcnodeError

Values = Mapping[str, Tensor]

MAX_LENGTH = 2000  # characters in a formula


class Equations:
    """Rates of some or all states, in the user's units.

    Both methods are given a mapping from names to tensors that broadcast together: `t`, the inputs,
    the covariates, the constants of `model.constants`, and for `rates` the states.

    Attributes:
        hidden: Names for the states that no column holds.
    """

    hidden: Sequence[str] = ()

    def rates(self, x: Values) -> dict[str, Tensor]:
        """The derivative in time of each state that has an equation."""
        raise NotImplementedError

    def start(self, x: Values) -> dict[str, Tensor]:
        """The states whose value at the beginning of a series is known."""
        return {}


class Formulas(Equations):
    """Equations written as text, such as `{gut: -ka*gut, conc: ka*gut/V - ke*conc}`.

    Arguments:
        rates, start: A formula for each state. A name with spaces stands in backticks.
        observed: The states that columns hold. Any other with a rate is hidden.
        columns, constants: The inputs and covariates, and the unknown constants.
    """

    def __init__(
        self,
        rates: Mapping[str, str | float],
        start: Mapping[str, str | float],
        observed: Sequence[str],
        columns: Sequence[str],
        constants: Sequence[str],
    ) -> None:
        known = [*columns, *constants]
        # Columns are found whatever their case, as in the keys that name them.
        own = {*observed, *known, "t"}
        spelling = {name.casefold(): name for name in [*observed, *columns] if name not in rates}

        def spelt(name: str) -> str:
            return name if name in own else spelling.get(name.casefold(), name)

        rates, start = ({spelt(name): text for name, text in x.items()} for x in (rates, start))
        self.hidden = [name for name in rates if name not in observed]
        states = [*observed, *self.hidden]
        for name in start.keys() - set(states):
            raise _unknown(f"model.start names '{name}'", name, states)
        self._rates = {
            name: _Formula(text, [*states, *known, "t"], f"model.equations.{name}", spelt)
            for name, text in rates.items()
        }
        self._start = {
            name: _Formula(text, [*known, "t"], f"model.start.{name}", spelt)
            for name, text in start.items()
        }
        self.used = {
            name for f in [*self._rates.values(), *self._start.values()] for name in f.names
        }
        # Learnt terms see every state, but equations only those that they name.
        reached = set(observed) if set(observed) <= rates.keys() else set(states)
        for _ in self.hidden:
            reached |= {x for name in reached & rates.keys() for x in self._rates[name].names}
        for name in self.hidden:
            others = [formula for state, formula in self._rates.items() if state != name]
            if name not in reached or not any(name in formula.names for formula in others):
                where = f"model.equations has a rate for '{name}', which no column depends on"
                raise _unknown(where, name, observed)
        if self.hidden and not rates.keys() & set(observed):
            where = f"model.equations has rates for {self.hidden}, but none for a column"
            raise _unknown(where, self.hidden[0], observed)

    def rates(self, x: Values) -> dict[str, Tensor]:
        return {name: formula(x) for name, formula in self._rates.items()}

    def start(self, x: Values) -> dict[str, Tensor]:
        return {name: formula(x) for name, formula in self._start.items()}


def _on_numbers_too(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *values: function(*(torch.as_tensor(value) for value in values))


def _root(x: Tensor) -> Tensor:
    """0 from 0 down, with a finite slope there: an outflow stops when its tank is empty."""
    return torch.where(x > 0, x.clamp(min=1e-12).sqrt(), 0)


_UNARY = "abs atan cos cosh exp log sigmoid sign sin sinh tan tanh"
_FUNCTIONS = {name: getattr(torch, name) for name in _UNARY.split()}
_FUNCTIONS |= {"sqrt": _root, "min": torch.minimum, "max": torch.maximum}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub, ast.UAdd)


class _Formula:
    """Arithmetic on names and numbers, and nothing else: a checkpoint holds the text."""

    def __init__(
        self, text: str | float, names: Sequence[str], key: str, spelt: Callable[[str], str]
    ) -> None:
        self._spelt = spelt
        self.names: list[str] = []
        self._allowed, self._key, self._text = names, key, str(text)
        if len(self._text) > MAX_LENGTH:
            raise OcnodeError(f"{key} is longer than the limit of {MAX_LENGTH} characters.")
        # Names are replaced first, so that Python's own words, such as lambda, may be used too.
        source = re.sub(r"`([^`]+)`|(?<![\w.])([^\W\d]\w*)(\s*\()?", self._placeholder, self._text)
        try:
            tree = ast.parse(source.replace("^", "**").replace("−", "-").strip(), mode="eval")
            for node in ast.walk(tree.body):
                self._check(node)
            arguments = ", ".join(f"_{at}" for at in range(len(self.names)))
            scope = {name: _on_numbers_too(function) for name, function in _FUNCTIONS.items()}
            code = f"lambda {arguments}: {ast.unparse(tree)}"
            self._function = eval(code, {"__builtins__": {}, **scope})
            if torch.as_tensor(self._function(*torch.ones(len(self.names)))).is_complex():
                raise ArithmeticError
        except (SyntaxError, TypeError, NameError, ArithmeticError, RecursionError) as error:
            raise OcnodeError(
                f"{key}: {self._text!r} is not a formula. It may hold numbers, names, + - * / ^, "
                f"brackets and {', '.join(_FUNCTIONS)}. Write products with *, and give "
                "min and max two arguments."
            ) from error

    def __call__(self, x: Values) -> Tensor:
        return self._function(*[x[name] for name in self.names])

    def _placeholder(self, match: re.Match) -> str:
        name = self._spelt(match[1] or match[2])
        if match[3]:
            return match[0]
        if name not in self._allowed:
            if name == "pi":
                return repr(math.pi)
            raise _unknown(f"{self._key} uses '{name}'", name, self._allowed)
        if name not in self.names:
            self.names.append(name)
        return f"_{self.names.index(name)}"

    @staticmethod
    def _check(node: ast.AST) -> None:
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            node.value = float(node.value)  # type: ignore[arg-type] # powers of integers have no limit
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) in _FUNCTIONS:
            return
        elif not isinstance(node, (*_SYNTAX, ast.Name, ast.Load)):
            raise SyntaxError


def _unknown(where: str, name: str, names: Sequence[str]) -> OcnodeError:
    close = [known for known in names if known.casefold() == name.casefold()]
    close += get_close_matches(name, names)
    return OcnodeError(
        f"{where}. "
        + (f"Did you mean '{close[0]}'? " if close else "")
        + f"The names there are {', '.join(names)}. Declare others in model.constants."
    )
