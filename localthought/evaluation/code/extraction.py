"""Converts a chat model's reply into a program that completes a prompt."""

import ast
import re
import textwrap
import warnings

_MAX_REPLY_CHARS = 20_000
_MAX_REPLY_LINES = 200
_FENCE = re.compile(r"```(?:[ \t]*[\w+-]*[ \t]*$)?", re.MULTILINE)
_UNINDENTED_LINE = re.compile(r"^(?=\S)", re.MULTILINE)
_DEFINITION = re.compile(r"^(?=(?:def|class|import|from) |@\w|[\w, ]+(?:: .+)? = )", re.MULTILINE)
_INDENT = "    "


def parse_python(code: str) -> ast.Module | None:
    """Return the syntax tree, or None if `code` does not compile. Nothing is executed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(code, "sample", "exec", dont_inherit=True)
            return ast.parse(code)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None


def extract_program(reply: str, prompt: str, entry_point: str) -> str | None:
    """Return `prompt` plus the reply's function or body, without prose and examples; None if it has neither.

    Only the first implementation is used. `prompt` is kept for its imports and helpers.
    """
    lines = re.split(r"\r\n?|\n", reply[:_MAX_REPLY_CHARS])[:_MAX_REPLY_LINES]
    blocks = _FENCE.split("\n".join(lines))
    statements = [statement for block in blocks for statement in _extract_definitions(block)]
    attempts = [statement for statement in statements if _is_implementation(statement, entry_point)]
    if attempts:
        return _join_program(prompt, [node for node in statements if node not in attempts[1:]], entry_point)
    for block in blocks:
        completed = _parse_valid_prefix(f"{prompt.rstrip()}\n{_indent_body(block)}")
        if any(_is_implementation(statement, entry_point) for statement in completed):
            return _join_program("", completed, entry_point)
    return None


def _extract_definitions(block: str) -> list[ast.stmt]:
    """Return the valid top-level statements of `block`, skipping any prose."""
    text = textwrap.dedent(block)
    statements: list[ast.stmt] = []
    while start := _DEFINITION.search(text):
        text = text[start.start() :]
        parsed = _parse_valid_prefix(text)
        statements += parsed
        lines_used = (parsed[-1].end_lineno or 1) if parsed else 1
        text = "\n".join(text.split("\n")[lines_used:])
    return statements


def _parse_valid_prefix(text: str) -> list[ast.stmt]:
    """Truncate only at unindented lines, so that an invalid function never becomes a valid one."""
    for end in reversed([*(line.start() for line in _UNINDENTED_LINE.finditer(text)), len(text)]):
        if tree := parse_python(text[:end]):
            return tree.body
    return []


def _indent_body(block: str) -> str:
    """Indent a body that is indented, unindented, or unindented only on its first line."""
    body = re.sub(r"\A\s*\n", "", block).expandtabs(len(_INDENT))
    # A wrong candidate leaves part of the body outside the function.
    candidates = [body, _INDENT + body.lstrip(), textwrap.indent(textwrap.dedent(body), _INDENT)]
    return max(candidates, key=_count_function_lines)


def _count_function_lines(body: str) -> int:
    statements = _parse_valid_prefix(f"def f():\n{_INDENT}pass\n{body}")
    return (statements[0].end_lineno or 0) if statements else 0


def _is_implementation(statement: ast.stmt, entry_point: str) -> bool:
    """A repeated signature and docstring without a return statement is not an implementation."""
    return (
        isinstance(statement, ast.FunctionDef)
        and statement.name == entry_point
        and any(isinstance(node, ast.Return) for node in ast.walk(statement))
    )


def _join_program(prompt: str, statements: list[ast.stmt], entry_point: str) -> str | None:
    try:
        sources = [ast.unparse(statement) for statement in _select_dependencies(statements, entry_point)]
    except RecursionError:
        return None
    return "\n\n".join([prompt.rstrip(), *sources]).lstrip() + "\n"


def _select_dependencies(statements: list[ast.stmt], entry_point: str) -> list[ast.stmt]:
    """Return the function and the statements that import, define or modify a name that it depends on."""
    selected: set[ast.stmt] = set()
    required = {entry_point}
    while added := {node for node in statements if _is_required(node, required, entry_point)} - selected:
        selected.update(added)
        required.update(name for statement in added for name in _collect_names(statement))
    return [statement for statement in statements if statement in selected]


def _is_required(statement: ast.stmt, required: set[str], entry_point: str) -> bool:
    match statement:
        case ast.ImportFrom(module="__future__"):
            # Valid only at the start of the file, which is the prompt.
            return False
        case ast.Import() | ast.ImportFrom():
            bound = {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
            return bool(bound & {*required, "*"})
        case ast.FunctionDef(name=name) if name == entry_point:
            return _is_implementation(statement, entry_point)
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name in required
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.For():
            names = _collect_names(statement)
            return entry_point not in names and "input" not in names and bool(names & required)
    return False


def _collect_names(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
