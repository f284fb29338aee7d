"""Compiles generated C on the host."""

import subprocess

STRICT_FLAGS = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror"]
SANITIZER_FLAGS = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def run_checked(command, **options):
    """Return the stdout of `command`, which must succeed and print nothing to stderr."""
    process = subprocess.run(command, capture_output=True, **options)
    assert (process.returncode, process.stderr.decode()[:3000]) == (0, "")
    return process.stdout


def compile_with_sanitizers(program, directory, sources):
    """Compile `sources` without warnings in gcc and clang. Return a function from stdin to stdout bytes."""
    for name, text in sources.items():
        (directory / name).write_text(text, "ascii")
    units = [name for name in sources if name.endswith(".c")]
    run_checked([program("clang"), *STRICT_FLAGS, "-fsyntax-only", *units], cwd=directory)
    run_checked([program("gcc"), *STRICT_FLAGS, *SANITIZER_FLAGS, *units, "-o", "program"], cwd=directory)
    # The leak checker needs ptrace, which containers often forbid, and nothing here uses the heap.
    environment = {"ASAN_OPTIONS": "detect_leaks=0"}
    return lambda stdin: run_checked([directory / "program"], input=stdin, env=environment)
