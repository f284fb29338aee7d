"""Commands, options and exported Python names. Names may be added, but not renamed or removed."""

import inspect
import re
from annotationlib import Format, get_annotations
from importlib import import_module
from pathlib import Path

import click

from ..commands import COMMANDS

PACKAGES = ["ethotag.edge", "ethotag.host", "ethotag.models", "ethotag.firmware_sim"]
REPOSITORY = Path(__file__).parents[2]


def collect_parameters(qualified_name, function):
    """Return ``name(parameter)`` for each parameter that a caller can pass by keyword."""
    if not callable(function):
        return set()
    return {
        f"{qualified_name}({name})"
        for name, parameter in inspect.signature(function, annotation_format=Format.STRING).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and name != "self"
        and not name.startswith("_")
    }


def collect_attribute_names(exported_class):
    """Return the public methods, fields and instance attributes that ethotag defines for `exported_class`."""
    names = set()
    for base in exported_class.__mro__:
        if base.__module__.startswith("ethotag"):
            names.update(vars(base), get_annotations(base, format=Format.STRING))
            names.update(vars(base).get("__static_attributes__", ()))
    return {name for name in names if not name.startswith("_")}


def collect_documented_names():
    """Return the identifiers that the manual shows as an attribute, or alone in a code span."""
    paths = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")]
    manual = "\n".join(path.read_text("utf-8") for path in paths)
    return set(re.findall(r"[\w)\]`]\.(\w+)", manual)) | set(re.findall(r"`(\w+)[`(]", manual))


def collect_api(include_attribute):
    """Return exported names, parameters, and the attributes that `include_attribute(owner, name)` accepts."""
    names = set()
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            owner, exported = f"{package.__name__}.{name}", getattr(package, name)
            names |= {owner} | collect_parameters(owner, exported)
            for attribute in collect_attribute_names(exported) if inspect.isclass(exported) else ():
                if include_attribute(owner, attribute):
                    names.add(f"{owner}.{attribute}")
                    names |= collect_parameters(f"{owner}.{attribute}", getattr(exported, attribute, None))
    return names


def test_python_api_keeps_names(load_golden):
    """Regenerating keeps the attributes that are pinned already, and adds those that the manual shows."""
    pinned = set((Path(__file__).parent / "expected/python_api.txt").read_text("utf-8").splitlines())
    documented = collect_documented_names()
    names = collect_api(lambda owner, attribute: attribute in documented or f"{owner}.{attribute}" in pinned)
    assert set(load_golden("python_api.txt", sorted(names))) - names == set()


def test_cli_keeps_commands_options_and_choices(load_golden):
    names = set(COMMANDS)
    for name, command in COMMANDS.items():
        for option in command.params:
            if isinstance(option, click.Option):
                names |= {f"{name} {flag}" for flag in (*option.opts, *option.secondary_opts)}
                if isinstance(option.type, click.Choice):
                    names |= {f"{name} {option.opts[-1]}={choice}" for choice in option.type.choices}
    assert set(load_golden("cli_options.txt", sorted(names))) - names == set()
