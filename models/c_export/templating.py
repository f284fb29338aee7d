"""Loads the templates of the exported files."""

from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined

TEMPLATE_DIRECTORY = files(__package__) / "templates"


def create_environment() -> Environment:
    loader = FunctionLoader(lambda name: (TEMPLATE_DIRECTORY / name).read_text("utf-8"))
    return Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
