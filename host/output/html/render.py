"""Renders self-contained HTML pages, which fetch nothing, run no script and escape all user text.

A template's name is its project path, such as ``host/report/render/report.html.jinja``. It extends
``host/output/html/base.html.jinja``, and may import macros from ``host/output/html/parts.html.jinja``.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.output.paths import OutputPath, ResultKind, check_replaceable, write_result

if TYPE_CHECKING:
    from jinja2 import Environment


def _read_template(name: str) -> str:
    package, _, path = name.partition("/")
    return files(f"ethotag.{package}").joinpath(path).read_text(encoding="utf-8")


def _format_number(value: float | None, digits: int = 3) -> str:
    return "\N{EN DASH}" if value is None else f"{value:,.{digits}f}"


@cache
def _get_environment() -> Environment:
    from jinja2 import Environment, FunctionLoader, StrictUndefined

    environment = Environment(
        loader=FunctionLoader(_read_template),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["version"] = version("ethotag")
    environment.filters |= {"number": _format_number, "thousands": "{:,}".format, "percent": "{:.2%}".format}
    return environment


def render_template(template: str, /, **context: Any) -> str:
    return _get_environment().get_template(template).render(context)


def check_page_output(path: OutputPath, inputs: Iterable[Path], kind: ResultKind) -> None:
    """Raise if `path` is not an HTML path or must not be replaced. Call it before long work."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise EthotagError(
            f"unsupported page extension {Path(path).suffix!r}",
            "Use .html",
            path,
            code=ErrorCode.INVALID_OUTPUT_PATH,
        )
    check_replaceable(path, inputs, kind)


def write_page(
    path: OutputPath,
    template: str,
    inputs: Iterable[Path] = (),
    kind: ResultKind | None = None,
    /,
    **context: Any,
) -> None:
    """Write the page atomically, replacing only an unmodified result of `kind`."""
    with write_result(path, inputs, kind) as file:
        file.write(render_template(template, **context).encode(errors="replace"))
