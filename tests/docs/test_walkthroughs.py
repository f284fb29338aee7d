"""Each walk-through runs as written, in an empty directory, with this environment's programs."""

import contextlib
import fnmatch
import os
import re
import signal
import subprocess
import sysconfig

import pytest

from .manual import WALKTHROUGHS, get_code_blocks

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the walk-throughs are for a POSIX shell")

NEXT_BLOCK = "--- next block ---"


def iter_script_lines(page):
    """Shell blocks as they are, and each Python block saved under the name in its first line."""
    for language, code in get_code_blocks(page):
        if language == "sh":
            yield f"echo '{NEXT_BLOCK}'"
            yield code
        elif language == "python":
            yield f"cat > {code.splitlines()[0].removeprefix('# ')} <<'END'\n{code}END"
        else:
            assert language == "text"
    yield "wait  # the page stops whatever it starts"


def run_walkthrough(page, directory):
    """Run the page as one script and return the output of each shell block."""
    directory.mkdir()
    log = directory.with_suffix(".log")
    with log.open("wb") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", "\n".join(iter_script_lines(page))],
            cwd=directory,
            env=os.environ | {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        shell.wait(timeout=280)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        print(printed := log.read_text(encoding="utf-8"))
    assert shell.returncode == 0
    return printed.split(NEXT_BLOCK)[1:]


def normalize_line(line):
    """A line of output without its numbers, hashes and spacing. An exit status stays."""
    return " ".join(re.sub(r"\b[\da-f]{12}\b|(?<!exits with )\d+([,.]\d+)*", "N", line).split())


@pytest.mark.parametrize("page", WALKTHROUGHS)
def test_walkthrough_output_matches_page(page, tmp_path):
    outputs = iter(run_walkthrough(page, tmp_path / "empty"))
    for language, code in get_code_blocks(page):
        if language == "sh":
            printed = [normalize_line(line) for line in next(outputs).splitlines()]
        elif language == "text":
            for shown in filter(None, code.splitlines()):
                assert fnmatch.filter(printed, normalize_line(shown).replace("...", "*")), shown
