"""T1, the tuning input format that Kernel Tuner and KTT share: its fields, and its search space.

A parameter's values may be written as Python, such as `[1, 2] + [2**i for i in range(2, 6)]`. That text is parsed,
and never executed.
"""

import ast
import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn

from kernsmith.core.expression import EVALUATION_ERRORS, Expression, Scope, parse
from kernsmith.core.json_file import read_json
from kernsmith.errors import FormatError, UsageError, hint, near_miss, shorten
from kernsmith.space import Space

MAX_BYTES = 1 << 20
MAX_PARAMETERS = 256

_JSON_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "a string", int: "an integer", Real: "a number"}
_TYPES: dict[str, Callable[[Any], bool]] = {
    "int": lambda value: isinstance(value, int),
    "uint": lambda value: isinstance(value, int) and value >= 0,
    "float": lambda value: isinstance(value, int | float),
    "bool": lambda value: isinstance(value, int) and value in (0, 1),
    "string": lambda value: isinstance(value, str),
}

MAX_STEPS = 1_000_000
MAX_STRING = 1000


def read_t1(path: str | os.PathLike[str]) -> Space:
    """Read the search space of a T1 file, gzipped or not. Nothing in the file is executed."""
    document = read_document(path)
    with errors_naming(Path(path)):
        parameters, conditions = space_parts(document)
        return Space(parameters).where(conditions)


def read_document(path: str | os.PathLike[str]) -> Any:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"read_t1 takes the path of a file, not {type(path).__name__}")
    return read_json(Path(path), MAX_BYTES)


@contextlib.contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Turn a UsageError that is raised in the block into a FormatError that names the file."""
    try:
        yield
    except UsageError as error:
        raise FormatError(f"{path}: {error}") from None


def space_parts(document: Any) -> tuple[dict[str, list[Any]], list[str]]:
    section = required(document, "ConfigurationSpace", dict, "it is not a T1 file: it")
    return _parameters(section), _conditions(section)


def _parameters(section: dict[str, Any]) -> dict[str, list[Any]]:
    entries = required(section, "TuningParameters", list, "ConfigurationSpace")
    if len(entries) > MAX_PARAMETERS:
        raise UsageError(f"it has too many parameters (over {MAX_PARAMETERS})")
    parameters, lists = {}, ValueLists()
    for number, entry in enumerate(entries, 1):
        name = required(entry, "Name", str, f"parameter number {number}")
        what = f"parameter {shorten(name)}"
        if name in parameters:
            raise UsageError(f"{what} is given twice")
        kind, given = required(entry, "Type", str, what), required(entry, "Values", object, what)
        if kind not in _TYPES:
            raise UsageError(f"{what}: no type {shorten(kind)}{hint(shorten(kind), _TYPES)}")
        try:
            parameters[name] = lists.read(given)
        except UsageError as error:
            raise UsageError(f"{what}: Values: {error}") from None
        if odd := [value for value in parameters[name] if not _TYPES[kind](value)]:
            raise UsageError(f"{what}: the value {shorten(repr(odd[0]))} is not of its type, {kind}")
    return parameters


def _conditions(section: dict[str, Any]) -> list[str]:
    """Read the conditions' expressions. Their lists of parameters are ignored: published files leave names out."""
    if section.get("Conditions") is None:
        if slip := near_miss("Conditions", section.keys() - {"Conditions"}):
            raise UsageError(f"ConfigurationSpace has {slip} (did you mean Conditions?)")
        return []
    entries = required(section, "Conditions", list, "ConfigurationSpace")
    return [required(entry, "Expression", str, f"condition number {number}") for number, entry in enumerate(entries, 1)]


def required(holder: Any, key: str, kind: type, what: str) -> Any:
    if not isinstance(holder, dict) or key not in holder:
        raise UsageError(f"{what} has no {key}")
    if not isinstance(holder[key], kind):
        raise UsageError(f"{what} has {shorten(repr(holder[key]))} as its {key}, which must be {_JSON_NAMES[kind]}")
    return holder[key]


def optional(holder: dict[str, Any], key: str, kind: type, what: str, default: Any = None) -> Any:
    return default if holder.get(key) is None else required(holder, key, kind, what)


def choice(holder: Any, key: str, known: Iterable[str], what: str) -> str:
    if (word := required(holder, key, str, what)) not in known:
        raise UsageError(f"{what}: no {key} {shorten(word)}{hint(shorten(word), known)}")
    return str(word)


class ValueLists:
    """Reads a file's lists of values within one limit on work, so that many lists cannot add up to more."""

    def __init__(self) -> None:
        self._steps_left = MAX_STEPS
        self._parsed: dict[ast.expr, tuple[Expression, list[ast.AST]]] = {}

    def read(self, given: Any) -> list[Any]:
        """Read a list of values from Python text or JSON data. A single value needs no list."""
        if isinstance(given, str):
            with contextlib.suppress(ValueError, RecursionError):  # JSON is faster, may be longer, and spells `true`
                given = data if isinstance(data := json.loads(given), list) else given
        if not isinstance(given, str):
            listed = given if isinstance(given, list) else [given]
            self._spend(len(listed))
            return [_checked(value) for value in listed]
        tree = parse(given, _refuse)
        try:
            return [self._value(tree, {})] if isinstance(tree, ast.Constant | ast.UnaryOp) else self._list(tree, {})
        except UsageError:
            raise
        except EVALUATION_ERRORS as error:
            _refuse(f"{type(error).__name__}: {error}")

    def _list(self, node: ast.expr, scope: Scope) -> list[Any]:
        match node:
            case ast.List() | ast.Tuple():
                listed = [self._value(item, scope) for item in node.elts]
            case ast.BinOp(op=ast.Add()):
                listed = self._list(node.left, scope) + self._list(node.right, scope)
            case ast.Call(func=ast.Name(id="list" | "tuple"), args=[inner], keywords=[]):
                listed = self._list(inner, scope)
            case ast.Call(func=ast.Name(id="range"), keywords=[]):
                listed = list(range(*(self._value(bound, scope) for bound in node.args))[: self._steps_left + 1])
            case ast.ListComp() | ast.GeneratorExp():
                listed = [self._value(node.elt, each) for each in self._scopes(node.generators, scope)]
            case _:
                _refuse(f"{shorten(ast.unparse(node))} is not a list, a range, a comprehension or a sum of those")
        self._spend(1 + len(listed))
        return listed

    def _scopes(self, loops: list[ast.comprehension], scope: Scope) -> list[Scope]:
        scopes = [scope]
        for loop in loops:
            if not isinstance(loop.target, ast.Name) or loop.is_async:
                _refuse(f"{shorten(ast.unparse(loop).strip())} is not allowed: a loop has one plain variable")
            name, outer, scopes = loop.target.id, scopes, []
            for each in outer:
                for value in self._list(loop.iter, each):
                    self._spend(1 + len(each))
                    inner = {**each, name: value}
                    if all(self._evaluate(test, inner) for test in loop.ifs):
                        scopes.append(inner)
        return scopes

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        return _checked(self._evaluate(node, scope))

    def _evaluate(self, node: ast.expr, scope: Scope) -> Any:
        if node not in self._parsed:
            nodes = list(ast.walk(node))
            self._spend(10 * len(nodes))
            _refuse_repetition(nodes, scope)
            self._parsed[node] = Expression(ast.unparse(node), "the value"), nodes
            self._parsed[node][0].require_names(scope, "variable")
        expression, nodes = self._parsed[node]
        self._spend(len(nodes))
        if any(isinstance(scope[name], str) for name in expression.names):
            _refuse_repetition(nodes, scope)
        return expression(scope)

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            _refuse(f"the lists are too long or take too much work (over {MAX_STEPS:,} steps)")


def _refuse_repetition(nodes: list[ast.AST], scope: Scope) -> None:
    """Refuse to repeat a string or a list, the one operation whose cost the length of its text does not show."""
    for node in nodes:
        is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
        if is_product and any(_is_sequence(operand, scope) for operand in ast.walk(node)):
            _refuse(f"{shorten(ast.unparse(node))} is not allowed: only numbers may be multiplied")


def _is_sequence(node: ast.AST, scope: Scope) -> bool:
    match node:
        case ast.Name(id=name):
            return isinstance(scope.get(name), str)
        case ast.List() | ast.Tuple() | ast.Constant(value=str()):
            return True
    return False


def _checked(value: Any) -> Any:
    if not isinstance(value, int | float | str):
        _refuse(f"a value is a number, a bool or a string, not {type(value).__name__}")
    if isinstance(value, int) and value.bit_length() > 64:
        _refuse("a value is too large (over 64 bits)")
    if isinstance(value, str) and len(value) > MAX_STRING:
        _refuse(f"a value is too long (over {MAX_STRING:,} characters)")
    return value


def _refuse(cause: str) -> NoReturn:
    raise UsageError(cause) from None
