"""Generate docs/api.md from the docstrings of the exported names: `python docs/generate_api.py`."""

import inspect
import re
import textwrap
from annotationlib import Format
from functools import cached_property
from importlib import import_module
from pathlib import Path

PACKAGES = ["ethotag.edge", "ethotag.host", "ethotag.models", "ethotag.firmware_sim"]
PAGE = Path(__file__).with_name("api.md")
HEADER = """# API reference

Every name that the four packages export. [Commands and Python](python.md) has examples.
This page is generated from the docstrings by `python docs/generate_api.py`.
"""
_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?:(?: +.*)?\n)+)", re.MULTILINE)


def iter_exports(package_name):
    """Yield the name and value of each export of a package, followed by each class's public members."""
    package = import_module(package_name)
    for name in sorted(package.__all__, key=str.casefold):
        value = getattr(package, name)
        yield name, value
        if inspect.isclass(value):
            for member_name, member in vars(value).items():
                function = getattr(member, "__func__", member)
                is_property = isinstance(member, property | cached_property)
                if not member_name.startswith("_") and (inspect.isfunction(function) or is_property):
                    yield f"{name}.{member_name}", function


def get_signature(value):
    """Return the signature without `self` and `cls`. Annotations are strings."""
    signature = inspect.signature(value, annotation_format=Format.STRING)
    parameters = [item for item in signature.parameters.values() if item.name not in ("self", "cls")]
    return signature.replace(parameters=parameters)


def format_parameters(value):
    """Format the parameter list. Only literal defaults are shown, so that the page is reproducible."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, str)):
        return ""
    parameters = []
    for parameter in get_signature(value).parameters.values():
        is_literal = isinstance(parameter.default, str | int | float | tuple | None)
        default = parameter.default if is_literal or parameter.default is parameter.empty else ...
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def format_section(match):
    """Convert one Google-style docstring section to Markdown."""
    title, body = match[1], textwrap.dedent(match[2]).strip()
    if title in ("Returns", "Yields"):
        return f"{title}: {' '.join(body.split())}\n\n"
    items = [" ".join(item.split()) for item in re.split(r"\n(?=\S)", body)]
    bullets = [re.sub(r"^([\w*, .]+):", r"`\1`:", item) for item in items]
    return f"{title}:\n\n" + "".join(f"- {bullet}\n" for bullet in bullets) + "\n"


def render_page():
    """Return the text of the page."""
    parts = [HEADER]
    for package_name in PACKAGES:
        parts.append(f"## {package_name}\n")
        for name, value in iter_exports(package_name):
            level = "####" if "." in name else "###"
            docstring = _SECTION.sub(format_section, (inspect.getdoc(value) or "") + "\n")
            parts.append(f"{level} `{name}{format_parameters(value)}`\n")
            parts.append(docstring.replace("``", "`").strip() + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
