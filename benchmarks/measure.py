"""One measured run, and the median of several."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median

from lab.lab import CHECKOUT

PROGRAMS = Path(sys.executable).parent
LONG = 60  # seconds; a run this long evens out the machine's moods, and is made only once

Sample = dict[str, float]  # such as "wall" and "cpu" in seconds, and "memory" in MB
Figures = dict[str, Sample]  # by the name of what was run


class BenchmarkError(Exception):
    """A run did not do its job, so its figures would mean nothing."""


def measure(
    command: Sequence[object],
    environment: Mapping[str, object] | None = None,
    *,
    expect: Mapping[str, int] | None = None,
    status: int = 0,
    folder: Path = CHECKOUT,
    searched: Callable[[str], str] = str,
) -> Sample:
    """`expect` gives texts, and how often each must be in the `searched` form of the output."""
    variables = {
        **os.environ,
        "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
        "PYINFRA_PROGRESS": "off",
        **{name: str(value) for name, value in (environment or {}).items()},
    }
    words = [sys.executable, "-I", str(Path(__file__).with_name("meter.py")), *map(str, command)]
    # A file, since a pipe would keep this process busy while the other is measured.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
        done = subprocess.run(words, cwd=folder, env=variables, **pipes)
        log.seek(0)
        output = log.read()
    found = {text: searched(output).count(text) for text in expect or {}}
    if done.returncode != status or found != dict(expect or {}):
        raise BenchmarkError(
            f"{command[0]} exited {done.returncode}, and printed {found} in place of {expect}:\n"
            + output[-4000:]
        )
    return dict(json.loads(done.stdout))


def side_by_side(contenders: Mapping[str, Callable[[], Sample]], runs: int) -> Figures:
    """They take turns, so that a slow minute of the machine falls on all of them."""
    samples: dict[str, list[Sample]] = {name: [] for name in contenders}
    for number in range(1, runs + 1):
        for name, run in contenders.items():
            if samples[name] and samples[name][0]["wall"] > LONG:
                continue
            samples[name].append(sample := run())
            said = ", ".join(f"{key} {value:.3g}" for key, value in sample.items())
            print(f"{name} [{number}/{runs}]: {said}", file=sys.stderr, flush=True)
    return {
        name: {key: median(sample[key] for sample in taken) for key in taken[0]}
        for name, taken in samples.items()
    }


def megabytes(folder: Path) -> float:
    """What a folder takes on disk. A file with several hard links counts once."""
    stats = (path.lstat() for path in folder.rglob("*"))
    return sum({stat.st_ino: stat.st_blocks for stat in stats}.values()) * 512 / 2**20
