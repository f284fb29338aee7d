"""Whatever the manual names exists: pages, commands, options, and Python's names and parameters."""

import ast
import builtins
import inspect
import re
from importlib import import_module

import click
import pytest

from ethotag.cli.main import main

from ..commands import COMMANDS
from .manual import (
    PAGES,
    ROOT,
    find_code_spans,
    get_code_blocks,
    get_command_lines,
    get_prose,
    parse_arguments,
)

for_each_page = pytest.mark.parametrize("page", PAGES)


def find_command(words):
    """The command that these arguments call, and the arguments that are left for it."""
    command = main
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        _, command, words = command.resolve_command(click.Context(command), words)
    return command, words


def get_option_names(command):
    params = command.get_params(click.Context(command))
    return {name for param in params for name in (*param.opts, *param.secondary_opts)}


def resolve_expression(node, names):
    """The function, class or method that an expression such as `Gateway(folder).status` names, if known."""
    match node:
        case ast.Name(id=name):
            return names.get(name)
        case ast.Attribute(value=ast.Call(func=maker), attr=name) if inspect.isclass(
            resolve_expression(maker, names)
        ):
            return getattr(object.__new__(resolve_expression(maker, names)), name)
        case ast.Attribute(value=value, attr=name) if (owner := resolve_expression(value, names)) is not None:
            return getattr(owner, name)
    return None


def check_calls(tree, names):
    """Each call to something of ours fits its signature."""
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        function = resolve_expression(call.func, names)
        if (getattr(function, "__module__", None) or "").startswith("ethotag"):
            print(ast.unparse(call))
            inspect.signature(function).bind(*call.args, **{each.arg: each for each in call.keywords})


def find_anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).strip().lower().replace(" ", "-") for heading in headings}


@for_each_page
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", get_prose(page)):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        assert not anchor or anchor in find_anchors(target.read_text(encoding="utf-8")), anchor


def test_readme_lists_every_page():
    assert [page for page in PAGES if f"({page})" not in PAGES["README.md"]] == ["README.md"]


@for_each_page
def test_commands_in_blocks_parse(page):
    for line in (line for block in get_code_blocks(page) for line in get_command_lines(*block)):
        if words := parse_arguments(line):
            print(line)
            command, rest = find_command(words)
            command.make_context("ethotag", rest)


@for_each_page
def test_commands_and_options_in_prose_exist(page):
    every_option = set().union(*map(get_option_names, [main, *COMMANDS.values()]))
    for span in find_code_spans(get_prose(page)):
        named = set(re.findall(r"(?<!\S)--[a-z][\w-]*", span))
        if span.startswith("ethotag "):
            assert named <= get_option_names(find_command(span.split()[1:])[0]), span
        elif span.startswith("--"):
            assert named <= every_option, span


@for_each_page
def test_python_blocks_use_defined_names(page):
    for tree in (ast.parse(code) for language, code in get_code_blocks(page) if language == "python"):
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        exec(ast.unparse(ast.Module(imports, [])), names := {})
        check_calls(tree, names)

        used, defined = set(), {*names, *dir(builtins)}
        for node in ast.walk(tree):
            match node:
                case ast.Name(id=name, ctx=ast.Load()):
                    used.add(name)
                case ast.Name(id=name) | ast.arg(arg=name):
                    defined.add(name)
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    defined.add(node.name)
        # A name in capitals is for the reader to fill in.
        assert [name for name in used - defined if not name.isupper()] == []


def test_python_page_lists_call_for_every_command():
    rows = re.findall(r"^\| `(.+?)` \| `(ethotag\..+?)` \| (.+) \|$", PAGES["docs/python.md"], re.MULTILINE)
    assert sorted(command for command, _, _ in rows) == sorted(COMMANDS)
    for command, package, text in rows:
        calls = [span for span in find_code_spans(text) if "(" in span]
        assert calls, command
        for call in calls:
            called = re.findall(r"(?<![\w.])(\w+)[\w.]*\(", call)
            check_calls(ast.parse(call), {name: getattr(import_module(package), name) for name in called})
