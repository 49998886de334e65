"""Renders the subset of Jinja statements that chat templates use, with the whitespace options of transformers.

Rendering is lazy, so an unsupported construct matters only if the caller reads that far and its branch is taken.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from qwrenlib.jinja_expression import (
    MAX_VALUE_LENGTH,
    STRING_PATTERN,
    UNDEFINED,
    UnsupportedTemplateError,
    evaluate_expression,
)

TAG_START = re.compile(r"\{([{%#])([-+]?)")
TAG_REMAINDERS = {
    "{": re.compile(rf"""((?:{STRING_PATTERN}|[^'"])*?)(-?)\}}\}}""", re.DOTALL),
    "%": re.compile(rf"""((?:{STRING_PATTERN}|[^'"])*?)([-+]?)%\}}""", re.DOTALL),
    "#": re.compile(r"(.*?)([-+]?)#\}", re.DOTALL),
}
BLOCK_KEYWORDS = ("if", "for", "macro", "generation", "filter", "call", "with", "block", "raw", "autoescape")
MAX_STEP_COUNT = 20_000  # The released templates take fewer than 100 steps to reach the first user turn.


@dataclass
class Node:
    keyword: str  # A statement's keyword, "#text" or "#output".
    argument: str
    body: list[Node] = field(default_factory=list)
    alternative: Node | None = None  # The elif or else branch.


def tokenize_template(source: str) -> Iterator[Node]:
    """Applies the `-` and `+` modifiers, trim_blocks and lstrip_blocks."""
    source = re.sub(r"\r\n?", "\n", source)
    offset = 0
    while True:
        start = TAG_START.search(source, offset)
        if not start:
            yield Node("#text", source[offset:])
            return
        kind, left_modifier = start.groups()
        text = source[offset : start.start()]
        line_start = source.rfind("\n", 0, start.start()) + 1
        if left_modifier == "-":
            text = text.rstrip()
        elif kind != "{" and not left_modifier and line_start >= offset and text[line_start - offset :].isspace():
            text = text[: line_start - offset]
        yield Node("#text", text)

        remainder = TAG_REMAINDERS[kind].match(source, start.end())
        if not remainder:
            raise UnsupportedTemplateError(f"the tag at character {start.start()} is not closed")
        content, right_modifier = remainder.groups()
        if kind == "{":
            yield Node("#output", content.strip())
        elif kind == "%":
            keyword = re.split(r"\W", content.strip())[0]
            yield Node(keyword, content.strip()[len(keyword) :].strip())

        offset = remainder.end()
        if right_modifier == "-":
            offset = len(source) - len(source[offset:].lstrip())
        elif kind != "{" and not right_modifier and source.startswith("\n", offset):
            offset += 1


def parse_block(block: Node, tokens: Iterator[Node]) -> None:
    """Fills `block` with the tokens up to its end tag."""
    branch = block
    for node in tokens:
        if node.keyword == f"end{block.keyword}":
            return
        if node.keyword in ("elif", "else"):
            branch.alternative = node
            branch = node
            continue
        if node.keyword in BLOCK_KEYWORDS or (node.keyword == "set" and "=" not in node.argument):
            parse_block(node, tokens)
        branch.body.append(node)
    if block.keyword != "#root":
        raise UnsupportedTemplateError(f"the {block.keyword} block has no end{block.keyword}")


def match_argument(node: Node, pattern: str) -> tuple[Any, ...]:
    match = re.fullmatch(pattern, node.argument, re.DOTALL)
    if not match:
        raise UnsupportedTemplateError(f"the statement {node.keyword} {node.argument[:80]!r} is not supported")
    return match.groups()


class Renderer:
    def __init__(self) -> None:
        self.step_count = 0

    def render_nodes(self, nodes: list[Node], variables: dict[str, Any]) -> Iterator[str]:
        for node in nodes:
            self.step_count += 1
            if self.step_count > MAX_STEP_COUNT:
                raise UnsupportedTemplateError(f"rendering takes more than {MAX_STEP_COUNT} steps")
            if node.keyword == "#text":
                yield node.argument
            elif node.keyword == "#output":
                yield str(evaluate_expression(node.argument, variables))
            elif node.keyword == "if":
                yield from self.render_conditional(node, variables)
            elif node.keyword == "for":
                yield from self.render_loop(node, variables)
            elif node.keyword == "set":
                self.assign_variable(node, variables)
            elif node.keyword == "macro":
                self.define_macro(node, variables)
            else:
                raise UnsupportedTemplateError(f"the statement {node.keyword!r} is not supported")

    def render_string(self, nodes: list[Node], variables: dict[str, Any]) -> str:
        text = ""
        for chunk in self.render_nodes(nodes, variables):
            text += chunk
            if len(text) > MAX_VALUE_LENGTH:
                raise UnsupportedTemplateError(f"a block is longer than {MAX_VALUE_LENGTH} characters")
        return text

    def render_conditional(self, node: Node, variables: dict[str, Any]) -> Iterator[str]:
        if node.keyword == "else" or evaluate_expression(node.argument, variables):
            yield from self.render_nodes(node.body, variables)
        elif node.alternative:
            yield from self.render_conditional(node.alternative, variables)

    def render_loop(self, node: Node, variables: dict[str, Any]) -> Iterator[str]:
        name, iterable, condition = match_argument(node, r"(\w+)\s+in\s+(.+?)(?:\s+if\s+(.+))?")
        items = evaluate_expression(f"({iterable})|list", variables)
        if condition:
            items = [item for item in items if evaluate_expression(condition, {**variables, name: item})]
        if not items and node.alternative:
            yield from self.render_nodes(node.alternative.body, dict(variables))
        for index, item in enumerate(items):
            loop = SimpleNamespace(
                index0=index,
                index=index + 1,
                revindex0=len(items) - index - 1,
                revindex=len(items) - index,
                length=len(items),
                first=index == 0,
                last=index == len(items) - 1,
                previtem=items[index - 1] if index else UNDEFINED,
                nextitem=items[index + 1] if index + 1 < len(items) else UNDEFINED,
            )
            # Each iteration has its own scope.
            yield from self.render_nodes(node.body, {**variables, name: item, "loop": loop})

    def assign_variable(self, node: Node, variables: dict[str, Any]) -> None:
        name, attribute, source = match_argument(node, r"(\w+)(?:\.(\w+))?(?:\s*=(.+))?")
        value = evaluate_expression(source, variables) if source else self.render_string(node.body, dict(variables))
        if not attribute:
            variables[name] = value
        elif isinstance(variables.get(name), SimpleNamespace):
            vars(variables[name])[attribute] = value
        else:
            raise UnsupportedTemplateError(f"it assigns {name}.{attribute}, but {name} is not a namespace")

    def define_macro(self, node: Node, variables: dict[str, Any]) -> None:
        def call_macro(*arguments: Any, **keywords: Any) -> str:
            scope = dict(variables)
            for parameter in filter(str.strip, parameters.split(",")):
                parameter_name, _, default = map(str.strip, parameter.partition("="))
                scope[parameter_name] = evaluate_expression(default, scope) if default else UNDEFINED
            scope.update(zip(re.findall(r"(?:^|,)\s*(\w+)", parameters), arguments))
            scope.update(keywords)
            return self.render_string(node.body, scope)

        name, parameters = match_argument(node, r"(\w+)\s*\((.*)\)")
        variables[name] = call_macro


def render_template(source: str, variables: dict[str, Any]) -> Iterator[str]:
    root = Node("#root", "")
    try:
        parse_block(root, tokenize_template(source))
        yield from Renderer().render_nodes(root.body, dict(variables))
    except RecursionError as error:
        raise UnsupportedTemplateError("its nesting or recursion is too deep") from error
