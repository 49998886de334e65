"""Evaluates the subset of Jinja expressions that chat templates use.

An expression is rewritten in Python's syntax and parsed by `ast`. The tree is interpreted here, and never executed.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

STRING_PATTERN = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
TOKEN_PATTERN = re.compile(
    rf"(?P<string>{STRING_PATTERN})|\|\s*(?P<filter>\w+)|is\s+(?P<negation>not\s+)?(?P<test>\w+)|\w+|\S|\s+", re.DOTALL
)
MAX_VALUE_LENGTH = 1 << 20


class UnsupportedTemplateError(Exception):
    """The template uses a construct outside the subset, so its output is unknown."""


class TemplateRuntimeError(Exception):
    """The template cannot format these messages, in Jinja either."""


class Undefined(tuple):  # type: ignore[type-arg]
    """As in Jinja, a missing value is false, iterates as empty and prints as an empty string."""

    def __str__(self) -> str:
        return ""


UNDEFINED = Undefined()
CONSTANTS = {"true": True, "false": False, "none": None}
# transformers defines these, so they must not evaluate as undefined.
UNSUPPORTED_GLOBALS = ("strftime_now", "range", "dict", "lipsum", "cycler", "joiner")
STRING_METHODS = ("strip", "lstrip", "rstrip", "lower", "upper", "startswith", "endswith", "split")
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.MatMult: lambda left, right: f"{left}{right}",
    ast.Mod: lambda left, right: operator.index(left) % right,
    ast.Not: operator.not_,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
# Filters and tests, under the attribute names that translate_token gives them.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "filter__default": lambda value, default="", boolean=False: (
        default if value is UNDEFINED or (boolean and not value) else value
    ),
    "filter__first": lambda values: next(iter(values), UNDEFINED),
    "filter__last": lambda values: next(reversed(values), UNDEFINED),
    "filter__length": len,
    "filter__list": list,
    "filter__string": str,
    "filter__selectattr": lambda values, name, test, expected: select_items(values, name, test, expected),
    "filter__trim": lambda value, chars=None: str(value).strip(chars),
    "test__defined": lambda value: value is not UNDEFINED,
    "test__undefined": lambda value: value is UNDEFINED,
    "test__none": lambda value: value is None,
    "test__true": lambda value: value is True,
    "test__false": lambda value: value is False,
    "test__string": lambda value: isinstance(value, str),
    "test__mapping": lambda value: isinstance(value, dict),
    "test__iterable": lambda value: isinstance(value, (str, list, tuple, dict)),
    "test__sequence": lambda value: isinstance(value, (str, list, tuple, dict)),
}


def select_items(values: Any, name: str, test: str, expected: Any) -> Any:
    if test not in ("equalto", "eq", "=="):
        raise UnsupportedTemplateError(f"selectattr with the test {test!r} is not supported")
    return (value for value in values if get_item(value, name) == expected)


def translate_token(token: re.Match[str]) -> str:
    """Filters and tests become attributes, which bind as tightly as they do in Jinja."""
    if token["string"]:
        return repr(token["string"][1:-1].encode("ascii", "backslashreplace").decode("unicode-escape"))
    if token["filter"]:
        return f".filter__{token['filter']}"
    if token["test"]:
        return f".test__{token['test']}" + (".test__false" if token["negation"] else "")
    return {"~": "@"}.get(token[0], token[0])


def parse_expression(source: str) -> ast.expr:
    tokens = [translate_token(token) for token in TOKEN_PATTERN.finditer(source)]
    if tokens.count("if") > tokens.count("else"):
        tokens.append(" else undefined__")  # Jinja's conditional expression may omit its else.
    return ast.parse(f"({''.join(tokens)})", mode="eval").body


def get_item(container: Any, key: Any) -> Any:
    if container is UNDEFINED:
        raise TemplateRuntimeError(f"it reads {key!r} of an undefined value")
    members = vars(container) if isinstance(container, SimpleNamespace) else container
    try:
        return members[key]
    except (LookupError, TypeError):
        if isinstance(key, str) and hasattr(container, key):
            raise UnsupportedTemplateError(f"the attribute {key} is not supported") from None
        return UNDEFINED


def evaluate_call(node: ast.Call, variables: Mapping[str, Any]) -> Any:
    arguments = [evaluate_node(argument, variables) for argument in node.args]
    keywords = {str(keyword.arg): evaluate_node(keyword.value, variables) for keyword in node.keywords}
    if isinstance(node.func, ast.Attribute):
        name = node.func.attr
        receiver = evaluate_node(node.func.value, variables)
        if name in FUNCTIONS:
            return FUNCTIONS[name](receiver, *arguments, **keywords)
        if (isinstance(receiver, str) and name in STRING_METHODS) or (isinstance(receiver, dict) and name == "get"):
            return getattr(receiver, name)(*arguments, **keywords)
    else:
        name = getattr(node.func, "id", "")
        if name == "namespace":
            return SimpleNamespace(*arguments, **keywords)
        if name == "raise_exception":
            raise TemplateRuntimeError(f"it calls raise_exception with {arguments!r}")
        if callable(variables.get(name)):
            return variables[name](*arguments, **keywords)
    raise UnsupportedTemplateError(f"{name.replace('__', ' ')} is not supported")


def evaluate_attribute(node: ast.Attribute, variables: Mapping[str, Any]) -> Any:
    receiver = evaluate_node(node.value, variables)
    if node.attr in FUNCTIONS:
        return FUNCTIONS[node.attr](receiver)
    if node.attr.startswith(("filter__", "test__")):
        raise UnsupportedTemplateError(f"{node.attr.replace('__', ' ')} is not supported")
    return get_item(receiver, node.attr)


def apply_operator(node: ast.AST, *operands: Any) -> Any:
    if type(node) not in OPERATORS:
        raise UnsupportedTemplateError(f"the operator {type(node).__name__} is not supported")
    try:
        result = OPERATORS[type(node)](*operands)
    except TypeError as error:
        if isinstance(node, ast.Add):  # A text-only template fails in this way when the content is a list.
            raise TemplateRuntimeError(str(error)) from error
        raise
    if isinstance(result, (str, list)) and len(result) > MAX_VALUE_LENGTH:
        raise UnsupportedTemplateError(f"a value is longer than {MAX_VALUE_LENGTH} elements")
    return result


def evaluate_node(node: Any, variables: Mapping[str, Any]) -> Any:
    def evaluate_child(child: Any) -> Any:
        return None if child is None else evaluate_node(child, variables)

    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        if node.id in UNSUPPORTED_GLOBALS:
            raise UnsupportedTemplateError(f"{node.id} is not supported")
        return CONSTANTS.get(node.id, variables.get(node.id, UNDEFINED))
    if isinstance(node, ast.List):
        return list(map(evaluate_child, node.elts))
    if isinstance(node, ast.Tuple):
        return tuple(map(evaluate_child, node.elts))
    if isinstance(node, ast.Dict):
        return dict(zip(map(evaluate_child, node.keys), map(evaluate_child, node.values)))
    if isinstance(node, ast.Attribute):
        return evaluate_attribute(node, variables)
    if isinstance(node, ast.Call):
        return evaluate_call(node, variables)
    if isinstance(node, ast.Subscript):
        return get_item(evaluate_child(node.value), evaluate_child(node.slice))
    if type(node).__name__ == "Index":  # Python 3.8 wraps each subscript in this node.
        return evaluate_child(node.value)
    if isinstance(node, ast.Slice):
        return slice(evaluate_child(node.lower), evaluate_child(node.upper), evaluate_child(node.step))
    if isinstance(node, ast.IfExp):
        return evaluate_child(node.body if evaluate_child(node.test) else node.orelse)
    if isinstance(node, ast.UnaryOp):
        return apply_operator(node.op, evaluate_child(node.operand))
    if isinstance(node, ast.BinOp):
        return apply_operator(node.op, evaluate_child(node.left), evaluate_child(node.right))
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        return apply_operator(node.ops[0], evaluate_child(node.left), evaluate_child(node.comparators[0]))
    if isinstance(node, ast.BoolOp):
        for operand in node.values:
            value = evaluate_child(operand)
            if bool(value) == isinstance(node.op, ast.Or):
                break
        return value
    raise UnsupportedTemplateError(f"the syntax {type(node).__name__} is not supported")


def evaluate_expression(source: str, variables: Mapping[str, Any]) -> Any:
    try:
        return evaluate_node(parse_expression(source), variables)
    except (SyntaxError, TypeError, ValueError, ArithmeticError) as error:
        raise UnsupportedTemplateError(f"the expression {source[:80]!r} is not supported: {error}") from error
