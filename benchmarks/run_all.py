"""Every benchmark in turn, or those named. With --write, each one's output replaces its block in the docs."""

import argparse
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
BLOCK = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
# Their figures are quoted on other pages, so they have no block in PAGE.
ACCURACY_BENCHMARKS = [
    "accuracy",
    "robustness",
    "mounting",
    "budget_intervals",
    "audit",
    "active_savings",
    "labelling_advice",
]


def describe_machine():
    cpuinfo = Path("/proc/cpuinfo")
    model_match = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    processor = f"{os.cpu_count()} cores of {model_match[1] if model_match else platform.processor()}"
    return f"Measured on {processor}, with {platform.system()} and Python {platform.python_version()}.\n\n"


def run_benchmark(name):
    """Return the benchmark's stdout, or None if it failed."""
    if name == "machine":
        return describe_machine()
    script = Path(__file__).with_name(f"{name}.py")
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
    process = subprocess.run(
        [sys.executable, script], stdout=subprocess.PIPE, encoding="utf-8", env=environment
    )
    return None if process.returncode else process.stdout


def update_page(name, output):
    def replace_block(block):
        return f"{block[1]}\n{output.strip()}\n\n{block[3]}" if block[2] == name else block[0]

    PAGE.write_text(BLOCK.sub(replace_block, PAGE.read_text("utf-8")), "utf-8")


def main():
    names = [block[2] for block in BLOCK.finditer(PAGE.read_text("utf-8"))] + ACCURACY_BENCHMARKS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--write", action="store_true", help=f"update {PAGE.name}")
    options, failed = parser.parse_args(), []
    for name in options.names or names:
        print(f"## {name}\n", flush=True)
        if (output := run_benchmark(name)) is None:
            failed.append(name)
            continue
        print(output, end="", flush=True)
        if options.write:
            update_page(name, output)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
