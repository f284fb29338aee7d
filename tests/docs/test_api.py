"""Every export is documented, and the API reference is up to date."""

import inspect
import re
import runpy

import pytest

from .manual import PAGES, ROOT

GENERATOR = runpy.run_path(str(ROOT / "docs/generate_api.py"))
EXPORTS = {
    f"{package}.{name}": value
    for package in GENERATOR["PACKAGES"]
    for name, value in GENERATOR["iter_exports"](package)
}


def find_undocumented_parts(value):
    """Return the parameters and sections that the docstring of `value` lacks."""
    docstring = inspect.getdoc(value)
    if not docstring:
        return ["docstring"]
    if not callable(value) or (inspect.isclass(value) and issubclass(value, str)):
        return []
    signature = GENERATOR["get_signature"](value)
    missing = [
        name
        for name in signature.parameters
        if not name.startswith("_")
        and not re.search(rf"^ +[\w*, ]*\b{name}\b[\w*, ]*:", docstring, re.MULTILINE)
    ]
    if inspect.isfunction(value):
        has_result = str(signature.return_annotation).strip("'") != "None"
        if has_result and not re.search(r"^(Returns?|Yields?)\b", docstring, re.MULTILINE):
            missing.append("Returns")
        if re.search(r"^ +raise \w", inspect.getsource(value), re.MULTILINE) and "Raises:" not in docstring:
            missing.append("Raises")
    return missing


def test_exports_document_arguments_results_and_errors():
    missing_by_name = {name: find_undocumented_parts(value) for name, value in EXPORTS.items()}
    assert {name: missing for name, missing in missing_by_name.items() if missing} == {}


@pytest.mark.parametrize("package", GENERATOR["PACKAGES"])
def test_exported_function_signatures_evaluate(package):
    """An annotation whose name is imported only for type checkers must not break `inspect.signature`."""
    for name, value in EXPORTS.items():
        if name.startswith(package) and inspect.isfunction(value):
            assert list(inspect.signature(value).parameters) == list(
                inspect.signature(value, annotation_format=GENERATOR["Format"].STRING).parameters
            )


def test_api_page_matches_docstrings():
    assert PAGES["docs/api.md"] == GENERATOR["render_page"](), "Run python docs/generate_api.py"
