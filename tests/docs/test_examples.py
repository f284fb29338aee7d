"""The reference pages' examples run on the demo's files."""

import os
import re
import shutil
from contextlib import chdir
from itertools import takewhile

import pytest

from .manual import PAGES, WALKTHROUGHS, get_code_blocks, get_command_lines, parse_arguments

# These examples need resources that tests lack. test_references.py checks their options and signatures.
CANNOT_RUN = re.compile(
    "|".join(
        [
            r"://|/dev/|\bCOM\d|\bscan\b",  # a network or hardware
            r"ethotag (simulate|stream|device|gateway run)",  # covered by the walk-throughs
            r"serve_page|ethotag label (?!.*--(export|import))",  # interactive
            r"keygen",  # the user's own settings
            r"my-study|YOUR_DIRECTORY|project\.boris|seal\.csv|_UUID",  # placeholders for the user's files
            r"ethotag active .*--(seeds|paper)",  # many minutes
        ]
    )
)


def can_run(line):
    return line.startswith("ethotag ") and not re.search("[|&<>$]", line) and not CANNOT_RUN.search(line)


def select_runnable_commands(lines):
    """Return the commands before the first that cannot run, except `demo`."""
    return [words for words in map(parse_arguments, takewhile(can_run, lines)) if words != ["demo"]]


def iter_examples(page):
    """Python source, or the arguments of a command. A TOML block is appended to the file that it names."""
    for language, code in get_code_blocks(page):
        if language == "toml" and (match := re.match(r"# (\w+\.toml)\n", code)):
            yield f"with open({match[1]!r}, 'a') as file: file.write({code!r})"
        if language == "python" and not CANNOT_RUN.search(code):
            yield code
        yield from select_runnable_commands(get_command_lines(language, code))


@pytest.fixture(scope="module")
def demo(cli, tmp_path_factory):
    """The demo's output directory and its stdout."""
    with chdir(directory := tmp_path_factory.mktemp("demo")):
        return directory / "ethotag-demo", cli("demo").stdout


def link_or_copy(source, target):
    (os.link if source.endswith(".cwa") else shutil.copy)(source, target)


@pytest.fixture
def demo_working_directory(demo, tmp_path, monkeypatch):
    """Provide the demo's files as a user's `study.toml`, `model.onnx` and `CWA-DATA.CWA`."""
    for directory in (tmp_path, tmp_path / "ethotag-demo"):
        shutil.copytree(demo[0], directory, copy_function=link_or_copy, dirs_exist_ok=True)
    shutil.copy(tmp_path / "logs/cow1.cwa", tmp_path / "CWA-DATA.CWA")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("demo_working_directory")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in WALKTHROUGHS and any(iter_examples(page))]
)
def test_page_examples_run(page, cli):
    for example in iter_examples(page):
        print(example)
        if isinstance(example, list):
            cli(*example)
            continue
        exec(example, names := {})
        for test in [value for name, value in names.items() if name.startswith("test_")]:
            test()


@pytest.mark.usefixtures("demo_working_directory")
def test_demo_hints_run(demo, cli):
    hints = select_runnable_commands(
        line.strip() for line in demo[1].split("Try next:")[1].strip().splitlines()
    )
    assert len(hints) > 3
    for hint in hints:
        cli(*hint)
