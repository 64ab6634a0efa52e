"""Timing a program in a process of its own."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Timed(NamedTuple):
    seconds: float
    peak: int  # resident bytes
    output: str


def function(name, *arguments):
    """Return the command that calls ``module.function`` with these arguments, as text."""
    module, _, name = name.rpartition(".")
    script = f"import sys, {module}; {module}.{name}(*sys.argv[1:])"
    return [sys.executable, "-c", script, *arguments]


def timed(command, **options):
    """Run a command to its end, and fail if it does."""
    start = time.perf_counter()
    process = subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True, **options)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command[0]} failed:\n{output[-2000:]}")
    return Timed(time.perf_counter() - start, usage.ru_maxrss * 1024, output)
