"""The commands that need no host."""

import json
import subprocess
import tempfile
from itertools import islice, product
from pathlib import Path

from benchmarks.measure import PROGRAMS, Figures, measure, side_by_side

HOSTS = 1000
SYSTEMS = (
    *(("ubuntu", version) for version in ("18.04", "20.04", "22.04", "24.04")),
    *(("rhel", version) for version in ("8", "9")),
    *(("amzn", version) for version in ("2", "2023")),
    ("debian", "12"),
    ("rocky", "9"),
)
DRIVERS = ("470.256.02", "535.183.01", "550.127.05", "570.86.15", "580.65.06")
GPUS = ("6.0", "7.0", "7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "10.3", "12.0")


def commands(runs: int) -> Figures:
    """No two hosts are alike, and many are refused, which is the most work for a plan."""
    kinds = product(("x86_64", "aarch64"), SYSTEMS, DRIVERS, GPUS)
    hosts = [
        {"os": os, "os_version": version, "arch": arch, "driver": driver, "gpus": [gpu]}
        for arch, (os, version), driver, gpu in islice(kinds, HOSTS)
    ]
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "hosts.json")).write_text(json.dumps(hosts))
        plan = ["ort-gpu", "plan", "--hosts", file, "--json"]
        answer = subprocess.run([PROGRAMS / "ort-gpu", *plan[1:]], capture_output=True).stdout
        served = max(answer.count(b'"ok": true'), HOSTS // 4)  # far fewer means a fault
        expect = {'"ok": true': served, '"ok": false': HOSTS - served, "internal-error": 0}
        contenders = {
            "plan": lambda: measure(plan, expect=expect, status=1),
            "help": lambda: measure(["ort-gpu", "--help"], expect={"Usage:": 1}),
        }
        return side_by_side(contenders, runs)
