"""Runs a command, and prints what it cost together with every process that it started.

It is a process of its own so that it can adopt the command's orphans: OpenSSH's control masters
detach themselves, and their CPU time would otherwise be counted for nobody.
"""

import contextlib
import ctypes
import json
import os
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def descendants(pid: int) -> Iterator[int]:
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (task / "children").read_text().split()):
                yield child
                yield from descendants(child)


def kilobytes(pid: int) -> int:
    """The proportional set size, which counts a page that forks share only once."""
    with contextlib.suppress(OSError):
        if match := re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M):
            return int(match[1])
    return 0


def watch_memory(samples: list[int], ended: threading.Event) -> None:
    pause = 0.1
    while not ended.wait(pause):
        started = time.thread_time()
        samples.append(sum(map(kilobytes, descendants(os.getpid()))))
        pause = max(0.1, 50 * (time.thread_time() - started))  # at most 2% of a core


def main(command: list[str]) -> int:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    samples, ended = [0], threading.Event()
    threading.Thread(target=watch_memory, args=(samples, ended), daemon=True).start()
    started = time.perf_counter()
    status = subprocess.run(command, stdout=sys.stderr).returncode
    wall = time.perf_counter() - started
    ended.set()
    for orphan in list(descendants(os.getpid())):
        with contextlib.suppress(ProcessLookupError):
            os.kill(orphan, signal.SIGTERM)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    memory = max(*samples, usage.ru_maxrss) / 1024  # samples may miss one process's short peak
    print(json.dumps({"wall": wall, "cpu": usage.ru_utime + usage.ru_stime, "memory": memory}))
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
