"""The manual's pages and the examples in them."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
WALKTHROUGHS = [page for page in PAGES if page.startswith("docs/walkthroughs/")]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def get_code_blocks(page):
    """The language and the code of each fenced block."""
    return _BLOCK.findall(PAGES[page])


def get_prose(page):
    return _BLOCK.sub("", PAGES[page])


def find_code_spans(text):
    return re.findall(r"`([^`]+)`", text)


def get_command_lines(language, code):
    lines = code.replace("\\\n", "").splitlines()
    if language == "console":
        return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return [line for line in lines if line and not line.startswith("#")] if language == "sh" else []


def parse_arguments(line):
    """Return ethotag's arguments in a shell line, up to any pipe or redirection, or None."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = list(lexer)
    for index, word in enumerate(words):
        if word == "ethotag" or word.endswith("bin/ethotag"):
            return list(takewhile(lambda word: word.strip("|&;<>"), words[index + 1 :]))
    return None
