"""A user's own test function: a formula that is parsed into a tree and never executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from optbench.spec.errors import SpecError, unknown

MOST_CHARACTERS = 2000
MOST_DEPTH = 100

CONSTANTS = {"pi": math.pi, "e": math.e}
OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
VARIABLE = re.compile(r"([a-zA-Z])_?(\d*)")
# `^` is rewritten before parsing, so that it binds as a power and not as Python's xor.
SPELLINGS = str.maketrans({"^": "**", "−": "-", "×": "*", "·": "*", "π": "pi"})


class Function(NamedTuple):
    name: str
    """In both torch and numpy."""
    of_numbers: Callable[..., float]
    arguments: int = 1


FUNCTIONS = {
    "abs": Function("abs", abs),
    "ln": Function("log", math.log),
    "min": Function("minimum", min, arguments=2),
    "max": Function("maximum", max, arguments=2),
} | {
    name: Function(name, getattr(math, name))
    for name in ["sqrt", "exp", "log", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh"]
}


class Operation(NamedTuple):
    action: Function | Callable[..., Any]
    operands: tuple["Term", ...]


Term = float | str | Operation
"""A constant, a variable's name, or an operation on at least one variable."""


@dataclass(frozen=True)
class Expression:
    variables: tuple[str, ...]
    """In alphabetical order, with numbered ones by number: x2 comes before x10."""
    root: Term

    def evaluate(self, namespace: Any, values: Sequence[Any]) -> Any:
        """The value at one array for each variable. `namespace` is `torch` or `numpy`."""
        return _evaluate(self.root, namespace, dict(zip(self.variables, values, strict=True)))


def parse(text: str) -> Expression:
    if len(text) > MOST_CHARACTERS:
        raise _refusal(f"is longer than {MOST_CHARACTERS} characters; shorten it")
    formula = " ".join(text.translate(SPELLINGS).split())
    if stray := re.search(r"[^\w .,()*/+-]", formula, re.ASCII):
        raise _refusal(f"cannot hold {stray[0]!r}; use numbers, names, + - * / ** and ( )")
    try:
        tree = ast.parse(formula, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise _refusal("is not a formula; close every bracket, and write 2*x, not 2x") from None
    names: set[str] = set()
    root = _term(tree, names, depth=0)
    if not names:
        raise _refusal("has no variable to minimise over; use x, y, ... or x1, x2, ...")
    return Expression(tuple(sorted(names, key=_natural_order)), root)


def _term(node: ast.expr, names: set[str], depth: int) -> Term:
    """Translate `node`, adding the variables in it to `names`."""
    if depth > MOST_DEPTH:
        raise _refusal(f"chains more than {MOST_DEPTH} operations; simplify it")
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return _constant(node, float, [number])
        case ast.Name(id=name) if name in CONSTANTS:
            return CONSTANTS[name]
        case ast.Name(id=name) if VARIABLE.fullmatch(name):
            names.add(name)
            return name
    action, children = _action(node)
    operands = [_term(child, names, depth + 1) for child in children]
    if all(isinstance(operand, float) for operand in operands):
        of_numbers = action.of_numbers if isinstance(action, Function) else action
        return _constant(node, of_numbers, operands)
    return Operation(action, tuple(operands))


def _action(node: ast.expr) -> tuple[Function | Callable[..., Any], list[ast.expr]]:
    match node:
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            return OPERATORS[type(op)], [left, right]
        case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
            return OPERATORS[type(op)], [operand]
        case ast.Call(ast.Name(id=name), arguments, []) if name in FUNCTIONS:
            if len(arguments) != FUNCTIONS[name].arguments:
                usage = ", ".join("xy"[: FUNCTIONS[name].arguments])
                raise _refusal(f"{name} is written {name}({usage})")
            return FUNCTIONS[name], arguments
        case ast.Call(ast.Name(id=name)) if len(name) > 1 and name not in FUNCTIONS:
            raise _refusal(unknown("function", name, FUNCTIONS))
        case ast.Name(id=name):
            raise _refusal(
                f"{name[:80]!r} is not a variable; use one letter, or one with a number "
                "(x, y, x1), and write x*y for a product"
            )
    raise _refusal(
        f"cannot use {_quoted(node)}; write products with *, and use only + - * / ** and "
        + ", ".join(sorted(FUNCTIONS))
    )


def _constant(node: ast.expr, action: Callable[..., Any], operands: Sequence[Any]) -> float:
    """Constants are worked out in floats, so a tower of powers overflows at once."""
    try:
        value = action(*operands)
    except (ArithmeticError, ValueError):
        value = math.nan
    if not isinstance(value, float) or not math.isfinite(value):
        raise _refusal(f"{_quoted(node)} is not a finite real number")
    return value


def _evaluate(term: Term, namespace: Any, values: dict[str, Any]) -> Any:
    if not isinstance(term, Operation):
        return values[term] if isinstance(term, str) else term
    operands = [_evaluate(operand, namespace, values) for operand in term.operands]
    if not isinstance(term.action, Function):
        return term.action(*operands)
    # torch's functions take no plain numbers, as in max(x, 0).
    like = next(iter(values.values()))
    arrays = [namespace.full_like(like, each) if type(each) is float else each for each in operands]
    return getattr(namespace, term.action.name)(*arrays)


def _natural_order(name: str) -> tuple[str, int, str]:
    return name[0].lower(), int(name[1:].lstrip("_") or -1), name


def _quoted(node: ast.expr) -> str:
    return repr(ast.unparse(node)[:80])


def _refusal(message: str) -> SpecError:
    return SpecError("expression", message)
